"""These kernels tell when a key has had no event for much longer than is usual at that hour.

A gap is measured in the events that it should have held. The pace for that is the lowest of the
key's latest pace and its usual one at this hour and the two beside it, so that a shop's closing
time is no silence. The gap is a silence once it passes a bar, which grows with how much the key's
events come in bursts.
"""

import math
from typing import Any

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.monitors import seasons
from priorflow.estimators.monitors.rows import Sparse, row
from priorflow.estimators.monitors.seasons import HOUR
from priorflow.estimators.numerics.arrays import Ints

FIELDS = [
    ("events", "<i8"),
    ("first", "<i8"),
    ("last", "<i8"),
    ("before_last", "<i8"),  # The gaps up to this event have been learned.
    ("due", "<i8"),  # There is no silence before this time.
    ("lag", "<i8"),  # how far it is behind, while it catches up after a silence
    ("open", "i1"),
    ("this_hour", "<f8"),  # events
    ("gap", "<f8"),  # the mean of the latest ones
    ("usual_pace", "<f8"),  # events in a microsecond, at this hour
    ("gaps", "<f8", (2,)),  # faded sums of the gaps and their squares, in expected events
]

WATCHED = 50
"""A key can be silent once it has had so many events, and has a table of seasons from then on."""

_BAR = 25.0  # expected events. Independent ones stay away so long once in 7e10 gaps.
_SHORTEST, _YOUNG = 60_000_000, 600_000_000  # the least silence, and that of a key under this age
_LATEST_GAPS, _BURST_MEMORY = 32, 200
_PRIOR = 0.5  # events, for the seasons: an hour that has always been empty is expected to be
_FURTHEST = 2 * seasons.WEEK  # hours that are looked at one by one


@kernel
def observe(keys: Sparse, tables: Sparse, slots: Ints, times: Ints, horizon: int, now: int) -> Ints:
    """Take in events, all before `horizon` having come. Return the silences that they end.

    `now` is the time that `sweep` would be given.

    Each is a row: the event, the key's last one before it, when the silence became clear, and
    whether it was open already.
    """
    ended, size = np.empty((len(slots), 4), np.int64), 0
    for i in range(len(slots)):
        key, table, time = row(keys, slots[i]), row(tables, slots[i]), times[i]
        if not key["events"]:
            key["first"] = key["last"] = key["before_last"] = key["due"] = time
        fast = not key["open"] and key["last"] - _SHORTEST > max(time, horizon)
        if fast and key["before_last"] <= time:  # The last event's clock was wrong.
            key["last"], key["due"] = key["before_last"], time
        _learn_gap(key, table)
        if time > key["last"]:
            if key["open"] or _is_silent(key, table, min(time, horizon)):
                ended[size] = i, key["last"], key["due"], np.int64(key["open"])
                size += 1
            if key["open"] or key["lag"]:
                key["lag"] = max(now - time, 0)
            key["due"] = time if key["open"] else min(key["due"], time + _YOUNG)
            key["last"], key["open"] = time, False
        key["events"] += 1
        key["this_hour"] += 1
    return ended[:size]


@kernel
def sweep(keys: Sparse, tables: Sparse, slots: Ints, time: int) -> Ints:
    """Open the silences that are clear by `time`, and return the slots of their keys."""
    opened, size = np.empty(len(slots), np.int64), 0
    for slot in slots:
        key = row(keys, slot)
        if not key["open"] and _is_silent(key, row(tables, slot), time - key["lag"]):
            key["open"], opened[size], size = True, slot, size + 1
    return opened[:size]


@kernel
def _is_silent(key: Any, table: Any, time: int) -> bool:
    if key["events"] < WATCHED or time < key["due"]:
        return False
    shortest = _YOUNG if key["last"] - key["first"] < _YOUNG else _SHORTEST
    key["due"] = max(_clear_at(key, table), key["last"] + shortest)
    return bool(time >= key["due"])


@kernel
def _clear_at(key: Any, table: Any) -> int:
    """Return when the present gap would become a silence."""
    time, left, pace = key["last"], _bar(key), 0.0
    for _ in range(_FURTHEST):
        pace, rest = min(_usual_pace(key, table, time // HOUR), 1 / key["gap"]), HOUR - time % HOUR
        if pace * rest >= left:
            return int(time + left / pace)
        time, left = time + rest, left - pace * rest
    pace = (_bar(key) - left) / (time - key["last"])
    return int(time + min(left / pace, 2.0**58))


@kernel
def _bar(key: Any) -> float:
    gaps = key["gaps"]
    return float(_BAR * max(gaps[1] / (2 * gaps[0]), 1.0) if gaps[0] > 0 else _BAR)


@kernel
def _usual_pace(key: Any, table: Any, hour: int) -> float:
    if not seasons.mean(table) > 0:
        return float(key["events"] / max(key["last"] - key["first"], 1))
    factor = math.inf
    for near in range(hour - 1, hour + 2):
        factor = min(factor, seasons.factor(table, near, _PRIOR, False))
    return factor * seasons.mean(table) / HOUR


@kernel
def _learn_gap(key: Any, table: Any) -> None:
    """Learn the gap before the last event, now that another has shown that its clock was right."""
    start, end, gaps, bar = key["before_last"], key["last"], key["gaps"], _bar(key)
    if end <= start:
        return
    young = start - key["first"] < _YOUNG
    if young:  # The gap is part of the little that is known of its pace.
        expected = (end - start) * key["events"] / (end - key["first"])
    else:
        expected = min((end - start) * key["usual_pace"], bar)
    kept = 1 / (1 + expected * _BAR / (bar * _BURST_MEMORY))
    gaps[0], gaps[1] = gaps[0] * kept + expected, gaps[1] * kept + expected**2
    key["gap"] += (end - start - key["gap"]) / min(key["events"], _LATEST_GAPS)
    key["before_last"] = end
    if end // HOUR != start // HOUR:
        _learn_hours(key, table, start // HOUR, end // HOUR)
    if young or end // HOUR != start // HOUR:
        key["usual_pace"] = _usual_pace(key, table, end // HOUR)


@kernel
def _learn_hours(key: Any, table: Any, first: int, end: int) -> None:
    """Learn the hour that the last event was in, and the empty ones after it."""
    for hour in range(first, min(end, first + _FURTHEST) if key["events"] >= WATCHED else first):
        seen = min((hour + 1) * HOUR - key["first"], HOUR) / HOUR
        seasons.add(table, hour, max(key["this_hour"] - 1, 0) * (hour == first), seen)
        seasons.turn(table, hour + 1, 1)
    key["this_hour"] = 1
