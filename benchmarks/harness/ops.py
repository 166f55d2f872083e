"""Contests of single ops against PyTorch, each at a usual size and at ten times that."""

from __future__ import annotations

from dataclasses import dataclass

from .bench import KEEP_MEMORY, Bench
from .measure import Contest, Row


@dataclass(frozen=True)
class Work:
    kind: str
    sizes: dict[str, int]
    grows: tuple[str, ...]
    ways: tuple[str, ...] = ("eager",)


SCATTERS, SORTS, LAYOUTS = (
    ("index_add_", "scatter_add_"),
    ("stable", "unstable"),
    ("channels last", "channels first"),
)
WORKS = {
    "scatter_add/rows": Work(
        "scatter_add", {"rows": 100_000, "columns": 64, "targets": 10_000}, ("rows", "targets"), SCATTERS
    ),
    "scatter_add/numbers": Work(
        "scatter_add", {"rows": 1_000_000, "columns": 1, "targets": 10_000}, ("rows", "targets"), SCATTERS
    ),
    "sort/rows": Work("sort", {"rows": 256, "columns": 1024}, ("rows",), SORTS),
    "sort/short": Work("sort", {"rows": 4096, "columns": 64}, ("rows",), SORTS),
    "sort/long": Work("sort", {"rows": 1, "columns": 50_000}, ("columns",), SORTS),
    "cumsum/rows": Work("cumsum", {"rows": 256, "columns": 4096, "dim": 1}, ("rows",)),
    "cumsum/columns": Work("cumsum", {"rows": 2048, "columns": 512, "dim": 0}, ("rows",)),
    "cumsum/long": Work("cumsum", {"rows": 1, "columns": 1_000_000, "dim": 1}, ("columns",)),
    "conv_transpose/2x2": Work(
        "conv_transpose", {"batch": 2, "side": 64, "in": 128, "out": 64, "taps": 2}, ("batch",), LAYOUTS
    ),
    "conv_transpose/4x4": Work(
        "conv_transpose", {"batch": 8, "side": 16, "in": 256, "out": 128, "taps": 4}, ("batch",), LAYOUTS
    ),
}


def against_pytorch(bench: Bench, work: Work, times: int) -> Contest:
    sizes = {name: size * times if name in work.grows else size for name, size in work.sizes.items()}
    sizes |= {name: bench.size(sizes[name], min(sizes[name], 256) // 8 + 1) for name in work.grows}
    job = {"kind": work.kind, **sizes, "steps": 5, "batch_ms": 40}
    peers = {
        f"PyTorch, {way}": bench.fresh(bench.peer("torch_ops.py"), {**job, "way": way}, settings=KEEP_MEMORY)
        for way in work.ways
    }
    title = f"{work.kind}, {', '.join(f'{name} {size}' for name, size in sizes.items())}"
    return Contest(
        {"tgraph": bench.fresh([bench.program("benchmarks/ops")], job), **peers}, [Row(title, list(peers), 1)]
    )
