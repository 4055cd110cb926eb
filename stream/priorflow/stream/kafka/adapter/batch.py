"""Encoding columns as Kafka's record batches (format 2)."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.memory_records import MemoryRecordsBuilder

from priorflow.estimators.compiled import kernel
from priorflow.stream import limits
from priorflow.stream.columns import Bytes, Ints, bounds_of, memory
from priorflow.stream.columns.texts import Records
from priorflow.stream.kafka.adapter.unbatch import HEADER_BYTES

BATCH_BYTES = limits.MESSAGE_BYTES - HEADER_BYTES
"""A batch's records take at most this much together, unless there is only one."""

_OVERHEAD = 23  # the most that a record's own header takes


class _Gzipped(DefaultRecordBatchBuilder):  # type: ignore[misc]
    """A batch that is gzipped at level 1, where kafka-python would use level 9.

    The codec is gzip since some hosted clusters take no other.
    """

    __slots__ = ()

    def _maybe_compress(self) -> bool:
        self._buffer[HEADER_BYTES:] = zlib.compress(self._buffer[HEADER_BYTES:], 1, wbits=31)
        self._compression_type = self.CODEC_GZIP  # type: ignore[misc]
        return True


def batches(
    records: Records, timestamp: int, room: int = BATCH_BYTES, compress: bool = False
) -> Iterator[Any]:
    """Yield the records as filled batch builders of kafka-python, with up to `room` bytes each.

    The producer adds its id, a sequence number and the checksum.
    """
    bounds, start = bounds_of(records.keys.sizes + records.values.sizes + _OVERHEAD), 0
    while start < len(records.keys):
        fitting = int(np.searchsorted(bounds, bounds[start] + room, side="right")) - 1
        stop = max(fitting, start + 1)
        keys, values = records.take(slice(start, stop))
        buffer = bytearray(HEADER_BYTES + int(bounds[stop] - bounds[start]))
        size = _write(
            np.frombuffer(buffer, np.uint8),
            keys.data, keys.starts, keys.ends, values.data, values.starts, values.ends,
        )  # fmt: skip
        del buffer[size:]
        builder = MemoryRecordsBuilder(magic=2, compression_type=0, batch_size=0)
        builder.skip(stop - start)
        batch = builder._builder
        batch._buffer, batch._num_records, batch._last_offset = buffer, len(keys), len(keys) - 1
        batch._first_timestamp = batch._max_timestamp = timestamp
        if compress:
            batch.__class__ = _Gzipped
        yield builder
        start = stop


@kernel
def _width(number: int) -> int:
    """Return the bytes that a number from −1 up takes as a zigzag varint."""
    width = 1
    while number >= 64:
        width, number = width + 1, number >> 7
    return width


@kernel
def _put(out: Bytes, at: int, number: int) -> int:
    bits = (number << 1) ^ (number >> 63)
    while bits >= 0x80:
        out[at], at, bits = bits & 0x7F | 0x80, at + 1, bits >> 7
    out[at] = bits
    return at + 1


@kernel
def _write(
    out: Bytes, keys: Bytes, key_starts: Ints, key_ends: Ints,
    values: Bytes, value_starts: Ints, value_ends: Ints,
) -> int:  # fmt: skip
    """Write the records after the batch's header, and return where they end.

    `out` must be all zeros, which is right for each record's attributes, timestamp delta and header
    count.
    """
    at = HEADER_BYTES
    for i in range(len(key_starts)):
        key, value = max(key_ends[i] - key_starts[i], -1), max(value_ends[i] - value_starts[i], -1)
        key_bytes, value_bytes = max(key, 0), max(value, 0)
        at = _put(out, at, 3 + _width(i) + _width(key) + key_bytes + _width(value) + value_bytes)
        at = _put(out, _put(out, at + 2, i), key)
        memory.copy(out, at, keys, key_starts[i], key_bytes)
        at = _put(out, at + key_bytes, value)
        memory.copy(out, at, values, value_starts[i], value_bytes)
        at += value_bytes + 1
    return at
