"""What CSV and Parquet share: Arrow arrays as columns, and columns as JSON events."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.json import encode

from priorflow.stream.columns.texts import Texts, concat
from priorflow.stream.events.column import Column

_BLANK, _QUOTE, _ESCAPE = b' "\\'


def coded(array: Any, convert: Callable[[Any], str] | None = None) -> Column:
    """Convert an Arrow dictionary array to a column. Its indices must be 32-bit, with no null.

    `convert` is applied to each distinct value that is not null.
    """
    # `to_numpy` would import pandas, where that is installed.
    codes = np.frombuffer(array.indices.buffers()[1], np.int32, len(array), 4 * array.offset)
    if convert:
        values = array.dictionary.to_pylist()
        return Column.of([None if value is None else convert(value) for value in values], codes)
    return Column(_texts(array.dictionary), codes)


def _texts(array: Any) -> Texts:
    """Return an array's values as JSON. Strings that need no escapes only get their quotes."""
    if array.type == pa.string() and not array.null_count:
        _, bounds, data = array.buffers()
        bounds = np.frombuffer(bounds, np.int32, len(array) + 1, 4 * array.offset)
        cells = Texts.cut(data, bounds.astype(np.int64))
        if not ((cells.data < _BLANK) | (cells.data == _QUOTE) | (cells.data == _ESCAPE)).any():
            return concat(b'"', cells, b'"')
    return Column.of(array.to_pylist()).texts


def objects(columns: dict[str, Column], *extra: Texts | bytes) -> Texts:
    """Return each row as a JSON object, with any `extra` texts before its closing brace."""
    parts: list[Texts | bytes] = []
    for name, column in columns.items():
        parts += [(b"," if parts else b"") + encode(name) + b":", column.spelled()]
    return concat(b"{", *parts, *extra, b"}")
