"""Decimal commas and thousands. A cell's text stays as it is, and its number goes beside it."""

import re
from collections.abc import Iterable
from typing import NamedTuple, Self

from priorflow.stream.events.column import Column, decoded
from priorflow.stream.events.files.header import Header
from priorflow.stream.events.values import TWO_WAYS

_SPACES = " \u00a0\u202f'"  # the thousands marks that can't be anything else


def _form(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d*|[1-9]\d{{0,2}}(?:[{thousands}{_SPACES}]\d{{3}})+"
    return re.compile(rf"\s*+([+-]?(?:{whole}))(?:[{decimal}](\d+(?:[eE][+-]?\d+)?))?\s*")


_FORMS = {".": _form(".", ","), ",": _form(",", ".")}
_MARKED = r'"(?:[\s+-]|\\u....|\\[tnrf])*+\d*+[%s]\d'  # the start of a cell, as JSON
_UNGROUP = str.maketrans("", "", f".,{_SPACES}")


class Notation(NamedTuple):
    """What one column means by `1,234` and `1.234`, going by the first rows."""

    comma: str | None
    """What replaces the comma of `1,234`: a point, an empty string, or None if in doubt."""
    point: str | None
    """What replaces the point of `1.234`, in the same way."""

    @classmethod
    def each(cls, header: Header, places: Iterable[int]) -> dict[int, Self]:
        """Return the notation of each of these columns."""
        cells = (cell for row in header.sample for cell in row)
        others = _decimal_marks(cells) if header.delimiter == ";" else None
        return {
            at: cls._of(_decimal_marks(row[at] for row in header.sample), others) for at in places
        }

    @classmethod
    def _of(cls, marks: set[str], others: set[str] | None) -> Self:
        """Choose a notation from the decimal marks that a column shows.

        If it shows none, `others` decides: the marks of all columns, or None unless the delimiter
        is a semicolon.
        """
        if marks == {","}:
            return cls(comma=".", point="")
        if marks == {"."}:
            return cls(comma="", point=".")
        if marks:
            return cls(comma=None, point=None)
        if others is None:
            return cls(comma=None, point=".")
        # Spreadsheets write semicolons where the comma is taken, but so do some that use points.
        return cls(comma=None if others == {"."} else ".", point=None if "," in others else ".")

    def read(self, column: Column) -> Column:
        # One search over all the cells spares most columns a look at each.
        text = column.texts.data.tobytes().decode()
        marks = f",{_SPACES}" + "." * (self.point != ".")
        if not (any(mark in text for mark in marks) and re.search(_MARKED % marks, text)):
            return column
        cells = decoded(column.texts)
        numerals = list(map(self._numeral, cells))
        return column if numerals == cells else column._replace(numerals=Column.of(numerals).texts)

    def _numeral(self, cell: str) -> str | None:
        if TWO_WAYS.fullmatch(cell):
            mark, plain = (",", self.comma) if "," in cell else (".", self.point)
            return None if plain is None else cell.replace(mark, plain)
        found = _FORMS["."].fullmatch(cell) or _FORMS[","].fullmatch(cell)
        if not found or not cell.strip():
            return cell
        return found[1].translate(_UNGROUP) + (f".{found[2]}" if found[2] else "")


def _decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the marks that these cells use for decimals beyond doubt."""
    return {
        mark
        for cell in cells
        for mark, form in _FORMS.items()
        if (found := form.fullmatch(cell)) and found[2] and not TWO_WAYS.fullmatch(cell)
    }
