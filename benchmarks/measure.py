"""Runs contenders side by side in processes of their own, and prints tables of what was measured."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Measurement:
    times_ms: Sequence[float]
    peak_bytes: int

    @property
    def median_ms(self) -> float:
        return statistics.median(self.times_ms)


@dataclass(frozen=True)
class Finished:
    output: str
    peak_bytes: int  # resident


def run(command: Sequence[object], threads: int) -> Finished:
    """Exits if the command fails. A child's peak is never below its parent's size, so stay small."""
    words = [str(word) for word in command]
    environment = {**os.environ, "OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)}
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(words, stdout=output, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            sys.exit(f"{' '.join(words)} exited with {process.returncode}")
        output.seek(0)
        return Finished(output.read(), usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def time_calls(call: Callable[[], object], count: int) -> list[float]:
    """The milliseconds that each call takes."""
    times = []
    for _ in range(count):
        start = time.perf_counter()
        call()
        times.append(1000 * (time.perf_counter() - start))
    return times


def alternate(contenders: Mapping[str, Callable[[], Measurement]], rounds: int) -> dict[str, Measurement]:
    """Pools each contender's rounds. They take turns to go first, so that drift favours none."""
    results: dict[str, list[Measurement]] = {name: [] for name in contenders}
    order = list(contenders)
    for _ in range(rounds):
        for name in order:
            results[name].append(contenders[name]())
        order.reverse()
    return {
        name: Measurement(
            [ms for part in parts for ms in part.times_ms], max(part.peak_bytes for part in parts)
        )
        for name, parts in results.items()
    }


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def time_text(ms: float) -> str:
    return f"{ms / 1000:.2f} s" if ms >= 1000 else f"{ms:.{2 if ms < 10 else 1}f} ms"


def bytes_text(count: int) -> str:
    return f"{count / 2**20:,.0f} MiB"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """In Markdown, with its columns aligned."""
    widths = [max(len(row[column]) for row in (header, *rows)) for column in range(len(header))]
    rule = ["-" * width for width in widths]
    return "\n".join(
        "| " + " | ".join(cell.ljust(widths[column]) for column, cell in enumerate(row)) + " |"
        for row in (header, rule, *rows)
    )
