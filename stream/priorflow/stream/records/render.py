"""Columns of numbers and times as pieces of JSON. orjson spells them; a kernel lays them out."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache

import numpy as np
import orjson

from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns import Array, Bytes, Ints, Mask, memory
from priorflow.stream.columns.texts import Texts, view

_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NAIVE_UTC | orjson.OPT_UTC_Z
_COMMA, _HOLE = b",@"
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
_FIRST, _LAST = datetime(1, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)


def fill(template: bytes, values: Array) -> Texts:
    """Return the template once for each row of `values`, with the row's items at the @ signs.

    >>> list(fill(b"[@,@]", np.array([[0.1, np.nan], [1e-9, 2.0]])))
    [b'[0.1,null]', b'[1e-9,2.0]']
    """
    items = view(orjson.dumps(np.ascontiguousarray(values).reshape(-1), option=_OPTIONS))
    return Texts.cut(*_fill(*_pieces(template), items, len(values)))


def times(micros: Ints) -> Texts:
    """Return each time as a JSON string in ISO 8601 and UTC, or as `null` for NEVER."""
    dated = micros != NEVER
    return or_null(fill(b"@", micros[dated].astype("datetime64[us]")), dated)


@lru_cache(64)
def time(micros: int) -> bytes:
    return times(np.array([micros]))[0]


def moment(micros: int) -> datetime | None:
    """Return a stored time as a date, or None if it is not one."""
    since = int(micros) * _MICROSECOND
    return _EPOCH + since if _FIRST - _EPOCH <= since <= _LAST - _EPOCH else None


def micros(time: datetime | None) -> int:
    """Return a published time as a number again, within the years that `times` can spell."""
    return NEVER if time is None else (min(max(time, _FIRST), _LAST) - _EPOCH) // _MICROSECOND


def or_null(texts: Texts, present: Mask) -> Texts:
    """Return a column with the texts in turn where `present`, and `null` in the other rows."""
    if present.all():
        return texts
    starts = np.full(len(present), len(texts.data))
    ends = starts + 4
    starts[present], ends[present] = texts.starts, texts.ends
    return Texts(texts.data.tobytes() + b"null", starts, ends)


def names(listed: Iterable[str]) -> Texts:
    """Return names from the config as JSON strings, the form that the labels of events have."""
    return Texts.of([orjson.dumps(name) for name in listed])


@cache
def _pieces(template: bytes) -> tuple[Bytes, Ints, Ints]:
    pieces = Texts.split(template + b"@", _HOLE)
    return pieces.data, pieces.starts, pieces.ends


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
