"""Kafka's record batches and Produce requests, encoded once and sent as often as needed.

A client library would take longer to load a backlog than the systems take to read it, and would
choose its own batch sizes. The formats are those of Kafka's protocol guide.
"""

import itertools
import socket
import struct
import time
from collections.abc import Iterable, Sequence

import crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from benchmarks.events import contents

_PRODUCE, _VERSION = 0, 7  # the first version with zstd
_ZSTD = 4
_UP_TO_CHECKSUM = struct.Struct(">qiibI")
_CHECKED_HEADER = struct.Struct(">hiqqqhii")
_NULL = b"\x01"  # a length of -1
# Zigzag varints of the numbers below 8,192, which is enough for every length here.
_VARINTS = pa.array(
    bytes([2 * n] if n < 64 else [2 * n & 0x7F | 0x80, n >> 6]) for n in range(8192)
)


def encode_batches(
    keys: pa.Array | None, values: pa.Array, sizes: NDArray[np.int64], zstd: bool
) -> list[bytes]:
    """Batches of `sizes` records, in order."""
    bounds = np.concatenate([[0], np.cumsum(sizes)])
    offset_deltas = np.arange(len(values)) - np.repeat(bounds[:-1], sizes)
    # Attributes and timestamp delta, offset delta, key, value, count of headers.
    body = (b"\0\0", _VARINTS.take(offset_deltas), _sized(keys), _sized(values), b"\0")
    records, starts = contents(_sized(pc.binary_join_element_wise(*body, b"")))
    now = int(time.time() * 1000)
    batches = []
    spans = itertools.pairwise(starts[bounds].tolist())
    for count, (start, end) in zip(sizes.tolist(), spans, strict=True):
        data = records[start:end]
        checked = _CHECKED_HEADER.pack(_ZSTD if zstd else 0, count - 1, now, now, -1, -1, -1, count)
        checked += pa.compress(data, "zstd", asbytes=True) if zstd else data
        batches.append(
            _UP_TO_CHECKSUM.pack(0, len(checked) + 9, -1, 2, crc32c.crc32c(checked)) + checked
        )
    return batches


def encode_requests(batches_by_partition: Sequence[Sequence[bytes]]) -> list[bytes]:
    """The part of each request after the topic's name. It may hold one batch a partition."""
    requests = []
    for batches in itertools.zip_longest(*batches_by_partition):
        entries = [
            struct.pack(">ii", partition, len(batch)) + batch
            for partition, batch in enumerate(batches)
            if batch
        ]
        requests.append(b"".join([struct.pack(">i", len(entries)), *entries]))
    return requests


def send(connection: socket.socket, topic: str, requests: Iterable[bytes]) -> None:
    """Send with acks=0. The broker hangs up on a request that it refuses."""
    # Key, version, correlation id, no client id; no transactional id, acks, timeout, one topic.
    header = struct.pack(">hhihhhiih", _PRODUCE, _VERSION, 0, -1, -1, 0, 30_000, 1, len(topic))
    header += topic.encode()
    with connection.makefile("wb", buffering=1 << 16) as out:
        for request in requests:
            out.write(struct.pack(">i", len(header) + len(request)) + header)
            out.write(request)


def _sized(strings: pa.Array | None) -> pa.Array | bytes:
    if strings is None:
        return _NULL
    lengths = _VARINTS.take(pc.binary_length(strings))
    return pc.binary_join_element_wise(lengths, strings.cast(pa.binary()), b"")
