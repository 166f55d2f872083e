"""Draws results.json as chart.svg beside it, and its tradeoff rows as tradeoff.svg. Usage: chart.py JSON"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

from harness.measure import Record
from harness.table import figure_text
from matplotlib import lines, patches, pyplot, ticker

COLORS = {True: "#2a78b5", False: "#e0812c", None: "#a0a0a0"}
PANELS = {
    "speed": "Speed, as a multiple of the fastest other side's (longer is better)",
    "ceiling": "Share of the machine's ceiling (longer is better)",
    "limit": "Share of the limit used (shorter is better)",
    "other": "Speed where there is no target (longer is better)",
}


def panel_of(row: Record) -> str | None:
    if row["fastest"] == "ceiling":
        return "ceiling"
    if row["figure"] == "speed":
        return "other" if row["target"] is None else "speed"
    return None if row["target"] is None else "limit"


def draw_panel(axes: Any, panel: str, rows: list[Record]) -> None:
    """Speeds grow from 1 on a logarithmic scale, so that a loss is as plain as a win."""
    is_speed = panel in ("speed", "other")
    base, ends = int(is_speed), [1.0]
    for y, row in enumerate(rows):
        unit = row["target"] if panel == "limit" else 1
        value, least, most = (x / unit for x in (row["value"], *row["range"]))
        axes.barh(y, value - base, left=base, height=0.65, color=COLORS[row["met"]])
        axes.plot([least, most], [y, y], color="black", linewidth=0.8)
        ends += [value, least, most]
        if row["target"] is not None:
            axes.plot(row["target"] / unit, y, "k|", markersize=11, markeredgewidth=2)
            ends.append(row["target"] / unit)
        other = f", {row['fastest']}" if row["fastest"] and is_speed else ""
        label = figure_text(row, row["value"]) + other
        axes.text(1.01, y, label, va="center", transform=axes.get_yaxis_transform())
    if is_speed:
        axes.set_xscale("log", base=2)
        axes.set_xlim(min(ends) / 1.15, max(2, *ends) * 1.15)
        axes.axvline(1, color="black", linewidth=0.6)
        axes.xaxis.set_major_formatter(ticker.FormatStrFormatter("%gx"))
    else:
        axes.set_xlim(0, 1.05 * max(ends))
        axes.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    axes.set_yticks(range(len(rows)), [row["title"] for row in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_title(PANELS[panel], loc="left", fontsize=9)
    axes.grid(axis="x", alpha=0.3)
    axes.set_axisbelow(True)


def chart(results: dict[str, Record]) -> Any:
    rows = [row for result in results.values() for row in result.get("rows", [])]
    panels = {panel: found for panel in PANELS if (found := [row for row in rows if panel_of(row) == panel])}
    if not panels:
        return None
    heights = [len(found) + 0.2 for found in panels.values()]
    size = (10, 0.19 * sum(heights) + 0.6 * len(panels) + 0.4)
    figure, grid = pyplot.subplots(len(panels), figsize=size, height_ratios=heights, layout="constrained")
    for axes, (panel, found) in zip(grid if len(panels) > 1 else [grid], panels.items()):
        draw_panel(axes, panel, found)
    names = {True: "target met", False: "missed", None: "no target"}
    key = [patches.Patch(color=COLORS[met], label=name) for met, name in names.items()]
    key.append(
        lines.Line2D([], [], color="black", linestyle="", marker="|", markeredgewidth=2, label="target")
    )
    key.append(lines.Line2D([], [], color="black", linewidth=0.8, label="range over rounds"))
    is_quick = any(result["run"]["sizes"] == "quick" for result in results.values())
    title = "Quick sizes: these figures mean nothing" if is_quick else None
    figure.legend(handles=key, loc="outside lower center", ncols=len(key), frameon=False, title=title)
    return figure


def tradeoff(results: dict[str, Record]) -> Any:
    """The manual's plot of memory against time."""
    labels = {"tradeoff/forward": "forward", "tradeoff/backward": "forward and backward"}
    curves = {label: results[name] for name, label in labels.items() if "rows" in results.get(name, {})}
    if not curves:
        return None
    figure, axes = pyplot.subplots(figsize=(6.4, 3.4), layout="constrained")
    for label, result in curves.items():
        points = list(result["contenders"].values())
        sizes = [point["activation_bytes"] / 2**20 for point in points]
        axes.plot(sizes, [point["ms"] / points[0]["ms"] for point in points], "o-", label=label)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    axes.set(xlabel="arena, MiB", ylabel="time, relative to no budget", ylim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def main() -> None:
    path = Path(sys.argv[1])
    results = json.loads(path.read_text())
    for draw, font_size in ((chart, 8), (tradeoff, 10)):
        pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tgraph", "font.size": font_size})
        picture = path.with_name(f"{draw.__name__}.svg")
        picture.unlink(missing_ok=True)
        if figure := draw(results):
            figure.savefig(picture, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
