#!/usr/bin/env python3
"""Times a step of AdamW in tgraph and in PyTorch's fused kernel, beside the limit that memory sets.

    scripts/build adamw_steps && scripts/peers benchmarks/optimizer.py [--cases 124m small ...]

  alone     StandaloneOptimizer without check_finite, since PyTorch checks nothing
  checked   the same with it, which reads the gradients once more unless clipping already does
  fused     the norm and the update of a Trainer, which always checks
  unfused   the same without fuse_optimizer: a norm and an update for each tensor
  stream    a plain loop that reads four arrays and writes three, by the faster of two schedules

Each round starts a new process for each, whose first steps are not counted. It takes a job in JSON (sizes,
steps, clip, eps) and prints the steps' times and three weights of each tensor, which must be PyTorch's.
"""

from __future__ import annotations

import argparse
import functools
import importlib.metadata
import json
import sys
from dataclasses import dataclass
from pathlib import Path

from gpt_step import GPT2, positive
from measure import Measurement, alternate, available_cores, run, table, time_text

HERE = Path(__file__).resolve().parent
OURS = ("alone", "checked", "fused", "unfused")
STREAMS = ("stream", "stream-tasks")
# Near the size of the gradients. With a smaller one, their scale, and so clipping, would change no weight.
EPS = 1e-4
TOLERANCE = 1e-6  # for each step, which moves a weight by up to 1e-3


def gpt2_sizes() -> list[int]:
    width = GPT2["n_embd"]
    vectors = [count * width for count in (1, 1, 3, 1, 1, 1, 4, 1)]
    matrices = [count * width * width for count in (3, 1, 4, 4)]
    embeddings = [GPT2["vocab_size"] * width, GPT2["n_positions"] * width]
    return [*embeddings, *(vectors + matrices) * GPT2["n_layer"], width, width]


@dataclass(frozen=True)
class Case:
    name: str
    sizes: list[int]
    clip: float
    warm_up: int
    steps: int


CASES = {
    "124m": Case("148 tensors, 124M values", gpt2_sizes(), clip=0, warm_up=3, steps=10),
    "124m-clip": Case("the same with clipping", gpt2_sizes(), clip=1, warm_up=3, steps=10),
    "small": Case("2,000 tensors of 256 values", [256] * 2000, clip=0, warm_up=20, steps=100),
}


def compare(case: Case, args: argparse.Namespace) -> dict[str, float]:
    """The median time of each contender."""
    steps = case.warm_up + (args.steps or case.steps)
    job = json.dumps({"sizes": case.sizes, "steps": steps, "clip": case.clip, "eps": EPS})
    samples: dict[str, list[float]] = {}

    def measure(name: str) -> Measurement:
        command = [sys.executable, HERE / "peer_optimizer.py"] if name == "PyTorch" else [args.program, name]
        done = run([*command, job], args.threads)
        report = json.loads(done.output)
        samples[name] = report["samples"]
        return Measurement(report["ms"][case.warm_up :], done.peak_bytes)

    contenders = {name: functools.partial(measure, name) for name in (*OURS, "PyTorch", *STREAMS)}
    times = {name: result.median_ms for name, result in alternate(contenders, args.rounds).items()}
    for name in OURS:
        gaps = [abs(samples[name][at] - theirs) for at, theirs in enumerate(samples["PyTorch"])]
        if not all(gap <= TOLERANCE * steps for gap in gaps):
            sys.exit(f"{case.name}: the weights of '{name}' differ from PyTorch's by {max(gaps):.1e}")
    print(f"the weights are PyTorch's to {max(gaps):.1e}", file=sys.stderr)
    return {**times, "stream": min(times[name] for name in STREAMS)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), help="by default, all")
    parser.add_argument("--rounds", type=positive, default=3, help="by default, 3")
    parser.add_argument("--steps", type=positive, help="timed in a round; by default, fewer for larger cases")
    parser.add_argument("--threads", type=positive, default=available_cores(), help="by default, one a core")
    parser.add_argument("--program", type=Path, default=HERE.parent / "build/benchmarks/adamw_steps")
    args = parser.parse_args()
    args.program = args.program.resolve()
    if not args.program.is_file():
        sys.exit(f"{args.program} is missing: run scripts/build adamw_steps")
    try:
        version = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        sys.exit("PyTorch is missing: run scripts/peers benchmarks/optimizer.py")

    columns = (*OURS, "PyTorch", "stream")
    ratios = (("stream", "alone"), ("PyTorch", "alone"), ("PyTorch", "fused"), ("unfused", "fused"))
    time_rows, ratio_rows = [], []
    for name in args.cases:
        print(f"timing {name}", file=sys.stderr)
        times = compare(CASES[name], args)
        time_rows.append([CASES[name].name, *(time_text(times[column]) for column in columns)])
        ratio_rows.append(
            [CASES[name].name, *(f"{times[over] / times[under]:.2f}" for over, under in ratios)]
        )
    print(f"Median step; PyTorch {version}; threads: {args.threads}; rounds: {args.rounds}\n")
    print(table(["case", *columns], time_rows), end="\n\n")
    print(table(["case", *(f"{over} / {under}" for over, under in ratios)], ratio_rows))


if __name__ == "__main__":
    main()
