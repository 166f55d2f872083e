#!/usr/bin/env python3
"""Memory and time under a budget, against the same program with none, and against eager PyTorch.

    scripts/build gpt evoformer && scripts/peers benchmarks/chunking.py [--cases evoformer ...]

Each round starts a new process for each contender, whose first run is not counted. "Resident" is the
process's peak, less the plan's weights, gradients and optimizer state; PyTorch's has the same taken off.
It includes the program itself and its inputs. The whole takes about half an hour and 16 GiB.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpt_step import GPT2, OPTIMIZER, positive, write_batches
from measure import Measurement, alternate, available_cores, bytes_text, run, table, time_text

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parent / "build/examples"
TWO_LAYERS = {"n_layer": 2, "n_embd": 768, "n_head": 12, "vocab_size": 256}

Command = Sequence[object]


@dataclass(frozen=True)
class Case:
    title: str
    budget: str
    commands: Callable[[Path, int], tuple[Command, Command]]  # ours and PyTorch's, for a folder and a count
    fits_unchunked: bool = True


def evoformer(_: Path, runs: int) -> tuple[Command, Command]:
    flags = ("--residues", 512, "--sequences", 128, "--repeat", runs)
    return [EXAMPLES / "evoformer", *flags], [sys.executable, HERE / "peer_evoformer.py", *flags]


def gpt(
    command: str, config: dict[str, int], batch: int, seq: int, *peer_flags: str
) -> Callable[[Path, int], tuple[Command, Command]]:
    def commands(folder: Path, runs: int) -> tuple[Command, Command]:
        (folder / "config.json").write_text(json.dumps({**config, "n_positions": seq}))
        write_batches(folder / "batches.safetensors", config["vocab_size"], runs, batch, seq)
        shared = ("--model", folder, "--steps", runs, *(OPTIMIZER if command == "train" else ()))
        return (
            [EXAMPLES / "gpt", command, *shared, "--batches", folder / "batches.safetensors"],
            [sys.executable, HERE / "peer_gpt.py", *shared, "--batch", batch, "--seq", seq, *peer_flags],
        )

    return commands


CASES = {
    "evoformer": Case("evoformer, 512 residues", "20%", evoformer),
    "loss": Case(
        "2-layer loss, 1 x 4096", "10%", gpt("eval", TWO_LAYERS, 1, 4096, "--eval", "--written-out")
    ),
    "train": Case("124M step, 4 x 1024", "256MiB", gpt("train", GPT2, 4, 1024)),
    # Written out, its attention would take PyTorch 36 GiB, so here the peer uses its fused kernel.
    "long": Case("2-layer loss, 1 x 20000", "256MiB", gpt("eval", TWO_LAYERS, 1, 20000, "--eval"), False),
}


def compare(case: Case, args: argparse.Namespace, folder: Path) -> list[list[str]]:
    """The table's rows for one case."""
    ours, theirs = case.commands(folder, 1 + args.runs)
    log, plan = folder / "log.jsonl", folder / "plan.json"
    plans: dict[str, dict[str, int]] = {}

    def times(lines: str) -> list[float]:
        return [json.loads(line)["ms"] for line in lines.splitlines()][1:]

    def tgraph(name: str, *flags: str) -> Callable[[], Measurement]:
        def measure() -> Measurement:
            done = run([*ours, *flags, "--log", log, "--plan", plan], args.threads)
            plans[name] = json.loads(plan.read_text())
            return Measurement(times(log.read_text()), done.peak_bytes)

        return measure

    def pytorch() -> Measurement:
        done = run(theirs, args.threads)
        return Measurement(times(done.output), done.peak_bytes)

    contenders = {"no budget": tgraph("no budget")} if case.fits_unchunked else {}
    contenders[case.budget] = tgraph(case.budget, "--budget", case.budget)
    if not args.no_peer:
        contenders["PyTorch"] = pytorch
    results = alternate(contenders, args.rounds)
    first = next(iter(results.values()))
    unchunked, state = (plans[case.budget][key] for key in ("unchunked_activation_bytes", "state_bytes"))

    def planned(name: str) -> str:
        if name not in plans:
            return ""
        size = plans[name]["activation_bytes"]
        return f"{bytes_text(size)} ({size / unchunked:.1%})"

    return [
        [
            case.title if result is first else "",
            name,
            planned(name),
            bytes_text(result.peak_bytes - state),
            time_text(result.median_ms),
            f"{result.median_ms / first.median_ms:.2f}",
        ]
        for name, result in results.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), help="by default, all")
    parser.add_argument("--rounds", type=positive, default=2, help="by default, 2")
    parser.add_argument("--runs", type=positive, default=2, help="timed in a round; by default, 2")
    parser.add_argument("--threads", type=positive, default=available_cores(), help="by default, one a core")
    parser.add_argument("--no-peer", action="store_true", help="leave PyTorch out")
    args = parser.parse_args()
    for program in ("gpt", "evoformer"):
        if not (EXAMPLES / program).is_file():
            sys.exit(f"{EXAMPLES / program} is missing: run scripts/build {program}")

    rows = []
    for name in args.cases:
        print(f"timing {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            rows += compare(CASES[name], args, Path(folder))
    print(table(["work", "run", "planned (of unchunked)", "resident", "median time", "ratio"], rows))


if __name__ == "__main__":
    main()
