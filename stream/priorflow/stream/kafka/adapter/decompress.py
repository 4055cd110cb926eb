"""Decompressing a batch in bounded memory. A megabyte on the broker may hold gigabytes."""

import gzip
import io
from collections.abc import Iterator
from functools import partial

import lz4.frame
import numpy as np
import zstandard
from kafka import codec
from kafka.record.util import encode_varint

from priorflow.estimators.compiled import kernel
from priorflow.stream import limits
from priorflow.stream.columns import Bytes
from priorflow.stream.columns.texts import view
from priorflow.stream.errors import Failure

PIECE_BYTES = 16 << 20
OVERRUN = "a batch is damaged: a record overruns it"

_CHUNK_BYTES = 256 << 10
_IDLE_ZSTD: list[zstandard.ZstdDecompressor] = []
_LONGEST_RECORD = limits.PAYLOAD_BYTES + (1 << 20)  # with its key and headers


def expand(number: int, body: bytes, count: int) -> Iterator[tuple[bytes, int]]:
    """Decompress a batch of `count` records with codec `number`, and yield runs of whole records.

    Each run comes with its count of records.
    """
    held: list[bytes] = []
    size = skip = 0
    for chunk in _chunks(number, body):
        held.append(chunk[skip:])
        size, skip = size + len(held[-1]), max(skip - len(chunk), 0)
        if size > _LONGEST_RECORD + _CHUNK_BYTES:
            data = b"".join(held)
            whole, end, beyond = _whole_records(view(data), count)
            if whole:
                yield data[:end], whole
            elif count and beyond > len(data):
                yield _stand_in(data), (whole := 1)
                end, skip = len(data), beyond - len(data)
            else:
                raise Failure(OVERRUN)
            held, size, count = [data[end:]], len(data) - end, count - whole
    if skip:
        raise Failure(OVERRUN)
    yield b"".join(held), count


def _chunks(number: int, body: bytes) -> Iterator[bytes]:
    try:
        yield from _DECOMPRESS[number](body)
    except Exception as error:  # Each library has errors of its own.
        raise Failure(f"a batch with codec {number} cannot be decompressed: {error}") from None


def _cut(data: bytes) -> Iterator[bytes]:
    return (data[at : at + _CHUNK_BYTES] for at in range(0, len(data), _CHUNK_BYTES))


def _gzip(body: bytes) -> Iterator[bytes]:
    return iter(partial(gzip.GzipFile(fileobj=io.BytesIO(body)).read, _CHUNK_BYTES), b"")


def _snappy(body: bytes) -> Iterator[bytes]:
    return _cut(codec.snappy_decode(body))  # Its format cannot expand more than 22 times.


def _lz4(body: bytes) -> Iterator[bytes]:
    frame = lz4.frame.LZ4FrameDecompressor()
    while not frame.eof:
        chunk, body = frame.decompress(body, _CHUNK_BYTES), b""
        if not chunk and not frame.eof:
            raise EOFError("it is cut short")
        yield chunk


def _zstd(body: bytes) -> Iterator[bytes]:
    # Setting up a decompressor costs as much as a small batch. Batches may be open side by side.
    try:
        decompressor = _IDLE_ZSTD.pop()
    except IndexError:
        decompressor = zstandard.ZstdDecompressor()
    reader = decompressor.stream_reader(body, read_across_frames=True)
    yield from iter(partial(reader.read, _CHUNK_BYTES), b"")
    _IDLE_ZSTD.append(decompressor)


_DECOMPRESS = {0: _cut, 1: _gzip, 2: _snappy, 3: _lz4, 4: _zstd}


def _stand_in(opening: bytes) -> bytes:
    """Return a substitute for a record that is too long to hold, given its first bytes.

    It has the same offset and time, and a payload just over the limit, so it is rejected as too
    long.
    """
    data, end = view(opening), len(opening)
    first = varint(data, 0, end)[1]
    key = varint(data, varint(data, first + 1, end)[1], end)[1]  # past the time and the offset
    length, at = varint(data, key, end)
    value = varint(data, at + min(max(length, 0), end), end)[1]
    size = limits.PAYLOAD_BYTES + 1
    payload = opening[value : value + limits.REJECTED_PAYLOAD_BYTES].ljust(size)
    record = b"".join((opening[first:key], _encoded(-1), _encoded(size), payload))
    return _encoded(len(record)) + record


def _encoded(number: int) -> bytes:
    out = bytearray()
    encode_varint(number, out.append)
    return bytes(out)


@kernel
def varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Read a zigzag varint, and return it and where it ends: beyond `end` if it is cut off."""
    bits, shift = np.uint64(0), 0
    while at < end and shift < 64:
        byte = data[np.uint64(at)]
        at += 1
        bits |= np.uint64(byte & 0x7F) << np.uint64(shift)
        if byte < 0x80:
            return np.int64(bits >> np.uint64(1)) ^ -np.int64(bits & np.uint64(1)), at  # type: ignore[return-value]
        shift += 7
    return 0, end + 1


@kernel
def _whole_records(data: Bytes, most: int) -> tuple[int, int, int]:
    """Return how many records in `data` are whole, where they end, and where the next would."""
    count = end = 0
    while count < most:
        length, at = varint(data, end, len(data))
        if not 0 < length < 1 << 31:
            break
        if at + length > len(data):
            return count, end, at + length
        count, end = count + 1, at + length
    return count, end, end
