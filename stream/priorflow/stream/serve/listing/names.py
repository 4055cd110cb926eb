"""Keys are ordered and searched here as people read them, and not as JSON.

pyarrow sorts only the new keys, which are then merged in, as it has no merge of its own and sorting
500,000 keys again takes 200 times as long as merging 100.
"""

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from priorflow.estimators.compiled import kernel
from priorflow.stream.columns import Bytes, Ints, Mask, bounds_of, grown
from priorflow.stream.columns.texts import Texts

_KEYS = msgspec.json.Decoder(str | list[str] | None)
_SLICE = 4096  # so that other threads get their turn


class _Column:
    """A column holds texts end to end, so that pyarrow can read them with no copy."""

    def __init__(self) -> None:
        self.data, self.bounds, self.size = np.zeros(1, np.uint8), np.zeros(1, np.int64), 0

    def add(self, texts: list[str]) -> None:
        encoded = Texts.of(list(map(str.encode, texts)))
        start, size = self.bounds[self.size], self.size + len(texts)
        self.data = grown(self.data, start + len(encoded.data))
        self.data[start : start + len(encoded.data)] = encoded.data
        self.bounds = grown(self.bounds, size + 1)
        self.bounds[self.size : size + 1] = start + bounds_of(encoded.sizes)
        self.size = size

    @property
    def array(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.bounds), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_binary(), self.size, buffers)


class Names:
    """Keys are numbered as they are added.

    >>> names = Names()
    >>> names.add(Texts.of([b'"b"', b'"a b"', b'"A"', b'"a"']))
    >>> names.order().tolist(), names.containing("A").tolist()
    ([2, 3, 1, 0], [False, True, True, True])
    """

    def __init__(self) -> None:
        self._exact, self._folded, self._order = _Column(), _Column(), np.zeros(0, np.int64)

    def __len__(self) -> int:
        return self._exact.size

    def add(self, keys: Texts) -> None:
        """Add keys, which are given as JSON."""
        for start in range(0, len(keys), _SLICE):
            found = _KEYS.decode_lines(keys.take(slice(start, start + _SLICE)).as_lines().data)
            texts = ["\0".join(key) if type(key) is list else key or "" for key in found]
            self._exact.add(texts)
            self._folded.add([text.replace("\0", ", ").casefold() for text in texts])

    def order(self) -> Ints:
        """Return the keys' numbers in the order of code points. Lists compare part by part."""
        known, column = len(self._order), self._exact
        if known < column.size:
            new = np.from_dlpack(pc.sort_indices(column.array[known:])).astype(np.int64) + known
            places = _places(column.data, column.bounds, self._order, new)
            self._order = np.insert(self._order, places, new)
        return self._order

    def containing(self, text: str) -> Mask:
        """Mark the keys that contain the text, in any letter case.

        The parts of a list have a comma and a space between them.
        """
        found = pc.match_substring(self._folded.array, text.casefold())
        return np.from_dlpack(found.cast(pa.uint8())).view(np.bool_)


@kernel
def _places(data: Bytes, bounds: Ints, order: Ints, new: Ints) -> Ints:
    """Return, for each new text, how many of those in `order` come before it."""
    places, low = np.empty(len(new), np.int64), 0
    for row in range(len(new)):
        high = len(order)
        while low < high:
            middle = (low + high) // 2
            if _precedes(data, bounds, order[middle], new[row]):
                low = middle + 1
            else:
                high = middle
        places[row] = low
    return places


@kernel
def _precedes(data: Bytes, bounds: Ints, one: int, other: int) -> bool:
    at, to = bounds[one], bounds[other]
    while at < bounds[one + 1] and to < bounds[other + 1]:
        if data[at] != data[to]:
            return bool(data[at] < data[to])
        at, to = at + 1, to + 1
    return bool(to < bounds[other + 1])
