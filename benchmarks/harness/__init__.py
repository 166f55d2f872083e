"""The parts of benchmarks/compare. They import no peer, so that the process that measures stays small."""
