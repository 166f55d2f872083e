"""Contests of small models that take one sample in a call."""

from __future__ import annotations

from .bench import ROOT, Bench
from .compiling import compiler
from .measure import Contender, Contest, Report, Row

MODELS = {"mlp": "MLP", "gru": "GRU", "conv": "causal convolution"}
WIDTHS = (8, 20, 48, 128)  # as in CMakeLists.txt
ALONE = """
#include "models.hpp"
using Work = small::{model}<48>;
tgraph::StaticWeights<Work::Net> weights;
auto program = tgraph::bind_static<Work::model>(weights);
float x[11];
int main() {{ return program(x)(0) != 0; }}
"""


def call(bench: Bench, model: str, width: int) -> Contest:
    width = bench.size(width, WIDTHS[0])
    job = {"kind": model, "steps": bench.size(9, 2), "batch_ms": bench.size(20, 1)}
    program = [bench.program(f"benchmarks/small_{width}")]
    ways = ("bind_static", "bind", "by hand")
    title = f"{MODELS[model]}, {width} wide"
    rows = [Row(f"{title}, {way}", ["by hand"], most, way, "cost") for way, most in zip(ways, (1.25, 5))]
    return Contest({way: bench.fresh(program, {**job, "way": way}, threads=1) for way in ways}, rows)


def compile_static(bench: Bench) -> Contest:
    """Header-only, each model in a file of its own."""
    command = [*compiler(bench), f"-I{ROOT}/benchmarks/small"]

    def contender(model: str) -> Contender:
        source = bench.scratch / f"{model}.cpp"
        source.write_text(ALONE.format(model=model.capitalize()))

        def contend() -> Report:
            done = bench.run([*command, source, "-o", source.with_suffix("")])
            return Report([done.ms], facts={"peak_bytes": done.peak_bytes})

        return contend

    rows = [Row(f"compiling a static {name}", (), 10_000, model, "ms") for model, name in MODELS.items()]
    return Contest({model: contender(model) for model in MODELS}, rows)
