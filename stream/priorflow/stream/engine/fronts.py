"""How far the workers have read a backlog, as one shard hears of it.

A worker's *front* is the event time that it has come to in the slowest of its partitions.
"""

from typing import NamedTuple

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.engine import blocks
from priorflow.stream.engine.watermarks import FOR_EVER
from priorflow.stream.events.times import SECOND
from priorflow.stream.models import Model

_PATIENCE = 60 * SECOND  # A worker may have to be replaced, or to restore millions of keys.


def needs_order(model: Model) -> bool:
    """Tell whether a model has monitors, and learns straight from its input topic."""
    watched = any(getattr(model.settings, name, None) for name in ("drift", "alert"))
    return watched and not model.window


class Front(NamedTuple):
    """A partition's front, and the offset in the shuffle of the block that told of it."""

    time: int = NEVER
    offset: int = -1
    behind: bool = True


class Patience:
    """Patience runs out when the slowest partition has sent nothing for a while."""

    def __init__(self) -> None:
        self._awaited: Front | None = None
        self._since = 0

    def over(self, slowest: Front, now: int) -> bool:
        if slowest != self._awaited:
            self._awaited, self._since = slowest, now
        return now - self._since > _PATIENCE


class Fronts:
    """Tells a shard up to which event time it may apply one model's events.

    It becomes `active` with a backlog block from a worker that lacks some of the partitions. The
    limit is then the slowest partition's front. A partition that is caught up vouches only for the
    backlog that the shard had received by then, since it may have fallen behind since. So its
    worker answers each backlog block of the others, and no clocks are compared.

    Nothing of this is stored. Shards move only in a rebalance, after which every worker tells all
    shards of its front.
    """

    def __init__(self) -> None:
        self.active = False
        self.callers: set[int] = set()
        """The partitions whose backlog blocks this worker has yet to answer."""
        self._fronts: dict[int, Front] = {}
        self._partitions = 0
        self._newest = NEVER
        """The newest event time in the backlog so far."""
        self._overtaken = NEVER
        """The event time up to which it has let events pass without waiting."""
        self._forced = False
        self._patience = Patience()

    def note(self, block: blocks.Block, offset: int) -> None:
        """Take the front of a block that has just arrived."""
        if not (self.active or block.behind):
            return
        stamped = {stamp.partition for stamp in block.stamps}
        alone = len(stamped) >= block.partitions
        if alone and not self.active and self._overtaken == NEVER:
            return
        self.active, self._partitions = True, block.partitions
        if block.behind:
            self.callers |= stamped
        if block.behind and block.columns.labels:
            self._newest = max(self._newest, blocks.span(block.columns)[1])
        behind = block.front is not None
        time = self._newest if block.front is None else block.front
        self._fronts.update(dict.fromkeys(stamped, Front(time, offset, behind)))

    def slowest_behind(self, own: set[int], partitions: int) -> Front:
        """Return the slowest front among the other workers' partitions that are not caught up."""
        others = (self._fronts.get(n, Front()) for n in range(partitions) if n not in own)
        return min((front for front in others if front.behind), default=Front(FOR_EVER))

    def limit(self, now: int, crowded: bool) -> int:
        """Return the time up to which events may be applied. With `crowded`, all of them may."""
        slowest = min((self._fronts.get(n, Front()) for n in range(self._partitions)), default=None)
        if slowest is None or (self._caught_up and slowest.time >= self._newest):
            self._forced = False
            return FOR_EVER
        self._forced = self._patience.over(slowest, now) or crowded
        return FOR_EVER if self._forced else slowest.time

    def admit(self, block: blocks.Block, first: int, last: int) -> bool:
        """Note that a block's events between two times are applied, and tell whether in order.

        Live events always are, so that a partition that stands still silences no monitor.
        """
        if self._forced:
            reached = last if block.front is None else min(last, block.front)
            self._overtaken = max(self._overtaken, reached)
        return not block.behind or (not self._forced and first >= self._overtaken)

    def settle(self) -> None:
        """End the backlog if all have caught up. Call it when the limit holds nothing back."""
        if self._caught_up:
            self.active, self._fronts, self._newest = False, {}, NEVER
            self._overtaken = self._overtaken if self._forced else NEVER
            self._patience = Patience()

    @property
    def _caught_up(self) -> bool:
        """Whether no partition has said that it is behind."""
        return not any(front.behind for n, front in self._fronts.items() if n < self._partitions)
