"""Columns of numbers and times as pieces of JSON. orjson spells them; a kernel lays them out."""

import numpy as np
import orjson

from priorflow.estimators.compiled import kernel
from priorflow.estimators.keyed import NEVER
from priorflow.stream.columns import Array, Bytes, Ints, memory
from priorflow.stream.columns.texts import Texts, view

_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NAIVE_UTC | orjson.OPT_UTC_Z
_COMMA, _HOLE = b",@"

POSTERIOR = b'"probability":@,"variance":@,"predictive_variance":@,"interval":[@,@],"ml":@,"map":@'
"""The template for a summary's fields after `alpha` and `beta`."""


def fill(template: bytes, values: Array) -> Texts:
    """The template once for each row of `values`, with the row's items at the @ signs.

    >>> list(fill(b"[@,@]", np.array([[0.1, np.nan], [1e-9, 2.0]])))
    [b'[0.1,null]', b'[1e-9,2.0]']
    """
    items = view(orjson.dumps(np.ascontiguousarray(values).reshape(-1), option=_OPTIONS))
    pieces = Texts.split(template + b"@", _HOLE)
    return Texts.cut(*_fill(pieces.data, pieces.starts, pieces.ends, items, len(values)))


def times(micros: Ints) -> Texts:
    """ISO 8601 in UTC, or null for NEVER."""
    dated = micros != NEVER
    texts = fill(b"@", micros[dated].astype("datetime64[us]"))
    if dated.all():
        return texts
    starts, ends = np.full(len(micros), len(texts.data)), np.full(len(micros), len(texts.data) + 4)
    starts[dated], ends[dated] = texts.starts, texts.ends
    return Texts(texts.data.tobytes() + b"null", starts, ends)


@kernel
def _fill(template: Bytes, starts: Ints, ends: Ints, items: Bytes, rows: int) -> tuple[Bytes, Ints]:
    out, bounds = (
        np.empty(rows * len(template) + len(items), np.uint8),
        np.zeros(rows + 1, np.int64),
    )
    at, item, last = 0, 1, len(items) - 1
    for row in range(rows):
        for piece in range(len(starts)):
            memory.copy(out, at, template, starts[piece], ends[piece] - starts[piece])
            at += ends[piece] - starts[piece]
            if piece < len(starts) - 1:
                end = item
                while end < last and items[np.uint64(end)] != _COMMA:
                    end += 1
                memory.copy(out, at, items, item, end - item)
                at += end - item
                item = end + 1
        bounds[row + 1] = at
    return out[:at], bounds
