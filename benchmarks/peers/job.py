"""What every contender in Python shares: the twin of job.hpp, with the same timing and the same data."""

from __future__ import annotations

import json
import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

Job = dict[str, Any]
Report = dict[str, Any]


def time_steps(job: Job, call: Callable[[], object]) -> list[float]:
    """The milliseconds of a call in each step. With `batch_ms`, a step repeats the call for that long."""

    def timed(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        return 1000 * (time.perf_counter() - start)

    batch_ms, between_readings = job.get("batch_ms", 0), 1
    while batch_ms > 0 and timed(between_readings) < batch_ms / 100:
        between_readings *= 2
    times = []
    for _ in range(job["steps"]):
        ms, calls = timed(between_readings), between_readings
        while ms < batch_ms:
            ms, calls = ms + timed(between_readings), calls + between_readings
        times.append(ms / calls)
    return times


def pattern(shape: Sequence[int], seed: int) -> np.ndarray:
    """Values in [-1, 1) that depend only on the place and the seed."""
    bits = (np.arange(65521, dtype=np.uint32) + np.uint32(65521 * seed)) * np.uint32(2654435761)
    period = ((bits ^ bits >> 15) * np.uint32(2246822519) >> 8).astype(np.float32) / 2**23 - 1
    count = math.prod(shape)
    spare = np.empty(count + 16, np.float32)
    aligned = spare[-spare.ctypes.data % 64 // 4 :][:count]
    aligned[:] = np.resize(period, count)
    return aligned.reshape(shape)


def samples_of(values: Any) -> list[float]:
    """Evenly spaced, from the first value to the last."""
    array = np.asarray(values)
    return list(array.flat[np.arange(256) * (array.size - 1) // 255].tolist())


def matmul_operands(job: Job) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As stored: the left operand, the copies of the right one, and the result."""
    batch, m, k, n = [job["batch"]] if job["batch"] > 1 else [], job["m"], job["k"], job["n"]
    left = pattern([*batch, *((k, m) if job["left_transposed"] else (m, k))], 1)
    rights = pattern([job["copies"], *batch, *((n, k) if job["right_transposed"] else (k, n))], 2)
    return left, rights, pattern([*batch, m, n], 3)


def serve(kinds: Mapping[str, Callable[[Job], Report]]) -> None:
    """Answers each line of standard input with the report of the function that its `kind` names."""
    for line in sys.stdin:
        job = json.loads(line)
        print(json.dumps(kinds[job["kind"]](job)), flush=True)
