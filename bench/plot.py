"""Draws the performance page's plots from the benchmarks' rows: plot.py bench.json FOLDER."""

import json
import sys
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter, StrMethodFormatter
from report import Row


def efficiency(points: list[Row]) -> Figure:
    sizes = [row["task_us"] for row in points]
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(sizes, [row["weft"] for row in points], "o-", label="Weft")
    axes.plot(sizes, [row["peer_value"] for row in points], "s-", label=points[0]["peer"])
    axes.axhline(0.5, color="grey", linestyle=":")
    axes.set(xscale="log", xlabel="one task's work, µs", ylabel="efficiency", ylim=(0, 1.05))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()
    return figure


def corpus(rows: list[Row]) -> Figure:
    speeds: dict[str, list[float]] = defaultdict(list)
    for row in (row for row in rows if "weft" in row):
        name = row["work"].partition(", ")[0] + " *" * row["work"].endswith("*")
        speeds[name].append(row["figure"])
    figure = Figure(figsize=(7, 7), layout="constrained")
    axes = figure.subplots()
    each_size = zip(*speeds.values(), strict=True)
    for values, size, area in zip(
        each_size, ("small", "middle", "large"), (12, 32, 70), strict=False
    ):
        axes.scatter(values, list(speeds), area, label=size, alpha=0.8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="Weft's speed beside a replayed CUDA graph")
    axes.set(xticks=[0.5, 1, 2, 4, 8, 16, 32], ylim=(len(speeds), -1))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}×"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(alpha=0.3)
    axes.legend(title="size", loc="lower right")
    return figure


def main(rows_file: str, folder: str) -> None:
    rows: list[Row] = json.loads(Path(rows_file).read_text())
    for table, draw in (("metg", efficiency), ("corpus", corpus)):
        if own := [row for row in rows if row["table"] == table]:
            draw(own).savefig(Path(folder, f"{draw.__name__}.png"), dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
