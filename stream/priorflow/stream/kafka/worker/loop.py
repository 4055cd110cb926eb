"""The worker's round: take what has come, and commit when it is time."""

import logging
import math
import threading
import time

from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.source import Undecodable
from priorflow.stream.engine.tasks import Side
from priorflow.stream.kafka.adapter.client import RETRIABLE_ERRORS, describe
from priorflow.stream.kafka.adapter.reader import Unfetchable
from priorflow.stream.kafka.topics import inputs
from priorflow.stream.kafka.worker.clock import clock
from priorflow.stream.kafka.worker.commit_schedule import CommitSchedule
from priorflow.stream.kafka.worker.commit_size import CommitSize
from priorflow.stream.kafka.worker.lookahead import Lookahead, Outlooks
from priorflow.stream.kafka.worker.ordered_reader import OrderedReader
from priorflow.stream.kafka.worker.pauses import Pauses
from priorflow.stream.kafka.worker.session import Rebalancing, Session
from priorflow.stream.kafka.worker.stats import WorkerStats
from priorflow.stream.kafka.worker.until_idle import Finish

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.2
_LAST_CALL_SECONDS = 0.006  # Fetch this long before a commit, so that it has the newest events.
_DEFERRED_SECONDS = 1  # the longest that shards put off blocks with no outcome in them
_SHUFFLE_LAG = 1000  # offsets, past which a worker reads only its shards
_PURGE_SECONDS = 60


