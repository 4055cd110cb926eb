"""Decimal commas. A cell's text stays as it is, and its number is carried beside it."""

import re
from typing import NamedTuple, Self

from priorflow.stream.events.batch import Column
from priorflow.stream.events.files.header import Header
from priorflow.stream.events.values import TWO_WAYS

_COMMA = re.compile(r"\s*[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+),\d+([eE][+-]?\d+)?\s*")
_POINT = re.compile(r"\s*[+-]?\d*\.\d+\s*")


class Notation(NamedTuple):
    """What one column means by `1,234` and `1.234`, where the mark could set off thousands."""

    comma: bool
    """Whether `1,234` is known to have decimals."""
    point: bool
    """Whether `1.234` may be taken to."""

    @classmethod
    def of(cls, header: Header, at: int) -> Self:
        cells = [row[at] for row in header.sample]
        if _shows(_POINT, cells):
            return cls(comma=False, point=True)
        if header.delimiter != ";":
            commas = _shows(_COMMA, cells)
            return cls(comma=commas, point=not commas)
        # Spreadsheets write semicolons where the comma is taken, but so do some programs elsewhere.
        return cls(comma=True, point=not any(_shows(_COMMA, row) for row in header.sample))

    def read(self, column: Column) -> Column:
        text = "".join(column.values)
        if "," not in text and (self.point or "." not in text):
            return column
        numerals = list(map(self._numeral, column.values))
        return column if numerals == column.values else column._replace(numerals=numerals)

    def _numeral(self, cell: str) -> str | None:
        if TWO_WAYS.fullmatch(cell) and not (self.comma if "," in cell else self.point):
            return None
        return cell.replace(".", "").replace(",", ".") if _COMMA.fullmatch(cell) else cell


def _shows(form: re.Pattern[str], cells: list[str]) -> bool:
    return any(form.fullmatch(cell) and not TWO_WAYS.fullmatch(cell) for cell in cells)
