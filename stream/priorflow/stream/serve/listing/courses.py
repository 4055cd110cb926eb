"""Courses record where the rates of a model's keys have been lately, in fixed memory."""

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.stream.columns import Array, Floats, Ints, grown, lasting

POINT = np.dtype([(name, np.float64) for name in ("time", "n", "probability", "lower", "upper")])
"""`time` is in seconds, and −inf where a record has none."""

_ROOM = 1 << 20  # points, for all keys together
_SPAN_SECONDS = 900
_STEPS = 0.25, 60.0  # the least and the most seconds between a key's points
_LONGEST = 1000


class Courses:
    """All the keys' points share one ring, in which the newest overwrite the oldest.

    Each point is marked with its key's slot. The more keys there are, the further apart each one's
    points lie, so that the ring spans about the same time.
    """

    def __init__(self) -> None:
        self._points, self._owners = lasting(_ROOM, POINT), lasting(_ROOM, np.dtype(np.int32))
        self._noted = np.zeros(0)
        """This holds the time of each slot's last point."""
        self._total = 0

    def add(self, slots: Ints, points: Array, keys: int) -> None:
        """Keep each point that is far enough from its slot's last. There are `keys` slots."""
        self._noted = grown(self._noted, keys)
        step = float(np.clip(keys * _SPAN_SECONDS / _ROOM, *_STEPS))
        due = np.flatnonzero(_due(self._noted, slots, points["time"].copy(), step))[-_ROOM:]
        places = (self._total + np.arange(len(due))) % _ROOM
        self._points[places], self._owners[places] = points[due], slots[due] + 1
        self._total += len(due)

    def of(self, slot: int, current: Array) -> Array:
        """Return the slot's points, oldest first, up to the `current` one."""
        points = self._points[np.flatnonzero(self._owners[: self._total] == slot + 1)]
        points = np.sort(points[points["time"] < current["time"]], order="time")
        points = np.append(points, current)[-_LONGEST:]
        return np.compress(np.isfinite(points["time"]), points)

    def renumber(self, live: Ints, keys: int) -> None:
        """Keep only the `live` ones of `keys` slots, and number them from 0."""
        numbers = np.zeros(keys + 1, np.int32)
        numbers[live + 1] = np.arange(len(live)) + 1
        self._owners[: self._total] = numbers[self._owners[: self._total]]
        self._noted = grown(self._noted, keys)[live]


@kernel
def _due(noted: Floats, slots: Ints, times: Floats, step: float) -> Array:
    due = np.zeros(len(slots), np.bool_)
    for row in range(len(slots)):
        if abs(times[row] - noted[slots[row]]) >= step:
            due[row], noted[slots[row]] = True, times[row]
    return due
