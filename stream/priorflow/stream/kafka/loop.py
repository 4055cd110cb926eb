"""The worker's round: take what has come, and commit when it is time."""

import logging
import threading
import time

from priorflow.stream.engine.checkpoints import Place
from priorflow.stream.engine.tasks import Commit, Stage
from priorflow.stream.events.times import SECOND
from priorflow.stream.kafka.adapter.client import SETBACKS, Setback, describe
from priorflow.stream.kafka.clock import GRACE, clock
from priorflow.stream.kafka.idle import Finish
from priorflow.stream.kafka.lane import Lane
from priorflow.stream.kafka.pace import Pace
from priorflow.stream.kafka.session import Rebalancing, Session
from priorflow.stream.kafka.vitals import Vitals

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.2
_LAST_CALL_SECONDS = 0.006  # Fetch this long before a commit, so that it has the newest events.
_SHUFFLE_LAG = 1000  # offsets, past which a worker reads only its shards
_PURGE_SECONDS = 60


class Loop:
    def __init__(
        self, session: Session, vitals: Vitals, stop: threading.Event, accept_loss: bool
    ) -> None:
        self._session, self._tasks, self._stop = session, session.tasks, stop
        self._pace, self._vitals = Pace(session.config.kafka), vitals
        self.accept_loss = accept_loss
        self.commit_began = 0.0
        self._owning = False
        self._topic_ids: dict[str, str] = {}
        self._live = Lane(session.reader, self._tasks)
        # A model that was added later reads its history on the side, and holds up no other.
        self._history = Lane(session.side_reader, self._tasks)
        self._probes: dict[Place, tuple[int, int]] = {}
        """The end that a partition had at a time, until it has been read that far."""
        self._probed = 0
        self._purged = time.monotonic()
        self._purgeable: dict[Place, int] = {}

    def run(self, ends: dict[Place, int] | None) -> None:
        """Until a stop, or with `ends` until the inputs are published that far."""
        finish = None if ends is None else Finish(self._session, ends)
        while not self._stop.is_set():
            try:
                if not (self._session.member.stable and self._owning):
                    self._rebalance()
                self._vitals.doing(None)
                self._vitals.census(self._tasks)
                settled = self._step()
                if settled and finish and not self._tasks.republishing and finish.reached():
                    return
                if settled:
                    self._purge()
            except Rebalancing:
                continue
        self._commit()

    def _rebalance(self) -> None:
        session = self._session
        self._commit()  # The old generation stays valid until this worker has joined.
        self._owning = False
        self._tasks.sources = {}
        self._live.follow({})
        self._history.follow({})
        self._vitals.doing("joining the group")
        places = session.join()
        self._vitals.owning(self._tasks)
        self._vitals.restoring(0)
        session.restore_shards(places)
        self._vitals.restoring(1)
        control = session.archive.control()
        session.verify(control)
        extents = session.admin.extents(p for p in places if p not in self._tasks.shards)
        for loss in self._tasks.adopt_sources(extents, control, self.accept_loss):
            log.warning("%s", loss)
        self._topic_ids = {place.topic: extent.topic_id for place, extent in extents.items()}
        self._probes, self._owning = {}, True
        self._vitals.owning(self._tasks)
        offsets = self._tasks.offsets()
        self._live.merger.expect(
            (at for at in extents if max(offsets[at]) < extents[at].latest), clock()
        )
        self._history.merger.expect(
            (at for at in extents if min(offsets[at]) < max(offsets[at])), clock()
        )
        log.info("reading %d input partitions and %d shards", len(extents), len(self._tasks.shards))

    def _step(self) -> bool:
        """Whether it has just committed, or has nothing to."""
        tasks, live, history = self._tasks, self._live, self._history
        offsets = tasks.offsets()
        swamped = any(live.reader.lags.get(place, 0) > _SHUFFLE_LAG for place in tasks.shards)
        paused = offsets.keys() - tasks.shards.keys() if swamped else set()
        live.follow({at: max(each) for at, each in offsets.items()}, paused)
        lagging = {at: min(each) for at, each in offsets.items() if min(each) < max(each)}
        history.follow(lagging, paused & lagging.keys())

        wait = self._due()[0] - time.monotonic() if tasks.busy else _IDLE_SECONDS
        if lagging:
            history.take(0.01, clock)
        live.take(0 if lagging else min(max(wait, 0), _IDLE_SECONDS), clock)
        self._advance_watermarks()

        if not tasks.busy:
            return True
        (due, stage), now = self._due(), time.monotonic()
        if now < due and not tasks.full:
            if not self._behind():
                # The shards have no work yet where their blocks are still on the way.
                wake = min(due, self._pace.shards_turn) if now < self._pace.shards_turn else due
                self._stop.wait(min(wake - now - _LAST_CALL_SECONDS, _IDLE_SECONDS))
            return False
        for lane in (live, history):
            lane.merger.release(clock(), cut=True)
        self._commit(Stage.BOTH if tasks.full else stage)
        return True

    def _behind(self) -> bool:
        return self._live.behind or bool(self._history.reader.positions)

    def _due(self) -> tuple[float, Stage]:
        return self._pace.due(self._tasks.busy, self._behind())

    def _commit(self, stage: Stage = Stage.BOTH) -> None:
        if not self._tasks.busy:
            return
        self.commit_began = time.monotonic()
        # Fetches go by name, so they would read on in a topic that was deleted and made again.
        read = [topic for topic, source in self._tasks.sources.items() if source.moved]
        read = read if Stage.SOURCES in stage else []
        found = self._session.admin.topics(read)
        if any(topic not in found or found[topic].id != self._topic_ids[topic] for topic in read):
            raise Setback("an input topic was deleted")
        writes, offsets = self._tasks.commit(stage)
        self._session.commit(Commit(self._vitals.noting(writes), offsets))
        ended = time.monotonic()
        self._pace.committed(stage, self.commit_began, ended)
        self._vitals.committed(self._tasks, offsets, ended - self.commit_began)
        self.accept_loss &= not (self._owning and Stage.SOURCES in stage)

    def _advance_watermarks(self) -> None:
        """Let event time pass on partitions that have nothing more to read."""
        sources = self._tasks.sources
        if clock() - self._probed >= SECOND:
            self._probed = clock()
            timed = [s for s in sources.values() if any(m.needs_watermarks for m in s.models)]
            places = [at for source in timed for at in source.checkpoints if at not in self._probes]
            ends = self._session.admin.ends(places)
            self._probes |= {at: (end, self._probed - GRACE) for at, end in ends.items()}
        for place, (end, moment) in list(self._probes.items()):
            source = sources[place.topic]
            source.reached(place, end, moment)
            if min(source.offsets(place)) >= end:
                del self._probes[place]

    def _purge(self) -> None:
        """Delete the shuffle's records a round after they are committed, for an export's sake."""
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
        except SETBACKS as error:
            log.warning("could not trim %s: %s", session.config.topics.shuffle, describe(error))
