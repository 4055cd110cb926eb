"""Decoding Kafka's record batches (format 2) into columns, a whole fetch at a time."""

from collections.abc import Iterator, Sequence

import crc32c
import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.stream.columns import Bytes, Ints, Mask, bounds_of, memory
from priorflow.stream.columns.texts import Records, Texts, view
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.client import RetriableError
from priorflow.stream.kafka.adapter.decompress import OVERRUN, PIECE_BYTES, expand, varint

HEADER_BYTES = 61
_CRC_AT, _CHECKED_FROM = 17, 21
_CODEC, _LOG_APPEND_TIME, _TRANSACTIONAL, _CONTROL = 0x07, 0x08, 0x10, 0x20

# The columns of a table of batches.
_START, _END, _MAGIC, _FLAGS, _FIRST, _LAST, _TIME, _MAX_TIME, _PRODUCER, _COUNT, _EPOCH = range(11)

Messages = tuple[Ints, Ints, Records]
"""Offsets, timestamps and records."""


class Batches:
    """The record batches in one partition's part of a fetch response.

    A last one that is cut off is left out.
    """

    def __init__(self, data: bytes, aborted: Sequence[tuple[int, int]]) -> None:
        """Index the batches. `aborted` has each aborted transaction's first offset and producer."""
        self._data, self._aborted = view(data), sorted(aborted, reverse=True)
        self._table = _headers(self._data)
        self.fault = None
        """Why the batches cannot be read at all."""
        if len(self._table) and self._table[-1, _MAGIC] != 2:
            magic = int(self._data[self._table[-1, _START] + 16])
            old = (
                f"it holds messages in format v{magic}, from before Kafka 0.11, where v2 is needed"
            )
            self.fault = old if magic < 2 else "a batch is damaged: its header is not one of v2"

    def __len__(self) -> int:
        return len(self._table)

    @property
    def stop(self) -> int:
        """The next offset to fetch. Compaction keeps it, even where it empties the last batch."""
        return int(self._table[-1, _LAST]) + 1

    @property
    def leader_epoch(self) -> int:
        return int(self._table[-1, _EPOCH])

    def pieces(self, start: int) -> Iterator[tuple[int, Messages]]:
        """Yield the committed messages from `start` on, each piece with the next offset to read.

        They come in one piece, unless compressed batches expand to too much to hold at once.
        """
        if self.fault:
            raise Failure(self.fault)
        if crc32c.crc32c(_checksum_input(self._data, self._table).data, 0xFFFFFFFF) != 0xFFFFFFFF:
            raise RetriableError("a fetched batch failed its checksum")
        data, table = self._data, self._table[self._committed()]
        table[:, _START] += HEADER_BYTES
        if not (table[:, _FLAGS] & _CODEC).any():
            yield self.stop, _messages(data, table, start)
            return
        runs: list[tuple[bytes, int, int]] = []
        size, batches = 0, table[:, [_START, _END, _FLAGS, _COUNT]].tolist()
        for row, (first, end, flags, count) in enumerate(batches):
            for body, records in expand(flags & _CODEC, data[first:end].tobytes(), count):
                if size > PIECE_BYTES:
                    messages, runs, size = _expanded(runs, table, start), [], 0
                    if len(messages[0]):
                        yield int(messages[0][-1]) + 1, messages
                runs.append((body, records, row))
                size += len(body)
        yield self.stop, _expanded(runs, table, start)

    def _committed(self) -> Mask:
        flags = self._table[:, _FLAGS]
        keep = (flags & _CONTROL == 0) & (self._table[:, _COUNT] > 0)
        if self._aborted:
            waiting, aborting = self._aborted.copy(), set()
            for row in np.flatnonzero(flags & (_TRANSACTIONAL | _CONTROL)).tolist():
                while waiting and waiting[-1][0] <= self._table[row, _LAST]:
                    aborting.add(waiting.pop()[1])
                producer = self._table[row, _PRODUCER]
                # The producer's next marker is the abort, whether or not compaction has emptied it.
                if flags[row] & _CONTROL:
                    aborting.discard(producer)
                elif producer in aborting:
                    keep[row] = False
        return np.asarray(keep)


