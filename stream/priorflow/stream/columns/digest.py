"""128-bit digests, which stand in for ids where there are too many to keep."""

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.stream.columns import Bytes, Ints, memory
from priorflow.stream.columns.texts import Texts

_U = np.uint64
_C1, _C2 = _U(0x87C37B91114253D5), _U(0x4CF5AD432745937F)
_F1, _F2 = _U(0xFF51AFD7ED558CCD), _U(0xC4CEB9FE1A85EC53)


def digests(texts: Texts) -> Ints:
    """Return each text's MurmurHash3 (x64, 128 bits, seed 0) as two 64-bit halves.

    Row 0 of the result holds the first halves, and row 1 the second.
    """
    return _digests(texts.data, texts.starts, texts.ends)


@kernel
def _rotated(bits: _U, count: int) -> _U:
    return bits << _U(count) | bits >> _U(64 - count)


@kernel
def _finished(bits: _U) -> _U:
    bits = (bits ^ bits >> _U(33)) * _F1
    bits = (bits ^ bits >> _U(33)) * _F2
    return bits ^ bits >> _U(33)


@kernel
def _piece(data: Bytes, at: int, end: int) -> _U:
    """Read up to eight bytes as a little-endian integer."""
    if at + 8 <= end:
        return _U(memory.word(data, at))
    bits = _U(0)
    for i in range(end - at):
        bits |= _U(data[at + i]) << _U(8 * i)
    return bits


@kernel
def _digests(data: Bytes, starts: Ints, ends: Ints) -> Ints:
    out = np.empty((2, len(starts)), np.int64)
    for row in range(len(starts)):
        end = max(starts[row], ends[row])
        one = two = _U(0)
        for at in range(starts[row], end, 16):
            whole = at + 16 <= end
            one ^= _rotated(_piece(data, at, end) * _C1, 31) * _C2
            if whole:
                one = (_rotated(one, 27) + two) * _U(5) + _U(0x52DCE729)
            two ^= _rotated(_piece(data, at + 8, end) * _C2, 33) * _C1
            if whole:
                two = (_rotated(two, 31) + one) * _U(5) + _U(0x38495AB5)
        one, two = one ^ _U(end - starts[row]), two ^ _U(end - starts[row])
        one, two = _finished(one + two), _finished(one + two + two)
        out[0, row], out[1, row] = np.int64(one + two), np.int64(one + two + two)
    return out
