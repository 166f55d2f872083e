"""Writes results as Markdown."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from .measure import Record


def time_text(ms: float) -> str:
    scale, unit = next(((s, u) for s, u in ((1e3, "s"), (1, "ms"), (1e-3, "us")) if ms >= s), (1e-6, "ns"))
    value = ms / scale
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def bytes_text(count: float) -> str:
    return f"{count / 2**20:,.{1 if count < 2**24 else 0}f} MiB"


def figure_text(row: Record, value: float) -> str:
    if row["figure"] in ("ms", "peak"):
        return time_text(value) if row["figure"] == "ms" else f"{value / 1e9:.2f} GB"
    return f"{value:.0%}" if row["fastest"] == "ceiling" else f"{value:.2f}x"


def spread_text(contender: Record) -> str:
    """Half the range of the middle half of the steps."""
    times = sorted(ms for part in contender["step_ms"] for ms in part)
    half = (times[-1 - len(times) // 4] - times[len(times) // 4]) / 2
    return time_text(contender["ms"]) + (f" ±{half / contender['ms']:.0%}" if len(times) > 1 else "")


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join("| " + " | ".join(row) + " |\n" for row in (header, ["---"] * len(header), *rows))


def row_cells(result: Record, row: Record) -> list[str]:
    contenders, (least, most) = result["contenders"], row["range"]
    figure = figure_text(row, row["value"]) + (" the time" if row["figure"] == "cost" else "")
    bound = "at least" if row["figure"] == "speed" else "at most"
    return [
        row["title"],
        spread_text(contenders[row["subject"]]),
        f"{row['fastest']}: {spread_text(contenders[row['fastest']])}" if row["fastest"] else "",
        figure,
        f"{figure_text(row, least)} to {figure_text(row, most)}" if least < most else "",
        "" if row["target"] is None else f"{bound} {figure_text(row, row['target'])}",
        {True: "met", False: "**missed**", None: ""}[row["met"]],
    ]


def contender_cells(result: Record, contender: Record) -> list[str]:
    return [
        spread_text(contender),
        f"{result['flops'] / contender['ms'] / 1e6:.1f}" if result["flops"] else "",
        *(
            bytes_text(contender[key]) if key in contender else ""
            for key in ("peak_bytes", "activation_bytes", "unchunked_activation_bytes", "state_bytes")
        ),
    ]


def figures(results: Mapping[str, Record]) -> str:
    rows = [
        [name, *row_cells(result, row)] for name, result in results.items() for row in result.get("rows", [])
    ]
    header = ["benchmark", "work", "tgraph", "against", "figure", "by round", "target", ""]
    failures = [f"\n`{name}` failed: {x['failure']}\n" for name, x in results.items() if "failure" in x]
    return markdown(header, rows) + "".join(failures)


def page(results: Mapping[str, Record]) -> str:
    runs: list[Record] = []
    contenders, checks = [], []
    for name, result in results.items():
        if result["run"] not in runs:
            runs.append(result["run"])
        for contender, found in result.get("contenders", {}).items():
            contenders.append([name, contender, *contender_cells(result, found)])
        if "failure" not in result:
            difference = "" if result["difference"] is None else f"{result['difference']:.1e}"
            versions = ", ".join(f"{package} {version}" for package, version in result["versions"].items())
            checks.append(
                [name, str(runs.index(result["run"]) + 1), str(result["rounds"]), difference, versions]
            )
    machines = [
        [
            str(number),
            *(str(run[key]) for key in ("started", "commit", "sizes", "processor", "threads", "compiler")),
            ", ".join(f"{rate:.1f} {name}" for name, rate in run["ceilings"].items()),
        ]
        for number, run in enumerate(runs, 1)
    ]
    memory = ["resident peak", "arena", "unchunked", "state"]
    return "\n".join(
        [
            "# Benchmarks\n",
            "A time is the median ± half the interquartile range. A ratio is the other side's time over\n"
            'tgraph\'s, unless it says "the time". Of several peers, the fastest is shown.\n',
            figures(results),
            "## Every contender\n",
            markdown(["benchmark", "contender", "time", "GFLOP/s", *memory], contenders),
            "## Checks\n",
            markdown(["benchmark", "run", "rounds", "largest difference in values", "peers"], checks),
            "## Runs\n",
            markdown(
                ["run", "started", "commit", "sizes", "processor", "threads", "compiler", "ceilings"],
                machines,
            ),
        ]
    )
