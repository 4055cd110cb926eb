"""The hash behind Java's default partitioner."""

from collections.abc import Iterator

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.stream.columns import Array, Bytes, Ints, bounds_of
from priorflow.stream.columns.texts import Texts

_SEED = 0x9747B28C
_M = 0x5BD1E995
_BITS = 0xFFFFFFFF


def murmur2(texts: Texts) -> Ints:
    """Return each text's 32-bit MurmurHash2, unsigned."""
    return _murmur2(texts.data, texts.starts, texts.ends)


def partition_of(keys: Texts, partitions: int) -> Array:
    """Return the partition that Java's default partitioner gives each key."""
    return ((murmur2(keys) & 0x7FFFFFFF) % partitions).astype(np.min_scalar_type(partitions))


def groups(partitions: Array) -> Iterator[tuple[int, Ints]]:
    """Yield each partition that occurs, with the numbers of its rows in rising order."""
    order, bounds = np.argsort(partitions, kind="stable"), bounds_of(np.bincount(partitions))
    for partition in np.flatnonzero(np.diff(bounds)).tolist():
        yield partition, order[bounds[partition] : bounds[partition + 1]]


@kernel
def _murmur2(data: Bytes, starts: Ints, ends: Ints) -> Ints:
    out = np.empty(len(starts), np.int64)
    for row in range(len(starts)):
        at, end = starts[row], max(starts[row], ends[row])
        state = _SEED ^ (end - at)
        while at + 4 <= end:
            piece = np.int64(0)
            for i in range(4):
                piece |= np.int64(data[np.uint64(at + i)]) << 8 * i
            piece = piece * _M & _BITS
            state = (state * _M ^ (piece ^ piece >> 24) * _M) & _BITS
            at += 4
        if at < end:
            for i in range(end - at):
                state ^= np.int64(data[at + i]) << 8 * i
            state = state * _M & _BITS
        state = (state ^ state >> 13) * _M & _BITS
        out[row] = state ^ state >> 15
    return out
