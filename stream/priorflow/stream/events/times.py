"""Event times, as microseconds since 1970 in UTC."""

import math
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np

from priorflow.stream.columns import Floats
from priorflow.stream.columns.texts import Texts, concat
from priorflow.stream.config.types import text_of
from priorflow.stream.events.column import Column, decoded
from priorflow.stream.events.values import numbers

SECOND = 1_000_000
EARLIEST = (datetime(1, 1, 2) - datetime(1970, 1, 1)).total_seconds() * SECOND

_BULK = 2000
_EPOCH = datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=UTC)
# Where epoch seconds, milliseconds, microseconds and nanoseconds begin, and their sizes.
_FLOORS = np.array([1e8, 1e11, 1e14, 1e17])
_SCALES = np.array([np.nan, 1e6, 1e3, 1, 1e-3])


def times(column: Column, time_format: str | None = None) -> Floats:
    """Return each row's time in microseconds, or NaN where its value is not a time.

    >>> times(Column.of(["1970-01-02", "1970-01-01T01:00:01+01:00", 1e9, "20260301"])).tolist()
    [86400000000.0, 1000000.0, 1000000000000000.0, nan]
    """
    texts = (column if time_format else column.numeric).texts
    if time_format:
        found = np.array([_formatted(value, time_format) for value in decoded(texts)], np.float64)
    else:
        # A column usually holds one form. Try the first value's, then the other on what is left.
        iso = len(texts) and texts[0][5:6] in (b"-", b"/")
        first, second = (_isos, _epochs) if iso else (_epochs, _isos)
        found = first(texts)
        if len(rows := np.flatnonzero(np.isnan(found))):
            found[rows] = second(texts.take(rows))
    found[found < EARLIEST] = np.nan
    return column.spread(np.rint(found))


def _epochs(texts: Texts) -> Floats:
    found = numbers(Column(texts))
    return np.asarray(found * _SCALES[np.searchsorted(_FLOORS, found, side="right")])


def _isos(texts: Texts) -> Floats:
    if len(texts) >= _BULK and (found := _regular_isos(texts)) is not None:
        return found
    return np.fromiter(map(_iso, decoded(texts)), np.float64, len(texts)) * SECOND


def _regular_isos(texts: Texts) -> Floats | None:
    """Parse ISO 8601 times with pyarrow, which is ten times as fast as Python.

    Returns None unless all are valid, and either all have a zone or all lack one.
    """
    import pyarrow as pa  # It is slow to import, so small inputs do without it.

    bare = concat(texts.trim(1, 1))
    bounds = pa.py_buffer(np.append(bare.starts, len(bare.data)))
    strings = pa.LargeStringArray.from_buffers(len(bare), bounds, pa.py_buffer(bare.data))
    for zone in ("UTC", None):
        with suppress(pa.ArrowInvalid):
            # Try one value first, since a cast that fails still runs through the whole array.
            strings[:1].cast(pa.timestamp("us", zone))
            moments = strings.cast(pa.timestamp("us", zone)).buffers()[1]
            return np.frombuffer(moments, np.int64, len(texts)).astype(np.float64)
    return None


def _iso(value: Any) -> float:
    try:
        text = value.strip()
        if text[4] != "-":
            # Python would read 20260301 too, which could as well be a number or another order.
            if text[4] == "/":
                text = text.replace("/", "-", 2)
            elif text[8] != "T":
                return math.nan
        return _seconds(datetime.fromisoformat(text.upper()))
    except AttributeError, IndexError, ValueError:
        return math.nan


def _formatted(value: Any, time_format: str) -> float:
    if not isinstance(value, str | int | float):
        return math.nan
    try:
        return _seconds(datetime.strptime(text_of(value).strip(), time_format)) * SECOND
    except ValueError:
        return math.nan


def _seconds(moment: datetime) -> float:
    return (moment - (_EPOCH if moment.tzinfo is None else _EPOCH_UTC)).total_seconds()
