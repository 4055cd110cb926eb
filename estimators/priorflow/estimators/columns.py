"""These functions check whole batches: iterables, numpy arrays, and pandas or polars columns."""

import contextlib
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from priorflow.estimators import arguments
from priorflow.estimators.numerics.arrays import Floats
from priorflow.estimators.outcomes import outcome

Column = Iterable[Any]


def items(values: Column) -> NDArray[Any] | list[Any]:
    """Return the values as an array if they are in one, and else as a list.

    Lists stay lists, because numpy would turn [1, "a"] into text.
    """
    if np.ma.is_masked(values):
        raise ValueError("the column has masked values; drop them first")
    if hasattr(values, "__array__"):
        array = np.asarray(values)
        if array.ndim != 1:
            raise ValueError(f"expected one column of values, not an array of shape {array.shape}")
        return array
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise ValueError(f"expected a list, array or column, not {type(values).__name__}")
    return values if isinstance(values, list) else list(values)


def outcomes(values: Column) -> NDArray[np.bool_]:
    """Read each value as `outcome` does.

    >>> outcomes([1, "no", True]).tolist()
    [True, False, True]
    """
    column = items(values)
    if isinstance(column, list):
        with contextlib.suppress(TypeError, ValueError):
            # The quickest way through a list of booleans and small integers.
            column = np.frombuffer(bytearray(column), np.uint8)
    if isinstance(column, np.ndarray):
        if column.dtype.kind == "b":
            return column
        if column.dtype.kind in "iuf":
            yes: NDArray[np.bool_] = column == 1
            if np.count_nonzero(yes) + np.count_nonzero(column == 0) == len(column):
                return yes
        column = column.tolist()
    return np.fromiter(map(outcome, column), np.bool_, len(column))


def numbers(name: str, values: Column) -> Floats:
    """Return the values as floats, which must all be finite."""
    column = items(values)
    if not (isinstance(column, np.ndarray) and column.dtype.kind in "biuf"):
        column = [arguments.number(f"each of {name}", value) for value in column]
    floats = np.ascontiguousarray(column, np.float64)
    if not np.isfinite(floats).all():
        raise ValueError(f"{name} must be finite numbers, with none missing")
    return floats


def weights(values: Column, length: int) -> Floats:
    """Return the values as one weight for each of `length` observations."""
    floats = numbers("weights", values)
    if len(floats) != length:
        raise ValueError(f"got {len(floats)} weights for {length} observations")
    for extreme in (floats.min(initial=0.0), floats.max(initial=0.0)):
        arguments.amount("a weight", float(extreme))
    return floats


def categories(values: Column) -> dict[Hashable, int]:
    """Count how often each category comes.

    >>> categories(["a", "b", "a"])
    {'a': 2, 'b': 1}
    """
    counted = _count_text(values) or _count(items(values))
    return {arguments.category(value): n for value, n in counted.items()}


def _count_text(values: Column) -> dict[Any, int] | None:
    """Count a data frame's text column where it lies, without a Python string for each row."""
    if not hasattr(values, "__arrow_c_stream__"):
        return None
    import pyarrow  # Here, as only data frames need it.

    try:
        column = pyarrow.chunked_array(values)
        if column.type not in (pyarrow.string(), pyarrow.large_string(), pyarrow.string_view()):
            return None
        return {row["values"]: row["counts"] for row in column.value_counts().to_pylist()}
    except pyarrow.ArrowException, OverflowError:  # Such as for a column of mixed types.
        return None


def _count(column: NDArray[Any] | list[Any]) -> dict[Any, int]:
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "biuf":
            distinct, times = np.unique(column, return_counts=True)
            return dict(zip(distinct.tolist(), times.tolist(), strict=True))
        if column.dtype.kind in "OU":
            column = column.tolist()
    try:
        return Counter(column)
    except TypeError as error:
        raise ValueError(f"a category must be text, a number or the like: {error}") from None
