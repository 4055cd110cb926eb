"""What CSV and Parquet share: Arrow arrays as columns, and columns as JSON events."""

from typing import Any

import numpy as np
from msgspec.json import encode

from priorflow.stream.columns.texts import Texts, concat
from priorflow.stream.events.batch import Column
from priorflow.stream.events.values import encode_lines


def coded(array: Any) -> Column:
    """Convert an Arrow dictionary array to a column. Its indices must be 32-bit, with no null."""
    # `to_numpy` would import pandas, where that is installed.
    codes = np.frombuffer(array.indices.buffers()[1], np.int32, len(array), 4 * array.offset)
    return Column(array.dictionary.to_pylist(), codes)


def tokens(column: Column) -> Texts:
    """Return each row's value as JSON."""
    texts = Texts.split(encode_lines(column.values))
    return texts if column.codes is None else texts.take(column.codes)


def members(columns: dict[str, Column]) -> Texts:
    """Return each row as the members of a JSON object, without the braces."""
    parts: list[Texts | bytes] = []
    for name, column in columns.items():
        parts += [(b"," if parts else b"") + encode(name) + b":", tokens(column)]
    return concat(*parts)
