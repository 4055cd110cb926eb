"""Keys and categories. They travel as JSON strings, quotes and all, as the output needs them."""

import math
from typing import Any, NamedTuple

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.stream.columns import Array, Bytes, Ints, memory
from priorflow.stream.columns.texts import Texts
from priorflow.stream.config.types import text_of
from priorflow.stream.events.batch import Column
from priorflow.stream.events.values import encode_lines

_QUOTE, _MINUS, _ZERO, _NINE, _T, _F = b'"-09tf'


class Labels(NamedTuple):
    """A column of labels with a dictionary: row `i` has the label `texts[codes[i]]`."""

    texts: Texts
    codes: Array

    @classmethod
    def each(cls, texts: Texts) -> "Labels":
        return cls(texts, np.arange(len(texts)))

    def take(self, rows: Array | slice) -> "Labels":
        return Labels(self.texts, self.codes[rows])

    def spread(self) -> Texts:
        return self.texts.take(self.codes)

    def used(self) -> tuple[Ints, Ints]:
        """Return the codes that occur, and each row's index among those."""
        return _renumber(self.codes, len(self.texts))


def labels(column: Column) -> Labels:
    """Return a column's values as JSON strings. Null, "", a list or an object gives an empty text.

    >>> list(labels(Column([7, 7.0, "7", True, "é", None])).texts)
    [b'"7"', b'"7"', b'"7"', b'"true"', b'"\\xc3\\xa9"', b'']
    """
    texts = _quoted(column.values)
    odd = np.flatnonzero(texts.sizes == 0).tolist()
    if floats := [row for row in odd if _is_float(column.values[row])]:
        values = column.values.copy()
        for row in floats:
            values[row] = text_of(values[row])
        texts = _quoted(values)
    return Labels.each(texts) if column.codes is None else Labels(texts, column.codes)


def _is_float(value: Any) -> bool:
    return isinstance(value, float) and math.isfinite(value)


def _quoted(values: list[Any]) -> Texts:
    tokens = Texts.split(encode_lines(values))
    return Texts.cut(*_quote(tokens.data, tokens.starts, tokens.ends))


@kernel
def _quote(data: Bytes, starts: Ints, ends: Ints) -> tuple[Bytes, Ints]:
    """Keep strings, put quotes round integers and booleans, and drop the rest."""
    out, bounds = np.empty(len(data) + len(starts), np.uint8), np.empty(len(starts) + 1, np.int64)
    at = bounds[0] = 0
    for row in range(len(starts)):
        start, size = starts[row], ends[row] - starts[row]
        if data[start] == _QUOTE:
            start, size = start + 1, size - 2
        elif data[start] != _T and data[start] != _F:
            for i in range(start + (data[start] == _MINUS), ends[row]):
                if not _ZERO <= data[i] <= _NINE:
                    size = 0
        if size:
            out[at] = out[at + size + 1] = _QUOTE
            memory.copy(out, at + 1, data, start, size)
            at += size + 2
        bounds[row + 1] = at
    return out, bounds


@kernel
def _renumber(codes: Array, count: int) -> tuple[Ints, Ints]:
    places, used = np.zeros(count, np.int32), np.empty(len(codes), np.int64)
    renumbered, size = np.empty(len(codes), np.int64), 0
    for i in range(len(codes)):
        if places[codes[i]] == 0:
            used[size] = codes[i]
            size += 1
            places[codes[i]] = size
        renumbered[i] = places[codes[i]] - 1
    return used[:size], renumbered
