"""A model's events have come as far as their newest time, unless that is a stray clock's."""

from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions.keyed import NEVER
from priorflow.estimators.numerics.arrays import Floats, Ints

KEPT = 16
"""Each shard keeps this many of its newest times."""

_EVENTS_A_STRAY = 20
_LEAST_GAP = 2e6


@kernel
def keep_newest(kept: Floats, times: Floats | Ints, above: float) -> None:
    """Merge the times over `above` into the greatest so far, which are in rising order."""
    for row in range(len(times) - 1, -1, -1):  # The greatest usually come last.
        time, at = times[row], 0
        if time > max(kept[0], above):
            while at + 1 < len(kept) and kept[at + 1] < time:
                kept[at], at = kept[at + 1], at + 1
            kept[at] = time


@kernel
def as_of(times: Floats, events: float) -> int:
    """Return the greatest of the newest times, passing over a few that lie far past the rest.

    Far is four times the span of the rest. Such times count once enough others have joined them.

    >>> import numpy as np
    >>> seconds = np.arange(16) * 1e6
    >>> as_of(seconds, 1000.0), as_of(np.append(seconds[1:], 9e9), 1000.0)
    (15000000, 15000000)
    """
    first = 0
    while first < len(times) - 1 and times[first] == NEVER:
        first += 1
    for strays in range(min(int(events // _EVENTS_A_STRAY), (len(times) - first - 1) // 2), 0, -1):
        last = times[-strays - 1]
        if times[-strays] - last > max(4 * (last - times[first]), _LEAST_GAP):
            return int(last)
    return int(times[-1])
