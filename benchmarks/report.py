"""Results as Markdown tables: each figure is the median of its runs, with their range."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from benchmarks.plan import Row
from benchmarks.workloads import CLIFFS

HEADINGS = {
    "events": "events a run",
    "events_per_cpu_second": "events per CPU-second",
    "events_per_second": "events per second",
    "broker_ns_per_event": "broker CPU, ns an event",
    "cpu_ns_per_byte": "CPU, ns a byte",
    "peak_mb": "peak MB",
    "resident_mb": "MB after",
    "p50_ms": "median, ms",
    "p99_ms": "99th percentile, ms",
    "max_ms": "slowest, ms",
    "bytes_per_key": "bytes a key, beyond its text",
    "cpu_ns_per_new_key": "CPU, ns a new key",
    "bytes_per_impression": "bytes an impression",
    "state_per_input": "state written, times the input",
    "ns": "CPU, ns an event",
    "core_percent": "% of a core",
    "requests_per_second": "requests a second",
    "cpu_us_per_request": "server CPU, µs a request",
    "seconds": "seconds",
    "cpu_seconds": "CPU-seconds",
}


@dataclass(frozen=True)
class Ratio:
    """A column that sets a row's `metric` against that of the row that `is_base` picks for it."""

    heading: str
    metric: str
    is_base: Callable[[Row, Row], bool]
    inverse: bool = False

    def cell(self, row: Row, rows: Sequence[Row]) -> str:
        base = next((other for other in rows if self.is_base(other, row)), row)
        if base is row:
            return ""
        ratio = median(row, self.metric) / median(base, self.metric)
        return f"{number(1 / ratio if self.inverse else ratio)}x"


def _lead(metric: str, inverse: bool = False) -> Ratio:
    def is_priorflow(other: Row, row: Row) -> bool:
        return other.case == row.case and other.system == "priorflow"

    return Ratio("priorflow's lead", metric, is_priorflow, inverse)


def _is_clean(other: Row, _: Row) -> bool:
    return other.case == CLIFFS["clean"].title


COLUMNS: dict[str, list[str | Ratio]] = {
    "throughput": [
        "events_per_cpu_second",
        _lead("events_per_cpu_second", inverse=True),
        "events_per_second",
        "broker_ns_per_event",
        "peak_mb",
        "events",
    ],
    "latency": ["p50_ms", "p99_ms", _lead("p99_ms"), "max_ms"],
    "cliffs": [
        "events_per_cpu_second",
        "cpu_ns_per_byte",
        Ratio("times clean", "cpu_ns_per_byte", _is_clean),
    ],
    "keys": ["bytes_per_key", "cpu_ns_per_new_key", "resident_mb", "peak_mb"],
    "backlog": ["peak_mb"],
    "idle": ["core_percent"],
    "join": [
        "events_per_cpu_second",
        _lead("events_per_cpu_second", inverse=True),
        "bytes_per_impression",
        "peak_mb",
    ],
    "live-join": ["state_per_input", "core_percent"],
    "choices": [
        "requests_per_second",
        _lead("requests_per_second", inverse=True),
        "cpu_us_per_request",
        "p50_ms",
        "p99_ms",
    ],
    "requests": ["p50_ms", "p99_ms", "resident_mb"],
    "stages": ["ns"],
    "replay": ["seconds", _lead("seconds"), "cpu_seconds", "peak_mb"],
    "startup": ["seconds"],
}


def table(section: str, rows: Sequence[Row]) -> str:
    columns = COLUMNS[section]
    headings = [c.heading if isinstance(c, Ratio) else HEADINGS[c] for c in columns]
    lines = [["case", "system", *headings], ["---", "---", *["---:"] * len(columns)]]
    for row in rows:
        cells = [c.cell(row, rows) if isinstance(c, Ratio) else figure(row, c) for c in columns]
        lines.append([row.case, row.system, *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def median(row: Row, metric: str) -> float:
    return statistics.median(run[metric] for run in row.runs)


def extent(row: Row, metric: str) -> tuple[float, float]:
    values = [run[metric] for run in row.runs]
    return min(values), max(values)


def figure(row: Row, metric: str) -> str:
    if metric not in row.runs[0]:
        return ""
    low, high = map(number, extent(row, metric))
    return low if low == high else f"{number(median(row, metric))} ({low}–{high})"


def number(value: float) -> str:
    """Three significant digits, which is all that these measurements have."""
    digits = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{round(value, digits):,.{max(digits, 0)}f}"
