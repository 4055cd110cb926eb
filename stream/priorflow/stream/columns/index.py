"""A hash table that numbers distinct texts, with no Python object for any of them."""

import secrets

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.stream.columns import Array, Bytes, Ints, grown, lasting, memory
from priorflow.stream.columns.texts import Texts

ABSENT = -1
_NONE = np.zeros(0, np.int64)
_ID = 0xFFFFFFFF
_MIX = np.uint64(0x9E3779B97F4A7C15)
# Random, so that nobody can choose keys that collide. Ids don't depend on it.
_SEED = secrets.randbits(62)


class Index:
    """Gives each distinct text the next free id, from 0.

    The texts are copied end to end into one buffer, in the order of their ids. A hash table with
    linear probing finds them: each entry packs 31 bits of a text's hash and its id into one
    integer. A kernel looks up a whole column in one call, and stops only for the arrays to grow.
    Ids are never reused and `remove` frees no memory, so callers compact by building a new index.

    A text may have an owner, a number from 0: the same text under two owners has two ids.

    >>> Index().add(Texts.of([b"x", b"y", b"x"])).tolist()
    [0, 1, 0]
    """

    def __init__(self) -> None:
        self.size = 0
        self.owners = np.zeros(44, np.int32)  # ABSENT once removed
        self._bounds = np.zeros(45, np.int64)
        self._data = np.zeros(1024, np.uint8)
        self._table = np.zeros(64, np.int64)  # 31 bits of the hash, then id + 1

    @property
    def texts(self) -> Texts:
        """The text of every id so far, including the ids that were removed."""
        return Texts.cut(self._data, self._bounds[: self.size + 1])

    @property
    def load(self) -> int:
        """Roughly the bytes in use."""
        return int(self._bounds[self.size]) + 28 * self.size

    def find(self, texts: Texts, owners: Ints = _NONE) -> Ints:
        """Return the id of each text, or ABSENT for one that is not in the index."""
        return self.add(texts, owners, cap=0)

    def add(self, texts: Texts, owners: Ints = _NONE, counts: Ints = _NONE, cap: int = _ID) -> Ints:
        """Return the id of each text, and add those that are new.

        `counts` tallies each owner's texts. An owner that has `cap` of them gets ABSENT for more.
        """
        ids, done = np.empty(len(texts), np.int64), 0
        while True:
            done, self.size = _add(
                self._table, self._data, self._bounds, self.owners, self.size, _SEED,
                texts.data, texts.starts, texts.ends, owners, counts, cap, ids, done,
            )  # fmt: skip
            if done == len(ids):
                return ids
            self._grow(int(texts.ends[done] - texts.starts[done]))

    def remove(self, ids: Ints) -> None:
        """Make these ids unreachable. Their texts get new ids if they come again."""
        self.owners[ids] = ABSENT

    def _grow(self, text_size: int) -> None:
        self._data = grown(self._data, self._bounds[self.size] + text_size)
        if self.size == len(self.owners):
            self.owners = grown(self.owners, 2 * self.size)
            self._bounds = grown(self._bounds, 2 * self.size + 1)
            old, self._table = self._table, lasting(2 * len(self._table), self._table.dtype)
            _rehash(old, self._table)


def last_of_each(texts: Texts) -> Ints:
    """Return the row of each distinct text's last occurrence, in rising order."""
    index = Index()
    ids = index.add(texts)
    rows = np.zeros(index.size, np.int64)
    np.maximum.at(rows, ids, np.arange(len(ids)))
    rows.sort()
    return rows


@kernel
def _hash(data: Bytes, start: int, end: int, seed: int) -> int:
    state, last = np.uint64(seed + end - start) * _MIX, np.uint64(0)
    if end - start < 8:
        for at in range(start, end):
            last = last << np.uint64(8) | np.uint64(data[at])
    else:
        for at in range(start, end - 8, 8):
            state = (state ^ memory.word(data, at)) * _MIX
            state = (state ^ state >> np.uint64(32)) * _MIX
        last = memory.word(data, end - 8)
    state = (state ^ last) * _MIX
    return np.int64((state ^ state >> np.uint64(32)) * _MIX >> np.uint64(33))  # type: ignore[return-value]


@kernel
def _equal(one: Bytes, at: int, other: Bytes, start: int, size: int) -> bool:
    differ = False
    if size < 8:
        for i in range(size):
            differ |= one[at + i] != other[start + i]
    else:
        for i in range(0, size - 8, 8):
            differ |= memory.word(one, at + i) != memory.word(other, start + i)
        differ |= memory.word(one, at + size - 8) != memory.word(other, start + size - 8)
    return not differ


@kernel
def _add(
    table: Ints, data: Bytes, bounds: Ints, owner_of: Array, size: int, seed: int,
    source: Bytes, starts: Ints, ends: Ints, owners: Ints, counts: Ints, cap: int,
    ids: Ints, first: int,
) -> tuple[int, int]:  # fmt: skip
    """Fill `ids` from row `first` on, and return the next row to do and the index's new size.

    It stops before the last row if a new text does not fit the arrays.
    """
    mask = len(table) - 1
    for row in range(first, len(ids)):
        start, length = starts[row], max(ends[row] - starts[row], 0)
        owner = owners[row] if len(owners) else 0
        code = _hash(source, start, start + length, seed + (owner << 20))
        place, found = code & mask, ABSENT
        while table[place]:
            if table[place] >> 32 == code:
                known = (table[place] & _ID) - 1
                at = bounds[known]
                alike = owner_of[known] == owner and bounds[known + 1] - at == length
                if alike and _equal(data, at, source, start, length):
                    found = known
                    break
            place = (place + 1) & mask
        if found == ABSENT and (counts[owner] if len(counts) else 0) < cap:
            if size == len(owner_of) or bounds[size] + length > len(data):
                return row, size
            memory.copy(data, bounds[size], source, start, length)
            bounds[size + 1], owner_of[size] = bounds[size] + length, owner
            found = size
            size += 1
            table[place] = code << 32 | size
            if len(counts):
                counts[owner] += 1
        ids[row] = found
    return len(ids), size


@kernel
def _rehash(old: Ints, table: Ints) -> None:
    mask = len(table) - 1
    for entry in old:
        if entry:
            place = entry >> 32 & mask
            while table[place]:
                place = (place + 1) & mask
            table[place] = entry
