"""Containers that let compiled kernels handle text a column at a time."""

import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Array = NDArray[Any]


_MAPPED_BYTES = 1 << 20


def lasting(size: int, dtype: np.dtype[Any]) -> Array:
    """Return an array of zeros that is meant to be kept for long.

    A large one is mapped outside the heap, where it would keep freed memory from being returned.
    """
    if size * dtype.itemsize < _MAPPED_BYTES:
        return np.zeros(size, dtype)
    return np.frombuffer(mmap.mmap(-1, size * dtype.itemsize, access=mmap.ACCESS_COPY), dtype)


def grown(array: Array, size: int) -> Array:
    """Return `array`, or a larger copy if it has fewer than `size` items.

    The new items are zero. In a large array they take no memory until they are written.
    """
    if size <= len(array):
        return array
    larger = lasting(max(size, 2 * len(array)), array.dtype)
    larger.view(np.uint8)[: array.nbytes] = array.view(np.uint8)  # not field by field
    return larger


def bounds_of(sizes: Array) -> Ints:
    """Return where runs of these sizes start when laid end to end, and where the last one ends."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=bounds[1:])
    return bounds
