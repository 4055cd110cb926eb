"""The throughput section as a bar chart."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.plan import Row
from benchmarks.report import extent, median, number

METRIC = "events_per_cpu_second"


def draw(rows: Sequence[Row], path: Path) -> None:
    cases = list(dict.fromkeys(row.case for row in rows))
    systems = list(dict.fromkeys(row.system for row in rows))
    # A line for each bar, and above each case's bars a line for its title.
    figure = Figure(figsize=(8, 0.8 + 0.25 * (len(rows) + 1.5 * len(cases))), layout="constrained")
    axes = figure.subplots()
    line, ticks = 0.0, {}
    for case in cases:
        axes.text(0, line, f" {case}", va="center", weight="bold")
        for row in (row for row in rows if row.case == case):
            line += 1
            middle, (low, high) = median(row, METRIC), extent(row, METRIC)
            spread = [[middle - low], [high - middle]]
            axes.barh(line, middle, xerr=spread, color=f"C{systems.index(row.system)}")
            axes.text(high, line, f"  {number(middle)}", va="center")
            ticks[line] = row.system
        line += 1.5
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.set_ylim(line - 0.5, -0.75)
    axes.margins(x=0.15)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.locator_params(axis="x", nbins=5)
    axes.set_xlabel("events per CPU-second: median and range")
    axes.spines[["top", "right"]].set_visible(False)
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "priorflow"}):
        figure.savefig(path, metadata={"Date": None})