def _expanded(runs: list[tuple[bytes, int, int]], table: Ints, start: int) -> Messages:
    """Return the messages in decompressed runs.

    A run is its records' bytes, their count, and its batch's row in the table.
    """
    bodies, counts, rows = zip(*runs, strict=True)
    table, bounds = table[list(rows)], bounds_of(np.array(list(map(len, bodies))))
    table[:, _START], table[:, _END], table[:, _COUNT] = bounds[:-1], bounds[1:], counts
    return _messages(view(b"".join(bodies)), table, start)


def _messages(data: Bytes, table: Ints, start: int) -> Messages:
    if (table[:, _COUNT] > table[:, _END] - table[:, _START]).any():
        raise Failure("a batch is damaged: it claims more records than it has bytes")
    columns, whole = _split(data, table, start)
    if not whole:
        raise Failure(OVERRUN)
    offsets, timestamps, *spans = columns
    return offsets, timestamps, Records(Texts(data, *spans[:2]), Texts(data, *spans[2:]))


@kernel
def _signed(data: Bytes, at: int, size: int) -> int:
    value = np.int64(np.int8(data[np.uint64(at)]))
    for i in range(1, size):
        value = value << 8 | np.int64(data[np.uint64(at + i)])
    return value  # type: ignore[return-value]


@kernel
def _headers(data: Bytes) -> Ints:
    table, size, at = np.empty((len(data) // HEADER_BYTES + 1, 11), np.int64), 0, 0
    while at + _CRC_AT <= len(data):
        end = at + 12 + _signed(data, at + 8, 4)
        if end > len(data):
            break
        row = table[size]
        size += 1
        row[_START], row[_END], row[_MAGIC] = at, end, data[at + 16]
        if row[_MAGIC] != 2 or end < at + HEADER_BYTES:
            row[_MAGIC] = 0
            break
        row[_FIRST], row[_EPOCH] = _signed(data, at, 8), _signed(data, at + 12, 4)
        row[_FLAGS], row[_LAST] = _signed(data, at + 21, 2), row[_FIRST] + _signed(data, at + 23, 4)
        row[_TIME], row[_MAX_TIME] = _signed(data, at + 27, 8), _signed(data, at + 35, 8)
        row[_PRODUCER], row[_COUNT] = _signed(data, at + 43, 8), _signed(data, at + 57, 4)
        at = end
    return table[:size]


@kernel
def _checksum_input(data: Bytes, table: Ints) -> Bytes:
    """Return bytes that leave a CRC register of zero at zero if every batch's checksum is right.

    Producers with no linger make batches of a record or two, and a call for each would cost more
    than parsing it. Flipping a batch's first four bytes stands in for the CRC's start value, and
    its inverted checksum, fed in after it, clears the register again.
    """
    out = np.empty(table[-1, _END] + 4, np.uint8)
    memory.copy(out, 0, data, 0, len(out) - 4)
    out[:4] = 0
    for row in range(len(table)):
        start, end = table[row, _START], table[row, _END]
        for i in range(4, _CHECKED_FROM):
            out[start + i] = 0
        for i in range(4):
            out[start + _CHECKED_FROM + i] ^= 0xFF
            out[end + i] = data[start + _CRC_AT + 3 - i] ^ 0xFF
    return out


@kernel
def _split(data: Bytes, table: Ints, start: int) -> tuple[Ints, bool]:
    """Parse the records from offset `start` on, and return columns and whether all were whole.

    The six columns are the offsets, the timestamps, and the starts and ends of keys and of values.
    """
    out, size = np.empty((6, table[:, _COUNT].sum()), np.int64), 0
    for batch in range(len(table)):
        at, end = table[batch, _START], table[batch, _END]
        appended = table[batch, _FLAGS] & _LOG_APPEND_TIME
        for _ in range(table[batch, _COUNT]):
            length, at = varint(data, at, end)
            if not 0 <= length <= end - at:
                return out[:, :0], False
            stop = at + length
            delay, at = varint(data, at + 1, stop)
            step, at = varint(data, at, stop)
            for part in (2, 4):
                length, at = varint(data, at, stop)
                if at > stop or not -1 <= length <= stop - at:
                    return out[:, :0], False
                out[part, size], out[part + 1, size] = at, at + length
                at += max(length, 0)
            out[0, size] = table[batch, _FIRST] + step
            out[1, size] = table[batch, _MAX_TIME] if appended else table[batch, _TIME] + delay
            size += out[0, size] >= start
            at = stop
    return out[:, :size], True
