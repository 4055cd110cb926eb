"""State comes in named parts, so that a release can add or change one and leave the others."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.estimators.monitors.rows import Sparse
from priorflow.stream.columns import Array, Ints, grown
from priorflow.stream.columns.texts import Texts


class Part:
    """A part is a row of numbers that one component keeps for each key, category or arm.

    It is stored under its `tag`, such as `rate/1`. A key that lacks it has the `blank` row, which
    is all zeros but for a field `time`, so a new part needs no migration. To change a part, give
    the fields of each `earlier` version: stored rows then keep the fields whose names are still
    there. Where such fields have moved here from another part, name that as its `source`.

    A `sparse` part takes memory only for those that have been given a row.
    """

    KNOWN: ClassVar[dict[str, Part]] = {}
    """Every part by name, whether or not the present settings use it."""

    def __init__(
        self, name: str, fields: Any, earlier: Iterable[Any] = (), sparse: bool = False,
        source: Part | None = None,
    ) -> None:  # fmt: skip
        self.sparse, self.sources = sparse, [self, *filter(None, [source])]
        self.layouts = {n: np.dtype(each) for n, each in enumerate([*earlier, fields], 1)}
        self.name, self.version, self.dtype = name, len(self.layouts), np.dtype(fields)
        self.tag = f"{name}/{self.version}"
        self.blank = blank(self.dtype)
        if Part.KNOWN.setdefault(name, self).layouts != self.layouts:
            raise TypeError(f"there is another part called {name!r}")

    def upgraded(self, rows: Array) -> Array:
        """Return rows of any version as rows of the present one."""
        if rows.dtype == self.dtype:
            return rows
        present = self.blank.repeat(len(rows))
        for name in {*(self.dtype.names or ())} & {*(rows.dtype.names or ())}:
            present[name] = rows[name]
        return present


def blank(dtype: np.dtype[Any]) -> Array:
    """Return one row as it is before any event."""
    row = np.zeros(1, dtype)
    if "time" in (dtype.names or ()):
        row["time"] = NEVER
    return row


class State(dict[Part, Array]):
    """The state of numbered keys or cells is an array for each part, which kernels update.

    That of a sparse part is not indexed by those numbers. Kernels get it from `sparse`.
    """

    def __init__(self, parts: Iterable[Part]) -> None:
        super().__init__((part, np.zeros(int(part.sparse), part.dtype)) for part in parts)
        self._places = {part: np.zeros(0, np.int32) for part in self if part.sparse}
        self._used = {part: np.ones(1, np.int64) for part in self._places}
        self._size = 0

    @property
    def row_bytes(self) -> int:
        """The bytes of one that has all the parts."""
        return sum(part.dtype.itemsize for part in self)

    @property
    def mean_bytes(self) -> float:
        shares = {part: (used[0] - 1) / max(self._size, 1) for part, used in self._used.items()}
        return float(sum(part.dtype.itemsize * shares.get(part, 1) for part in self))

    def grow(self, first: int, last: int) -> None:
        """Add blank rows from `first` up to `last`."""
        self._size = last
        for part in self:
            if part.sparse:
                self._places[part] = grown(self._places[part], last)
            else:
                self[part] = grown(self[part], last)
                if "time" in (part.dtype.fields or ()):
                    self[part]["time"][first:last] = NEVER

    def sparse(self, part: Part, spare: int = 0) -> Sparse:
        """Return a sparse part for a kernel, with room for so many more rows."""
        if spare:
            self[part] = grown(self[part], int(self._used[part][0]) + spare)
        return Sparse(self._places[part], self[part], self._used[part])

    def places(self, part: Part, ids: Ints) -> Ints:
        """Return where these have their rows. Those that lack a sparse part share a blank row 0."""
        return self._places[part][ids].astype(np.int64) if part.sparse else ids

    def claim(self, part: Part, ids: Ints) -> Ints:
        """Give each of these distinct ids a row of its own, and return the places."""
        if part.sparse:
            new = ids[self._places[part][ids] == 0]
            places, _, used = self.sparse(part, len(new))
            places[new] = used[0] + np.arange(len(new))
            used += len(new)
        return self.places(part, ids)

    def take(self, ids: Ints) -> dict[Part, Array]:
        return {part: rows[self.places(part, ids)] for part, rows in self.items()}

    def put(self, ids: Ints, rows: Mapping[Part, Array]) -> None:
        """Replace rows. A blank one of a sparse part changes nothing."""
        for part, given in rows.items():
            whole = given.view(f"V{given.itemsize}")  # numpy would copy field by field.
            kept = whole != part.blank.view(whole.dtype) if part.sparse else slice(None)
            places = self.claim(part, ids[kept])
            self[part].view(whole.dtype)[places] = whole[kept]

    def clear_rows(self, ids: Ints, parts: Iterable[Part] | None = None) -> None:
        for part in self if parts is None else parts:
            whole, places = f"V{part.dtype.itemsize}", self.places(part, ids)
            own = places[places > 0] if part.sparse else places
            self[part].view(whole)[own] = part.blank.view(whole)

    def only(self, ids: Ints) -> State:
        """Return a copy with the rows of these ids, numbered from 0."""
        copy = State(self)
        copy.grow(0, len(ids))
        for part, rows in self.items():
            places = self.places(part, ids)
            own = np.flatnonzero(places + (not part.sparse))
            copy.put(own, {part: rows[places[own]]})
        return copy

    def texts(self, part: Part, ids: Ints) -> Texts:
        """Return the bytes of these rows, without copying them. One that is lacking has none."""
        width, places = part.dtype.itemsize, self.places(part, ids)
        sizes = width * (places > 0) if part.sparse else width
        return Texts(self[part].view(np.uint8), places * width, places * width + sizes)
