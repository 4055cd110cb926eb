"""How far event time has come in a partition.

A partition's *watermark* is a time before which it has no more events to deliver. Windows close
and keys expire by it. The events that were read say nothing about it, since older ones may follow.
It comes from what is known of the unread ones: the times that a scan has found in a backlog,
and the moments at which the partition ended at some offset.
"""

from bisect import bisect_right

import numpy as np

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns import Ints

FOR_EVER = -NEVER
STRETCH = 1024
"""A scan of a backlog keeps one time for this many events."""

_CROWD = 100  # Among fewer events, a lone time is too likely to be a true one.


class Watermarks:
    """A partition's watermark as a step function of the offset that has been read up to."""

    def __init__(self) -> None:
        self._offsets: list[int] = []
        self._times: list[int] = []

    def add(self, offset: int, time: int) -> None:
        if self._offsets and offset <= self._offsets[-1]:
            self._times[-1] = time
        else:
            self._offsets.append(offset)
            self._times.append(time)

    def at(self, offset: int) -> int:
        passed = bisect_right(self._offsets, offset)
        return self._times[passed - 1] if passed else NEVER

    def forget_before(self, offset: int) -> None:
        passed = max(bisect_right(self._offsets, offset) - 1, 0)
        del self._offsets[:passed], self._times[:passed]


class Outlook:
    """What a scan of a backlog has seen of one model's times, from offset `start` up to `stop`.

    A join must wait for every event. `expire_after` alone is not `strict`: it passes over a lone
    slow clock, which would otherwise keep all keys from expiring.
    """

    def __init__(self, topic_id: str, start: int, strict: bool) -> None:
        self.topic_id, self.start, self.stop, self._strict = topic_id, start, start, strict
        self._rising: list[tuple[int, int]] = []
        """Each stretch's end and oldest time, for as long as no later one has an older time."""

    def add(self, offsets: Ints, times: Ints, stop: int) -> None:
        """Take the offsets and times of the next events, which reach up to `stop`."""
        for start in range(int(np.searchsorted(offsets, self.stop)), len(offsets), STRETCH):
            stretch = times[start : start + STRETCH]
            oldest = int(stretch.min()) if self._strict else -newest(-stretch[::-1], len(stretch))
            while self._rising and self._rising[-1][1] >= oldest:
                self._rising.pop()
            self._rising.append((int(offsets[start + len(stretch) - 1]) + 1, oldest))
        self.stop = max(self.stop, stop)

    def watermarks(self, latest: int = FOR_EVER) -> Watermarks:
        """Return the oldest time that is still to come at each offset, or `latest` if less."""
        found, start = Watermarks(), self.start
        for stop, oldest in self._rising:
            found.add(start, min(oldest, latest))
            start = stop
        return found


class Newest:
    """The newest time in a feed that has no clock to go by, such as a file."""

    def __init__(self, tolerance: int) -> None:
        self._tolerance, self._count, self._kept = tolerance, 0, np.zeros(0, np.int64)

    @property
    def time(self) -> int:
        return newest(self._kept, self._count, self._tolerance) if self._count else NEVER

    def add(self, times: Ints) -> None:
        self._count += len(times)
        self._kept = np.concatenate([self._kept, times])
        if len(self._kept) > 3:
            self._kept = np.append(np.partition(self._kept[:-1], -2)[-2:], self._kept[-1])


def newest(times: Ints, count: int, tolerance: int = 0) -> int:
    """Return the greatest of some times, unless it is that of a stray clock.

    A stray is over `tolerance` ahead of all the others, of which there are many, and some of them
    come after it. `times` may be just the top two and the last of `count` events.

    >>> newest(np.array([1, 99, 2]), 1000), newest(np.array([1, 2, 99]), 1000)
    (2, 99)
    """
    if count < _CROWD:
        return int(times.max())
    second, first = np.partition(times, -2)[-2:].tolist()
    return int(second if first - second > tolerance and first != times[-1] else first)
