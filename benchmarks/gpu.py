#!/usr/bin/env python3
"""Holds the AdamW sweep and a GPT-2 124M bf16 training step at 16 x 1024 to their targets on a GPU.

    scripts/build gpt gpt_cuda gpu_rates && benchmarks/gpu.py

The sweep's target is 85% of the card's measured copy bandwidth. The step's is the time of eager PyTorch with
autocast on the same card, or, if this Python has no PyTorch for CUDA, 40% of the card's measured bf16 matrix
rate. The exit status is 3 if all ran and a target was missed.
"""

from __future__ import annotations

import argparse
import json
import math
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.models import GPT2, OPTIMIZER, TINY, Gpt
from harness.table import markdown, time_text

HERE = Path(__file__).resolve().parent
MISSED = 3


def run(*command: object) -> str:
    return subprocess.run(
        [str(word) for word in command], stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def operations(case: Gpt) -> int:
    """Of a step's matrix products, forward and backward. Causal attention counts half of its scores."""
    width, layers = case.config["n_embd"], case.config["n_layer"]
    weights = 12 * layers * width**2 + case.config["vocab_size"] * width
    return 6 * (weights + layers * case.seq * width) * case.batch * case.seq


def median_ms(log: str, case: Gpt) -> float:
    lines = [json.loads(line) for line in log.splitlines()]
    if any(line["loss"] is None or not math.isfinite(line["loss"]) or line.get("skipped") for line in lines):
        sys.exit("a step's loss or gradient was not finite, so its time means nothing")
    return float(statistics.median(line["ms"] for line in lines[case.warm_up :]))


def has_pytorch() -> bool:
    probe = [sys.executable, "-c", "import sys, torch; sys.exit(not torch.cuda.is_available())"]
    return subprocess.run(probe, capture_output=True, check=False).returncode == 0


def step_times(gpt: Path, case: Gpt, folder: Path) -> tuple[float, float | None]:
    """tgraph's, and PyTorch's if it is there."""
    steps = case.warm_up + case.steps
    text, log = folder / "text", folder / "log.jsonl"
    (folder / "config.json").write_text(json.dumps(case.config))
    (folder / "optimizer.json").write_text(json.dumps(OPTIMIZER))
    text.write_bytes(bytes(random.Random(0).choices(range(128), k=64 * case.seq)))
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIMIZER.items()]
    sizes = ("--batch", case.batch, "--seq", case.seq, "--steps", steps)
    run(
        gpt,
        "train",
        "--model",
        folder,
        "--text",
        text,
        "--log",
        log,
        "--device=cuda",
        "--dtype=bf16",
        *sizes,
        *flags,
    )
    ours = median_ms(log.read_text(), case)
    if not has_pytorch():
        return ours, None
    peer = HERE / "peers/torch_cuda.py"
    return ours, median_ms(run(sys.executable, peer, folder, case.batch, case.seq, steps, "cuda"), case)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gpt", type=Path, default=HERE.parent / "build/examples/gpt")
    parser.add_argument("--rates", type=Path, default=HERE.parent / "build/benchmarks/gpu_rates")
    parser.add_argument("--tiny", action="store_true", help="only try the benchmarks out, at tiny sizes")
    args = parser.parse_args()

    # The third step is the first that only replays.
    case = Gpt("GPT-2 124M", GPT2, 16, 1024, warm_up=3, steps=10)
    sizes: list[object] = []
    if args.tiny:
        case = Gpt("tiny", TINY, 2, 32, warm_up=3, steps=1)
        sizes = ["--elements", 20000, "--side", 32, "--repeats", 1]
    rates = json.loads(run(args.rates, *sizes))
    print(
        f"{rates['device']}: a copy moves {rates['copy'] / 1e9:,.0f} GB/s, "
        f"and bf16 products run at {rates['products'] / 1e12:,.0f} TFLOP/s",
        flush=True,
    )
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = step_times(args.gpt, case, Path(folder))

    step = (f"{case.name}, bf16, {case.batch} x {case.seq}", time_text(ours))
    results = [
        (
            "AdamW sweep",
            f"{rates['adamw'] / 1e9:,.0f} GB/s",
            "the copy",
            rates["adamw"] / rates["copy"],
            0.85,
        ),
        (*step, "the matrix rate", operations(case) / (ours / 1000) / rates["products"], 0.4)
        if theirs is None
        else (*step, f"PyTorch's {time_text(theirs)}", theirs / ours, 1.0),
    ]
    rows = [
        [name, measured, against, f"{share:.0%}", f"{target:.0%}", "met" if share >= target else "missed"]
        for name, measured, against, share, target in results
    ]
    print(markdown(["benchmark", "measured", "against", "share of its speed", "target", ""], rows))
    return MISSED if any(row[-1] == "missed" for row in rows) and not args.tiny else 0


if __name__ == "__main__":
    sys.exit(main())
