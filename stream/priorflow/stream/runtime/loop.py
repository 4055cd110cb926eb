"""The loop: fetch, move the watermarks by the clock, and commit."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress

from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.messages import OffsetRange
from priorflow.stream.engine.source import Undecodable
from priorflow.stream.engine.tasks import Side, Tasks
from priorflow.stream.runtime.clock import SYSTEM, Clock
from priorflow.stream.runtime.commit_schedule import CommitSchedule
from priorflow.stream.runtime.log import Log, Unfetchable
from priorflow.stream.runtime.lookahead import Lookahead, Outlooks
from priorflow.stream.runtime.ordered_reader import OrderedReader
from priorflow.stream.runtime.pauses import Pauses

_IDLE_SECONDS = 0.2
_LAST_CALL_SECONDS = 0.006  # Fetch this long before a commit, so that it has the newest events.
_DEFERRED_SECONDS = 1  # the longest that shards put off blocks with no outcome in them
_TICK_SECONDS = 1
_SHUFFLE_LAG = 1000  # offsets, past which a worker reads only its shards


class Loop:
    """Runs tasks over a log and a clock, in one thread.

    Each round moves the watermarks, points the readers at `Tasks.offsets` and takes what has come.
    One reader follows the service's own partitions and the models that are furthest on, and a
    second reads history for those that are behind. There are two ways to end a round. `step`
    commits if `CommitSchedule` says that it is time, or if the tasks are full. `drain` commits at
    once, and goes round until nothing is left.
    """

    def __init__(self, tasks: Tasks, log: Log, clock: Clock, outlooks: Outlooks) -> None:
        self._tasks, self._log, self._clock = tasks, log, clock
        self._schedule, self.pauses = CommitSchedule(tasks.config.kafka), Pauses(tasks, clock)
        # A model that was added later reads its history on the side, and holds up no other.
        self._live, self._history = (OrderedReader(log.open_reader(), tasks) for _ in range(2))
        self._lookahead = Lookahead(tasks, log, clock.now, outlooks)
        self._flushed, self._ticked = -math.inf, clock.monotonic()

    def let_go(self) -> None:
        """Commit all that was read, and drop the sources with what waits for them."""
        self.commit()
        self._tasks.sources, self.pauses = {}, Pauses(self._tasks, self._clock)
        self._live.follow({})
        self._history.follow({})

    def survey(self, ask: Callable[..., Mapping[TopicPartition, OffsetRange]]) -> None:
        """Prepare for what the inputs hold, when models begin to read or go on after a pause."""
        tasks, now, asked = self._tasks, self._clock.now, self._clock.now()
        offsets = {at: each for at, each in tasks.offsets().items() if at.topic in tasks.sources}
        extents = ask(list(offsets))
        self._lookahead.plan(extents, asked)
        for place, extent in extents.items():
            tasks.sources[place.topic].lags(place, extent.latest, extent.latest, clearly=True)
        behind = (at for at, extent in extents.items() if max(offsets[at]) < extent.latest)
        self._live.merger.expect(behind, now())
        self._history.merger.expect((at for at in offsets if len({*offsets[at]}) > 1), now())

    def drain(self) -> None:
        """Learn all that the log holds. It is for a log whose commits can be read at once."""
        self._fetch(0)
        while self._tasks.busy:
            self.commit()
            self._fetch(0)

    def step(self, sleep: Callable[[float], object]) -> bool:
        """Fetch once and commit if it is due. Tell whether it committed, or had nothing to commit.

        An input that cannot be fetched or decoded pauses its models.
        """
        try:
            return self._step(sleep)
        except (Undecodable, Unfetchable) as trouble:
            self.pauses.begin(trouble)
            return False

    def commit(self) -> None:
        """Commit all that was read of the inputs. Blocks that do not fit stay in the shuffle."""
        with suppress(Undecodable):  # The next step, or the next owner, meets it again.
            self._cut()
        self._tasks.deferring = False
        self._commit(Side.BOTH)

    def _step(self, sleep: Callable[[float], object]) -> bool:
        tasks, scanning = self._tasks, self._fetch(_IDLE_SECONDS)
        self._defer()
        if not tasks.busy:
            return True
        (due, side), now = self._due(), self._clock.monotonic()
        if now < due and not tasks.full:
            if not (self._behind() or scanning):
                # The shards have no work yet where their blocks are still on the way.
                wake = min(due, turn) if now < (turn := self._schedule.shards_turn) else due
                sleep(min(wake - now - _LAST_CALL_SECONDS, _IDLE_SECONDS))
            return False
        self._cut()
        self._commit(Side.BOTH if tasks.full else side)
        return True

    def _cut(self) -> None:
        """Read all partitions of a backlog up to the same event time."""
        for each in (self._live, self._history):
            each.merger.release(self._clock.now(), cut=True)

    def _commit(self, side: Side) -> None:
        tasks = self._tasks
        if not tasks.busy:
            return
        self._log.begin(side)
        # Files are read under a clock that stands at zero.
        began, tasks.now = self._clock.monotonic(), self._clock.now() or SYSTEM.now()
        self._log.commit(tasks.commit(side, self._log.discarded))
        self._schedule.committed(side, began, self._clock.monotonic())
        if Side.SHARDS in side and not tasks.deferring:
            self._flushed = began

    def _fetch(self, wait: float) -> bool:
        """Take what comes within `wait` seconds, and tell whether models wait for a scan."""
        if self._clock.monotonic() >= self._ticked + _TICK_SECONDS and not self._behind():
            self._ticked = self._clock.monotonic()
            if self._tasks.config.topics.posteriors not in self._log.discarded:
                self._tasks.tick()
        scanning = self._lookahead.step()
        self._follow()
        if wait:
            self._defer()
        if wait and self._tasks.busy:
            wait = min(max(self._due()[0] - self._clock.monotonic(), 0), wait)
        self._live.take(0 if self._history.active or scanning else wait, self._clock.now)
        if self._history.active:
            self._history.take(0.01, self._clock.now)
        return scanning

    def _follow(self) -> None:
        """Point the readers at where the tasks stand."""
        tasks, offsets = self._tasks, self._tasks.offsets()
        leading = {at: max(each) for at, each in offsets.items()}
        lagging = {at: min(each) for at, each in offsets.items() if min(each) < max(each)}
        paused = set(tasks.crowded)
        if paused or any(self._live.reader.lags.get(at, 0) > _SHUFFLE_LAG for at in tasks.shards):
            paused |= {at for at in offsets if at.topic in tasks.sources}
        ahead = tasks.ahead(self._clock.now())
        waiting = [
            (place, source.checkpoints[place][name].offset)
            for name in (self._lookahead.waiting | ahead) - tasks.paused.keys()
            for source in tasks.sources.values()
            for place in source.places
            if source.topic in tasks.models[name].settings.paths
        ]
        for each, starts in ((self._live, leading), (self._history, lagging)):
            resting = [place for place, offset in waiting if starts.get(place) == offset]
            each.follow(starts, paused.union(resting))
            each.merger.hold_open(resting, self._clock.now())

    def _defer(self) -> None:
        early = self._clock.monotonic() < self._flushed + _DEFERRED_SECONDS
        self._tasks.deferring = early and not (self._behind() or self._tasks.full)

    def _behind(self) -> bool:
        return self._live.behind or self._history.active

    def _due(self) -> tuple[float, Side]:
        return self._schedule.due(self._tasks.busy, self._behind())
