#!/usr/bin/env python3
"""Holds the AdamW sweep and a GPT-2 124M bf16 training step at 16 x 1024 to their targets on a GPU.

    scripts/build gpt gpt_cuda gpu_rates && benchmarks/gpu.py

The sweep's target is 85% of the card's measured copy bandwidth. The step's is 40% of its measured bf16 matrix
rate and, if this Python has PyTorch for CUDA, the time of that with autocast, eager and compiled.
In a quarter of the activation memory it may take 1.25 times as long. The exit status is 3 if all ran
and a target was missed.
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


def step_times(gpt: Path, case: Gpt, folder: Path, with_peers: bool) -> dict[str, float]:
    """tgraph's with no budget and with one, and PyTorch's."""
    steps = case.warm_up + case.steps
    text, log = folder / "text", folder / "log.jsonl"
    (folder / "config.json").write_text(json.dumps(case.config))
    (folder / "optimizer.json").write_text(json.dumps(OPTIMIZER))
    text.write_bytes(bytes(random.Random(0).choices(range(128), k=64 * case.seq)))
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIMIZER.items()]
    flags += [
        f"--batch={case.batch}",
        f"--seq={case.seq}",
        f"--steps={steps}",
        "--device=cuda",
        "--dtype=bf16",
    ]
    times = {}
    for name, budget in (("plain", ()), ("budget", ("--budget=25%",))):
        run(gpt, "train", "--model", folder, "--text", text, "--log", log, *flags, *budget)
        times[name] = median_ms(log.read_text(), case)
    for mode in ("eager", "compiled") if with_peers else ():
        output = run(sys.executable, HERE / "peers/torch_cuda.py", folder, case.batch, case.seq, steps, mode)
        times[mode] = median_ms(output, case)
    return times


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
        times = step_times(args.gpt, case, Path(folder), not args.tiny and has_pytorch())

    ours = times["plain"]
    step = (f"{case.name}, bf16, {case.batch} x {case.seq}", time_text(ours))
    results = [
        (
            "AdamW sweep",
            f"{rates['adamw'] / 1e9:,.0f} GB/s",
            "the copy",
            rates["adamw"] / rates["copy"],
            0.85,
        ),
        (*step, "the matrix rate", operations(case) / (ours / 1000) / rates["products"], 0.4),
        *(
            (*step, f"{peer}'s {time_text(times[mode])}", times[mode] / ours, 1.0)
            for mode, peer in (("eager", "eager PyTorch"), ("compiled", "torch.compile"))
            if mode in times
        ),
        ("the same, --budget 25%", time_text(times["budget"]), "no budget", ours / times["budget"], 0.8),
    ]
    rows = [
        [name, measured, against, f"{share:.0%}", f"{target:.0%}", "met" if share >= target else "missed"]
        for name, measured, against, share, target in results
    ]
    print(markdown(["benchmark", "measured", "against", "share of its speed", "target", ""], rows))
    return MISSED if any(row[-1] == "missed" for row in rows) and not args.tiny else 0


if __name__ == "__main__":
    sys.exit(main())
