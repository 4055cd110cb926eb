"""Real streams, with priorflow's defaults beside river's ADWIN and a daily control chart."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv
from river.drift import ADWIN

from benchmarks.drift import detectors, replayed
from benchmarks.drift.streams import Stream

DAY = np.timedelta64(1, "D")
WORST_DAYS = 15


class RealStream(NamedTuple):
    times: np.ndarray
    values: np.ndarray
    kinds: int = 0
    midnight: np.timedelta64 = np.timedelta64(0, "h")
    """When a local day begins, in UTC."""

    @property
    def days(self) -> np.ndarray:
        return (self.times - self.midnight).astype("datetime64[D]")


class Result(NamedTuple):
    alarms: int
    days: set[np.datetime64]
    """The days on which it had an alarm, or an incident open."""


def streams(folder: Path) -> Iterator[tuple[str, RealStream]]:
    """Only the first was tuned on."""
    flights, new_york = csv.read_csv(folder / "nyc_flights_2013.csv.gz"), np.timedelta64(5, "h")
    yield "flights cancelled", RealStream(*_columns(flights, "ts", "cancelled"), 0, new_york)
    times, delays = _columns(
        flights.filter(compute.equal(flights["cancelled"], 0)), "ts", "dep_delay"
    )
    yield (
        "flights over an hour late",
        RealStream(times, (delays > 60).astype(np.int64), 0, new_york),
    )
    times, weather = _columns(csv.read_csv(folder / "seattle-weather.csv"), "date", "weather")
    names, codes = np.unique(weather, return_inverse=True)
    yield "Seattle's weather, a mix", RealStream(times, codes, len(names))
    clicks = csv.read_csv(folder / "obd_random_men.csv")
    yield "Open Bandit clicks", RealStream(*_columns(clicks, "timestamp", "click"))
    coal = csv.read_csv(folder / "coal_disasters_monthly.csv")
    yield "coal-mining disasters", RealStream(*_columns(coal, "month", "disaster"))


def worst_days(stream: RealStream) -> set[np.datetime64]:
    days, which = np.unique(stream.days, return_inverse=True)
    rates = np.bincount(which, stream.values) / np.bincount(which)
    return set(days[np.argsort(-rates)[:WORST_DAYS]])


def incidents(stream: RealStream) -> list[replayed.Incident]:
    model = {"kind": "categorical" if stream.kinds else "binary", "value": "value"}
    return replayed.incidents(
        replayed.alerts(pa.table({"ts": stream.times, "value": stream.values}), m=model), "m"
    )


def priorflow(stream: RealStream) -> Result:
    found, starts = incidents(stream), np.unique(stream.days)
    spans = ((day, day + stream.midnight) for day in starts)
    return Result(
        len(found), {day for day, at in spans if any(i.touches(at, at + DAY) for i in found)}
    )


def adwin(stream: RealStream) -> Result:
    alarms = list(detectors.river(ADWIN, Stream(stream.values, kinds=stream.kinds)))
    return Result(len(alarms), set(stream.days[alarms]))


def control_chart(stream: RealStream) -> Result:
    """A p-chart: a day is out where a share is three standard errors from that of all before."""
    days, which = np.unique(stream.days, return_inverse=True)
    trials, out = np.bincount(which), np.zeros(len(days), np.bool_)
    for value in range(stream.kinds) if stream.kinds else [1]:
        hits = np.bincount(which, stream.values == value)
        usual = (np.cumsum(hits) - hits + 0.5) / (np.cumsum(trials) - trials + 1)
        out[1:] |= (abs(hits - trials * usual) > 3 * np.sqrt(trials * usual * (1 - usual)))[1:]
    return Result(int(out.sum()), set(days[out]))


def _columns(table: pa.Table, time: str, value: str) -> tuple[np.ndarray, np.ndarray]:
    return table[time].to_numpy().astype("datetime64[us]"), table[value].to_numpy()
