#!/usr/bin/env python3
"""Times a training step on one one-thread rank and on two, beside PyTorch's DDP and DTensor.

    scripts/build gpt && scripts/peers benchmarks/mesh_step.py [--case small]

The gpt example's ranks are threads; PyTorch's are gloo processes on the loopback interface. Every run has
the same global batch. Each round starts each contender anew, and its first steps are not counted. A
speed-up is over the same library's run on one rank. It needs two idle cores.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from gpt_step import GPT2, HERE, OPTIMIZER, SMALL, TINY, Case, positive, write_batches
from measure import Measurement, alternate, run, table, time_text

RANKS = 2
ALONE = "one rank"
AXES = {"dp": "DDP", "tp": "DTensor"}
CASES = {
    "tiny": Case("tiny", TINY, 2, 32, warm_up=5, steps=20),
    "small": Case("small", SMALL, 2, 128, warm_up=2, steps=10),
    "124m": Case("GPT-2 124M", GPT2, 2, 512, warm_up=1, steps=2),
}


def compare(case: Case, args: argparse.Namespace, folder: Path) -> list[list[str]]:
    """The rows of the table."""
    steps = case.warm_up + (args.steps or case.steps)
    batches, log = folder / "batches.safetensors", folder / "log.jsonl"
    (folder / "config.json").write_text(json.dumps(case.config))
    write_batches(batches, case.config["vocab_size"], steps, case.batch, case.seq)
    shared = ("--model", folder, "--steps", steps, *OPTIMIZER)

    def times(lines: str) -> list[float]:
        return [json.loads(line)["ms"] for line in lines.splitlines()][case.warm_up :]

    def tgraph(axis: str) -> Measurement:
        print(f"timing tgraph, {axis}", file=sys.stderr)
        mesh = () if axis == ALONE else ("--mesh", f"{axis}={RANKS}")
        command = [args.program, "train", *shared, "--batches", batches, "--log", log, *mesh]
        done = run(command, RANKS if mesh else 1)  # the ranks share the process's threads
        return Measurement(times(log.read_text()), done.peak_bytes)

    def pytorch(axis: str) -> Measurement:
        print(f"timing PyTorch, {axis}", file=sys.stderr)
        mesh = () if axis == ALONE else ("--axis", axis, "--ranks", RANKS)
        script = HERE / ("peer_mesh.py" if mesh else "peer_gpt.py")
        done = run([sys.executable, script, *shared, "--batch", case.batch, "--seq", case.seq, *mesh], 1)
        return Measurement(times(done.output), done.peak_bytes)

    libraries = {"tgraph": tgraph, "PyTorch": pytorch}
    contenders: dict[str, Callable[[], Measurement]] = {
        f"{name} {axis}": partial(measure, axis)
        for name, measure in libraries.items()
        for axis in (ALONE, *AXES)
    }
    results = alternate(contenders, args.rounds)

    rows = []
    for axis in (ALONE, *AXES):
        row = [axis if axis == ALONE else f"{axis}={RANKS} ({AXES[axis]})"]
        for name in libraries:
            ms = results[f"{name} {axis}"].median_ms
            row += [time_text(ms), f"{results[f'{name} {ALONE}'].median_ms / ms:.2f}"]
        rows.append(row)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--case", choices=CASES, default="124m", help="by default, 124m")
    parser.add_argument("--rounds", type=positive, default=1, help="by default, 1")
    parser.add_argument("--steps", type=positive, help="timed in a round; by default, fewer for larger cases")
    parser.add_argument("--program", type=Path, default=HERE.parent / "build/examples/gpt")
    args = parser.parse_args()
    args.program = args.program.resolve()
    if not args.program.is_file():
        sys.exit(f"{args.program} is missing: run scripts/build gpt")
    try:
        version = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        sys.exit("PyTorch is missing: run scripts/peers benchmarks/mesh_step.py")

    case = CASES[args.case]
    with tempfile.TemporaryDirectory() as folder:
        rows = compare(case, args, Path(folder))
    print(
        f"Median step of {case.model} at {case.batch} x {case.seq}; one thread a rank; "
        f"PyTorch {version}; rounds: {args.rounds}\n"
    )
    print(table(["mesh", "tgraph", "speed-up", "PyTorch", "speed-up"], rows))


if __name__ == "__main__":
    main()
