"""Kafka as the loop's log, with what only a consumer group needs."""

import logging
import threading
from collections.abc import Container
from contextlib import suppress

from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.tasks import Commit, Side
from priorflow.stream.kafka.adapter.client import RETRIABLE_ERRORS, describe
from priorflow.stream.kafka.adapter.reader import Reader
from priorflow.stream.kafka.topics import inputs
from priorflow.stream.kafka.worker.commit_size import CommitSize
from priorflow.stream.kafka.worker.session import Rebalancing, Session
from priorflow.stream.kafka.worker.stats import WorkerStats
from priorflow.stream.kafka.worker.until_idle import Finish
from priorflow.stream.runtime.clock import SYSTEM
from priorflow.stream.runtime.lookahead import Outlooks
from priorflow.stream.runtime.loop import Loop

log = logging.getLogger(__name__)

_PURGE_SECONDS = 60


class KafkaLog:
    """Serves a `Loop` as its log, and steps that loop for as long as a `Session` lasts.

    Before a step it rebalances, if the group or the input topics have changed: it commits what is
    in hand, joins the group, restores the shards that are new to it, and adopts its input
    partitions. It sizes commits by how long they take, and trims the shuffle. Errors go up to the
    `Worker`.
    """

    discarded: Container[str] = ()

    def __init__(
        self, session: Session, stats: WorkerStats, accept_loss: bool, size: CommitSize,
        outlooks: Outlooks,
    ) -> None:  # fmt: skip
        self._session, self._tasks, self._size, self._stats = session, session.tasks, size, stats
        self.accept_loss, self._owning = accept_loss, False
        self._tasks.ordering = True
        self._readers, self.ends = [session.side_reader, session.reader], session.admin.ends
        self._loop = Loop(self._tasks, self, SYSTEM, outlooks)
        self._side, self._began, self._purged = Side.BOTH, 0.0, SYSTEM.monotonic()
        self._purgeable: dict[TopicPartition, int] = {}

    def run(self, stop: threading.Event, ends: dict[TopicPartition, int] | None) -> None:
        """Run until a stop or, given `ends`, until the inputs are published that far."""
        session, finish = self._session, None if ends is None else Finish(self._session, ends)
        while not stop.is_set():
            with suppress(Rebalancing):
                if not (session.member.stable and self._owning) or session.watch.inputs_changed():
                    self._rebalance()
                elif self._loop.pauses.retry():
                    self._loop.survey(session.admin.extents)
                self._stats.doing(None)
                self._stats.census(self._tasks)
                self._tasks.commit_size = self._size.bytes
                if self._loop.step(stop.wait):
                    if finish and not self._tasks.has_chores and finish.reached():
                        return
                    self._purge()
        self._loop.commit()

    def open_reader(self) -> Reader:
        """Return the session's main reader, then its side reader, and then new ones."""
        return self._readers.pop() if self._readers else self._session.open_reader()

    def begin(self, side: Side) -> None:
        if Side.SOURCES in side:
            self._session.watch.confirm(t for t, each in self._tasks.sources.items() if each.moved)
        self._side, self._began = side, SYSTEM.monotonic()

    def commit(self, commit: Commit) -> None:
        writer = self._session.writer
        try:
            self._session.commit(commit._replace(writes=self._stats.noting(commit.writes)))
        except RETRIABLE_ERRORS:
            seconds = SYSTEM.monotonic() - self._began
            self._size.failed(commit.size, writer.confirmed, seconds, writer.throttled)
            raise
        ended = SYSTEM.monotonic()
        self._size.committed(commit.size, ended - self._began, writer.throttled, ended)
        self._stats.committed(self._tasks, commit.offsets, ended - self._began)
        self.accept_loss &= not (self._owning and Side.SOURCES in self._side)
        writer.set_timeout(self._size.timeout)

    def _rebalance(self) -> None:
        session, tasks = self._session, self._tasks
        self._loop.let_go()  # The old generation stays valid until this worker has joined.
        self._owning = False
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
        self._loop.survey(session.admin.extents)
        self._owning = True
        self._stats.owning(tasks)
        count = sum(len(source.places) for source in tasks.sources.values())
        log.info("reading %d input partitions and %d shards", count, len(tasks.shards))

    def _purge(self) -> None:
        """Delete the shuffle's records that were committed by the previous purge.

        The delay leaves an export that is under way the blocks that it still has to read.
        """
        if SYSTEM.monotonic() - self._purged < _PURGE_SECONDS:
            return
        session, old, self._purged = self._session, self._purgeable, SYSTEM.monotonic()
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
