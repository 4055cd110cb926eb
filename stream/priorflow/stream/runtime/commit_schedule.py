"""When to commit, and what."""

import math

from priorflow.stream.config.service import KafkaSettings
from priorflow.stream.engine.tasks import Side

_STAGGER = 0.4  # of an interval: time enough for the sources' blocks to come back


class CommitSchedule:
    """Decides when the next commit is due, and whether it is for sources, shards or both.

    When caught up, sources and shards each commit once an interval, the shards a little later. A
    block then waits a part of an interval to be published, and not a whole one. A backlog commits
    less often, since each commit publishes every key that changed.
    """

    def __init__(self, settings: KafkaSettings) -> None:
        self._interval = settings.commit_interval
        self._longest = max(settings.max_commit_interval, settings.commit_interval)
        self._began = dict.fromkeys(Side.BOTH, -math.inf)
        self._ended = -math.inf

    @property
    def shards_turn(self) -> float:
        sources, shards = self._began[Side.SOURCES], self._began[Side.SHARDS]
        return shards + self._interval if shards > sources else sources + _STAGGER * self._interval

    def due(self, busy: Side, behind: bool) -> tuple[float, Side]:
        if behind:
            return self._ended + self._longest, Side.BOTH
        sources_turn = self._began[Side.SOURCES] + self._interval
        if Side.SHARDS in busy and (Side.SOURCES not in busy or self.shards_turn <= sources_turn):
            return self.shards_turn, Side.SHARDS
        return sources_turn, Side.SOURCES

    def committed(self, side: Side, began: float, ended: float) -> None:
        self._began.update(dict.fromkeys(side, began))
        self._ended = ended
