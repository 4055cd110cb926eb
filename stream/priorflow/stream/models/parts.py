"""State comes in named parts, so that a release can add or change one and leave the others."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns import Array, Ints, grown
from priorflow.stream.columns.texts import Texts


class Part:
    """A part is a row of numbers that one component keeps for each key, category or arm.

    It is stored under its `tag`, such as `rate/1`. A key that lacks it has the `blank` row, which
    is all zeros but for a field `time`, so a new part needs no migration. To change a part, give
    the fields of each `earlier` version: stored rows then keep the fields whose names are still
    there.
    """

    KNOWN: ClassVar[dict[str, Part]] = {}
    """Every part by name, whether or not the present settings use it."""

    def __init__(self, name: str, fields: Any, earlier: Iterable[Any] = ()) -> None:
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
    """The state of numbered keys or cells is an array for each part, which kernels update."""

    def __init__(self, parts: Iterable[Part]) -> None:
        super().__init__((part, np.zeros(0, part.dtype)) for part in parts)

    @property
    def row_bytes(self) -> int:
        return sum(part.dtype.itemsize for part in self)

    def grow(self, first: int, last: int) -> None:
        """Add blank rows from `first` up to `last`."""
        for part in self:
            self[part] = grown(self[part], last)
            if "time" in (part.dtype.fields or ()):
                self[part]["time"][first:last] = NEVER

    def take(self, ids: Ints) -> dict[Part, Array]:
        return {part: rows[ids] for part, rows in self.items()}

    def put(self, ids: Ints, rows: Mapping[Part, Array]) -> None:
        for part, given in rows.items():
            whole = f"V{given.itemsize}"  # numpy would copy field by field.
            self[part].view(whole)[ids] = given.view(whole)

    def clear_rows(self, ids: Ints) -> None:
        self.put(ids, {part: part.blank for part in self})

    def texts(self, part: Part, ids: Ints) -> Texts:
        """Return the bytes of these rows, without copying them."""
        width = part.dtype.itemsize
        return Texts(self[part].view(np.uint8), ids * width, ids * width + width)
