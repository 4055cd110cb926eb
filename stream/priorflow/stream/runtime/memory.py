"""A log in memory, which drops what has been read."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping

import numpy as np

from priorflow.stream.columns.texts import Records
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.messages import Fetch
from priorflow.stream.engine.tasks import Commit, Side, Tasks


class MemoryLog:
    """Keeps each append until it is read, once. Its partitions begin where the tasks stand.

    A topic whose records are placed by key has one partition.
    """

    def __init__(self, tasks: Tasks, discarded: Container[str]) -> None:
        self.discarded = discarded
        self._ends = defaultdict(int, {at: max(each) for at, each in tasks.offsets().items()})
        self._unread: dict[TopicPartition, list[Fetch]] = {}

    def append(self, place: TopicPartition, records: Records, now: int = 0) -> None:
        start = self._ends[place]
        stop = self._ends[place] = start + len(records.values)
        columns = np.arange(start, stop), np.full(stop - start, now // 1000)
        self._unread.setdefault(place, []).append(Fetch(place, start, stop, *columns, records))

    def take(self, place: TopicPartition) -> list[Fetch]:
        return self._unread.pop(place, [])

    def open_reader(self) -> _Reader:
        return _Reader(self)

    def ends(self, places: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        return {place: self._ends[place] for place in places}

    def begin(self, side: Side) -> None:
        """Do nothing, since nobody else writes here."""

    def commit(self, commit: Commit) -> None:
        for topic, partition, records in commit.writes:
            if topic not in self.discarded:
                self.append(TopicPartition(topic, partition or 0), records)


class _Reader:
    def __init__(self, log: MemoryLog) -> None:
        self._log = log
        self._places: list[TopicPartition] = []
        self.lags: dict[TopicPartition, int] = {}

    def read_from(self, offsets: Mapping[TopicPartition, int]) -> None:
        self._places, self.lags = list(offsets), dict.fromkeys(offsets, 0)

    def hold(self, places: Iterable[TopicPartition]) -> None:
        """Do nothing, since what waits takes the same memory whether it is read or not."""

    def poll(self, seconds: float) -> Iterator[Fetch]:
        return (fetch for place in self._places for fetch in self._log.take(place))
