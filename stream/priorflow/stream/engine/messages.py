"""What tasks take from Kafka and hand to it."""

from typing import NamedTuple

from priorflow.stream.columns import Ints
from priorflow.stream.columns.texts import Records
from priorflow.stream.engine.checkpoints import TopicPartition


class Fetch(NamedTuple):
    """The committed messages of a partition from offset `start` up to `stop`. There may be none."""

    place: TopicPartition
    start: int
    stop: int
    offsets: Ints
    timestamps: Ints
    records: Records

    def take(self, rows: Ints | slice) -> Fetch:
        return Fetch(*self[:3], self.offsets[rows], self.timestamps[rows], self.records.take(rows))


class OffsetRange(NamedTuple):
    """A partition's earliest and latest offsets, with its topic's id and partition count."""

    topic_id: str
    partitions: int
    earliest: int
    latest: int


class Write(NamedTuple):
    topic: str
    partition: int | None
    """The partition, or None to place each record by its key, as Java's partitioner does."""
    records: Records
