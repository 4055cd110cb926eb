"""Packing shrinks records to a third of their size, and leaves each readable alone.

A record is field names and digits, and too short for a general compressor to learn that. Here a
digit, a point or a minus takes half a byte, a known word one byte, and any other byte three halves.
zstd with a trained dictionary packs tighter, but makes a look-up take 1.7 times as long.
"""

from collections.abc import Sequence

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.stream.columns import Bytes, Ints, memory
from priorflow.stream.columns.texts import Texts

_NUMERALS = np.frombuffer(b"0123456789.-", np.uint8)
_WORD, _BYTE = 12, 15  # The halves 12 to 14 open a word. A lone 15 at the end is padding.
_HALVES = np.full(256, _BYTE, np.uint8)
_HALVES[_NUMERALS] = np.arange(len(_NUMERALS))
MOST_WORDS = 16 * (_BYTE - _WORD)


class Packing:
    """Any bytes come back as they were. Where two words fit, the earlier one is taken.

    >>> packing = Packing([b'{"n":'])
    >>> packed = packing.pack(Texts.of([b'{"n":12.5}']))
    >>> len(packed[0]), list(packing.unpack(packed))
    (5, [b'{"n":12.5}'])
    """

    def __init__(self, words: Sequence[bytes]) -> None:
        if len(words) > MOST_WORDS or not all(words):
            raise ValueError(f"expected at most {MOST_WORDS} words, and none empty")
        texts = Texts.of(words)
        self._words = texts.data, np.append(texts.starts, len(texts.data))

    def pack(self, texts: Texts) -> Texts:
        return Texts.cut(*_pack(*self._words, texts.data, texts.starts, texts.ends))

    def unpack(self, texts: Texts) -> Texts:
        return Texts.cut(*_unpack(*self._words, texts.data, texts.starts, texts.ends))


@kernel
def _pack(words: Bytes, edges: Ints, data: Bytes, starts: Ints, ends: Ints) -> tuple[Bytes, Ints]:
    room = 3 * np.maximum(ends - starts, 0).sum() + len(starts)
    halves, bounds, size = np.empty(room, np.uint8), np.zeros(len(starts) + 1, np.int64), 0
    for row in range(len(starts)):
        at, end = starts[row], ends[row]
        while at < end:
            byte = data[at]
            halves[size] = _HALVES[byte]
            if _HALVES[byte] != _BYTE:
                at, size = at + 1, size + 1
                continue
            word = _word_at(words, edges, data, at, end)
            if word >= 0:
                halves[size], halves[size + 1] = _WORD + (word >> 4), word & 15
                at, size = at + edges[word + 1] - edges[word], size + 2
            else:
                halves[size + 1], halves[size + 2] = byte >> 4, byte & 15
                at, size = at + 1, size + 3
        if size % 2:
            halves[size] = _BYTE
            size += 1
        bounds[row + 1] = size // 2
    out = np.empty(size // 2, np.uint8)
    for i in range(len(out)):
        out[i] = halves[2 * i] << 4 | halves[2 * i + 1]
    return out, bounds


@kernel
def _word_at(words: Bytes, edges: Ints, data: Bytes, at: int, end: int) -> int:
    for word in range(len(edges) - 1):
        start, size = edges[word], edges[word + 1] - edges[word]
        # From the back, since most words begin alike.
        left = size if size <= end - at else -1
        while left > 0 and words[start + left - 1] == data[at + left - 1]:
            left -= 1
        if left == 0:
            return word
    return -1


@kernel
def _unpack(words: Bytes, edges: Ints, data: Bytes, starts: Ints, ends: Ints) -> tuple[Bytes, Ints]:
    out, bounds, size = np.empty(0, np.uint8), np.zeros(len(starts) + 1, np.int64), 0
    for writing in (False, True):  # The first pass measures.
        out, size = np.empty(size, np.uint8), 0
        for row in range(len(starts)):
            at, end = 2 * starts[row], 2 * ends[row]
            while at < end:
                half = _half(data, at)
                if half < _WORD:
                    if writing:
                        out[size] = _NUMERALS[half]
                    at, size = at + 1, size + 1
                elif half < _BYTE:
                    word = (half - _WORD) << 4 | _half(data, at + 1)
                    if writing:
                        memory.copy(out, size, words, edges[word], edges[word + 1] - edges[word])
                    at, size = at + 2, size + edges[word + 1] - edges[word]
                elif at + 1 < end:
                    if writing:
                        out[size] = _half(data, at + 1) << 4 | _half(data, at + 2)
                    at, size = at + 3, size + 1
                else:
                    break
            bounds[row + 1] = size
    return out, bounds


@kernel
def _half(data: Bytes, at: int) -> int:
    return np.int64(data[at >> 1]) >> (4 - 4 * (at & 1)) & 15  # type: ignore[return-value]
