"""A column of byte strings, held as spans of one buffer."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.stream.columns import Array, Bytes, Ints, Mask, bounds_of, memory

NEWLINE = 10
_RETURN = 13


def view(buffer: Any) -> Bytes:
    """Return a buffer as a read-only array of bytes, without copying it.

    Kernels compile once for each mix of argument types, so every buffer is given the same type.
    """
    data = np.frombuffer(buffer, np.uint8)
    data.flags.writeable = False
    return data


class Texts:
    """A column of byte strings that share one buffer.

    Text `i` is `data[starts[i]:ends[i]]`, and is null if it ends before it starts. The spans may
    overlap, leave gaps and come in any order. So `take` and `trim` make only new offsets and copy
    no text, and a column can point straight into a fetch from Kafka. Kernels are passed the three
    arrays. `concat` copies the texts into a buffer of their own, where they lie end to end.
    """

    __slots__ = ("data", "ends", "starts")

    def __init__(self, data: Any, starts: Ints, ends: Ints) -> None:
        self.data, self.starts, self.ends = view(data), starts, ends

    @classmethod
    def cut(cls, data: Any, bounds: Ints) -> Self:
        """Return the texts that lie in `data` between each bound and the next."""
        return cls(data, bounds[:-1], bounds[1:])

    @classmethod
    def of(cls, texts: Sequence[bytes]) -> Self:
        return cls.cut(b"".join(texts), bounds_of(np.fromiter(map(len, texts), np.int64)))

    @classmethod
    def nulls(cls, count: int) -> Self:
        return cls(b"", np.zeros(count, np.int64), np.full(count, -1))

    @classmethod
    def split(cls, buffer: Any, separator: int = NEWLINE) -> Self:
        """Return the texts that each end at a separator. Bytes after the last one are left out."""
        ends = np.flatnonzero(view(buffer) == separator)
        starts = np.zeros_like(ends)
        starts[1:] = ends[:-1] + 1
        return cls(buffer, starts, ends)

    @classmethod
    def rows(cls, array: Array) -> Self:
        """Return the bytes of each item of a contiguous array as one text."""
        width = array.nbytes // max(len(array), 1)
        return cls.cut(array.reshape(-1).view(np.uint8), np.arange(len(array) + 1) * width)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, row: int) -> bytes:
        start = self.starts[row]
        return self.data[start : max(start, self.ends[row])].tobytes()

    def __iter__(self) -> Iterator[bytes]:
        return map(self.__getitem__, range(len(self)))

    @property
    def sizes(self) -> Ints:
        return np.asarray(np.maximum(self.ends - self.starts, 0))

    @property
    def null(self) -> Mask:
        return self.ends < self.starts

    def views(self) -> Iterator[memoryview]:
        """Return the texts without copying them, several times as fast as iterating does."""
        return map(
            self.data.data.__getitem__,
            map(slice, self.starts.tolist(), self.ends.tolist(), strict=False),
        )

    def take(self, rows: Array | slice) -> Texts:
        return Texts(self.data, self.starts[rows], self.ends[rows])

    def only(self, rows: Mask) -> Texts:
        """Return the texts with all but the marked rows made empty."""
        return Texts(self.data, self.starts, np.where(rows, self.ends, self.starts))

    def trim(self, front: int, back: int) -> Texts:
        """Return the texts without their first `front` and last `back` bytes."""
        return Texts(self.data, self.starts + front, self.ends - back)

    def starts_with(self, prefix: bytes) -> Mask:
        return _starts_with(self.data, self.starts, self.ends, view(prefix))

    def as_lines(self) -> Bytes:
        """Return a buffer with a line for each text.

        A line feed inside a text becomes a carriage return.
        """
        return _lines(self.data, self.starts, self.ends)

    def merged(self, bounds: Ints) -> Texts:
        """Join the texts between each bound and the next into one text.

        The texts must lie end to end, as `concat` leaves them.
        """
        return Texts.cut(self.data, np.append(self.starts, len(self.data))[bounds])


class Records(NamedTuple):
    """The keys and values of some Kafka messages. A null value is a tombstone."""

    keys: Texts
    values: Texts

    @classmethod
    def of(cls, key: bytes, value: bytes | None) -> Records:
        return cls(Texts.of([key]), Texts.nulls(1) if value is None else Texts.of([value]))

    @classmethod
    def unkeyed(cls, values: Texts) -> Records:
        return cls(Texts.nulls(len(values)), values)

    def take(self, rows: Array | slice) -> Records:
        return Records(self.keys.take(rows), self.values.take(rows))


def concat(*parts: Texts | bytes) -> Texts:
    """Join columns row by row. Plain bytes go into every row."""
    sizes = sum(len(part) if isinstance(part, bytes) else part.sizes for part in parts)
    bounds = bounds_of(np.asarray(sizes))
    data, cursors = np.empty(bounds[-1], np.uint8), bounds[:-1].copy()
    for part in parts:
        if isinstance(part, bytes):
            _repeat(data, cursors, view(part))
        else:
            _scatter(data, cursors, part.data, part.starts, part.ends)
    return Texts.cut(data, bounds)


def chain(columns: Sequence[Texts]) -> Texts:
    """Return one column with the rows of all these in turn. Their whole buffers are copied."""
    shifts = bounds_of(np.array([len(column.data) for column in columns]))
    return Texts(
        np.concatenate([column.data for column in columns]),
        np.concatenate([c.starts + shift for c, shift in zip(columns, shifts, strict=False)]),
        np.concatenate([c.ends + shift for c, shift in zip(columns, shifts, strict=False)]),
    )


@kernel
def _scatter(out: Bytes, cursors: Ints, data: Bytes, starts: Ints, ends: Ints) -> None:
    for i in range(len(cursors)):
        size = max(ends[i] - starts[i], 0)
        memory.copy(out, cursors[i], data, starts[i], size)
        cursors[i] += size


@kernel
def _repeat(out: Bytes, cursors: Ints, text: Bytes) -> None:
    for i in range(len(cursors)):
        memory.copy(out, cursors[i], text, 0, len(text))
        cursors[i] += len(text)


@kernel
def _starts_with(data: Bytes, starts: Ints, ends: Ints, prefix: Bytes) -> Mask:
    out = np.empty(len(starts), np.bool_)
    for i in range(len(starts)):
        same, size = 0, min(ends[i] - starts[i], len(prefix))
        while same < size and data[starts[i] + same] == prefix[same]:
            same += 1
        out[i] = same == len(prefix)
    return out


@kernel
def _lines(data: Bytes, starts: Ints, ends: Ints) -> Bytes:
    total = 0
    for i in range(len(starts)):
        total += max(ends[i] - starts[i], 0) + 1
    out, at = np.empty(total, np.uint8), 0
    for i in range(len(starts)):
        size = max(ends[i] - starts[i], 0)
        memory.copy(out, at, data, starts[i], size)
        at += size + 1
    for at in range(total):
        out[at] = _RETURN if out[at] == NEWLINE else out[at]
    at = -1
    for i in range(len(starts)):
        at += max(ends[i] - starts[i], 0) + 1
        out[at] = NEWLINE
    return out
