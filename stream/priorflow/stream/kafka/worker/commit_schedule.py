"""When to commit, and what."""

import math

from priorflow.stream.config.service import KafkaSettings
from priorflow.stream.engine.tasks import Stage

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
        self._began = dict.fromkeys(Stage.BOTH, -math.inf)
        self._ended = -math.inf

    @property
    def shards_turn(self) -> float:
        sources, shards = self._began[Stage.SOURCES], self._began[Stage.SHARDS]
        return shards + self._interval if shards > sources else sources + _STAGGER * self._interval

    def due(self, busy: Stage, behind: bool) -> tuple[float, Stage]:
        if behind:
            return self._ended + self._longest, Stage.BOTH
        sources_turn = self._began[Stage.SOURCES] + self._interval
        if Stage.SHARDS in busy and (Stage.SOURCES not in busy or self.shards_turn <= sources_turn):
            return self.shards_turn, Stage.SHARDS
        return sources_turn, Stage.SOURCES

    def committed(self, stage: Stage, began: float, ended: float) -> None:
        self._began.update(dict.fromkeys(stage, began))
        self._ended = ended
