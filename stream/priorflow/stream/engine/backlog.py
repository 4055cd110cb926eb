"""What a source knows of the backlog that one of its models is reading."""

from collections import deque

import numpy as np

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns import Ints
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.fronts import Front, Patience

SAMPLE = 15
"""A partition's event time is judged by this many events."""


class Backlog:
    """Tracks where a model is behind, its front, and how much it has sent ahead of the others."""

    def __init__(self, ordered: bool) -> None:
        self.ordered = ordered
        """Whether the shards go by its front."""
        self.ends: dict[TopicPartition, int] = {}
        """The partitions in which it is behind, and the offset at which each backlog ends."""
        self.due = ordered
        """Whether all shards are to hear of its front, even if it is caught up."""
        self.told: int | None = None
        """The front of the last commit."""
        self._unsent = False
        self._times: dict[TopicPartition, int] = {}
        self._sent: deque[tuple[int, int]] = deque()
        """The front and the bytes of each commit that another worker may not have reached."""
        self._lead = 0
        self._patience = Patience()

    @property
    def behind(self) -> bool:
        """Whether it is behind, or has been since the last commit."""
        return self._unsent or bool(self.ends)

    @property
    def announces(self) -> bool:
        """Whether its next blocks go to all shards, and speak for all of its partitions."""
        return self.due or (self.ordered and self.behind)

    @property
    def front(self) -> int | None:
        """The event time of its slowest partition, or None if no shard is to wait for it."""
        times = (self._times.get(place, NEVER) for place in self.ends if self.ordered)
        return min(times, default=None)

    def read(self, place: TopicPartition, stop: int, times: Ints) -> None:
        """Note that a partition's backlog is read up to `stop`, with the last events' times."""
        self._unsent = True
        if stop >= self.ends[place]:
            del self.ends[place]
            self._times.pop(place, None)
        elif len(times):  # The median, since one wrong clock says nothing of its partition.
            self._times[place] = int(np.sort(times)[len(times) // 2])

    def peek(self, place: TopicPartition, times: Ints) -> None:
        """Note the times of a partition's next events, which may come after a long gap."""
        if len(times):
            self._times[place] = max(self._times.get(place, NEVER), int(times.min()))

    def committed(self, size: int) -> None:
        """Note that blocks of `size` bytes have gone out with the present front."""
        self.told, self.due, self._unsent = self.front, False, False
        if self.told is not None:
            self._sent.append((self.told, size))
            self._lead += size
        else:
            self._sent.clear()
            self._lead = 0

    def lead(self, slowest: Front, now: int) -> int:
        """Return the bytes that shards hold back for the slowest of the other workers."""
        while self._sent and self._sent[0][0] <= slowest.time:
            self._lead -= self._sent.popleft()[1]
        ahead = self.told is not None and self.told > slowest.time
        return self._lead if ahead and not self._patience.over(slowest, now) else 0
