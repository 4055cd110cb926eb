"""Reading a backlog in the order of event time, across partitions."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from priorflow.stream.columns import Floats, Ints, bounds_of
from priorflow.stream.engine.backlog import SAMPLE
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.messages import Fetch
from priorflow.stream.engine.tasks import Tasks
from priorflow.stream.engine.watermarks import FOR_EVER
from priorflow.stream.events.batch import Batch
from priorflow.stream.events.times import SECOND, times

_STRIDE = 4
_MANY_PARTITIONS = 32
_GIVE_UP = 15 * SECOND  # Other workers wait so long for a partition, whose leader may be moving.
_ROW_BYTES = 200  # what a rejection adds to its payload; no event costs a commit more
_LEAST_BYTES = 16 << 10


@dataclass
class _Held:
    start: int
    stop: int
    events: Fetch | Batch
    """The events. A fetch is decoded only in its turn, or its objects would go cold in memory."""
    time: float

    @property
    def positions(self) -> Ints:
        return self.events.offsets if isinstance(self.events, Fetch) else self.events.positions


class Merger:
    """Feeds the sources a backlog in the order of event time, across partitions.

    `add` queues each batch under its partition, and dates it by the median of its last few events.
    The bound is the earliest date that any partition with more to deliver has reached, and
    `release` hands on the batches up to that bound. Each topic has its own bound, except that the
    topics of one model share one.

    Without this, time would jump about from commit to commit: partitions with different rates would
    look like drift, and a join would have to remember a whole topic while it waits for the other.
    What is held is not committed, so it is simply read again after a crash.
    """

    def __init__(self, tasks: Tasks, patience: float = 2 * SECOND) -> None:
        """Stop waiting for a partition once it has been silent for `patience` microseconds."""
        self._tasks, self._patience = tasks, patience
        self._held: dict[TopicPartition, deque[_Held]] = defaultdict(deque)
        self._behind: dict[TopicPartition, float] = {}
        """The partitions that have more to deliver, and the event time that each has come to."""
        self._asked: dict[TopicPartition, int] = {}
        models = tasks.config.models.values()
        partners = {topic: m.topic for m in models for topic in m.paths if topic != m.topic}
        self._groups = {topic: topic for topic in tasks.config.inputs} | partners

    @property
    def positions(self) -> dict[TopicPartition, int]:
        """The next offset to fetch in each partition that has batches held."""
        return {place: held[-1].stop for place, held in self._held.items() if held}

    @property
    def full(self) -> list[TopicPartition]:
        """The partitions to pause, since enough of their batches are held.

        Two batches are allowed where partitions are few, so that the next fetch is always on its
        way.
        """
        most = 1 if len(self._held) > _MANY_PARTITIONS else 2
        return [place for place, held in self._held.items() if len(held) >= most]

    def expect(self, places: Iterable[TopicPartition], now: int) -> None:
        """Note partitions that have a backlog, before any of it has come."""
        for place in places:
            self._behind[place], self._asked[place] = -math.inf, now

    def hold_open(self, places: Iterable[TopicPartition], now: int) -> None:
        """Go on waiting for these partitions, which are silent only because they are not read."""
        self._asked.update(dict.fromkeys(places, now))

    def keep(self, places: Iterable[TopicPartition]) -> None:
        """Drop what is held for every partition other than these."""
        for place in (self._held.keys() | self._behind.keys()) - set(places):
            self._held.pop(place, None)
            self._behind.pop(place, None)

    def add(
        self,
        place: TopicPartition,
        start: int,
        stop: int,
        events: Fetch | Batch,
        more: bool,
        now: int,
    ) -> None:
        held = _Held(start, stop, events, -math.inf)
        if more or self._behind:
            # The median, since one event with a wrong clock says nothing of its partition.
            last = np.sort(self._times(place, events, np.arange(len(held.positions))[-SAMPLE:]))
            held.time = last[len(last) // 2] if len(last) else self._behind.get(place, held.time)
        self._held[place].append(held)
        self._behind[place], self._asked[place] = held.time, now
        if not more:
            self.end(place)

    def end(self, place: TopicPartition) -> None:
        """Note that a partition has no more for now."""
        self._behind.pop(place, None)

    def give_up(self, now: int) -> None:
        """End the backlogs that have given nothing for long, as behind an open transaction."""
        for place in list(self._behind):
            if not self._held[place] and now - self._asked[place] > _GIVE_UP:
                self.end(place)
                self._tasks.sources[place.topic].end_backlog(place)

    def release(self, now: int, cut: bool = False) -> None:
        """Hand the sources the batches that are within the bound, while the commit has room.

        With `cut`, as before a commit, each partition's next batch is split at the bound too,
        and the sources are shown what comes next.
        """
        bounds: dict[str, float] = defaultdict(lambda: math.inf)
        for place, time in self._behind.items():
            if self._held[place]:
                self._asked[place] = now
            if now - self._asked[place] <= self._patience:
                group = self._groups[place.topic]
                bounds[group] = min(bounds[group], time)
        for place, held in list(self._held.items()):
            bound = bounds[self._groups[place.topic]]
            if not held or self._tasks.source_room <= 0:
                continue
            # A partition that has itself come no further than the bound must be emptied.
            while held and min(held[0].time, held[-1].time) <= bound:
                if not self._read(place, held[0], len(held[0].positions), now):
                    break
                held.popleft()
            if held and cut:
                size = len(held[0].positions)
                sample = self._times(place, held[0].events, np.arange(0, size, _STRIDE))
                if 0 < (rows := _STRIDE * int(np.count_nonzero(sample <= bound))) < size:
                    self._read(place, held[0], rows, now)
            if self._tasks.source_room <= 0:
                self._held[place] = self._held.pop(place)  # The others come first next time.
        for place, held in self._held.items() if cut else ():
            if held and isinstance(held[0].events, Fetch):
                self._tasks.sources[place.topic].peek(held[0].start, held[0].events, now)

    def _read(self, place: TopicPartition, held: _Held, rows: int, now: int) -> bool:
        """Hand on the first rows of a batch, and tell whether the commit had room for them."""
        source, events = self._tasks.sources[place.topic], held.events
        if isinstance(events, Batch):
            stop = int(held.positions[rows]) if rows < len(held.positions) else held.stop
            source.lags(place, stop, FOR_EVER, clearly=True)  # All of a file is a backlog.
            source.read(place, held.start, stop, events, now)
            return True
        sizes = events.records.values.sizes[:rows] + _ROW_BYTES
        costs, done = bounds_of(sizes * len(source.models)), 0
        while (room := self._tasks.source_room) > 0:
            reach = int(np.searchsorted(costs, costs[done] + max(room, _LEAST_BYTES)))
            part, done = slice(done, min(reach, rows)), min(reach, rows)
            stop = int(events.offsets[done]) if done < len(events.offsets) else held.stop
            piece = events.take(part)._replace(start=held.start, stop=stop)
            source.receive(piece, now, min(int(piece.timestamps.max(initial=0)) * 1000, now))
            held.start, held.events = stop, events.take(slice(done, None))
            if done == rows:
                return True
        return False

    def _times(self, place: TopicPartition, events: Fetch | Batch, rows: Ints) -> Floats:
        """Return these rows' times, or −inf where there is none.

        They come from the time field of the topic's first model that has one, or else from Kafka's
        timestamps.
        """
        source, found = self._tasks.sources[place.topic], np.full(len(rows), np.nan)
        timed = next((model.settings for model in source.models if model.settings.time), None)
        if timed and timed.time and isinstance(events, Fetch):
            sample = source.decode(events.take(rows))  # without the messages that have no payload
            kept = np.searchsorted(events.offsets[rows], sample.positions)
            found[kept] = times(sample.columns[timed.time], timed.time_format)
        elif timed and timed.time and isinstance(events, Batch):
            found = times(events.columns[timed.time].pick(rows), timed.time_format)
        elif isinstance(events, Fetch):
            found[:] = events.timestamps[rows] * 1000
        return np.where(np.isnan(found), -np.inf, found)
