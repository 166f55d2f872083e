"""Contests: contenders take turns, their values must agree, and their times become rows of a table.

A contender reads a job, a line of JSON with its `kind`, its sizes and a number of `steps`. It answers with
a line that has the fields of a Report.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Job = Mapping[str, object]
Record = dict[str, Any]  # a part of results.json

# As a share of the largest value. PyTorch sums a gradient's squares in f32, which its norm shows.
TOLERANCES = {"loss": 2e-5, "grad_norm": 2e-3, "token": 0, "sum": 0}
DEFAULT_TOLERANCE = 1e-4
# Rounding makes two trainings drift apart, so only their first steps are compared.
COMPARED_STEPS = {"loss": 3, "grad_norm": 3, "token": 8}


class Failure(Exception):
    """Ends one benchmark. The others still run."""


@dataclass
class Report:
    ms: list[float]  # of each step
    values: dict[str, list[float]] = field(default_factory=dict)  # samples of its results, by name
    facts: dict[str, Any] = field(default_factory=dict)


Contender = Callable[[], Report]


@dataclass(frozen=True)
class Row:
    """A figure of the contender `subject`. The target of a speed is a least value, and any other's a most.

    speed  the time of the fastest of `against`, over its own
    cost   the inverse of that
    ms     its time
    peak   its resident bytes
    """

    title: str
    against: Sequence[str] = ()
    target: float | None = None
    subject: str = "tgraph"
    figure: Literal["speed", "cost", "ms", "peak"] = "speed"


@dataclass(frozen=True)
class Contest:
    contenders: Mapping[str, Contender]
    rows: Sequence[Row]
    warm_up: int = 0  # steps of each round that do not count
    flops: int | None = None  # of a step


def check_values(reports: Mapping[str, Report]) -> float | None:
    """The largest difference from the first contender that has values, if another has some too."""
    having = [(name, report.values) for name, report in reports.items() if report.values]
    errors = []
    for name, values in having[1:]:
        first, reference = having[0]
        for key in reference.keys() | values.keys():
            ours, theirs = (side.get(key, [])[: COMPARED_STEPS.get(key)] for side in (reference, values))
            finite = all(x is not None and math.isfinite(x) for x in ours + theirs)
            if not (finite and len(ours) == len(theirs) > 0):
                raise Failure(f"{key}: {first} or {name} has values that are missing or not finite")
            error = max(abs(a - b) for a, b in zip(ours, theirs)) / (max(map(abs, ours)) or 1)
            if not error <= (tolerance := TOLERANCES.get(key, DEFAULT_TOLERANCE)):
                raise Failure(f"{key}: {name} differs from {first} by {error:.1e}, above {tolerance:g}")
            errors.append(error)
    return max(errors, default=None)


def summary(rounds: Sequence[Report], warm_up: int) -> Record:
    times = [report.ms[warm_up:] for report in rounds]
    medians = [statistics.median(part) for part in times]
    return {
        "ms": statistics.median(medians),
        "round_ms": medians,
        "step_ms": times,
        # The last round's, since in the first a peer's peak may be its compiler's.
        **rounds[-1].facts,
    }


def judge(row: Row, contenders: Mapping[str, Record]) -> Record:
    """A ratio's range is over the rounds, each with its own turn of the other side."""
    ours = contenders[row.subject]
    fastest = min(row.against, key=lambda name: contenders[name]["ms"], default=None)
    if fastest is not None:
        power, theirs = 1 if row.figure == "speed" else -1, contenders[fastest]
        value = (theirs["ms"] / ours["ms"]) ** power
        rounds = [(b / a) ** power for a, b in zip(ours["round_ms"], theirs["round_ms"])]
    elif row.figure == "peak":
        value, rounds = ours["peak_bytes"], [ours["peak_bytes"]]
    else:
        value, rounds = ours["ms"], ours["round_ms"]
    met = (
        None if row.target is None else value >= row.target if row.figure == "speed" else value <= row.target
    )
    return {**vars(row), "fastest": fastest, "value": value, "range": [min(rounds), max(rounds)], "met": met}


def hold(contest: Contest, rounds: int) -> Record:
    """The order is reversed after each round, so that drift favours none."""
    reports: dict[str, list[Report]] = {name: [] for name in contest.contenders}
    order, errors = list(reports), []
    for _ in range(rounds):
        for name in order:
            reports[name].append(contest.contenders[name]())
        errors.append(check_values({name: found[-1] for name, found in reports.items()}))
        order.reverse()
    contenders = {name: summary(found, contest.warm_up) for name, found in reports.items()}
    return {
        "rounds": rounds,
        "flops": contest.flops,
        "difference": max((error for error in errors if error is not None), default=None),
        "contenders": contenders,
        "rows": [judge(row, contenders) for row in contest.rows],
    }
