"""A made-up fleet of services with daily and weekly cycles, and what goes wrong with it."""

from collections import Counter
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.drift import replayed
from benchmarks.drift.replayed import Alert
from priorflow.estimators.numerics.arrays import Floats

KEYS, DAYS, EVENTS = 200, 14, 12_000_000
START = np.datetime64("2026-01-05", "us")
MINUTE, DAY = np.timedelta64(60, "s"), 1440
RATE = {"kind": "binary", "key": "key", "value": "status", "success": 500}
MIX = {"kind": "categorical", "key": "key", "value": "status"}
_SHARES = 1 / np.arange(1, KEYS + 1) / (1 / np.arange(1, KEYS + 1)).sum()


class Fleet:
    """Zipf keys that fail 1 to 4% of the time. Each cycle moves that ±30%, and the volume ±70%.

    The cycles' phases are random. With an odd seed, the weekly ones are a step at the weekend.
    """

    def __init__(self, seed: int) -> None:
        random, self._steps = np.random.default_rng(seed), seed % 2
        self._phases = random.random(4)
        volume = self._wave(0.7, *self._phases[:2])
        self.volume = volume / volume.sum() * EVENTS
        minute = np.repeat(np.arange(DAYS * DAY), random.poisson(self.volume))
        self.minutes = np.sort(minute + random.random(len(minute)))
        self.keys = np.searchsorted(np.cumsum(_SHARES)[:-1], random.random(len(minute)))
        self.rates = (
            random.uniform(0.01, 0.04, KEYS)[self.keys] * self._wave(0.3, *self._phases[2:])[minute]
        )
        self._draws = random.random(len(minute))

    def alerts(
        self, rates: Floats, kept: Any = slice(None), **models: dict[str, Any]
    ) -> list[Alert]:
        draws = self._draws
        status = np.select([draws < rates, draws > 0.99, draws > 0.95], [500, 301, 404], 200)
        times = START + (self.minutes * 60e6).astype("timedelta64[us]")
        columns = {"ts": times, "key": self.keys, "status": status}
        return replayed.alerts(
            pa.table({n: column[kept] for n, column in columns.items()}), **models
        )

    def during(self, start: float, minutes: float) -> slice:
        return slice(*np.searchsorted(self.minutes, [start, start + minutes]))

    def key_with(self, pace: float, minute: int, taken: set[int]) -> int | None:
        """Take a key that has about so many events a minute just then, if there is one."""
        misses = abs(self.volume[minute] * _SHARES / pace - 1)
        misses[list(taken)] = np.inf
        if misses.min() > 0.2:
            return None
        taken.add(key := int(misses.argmin()))
        return key

    def _wave(self, size: float, day: float, week: float) -> Floats:
        days = np.arange(DAYS * DAY) / DAY
        weeks = days / 7 + week
        weekly = np.where(weeks % 1 >= 5 / 7, -1, 0.4) if self._steps else np.sin(2 * np.pi * weeks)
        return (1 + size * np.sin(2 * np.pi * (days + day))) * (1 + size * weekly)


def quiet(fleet: Fleet) -> dict[str, int]:
    """Count the incidents where nothing is wrong."""
    found = fleet.alerts(fleet.rates, rate=RATE | {"alert": {"silence": True}}, mix=MIX)
    cases = {"rate": ("rate", "drift"), "mix": ("mix", "drift"), "silence": ("rate", "silence")}
    return {name: len(replayed.incidents(found, *case)) for name, case in cases.items()}


def delays(fleet: Fleet) -> dict[str, list[float]]:
    """Return the minutes until each of some faults is found, or infinity. No key has two."""
    rates, kept, taken = fleet.rates.copy(), np.ones(len(fleet.rates), np.bool_), set[int]()
    faults = []
    for key, day in ((3, 4), (6, 9), (20, 9)):
        own = fleet.keys == key
        rates[own] *= 1 + 2 * np.clip((fleet.minutes[own] / DAY - day) / 3, 0, 1)
        taken.add(key)
        faults.append((f"slide in week {1 + day // 7}", key, day * DAY, 4 * DAY))
    for start in range(DAY + 200, (DAYS - 1) * DAY, 1700):
        for name, pace, length in (("spike, 50", 50, 10), ("spike, 5", 5, 10), ("silence", 5, 360)):
            if (key := fleet.key_with(pace, start, taken)) is not None:
                rows = fleet.during(start, length)
                if name == "silence":
                    kept[rows] &= fleet.keys[rows] != key
                else:
                    rates[rows] += 0.3 * (fleet.keys[rows] == key)
                faults.append((name, key, start, length + 1))
    found, waits = fleet.alerts(rates, kept, rate=RATE | {"alert": {"silence": True}}), {}
    for name, key, start, length in faults:
        own = replayed.incidents(found, "rate", "silence" if name == "silence" else "drift")
        after = (
            (each.opened - START) / MINUTE - start for each in own if each.alert["key"] == str(key)
        )
        waits.setdefault(name, []).append(
            min((w for w in after if 0 <= w <= length), default=np.inf)
        )
    return waits


def everywhere(fleet: Fleet) -> dict[str, Counter[tuple[str, str]]]:
    """Count each key's alerts of each type in the 12 hours from 30 bad minutes on all keys."""
    start = 10 * DAY + int(fleet.volume[10 * DAY : 11 * DAY].argmax())
    rates = fleet.rates.copy()
    rates[fleet.during(start, 30)] += 0.15
    found = fleet.alerts(rates, fleet.during(0, start + DAY / 2), rate=RATE, mix=MIX)
    after = [each for each in found if each["time"] >= str(START + start * MINUTE)]
    return {
        m: Counter((a["key"], a["type"]) for a in after if a["model"] == m) for m in ("rate", "mix")
    }


def summary(waits: list[float]) -> str:
    found = [wait for wait in waits if wait < np.inf]
    return f"median {median(waits):,.1f} minutes; {len(found)} of {len(waits)} found"
