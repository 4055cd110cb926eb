"""A model's events have come as far as their newest time, unless that is a stray clock's."""

import numpy as np

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.estimators.numerics.arrays import Floats, Ints

KEPT = 16
"""Each shard keeps this many of its newest times."""

_EVENTS_A_STRAY = 20
_LEAST_GAP = 2e6


def newest(times: Floats | Ints) -> Floats:
    """Return the `KEPT` greatest of at least that many times, in rising order."""
    return np.sort(np.partition(times, -KEPT)[-KEPT:]).astype(np.float64)


def as_of(times: Floats, events: float) -> int:
    """Return the greatest of the `newest` times, passing over a few that lie far past the rest.

    Far is four times the span of the rest. Such times count once enough others have joined them.

    >>> seconds = np.arange(16) * 1e6
    >>> as_of(seconds, 1000), as_of(np.append(seconds[1:], 9e9), 1000)
    (15000000, 15000000)
    """
    known = [time for time in times.tolist() if time != NEVER]
    for strays in range(min(int(events // _EVENTS_A_STRAY), (len(known) - 1) // 2), 0, -1):
        last = known[-strays - 1]
        if known[-strays] - last > max(4 * (last - known[0]), _LEAST_GAP):
            return int(last)
    return int(known[-1]) if known else NEVER
