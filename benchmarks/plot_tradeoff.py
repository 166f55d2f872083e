#!/usr/bin/env python3
"""Draws the manual's plot of memory against time.

Run it as:

    scripts/build tradeoff
    build/benchmarks/tradeoff | scripts/peers benchmarks/plot_tradeoff.py docs/tradeoff.svg
"""

import argparse
import csv
import itertools
import sys

from matplotlib import pyplot, ticker


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("picture", help="the file to write")
    args = parser.parse_args()

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tgraph"})
    figure, axes = pyplot.subplots(figsize=(6.4, 3.4), layout="constrained")
    for name, group in itertools.groupby(csv.DictReader(sys.stdin), key=lambda row: row["graph"]):
        rows = list(group)
        sizes = [int(row["bytes"]) / 2**20 for row in rows]
        axes.plot(sizes, [float(row["ms"]) / float(rows[0]["ms"]) for row in rows], "o-", label=name)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    axes.set(xlabel="arena, MiB", ylabel="time, relative to no budget", ylim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(args.picture, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
