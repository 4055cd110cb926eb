"""The shuffle record: one model's events for one shard, as narrow columns."""

from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct, field

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns import Array, bounds_of
from priorflow.stream.columns.texts import Texts, concat
from priorflow.stream.engine import format1
from priorflow.stream.engine.envelope import Unreadable, unpack
from priorflow.stream.engine.fingerprints import Fingerprint
from priorflow.stream.events.labels import Labels
from priorflow.stream.events.times import EARLIEST
from priorflow.stream.models.events import Events

MOST_EVENTS = 1 << 15
MOST_BYTES = 800_000
_LATEST = 2 * 10**17


class Numbers(Struct, array_like=True):
    """Integers are stored as the distance from `base`, in the narrowest type that holds it."""

    type: Literal["|u1", "<u2", "<u4", "<u8", "<f4", "<f8"]
    base: int
    data: bytes


class Dictionary(Struct, array_like=True):
    texts: bytes
    sizes: Numbers
    codes: Numbers


class Columns(Struct, array_like=True):
    labels: dict[str, Dictionary] = field(default_factory=dict)
    numbers: dict[str, Numbers] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(len(numbers.data) for numbers in self.numbers.values()) + sum(
            len(d.texts) + len(d.sizes.data) + len(d.codes.data) for d in self.labels.values()
        )


class Stamp(Struct, array_like=True):
    """One input partition's mark on a block: a sequence number, and the partition's watermark.

    The sequence counts the partition's blocks to this shard from 1, so that a lost one is noticed.
    """

    partition: int
    sequence: int
    watermark: int


class Block(Struct, array_like=True):
    model: str
    fingerprint: Fingerprint
    topic: str
    """An input topic, or the feed of the stage that sent it, whose partitions are the shards."""
    partitions: int
    """The number of partitions that the topic has."""
    stamps: list[Stamp]
    columns: Columns
    arrived: Annotated[int, Meta(ge=NEVER, le=-NEVER)] = NEVER
    """When a join's events reached Kafka, if that was after their windows and not long ago."""
    behind: bool = False
    """Whether its worker was catching up on a backlog when it read these events."""
    front: int | None = None
    """The event time up to which its worker has sent that backlog, or None if it has sent all."""


def read(values: Texts) -> list[Block]:
    return unpack(values, Block, format1.block)


def encode(events: Events) -> Iterator[Columns]:
    """Yield the events in order, cut into pieces that each fit a Kafka message."""
    if len(events) <= MOST_EVENTS:
        columns = columns_of(events)
        if columns.size <= MOST_BYTES:
            yield columns
            return
    step = min(MOST_EVENTS, (len(events) + 1) // 2)
    for start in range(0, len(events), step):
        yield from encode(events.take(slice(start, start + step)))


def columns_of(events: Events) -> Columns:
    return Columns(
        {name: _dictionary(column) for name, column in events.labels.items()},
        {name: _narrow(column) for name, column in events.numbers.items()},
    )


def decode(columns: Columns) -> Events:
    """Return the events in stored columns, or raise `Unreadable`.

    It checks all that kernels rely on to stay inside their arrays.
    """
    try:
        events = Events(
            {name: _labels(dictionary) for name, dictionary in columns.labels.items()},
            {name: _widen(numbers) for name, numbers in columns.numbers.items()},
        )
        lengths = [len(column.codes) for column in events.labels.values()]
        if {*lengths, *map(len, events.numbers.values())} != {len(events)}:
            raise Unreadable
    except KeyError, ValueError, OverflowError:
        raise Unreadable from None
    if "time" in events.numbers and not datable(events.numbers["time"]):
        raise Unreadable
    return events


def span(columns: Columns) -> tuple[int, int]:
    """Return the oldest and the newest time in stored columns, or raise `Unreadable`."""
    try:
        times = _widen(columns.numbers["time"])
        return int(times.min()), int(times.max())
    except KeyError, ValueError, OverflowError:
        raise Unreadable from None


def datable(times: Array) -> bool:
    """Tell whether each of these stored times is NEVER or can be published as a date."""
    return bool(((times == NEVER) | ((times >= EARLIEST) & (times < _LATEST))).all())


def _narrow(column: Array) -> Numbers:
    if column.dtype.kind == "f":
        kind: Literal["<f4", "<f8"] = "<f4" if column.itemsize == 4 else "<f8"
        return Numbers(kind, 0, column.astype(kind).tobytes())
    base = int(column.min())
    dtype = np.min_scalar_type(int(column.max()) - base).newbyteorder("<")
    return Numbers(dtype.str, base, (column - base).astype(dtype).tobytes())  # type: ignore[arg-type]


def _widen(numbers: Numbers) -> Array:
    column = np.frombuffer(numbers.data, numbers.type)
    if column.dtype.kind == "f":
        return column
    return np.asarray(np.add(column, numbers.base, dtype=np.int64, casting="unsafe"))


def _dictionary(column: Labels) -> Dictionary:
    used, codes = column.used()
    texts = concat(column.texts.take(used))
    return Dictionary(texts.data.tobytes(), _narrow(texts.sizes), _narrow(codes))


def _labels(dictionary: Dictionary) -> Labels:
    sizes, codes = _widen(dictionary.sizes), _widen(dictionary.codes)
    if "f" in (sizes.dtype.kind, codes.dtype.kind):
        raise Unreadable
    if not 0 <= sizes.min() <= sizes.max() <= len(dictionary.texts) == sizes.sum():
        raise Unreadable
    if codes.min() < 0 or codes.max() >= len(sizes):
        raise Unreadable
    return Labels(Texts.cut(dictionary.texts, bounds_of(sizes)), codes)
