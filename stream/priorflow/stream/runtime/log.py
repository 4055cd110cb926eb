"""What the loop needs of a log, which is a set of partitions that transactions append to."""

import math
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Protocol

from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.messages import Fetch
from priorflow.stream.engine.tasks import Commit, Side
from priorflow.stream.errors import Failure


class Unfetchable(Failure):
    """A topic holds what its reader cannot unpack, or may not be read."""

    def __init__(self, message: str, place: TopicPartition, stop: float = math.inf) -> None:
        super().__init__(message)
        self.place, self.stop = place, stop
        """The partition that cannot be read, and an offset before which the fault lies."""


class Reader(Protocol):
    lags: dict[TopicPartition, int]
    """How many offsets each partition had left after its last fetch."""

    def read_from(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Read these partitions and no others."""

    def hold(self, places: Iterable[TopicPartition]) -> None:
        """Pause these partitions, and resume the others."""

    def poll(self, seconds: float) -> Iterator[Fetch]:
        """Wait up to `seconds`, and yield what has been committed to the partitions."""


class Log(Protocol):
    discarded: Container[str]
    """The topics that it does not keep. Tasks need not render their records."""

    def open_reader(self) -> Reader: ...

    def ends(self, places: Iterable[TopicPartition]) -> Mapping[TopicPartition, int]:
        """Return the offset that the next record of each partition will have."""

    def begin(self, side: Side) -> None:
        """Get ready for a transaction, before the tasks do its work."""

    def commit(self, commit: Commit) -> None:
        """Store all of a transaction, or raise."""
