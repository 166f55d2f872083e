#!/usr/bin/env python3
"""Times one eager call, the sum of two tensors of 4 elements, beside PyTorch's C++ API and DTensor.

    scripts/build eager_call && scripts/peers benchmarks/eager_call.py

The first run puts PyTorch's Linux wheel from PyPI in .deps-libtorch/, about 1 GiB, and compiles
peer_libtorch/add.cpp against it. DTensor has only a Python API, so its times include the interpreter.
The distributed tensors are sharded over one rank. Each round starts a new process for each contender.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import json
import os
import shutil
import statistics
import sys
from pathlib import Path

from gpt_step import positive
from measure import run, table

HERE = Path(__file__).resolve().parent
LIBTORCH = HERE.parent / ".deps-libtorch"
TORCH = "torch==2.13.0"
# The wheel's CPU library links to these two of its CUDA libraries, and to no others.
CUDA = "cuda-toolkit[cudart,cupti]==13.0.3"

SUM = [11, 22, 33, 44]
ROWS = (
    ("into", "given output", "libtorch"),
    ("new", "new result", "libtorch"),
    ("distributed into", "distributed, given output", "DTensor"),
    ("distributed new", "distributed, new result", "DTensor"),
)


def install_libtorch() -> None:
    marker, wanted = LIBTORCH / "made-from.txt", f"{TORCH}\n{CUDA}\n"
    if marker.is_file() and marker.read_text() == wanted:
        return
    print(f"Installing {TORCH} into {LIBTORCH.name}/", file=sys.stderr)
    shutil.rmtree(LIBTORCH, ignore_errors=True)
    install = (sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", LIBTORCH)
    run([*install, "--no-deps", TORCH], threads=1)
    run([*install, CUDA], threads=1)
    marker.write_text(wanted)


def build_peer() -> Path:
    install_libtorch()
    program, source = LIBTORCH / "add", HERE / "peer_libtorch/add.cpp"
    changed = max(path.stat().st_mtime for path in (source, HERE / "nanoseconds.hpp"))
    if program.is_file() and program.stat().st_mtime > changed:
        return program
    print(f"Compiling {source.relative_to(HERE)}", file=sys.stderr)
    folders = [
        flag
        for prefix in (LIBTORCH / "torch", HERE.parent / ".deps")
        for flag in (f"-isystem{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib")
    ]
    compiler = (os.environ.get("CXX", "g++"), "-std=c++20", "-O3", "-DNDEBUG", "-march=native")
    run([*compiler, *folders, source, "-o", program, "-ltorch_cpu", "-lc10", "-lbenchmark"], threads=1)
    return program


def times_of(name: str, command: list[object]) -> dict[str, float]:
    """In nanoseconds, for each kind of call. Exits if a sum is wrong."""
    result = json.loads(run(command, threads=1).output)
    kinds = [kind for kind, _, peer in ROWS if name in ("tgraph", peer)]
    for kind in kinds:
        found = result[kind.replace("new", "new sum").replace("into", "sum")]
        if found != SUM:
            sys.exit(f"{name} ({kind}) gives {found}, not {SUM}")
    return {kind: result[kind] for kind in kinds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=positive, default=5, help="by default, 5")
    parser.add_argument("--program", type=Path, default=HERE.parent / "build/benchmarks/eager_call")
    args = parser.parse_args()
    if not args.program.is_file():
        sys.exit(f"{args.program} is missing: run scripts/build eager_call")
    try:
        version = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        sys.exit("PyTorch is missing: run scripts/peers benchmarks/eager_call.py")

    commands: dict[str, list[object]] = {
        "tgraph": [args.program.resolve()],
        "libtorch": [build_peer()],
        "DTensor": [sys.executable, HERE / "peer_dtensor.py"],
    }
    rounds: dict[str, list[dict[str, float]]] = {name: [] for name in commands}
    order = list(commands)
    for _ in range(args.rounds):
        for name in order:
            rounds[name].append(times_of(name, commands[name]))
        order.reverse()

    rows = []
    for kind, title, peer in ROWS:
        ours, theirs = (statistics.median(times[kind] for times in rounds[name]) for name in ("tgraph", peer))
        rows.append([title, f"{ours:,.1f} ns", peer, f"{theirs:,.0f} ns", f"{theirs / ours:.1f}"])
    print(f"Median call; libtorch of {TORCH} from PyPI; DTensor {version}; rounds: {args.rounds}\n")
    print(table(["call", "tgraph", "peer", "its time", "peer / tgraph"], rows))


if __name__ == "__main__":
    main()
