"""Keys and categories. They travel as JSON strings, quotes and all, as the output needs them."""

from typing import NamedTuple

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.stream.columns import Array, Ints
from priorflow.stream.columns.texts import Texts, chain, concat
from priorflow.stream.config.types import text_of
from priorflow.stream.events.column import DECIMAL, TEXT, UNUSUAL, Column, decoded, typed


class Labels(NamedTuple):
    """A column of labels with a dictionary: row `i` has the label `texts[codes[i]]`."""

    texts: Texts
    codes: Array

    @classmethod
    def each(cls, texts: Texts) -> Labels:
        return cls(texts, np.arange(len(texts)))

    def take(self, rows: Array | slice) -> Labels:
        return Labels(self.texts, self.codes[rows])

    def spread(self) -> Texts:
        return self.texts.take(self.codes)

    def used(self) -> tuple[Ints, Ints]:
        """Return the codes that occur, and each row's index among those."""
        return renumber(self.codes, len(self.texts))


def labels(column: Column) -> Labels:
    """Return a column's values as JSON strings. Null, "", a list or an object gives an empty text.

    >>> list(labels(Column.of([7, 7.0, "7", True, "é", None])).texts)
    [b'"7"', b'"7"', b'"7"', b'"true"', b'"\\xc3\\xa9"', b'']
    """
    texts, (types, _) = column.texts, typed(column.texts)
    if (types != TEXT).any():
        floats = np.flatnonzero((types == DECIMAL) | (types == UNUSUAL))
        if len(floats):
            order = np.arange(len(texts))
            order[floats] = np.arange(len(floats)) + len(texts)
            respelled = Column.of(map(text_of, decoded(texts.take(floats))))
            texts = chain([texts, respelled.texts]).take(order)
        quotes = Texts(b'"', np.zeros_like(texts.starts), (types < DECIMAL).astype(np.int64))
        texts = concat(quotes, texts.only(types <= TEXT), quotes)
    return Labels.each(texts) if column.codes is None else Labels(texts, column.codes)


@kernel
def renumber(codes: Array, count: int) -> tuple[Ints, Ints]:
    """Return the codes below `count` that occur, in order, and each row's index among those."""
    places, used = np.zeros(count, np.int32), np.empty(len(codes), np.int64)
    renumbered, size = np.empty(len(codes), np.int64), 0
    for i in range(len(codes)):
        if places[codes[i]] == 0:
            used[size] = codes[i]
            size += 1
            places[codes[i]] = size
        renumbered[i] = places[codes[i]] - 1
    return used[:size], renumbered
