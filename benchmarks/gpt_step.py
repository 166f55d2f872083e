#!/usr/bin/env python3
"""Times a training step of the gpt example and of eager PyTorch: forward, backward, clipping and AdamW.

    scripts/build gpt && scripts/peers benchmarks/gpt_step.py [--cases tiny small ...]

Both train from random weights on random tokens, in f32. Each round starts a new process for each, whose
first steps are not counted. A peak is the whole process's resident memory; the system never reports
less than this script's own, about 20 MiB.
"""

from __future__ import annotations

import argparse
import array
import importlib.metadata
import json
import random
import struct
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from measure import Measurement, alternate, available_cores, bytes_text, run, table, time_text

HERE = Path(__file__).resolve().parent
OPTIMIZER = ("--lr", 3e-4, "--weight-decay", 0.01, "--clip", 1)

TINY = {"n_layer": 2, "n_embd": 48, "n_head": 4, "vocab_size": 131, "n_positions": 32}
SMALL = {"n_layer": 4, "n_embd": 128, "n_head": 4, "vocab_size": 256, "n_positions": 128}
GPT2 = {"n_layer": 12, "n_embd": 768, "n_head": 12, "vocab_size": 50257, "n_positions": 1024}


@dataclass(frozen=True)
class Case:
    model: str
    config: dict[str, int]
    batch: int
    seq: int
    warm_up: int
    steps: int


CASES = {
    "tiny": Case("tiny", TINY, 4, 32, warm_up=20, steps=200),
    "small": Case("small", SMALL, 8, 128, warm_up=5, steps=30),
    "124m": Case("GPT-2 124M", GPT2, 4, 64, warm_up=2, steps=5),
    "124m-long": Case("GPT-2 124M", GPT2, 1, 1024, warm_up=1, steps=3),
}


def write_batches(path: Path, vocabulary: int, steps: int, batch: int, seq: int) -> None:
    """Random ids from the whole vocabulary, which a text's bytes would not reach."""
    count = steps * batch * seq
    header = {
        name: {"dtype": "I64", "shape": [steps, batch, seq], "data_offsets": [begin, begin + 8 * count]}
        for name, begin in (("input_ids", 0), ("labels", 8 * count))
    }
    encoded = json.dumps(header).encode()
    draw = random.Random(0).randrange
    ids = array.array("q", (draw(vocabulary) for _ in range(2 * count)))
    path.write_bytes(struct.pack("<Q", len(encoded)) + encoded + ids.tobytes())


def compare(case: Case, args: argparse.Namespace, folder: Path) -> list[str]:
    """A row of the table."""
    steps = case.warm_up + (args.steps or case.steps)
    batches, log = folder / "batches.safetensors", folder / "log.jsonl"
    (folder / "config.json").write_text(json.dumps(case.config))
    write_batches(batches, case.config["vocab_size"], steps, case.batch, case.seq)
    shared = ("--model", folder, "--steps", steps, *OPTIMIZER)

    def times(lines: str) -> list[float]:
        return [json.loads(line)["ms"] for line in lines.splitlines()][case.warm_up :]

    def tgraph() -> Measurement:
        done = run([args.program, "train", *shared, "--batches", batches, "--log", log], args.threads)
        return Measurement(times(log.read_text()), done.peak_bytes)

    def pytorch() -> Measurement:
        sizes = ("--batch", case.batch, "--seq", case.seq)
        done = run([sys.executable, HERE / "peer_gpt.py", *shared, *sizes], args.threads)
        return Measurement(times(done.output), done.peak_bytes)

    ours, theirs = alternate({"tgraph": tgraph, "PyTorch": pytorch}, args.rounds).values()
    return [
        case.model,
        f"{case.batch} x {case.seq}",
        time_text(ours.median_ms),
        time_text(theirs.median_ms),
        f"{theirs.median_ms / ours.median_ms:.2f}",
        bytes_text(ours.peak_bytes),
        bytes_text(theirs.peak_bytes),
    ]


def positive(word: str) -> int:
    if int(word) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(word)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), help="by default, all")
    parser.add_argument("--rounds", type=positive, default=3, help="by default, 3")
    parser.add_argument("--steps", type=positive, help="timed in a round; by default, fewer for larger cases")
    parser.add_argument("--threads", type=positive, default=available_cores(), help="by default, one a core")
    parser.add_argument("--program", type=Path, default=HERE.parent / "build/examples/gpt")
    args = parser.parse_args()
    args.program = args.program.resolve()
    if not args.program.is_file():
        sys.exit(f"{args.program} is missing: run scripts/build gpt")
    try:
        version = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        sys.exit("PyTorch is missing: run scripts/peers benchmarks/gpt_step.py")

    rows = []
    for name in args.cases:
        print(f"timing {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            rows.append(compare(CASES[name], args, Path(folder)))
    print(f"Median step; PyTorch {version}; threads: {args.threads}; rounds: {args.rounds}\n")
    header = ["model", "batch x seq", "tgraph", "PyTorch", "PyTorch / tgraph", "tgraph peak", "PyTorch peak"]
    print(table(header, rows))


if __name__ == "__main__":
    main()