class Loop:
    """Fetches and commits in one thread, for as long as a `Session` lasts.

    Each round first rebalances, if the group or the input topics have changed: it commits what is
    in hand, joins the group, restores the shards that are new to it, and adopts its input
    partitions. It then points the readers at the tasks' offsets and takes what has come. One reader
    follows the shuffle and the models that are furthest on, and a second reads history for those
    that are behind. The round ends with a commit if `CommitSchedule` says that one is due, or if
    the tasks are full.

    An input that cannot be fetched or decoded pauses its models. Other errors go up to the
    `Worker`.
    """

    def __init__(
        self, session: Session, stats: WorkerStats, stop: threading.Event, accept_loss: bool,
        size: CommitSize, outlooks: Outlooks,
    ) -> None:  # fmt: skip
        self._session, self._tasks, self._stop = session, session.tasks, stop
        self._schedule, self._size, self._stats = CommitSchedule(session.config.kafka), size, stats
        self.accept_loss = accept_loss
        self._owning = False
        self._live = OrderedReader(session.reader, self._tasks)
        # A model that was added later reads its history on the side, and holds up no other.
        self._history = OrderedReader(session.side_reader, self._tasks)
        self._lookahead = Lookahead(self._tasks, session.admin, session.open_reader, outlooks)
        self._pauses = Pauses(self._tasks)
        self._flushed = -math.inf
        self._purged = time.monotonic()
        self._purgeable: dict[TopicPartition, int] = {}

    def run(self, ends: dict[TopicPartition, int] | None) -> None:
        """Run until a stop or, given `ends`, until the inputs are published that far."""
        session, finish = self._session, None if ends is None else Finish(self._session, ends)
        while not self._stop.is_set():
            try:
                if not (session.member.stable and self._owning) or session.watch.inputs_changed():
                    self._rebalance()
                elif self._pauses.retry():
                    self._survey_backlogs()
                self._stats.doing(None)
                self._stats.census(self._tasks)
                settled = self._step()
                if settled and finish and not self._tasks.has_chores and finish.reached():
                    return
                if settled:
                    self._purge()
            except Rebalancing:
                continue
            except (Undecodable, Unfetchable) as trouble:
                self._pauses.begin(trouble)
        self._commit_all()

    def _rebalance(self) -> None:
        session, tasks = self._session, self._tasks
        self._commit_all()  # The old generation stays valid until this worker has joined.
        self._owning = False
        tasks.sources = {}
        self._live.follow({})
        self._history.follow({})
        self._stats.doing("joining the group")
        places = session.join()
        self._stats.owning(tasks)
        self._stats.restoring(0)
        session.restore_shards(places)
        self._stats.restoring(1)
        control, found = session.state_reader.control(), session.watch.refresh()
        extents = session.admin.extents(found.places)
        reader, accept = session.side_reader, self.accept_loss
        for loss in inputs.adopt(tasks, reader, found, extents, control, places, accept):
            log.warning("%s", loss)
        self._pauses = Pauses(tasks)
        self._survey_backlogs()
        self._owning = True
        self._stats.owning(tasks)
        count = sum(len(source.places) for source in tasks.sources.values())
        log.info("reading %d input partitions and %d shards", count, len(tasks.shards))

    def _survey_backlogs(self) -> None:
        """Prepare for what the inputs hold, when models begin to read or go on after a pause."""
        tasks, asked = self._tasks, clock()
        offsets = {at: each for at, each in tasks.offsets().items() if at not in tasks.shards}
        extents = self._session.admin.extents(offsets)
        self._lookahead.plan(extents, asked)
        behind = (at for at, extent in extents.items() if max(offsets[at]) < extent.latest)
        self._live.merger.expect(behind, clock())
        self._history.merger.expect((at for at in offsets if len({*offsets[at]}) > 1), clock())

    def _step(self) -> bool:
        """Fetch once and commit if it is due.

        Tell whether it committed, or had nothing to commit.
        """
        tasks, live, history = self._tasks, self._live, self._history
        tasks.commit_size = self._size.bytes
        scanning, lagging = self._lookahead.step(), self._follow()
        self._defer()
        wait = self._due()[0] - time.monotonic() if tasks.busy else _IDLE_SECONDS
        live.take(0 if lagging or scanning else min(max(wait, 0), _IDLE_SECONDS), clock)
        if lagging:
            history.take(0.01, clock)

        self._defer()
        if not tasks.busy:
            return True
        (due, side), now = self._due(), time.monotonic()
        if now < due and not tasks.full:
            if not (self._behind() or scanning):
                # The shards have no work yet where their blocks are still on the way.
                wake = (
                    min(due, self._schedule.shards_turn)
                    if now < self._schedule.shards_turn
                    else due
                )
                self._stop.wait(min(wake - now - _LAST_CALL_SECONDS, _IDLE_SECONDS))
            return False
        for each in (live, history):
            each.merger.release(clock(), cut=True)
        self._commit(Side.BOTH if tasks.full else side)
        return True

    def _follow(self) -> bool:
        """Point the readers at where the tasks stand, and tell whether any model reads history."""
        tasks, offsets = self._tasks, self._tasks.offsets()
        leading = {at: max(each) for at, each in offsets.items()}
        lagging = {at: min(each) for at, each in offsets.items() if min(each) < max(each)}
        paused = set(tasks.crowded)
        if paused or any(self._live.reader.lags.get(at, 0) > _SHUFFLE_LAG for at in tasks.shards):
            paused |= offsets.keys() - tasks.shards.keys()
        waiting = [
            (place, source.checkpoints[place][name].offset)
            for name in self._lookahead.waiting - tasks.paused.keys()
            for source in tasks.sources.values()
            for place in source.places
            if source.topic in tasks.models[name].settings.paths
        ]
        for each, starts in ((self._live, leading), (self._history, lagging)):
            scanned = [place for place, offset in waiting if starts.get(place) == offset]
            each.follow(starts, paused.union(scanned))
            each.merger.hold_open(scanned, clock())
        return bool(lagging)

    def _defer(self) -> None:
        early = time.monotonic() < self._flushed + _DEFERRED_SECONDS
        self._tasks.deferring = early and not (self._behind() or self._tasks.full)

    def _behind(self) -> bool:
        return self._live.behind or bool(self._history.reader.positions)

    def _due(self) -> tuple[float, Side]:
        return self._schedule.due(self._tasks.busy, self._behind())

    def _commit_all(self) -> None:
        """Commit all that was read of the inputs. Blocks that do not fit stay in the shuffle."""
        self._tasks.deferring = False
        self._commit(Side.BOTH)

    def _commit(self, side: Side) -> None:
        session, tasks = self._session, self._tasks
        if not tasks.busy:
            return
        if Side.SOURCES in side:
            session.watch.confirm(topic for topic, each in tasks.sources.items() if each.moved)
        began = time.monotonic()
        commit, writer = tasks.commit(side), session.writer
        try:
            session.commit(commit._replace(writes=self._stats.noting(commit.writes)))
        except RETRIABLE_ERRORS:
            seconds = time.monotonic() - began
            self._size.failed(commit.size, writer.confirmed, seconds, writer.throttled)
            raise
        ended = time.monotonic()
        self._size.committed(commit.size, ended - began, writer.throttled, ended)
        self._schedule.committed(side, began, ended)
        self._stats.committed(tasks, commit.offsets, ended - began)
        self.accept_loss &= not (self._owning and Side.SOURCES in side)
        if Side.SHARDS in side and not tasks.deferring:
            self._flushed = began
        writer.set_timeout(self._size.timeout)

    def _purge(self) -> None:
        """Delete the shuffle's records that were committed by the previous purge.

        The delay leaves an export that is under way the blocks that it still has to read.
        """
        if time.monotonic() - self._purged < _PURGE_SECONDS:
            return
        session, old, self._purged = self._session, self._purgeable, time.monotonic()
        marks = session.member.committed(self._tasks.shards, session.check)
        self._purgeable = {
            place: min(mark.offset, self._tasks.shards[place].checkpoint.offset)
            for place, mark in marks.items()
        }
        try:
            if old:
                session.admin.delete_before(old)
        except RETRIABLE_ERRORS as error:
            log.warning("could not trim %s: %s", session.config.topics.shuffle, describe(error))
