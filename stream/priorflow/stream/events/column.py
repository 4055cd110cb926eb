"""The column that every decoder gives, and on which every rule runs."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.stream.columns import Array, Bytes, Floats, Ints, bounds_of
from priorflow.stream.columns.texts import Texts, chain

FALSE, TRUE, INTEGER, DECIMAL, UNUSUAL, TEXT, EMPTY, NULL, NESTED = range(9)
"""The types of values. An UNUSUAL one is `-0`, or a number with an exponent or very many digits."""

encode_lines = msgspec.json.Encoder().encode_lines
_decode_lines = msgspec.json.Decoder().decode_lines
_MINUS, _POINT, _ZERO, _NINE = b"-.09"
_BY_FIRST_BYTE = np.full(256, INTEGER, np.uint8)
_BY_FIRST_BYTE[list(b'ft"n[{')] = FALSE, TRUE, TEXT, NULL, NESTED, NESTED


class Column(NamedTuple):
    """Holds one field of many events, as JSON texts that are spans of one buffer.

    A missing field is `null`. Strings are valid UTF-8 with only the escapes that JSON demands, so
    equal strings have equal bytes, and are keys as they stand. With `codes`, row `i` holds
    `texts[codes[i]]`, so that a rule reads each value only once.
    """

    texts: Texts
    codes: Array | None = None
    numerals: Texts | None = None
    """The texts to use where a number is wanted, if they differ: "1.5" for a file's "1,5"."""

    @classmethod
    def of(cls, values: Iterable[Any], codes: Array | None = None) -> Column:
        """Return a column of Python values. NaN and infinity become null."""
        return cls(Texts.split(encode_lines(values)), codes)

    @classmethod
    def merge(cls, parts: Sequence[tuple[Array, Column]]) -> Column:
        """Return one column from several, each with the numbers of the rows that it fills."""
        codes = np.empty(sum(len(rows) for rows, _ in parts), np.int64)
        columns = [column for _, column in parts]
        firsts = bounds_of(np.array([len(column.texts) for column in columns]))
        for (rows, column), first, last in zip(parts, firsts, firsts[1:], strict=False):
            codes[rows] = column.spread(np.arange(first, last))
        merged = cls(chain([column.texts for column in columns]), codes)
        if any(column.numerals for column in columns):
            return merged._replace(numerals=chain([column.numeric.texts for column in columns]))
        return merged

    @property
    def numeric(self) -> Column:
        return Column(self.numerals or self.texts, self.codes)

    @property
    def values(self) -> list[Any]:
        """Each row's value as a Python object."""
        return decoded(self.spelled())

    def spelled(self) -> Texts:
        """Return each row's JSON text."""
        return self.texts if self.codes is None else self.texts.take(self.codes)

    def text(self, row: int) -> bytes:
        return self.texts[row if self.codes is None else self.codes[row]]

    def take(self, rows: Ints) -> Column:
        return self.pick(rows) if self.codes is None else self._replace(codes=self.codes[rows])

    def pick(self, rows: Ints) -> Column:
        """Return these rows as `take` does, but without the other rows' values."""
        places = rows if self.codes is None else self.codes[rows]
        return Column(self.texts.take(places), None, self.numerals and self.numerals.take(places))

    def spread(self, results: Array) -> Array:
        """Turn one result for each of `texts` into one result for each row."""
        return results if self.codes is None else results[self.codes]


def decoded(texts: Texts) -> list[Any]:
    """Return JSON texts as Python objects."""
    return _decode_lines(texts.as_lines().data)


def typed(texts: Texts) -> tuple[Bytes, Floats]:
    """Return the type of each JSON text, and its value if it is an integer of up to 18 digits."""
    return _typed(texts.data, texts.starts, texts.ends)


@kernel
def _typed(data: Bytes, starts: Ints, ends: Ints) -> tuple[Bytes, Floats]:
    types, numbers = np.empty(len(starts), np.uint8), np.empty(len(starts))
    for row in range(len(starts)):
        start, end = starts[row], ends[row]
        found, number = _BY_FIRST_BYTE[data[start]], np.nan
        if found == INTEGER:
            minus, whole = data[start] == _MINUS, 0
            for at in range(start + minus, end):
                if _ZERO <= data[at] <= _NINE:
                    whole = 10 * whole + data[at] - _ZERO
                else:
                    found = DECIMAL if data[at] == _POINT else UNUSUAL
            if found == INTEGER and end - start <= 18:
                number = -whole if minus else whole
            if end - start > 300 or (minus and number == 0):
                found = UNUSUAL
        types[row], numbers[row] = EMPTY if found == TEXT and end - start == 2 else found, number
    return types, numbers
