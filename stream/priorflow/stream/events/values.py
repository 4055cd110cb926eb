"""What a column's values mean as outcomes, numbers and matches."""

import math
import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec
import numpy as np

from priorflow.estimators.outcomes import outcome
from priorflow.stream.columns import Array, Floats, Mask
from priorflow.stream.columns.index import Index
from priorflow.stream.config.types import text_of
from priorflow.stream.events.column import EMPTY, INTEGER, NULL, TEXT, TRUE, Column, decoded, typed

NEITHER = 2
TWO_WAYS = re.compile(r"\s*[+-]?[1-9]\d{0,2}[.,]\d{3}\s*")
"""Matches a number such as `1,234`, whose mark may set off decimals or thousands."""

_decode_floats = msgspec.json.Decoder(float, strict=False).decode_lines


def by_distinct(column: Column, rule: Callable[[Any], int]) -> Array:
    """Return `rule(value)` for each row as a byte, calling it once for each distinct value."""
    index = Index()
    ids = index.add(column.texts)
    return column.spread(np.fromiter(map(rule, decoded(index.texts)), np.uint8)[ids])


def missing(column: Column) -> Mask:
    """Mark the rows that have no field, a null, a NaN or an empty cell."""
    types, _ = typed(column.texts)
    return column.spread((types == NULL) | (types == EMPTY))


def outcomes(column: Column) -> Array:
    """Return each row's outcome: 1 for yes, 0 for no, and NEITHER for any other value."""
    texts = column.numeric.texts
    found, integers = typed(texts)  # The types FALSE and TRUE are their own outcomes.
    found[integers == 0], found[integers == 1] = 0, 1
    if len(rest := np.flatnonzero(found > TRUE)):
        found[rest] = by_distinct(Column(texts.take(rest)), _outcome)
    return column.spread(found)


def _outcome(value: Any) -> int:
    try:
        return int(outcome(value))
    except ValueError:
        return NEITHER


def numbers(column: Column) -> Floats:
    """Return each row's number, or NaN where it has no finite one. Numbers may come as text."""
    texts = column.numeric.texts
    types, found = typed(texts)
    rest = np.flatnonzero(np.isnan(found) & (types >= INTEGER) & (types <= TEXT))
    if len(rest):
        try:
            values = _decode_floats(texts.take(rest).as_lines().data)
        except msgspec.ValidationError:
            values = list(map(number, decoded(texts.take(rest))))
        found[rest] = np.fromiter(values, np.float64, len(values))
    found[np.isinf(found)] = np.nan
    return column.spread(found)


def number(value: Any) -> float:
    if type(value) not in (int, float, str) or (type(value) is str and "_" in value):
        return math.nan
    try:
        return float(value)
    except ValueError, OverflowError:
        return math.nan


def matches(column: Column, match: Any) -> Mask:
    """Mark the rows whose value fits `match`. A missing value fits no match.

    >>> matches(Column.of([200, "200.0", "OK", 500, None]), {"not": [200, "OK"]}).tolist()
    [False, False, False, True, False]
    """
    if isinstance(match, dict) and "not" in match:
        return ~(matches(column, match["not"]) | missing(column))
    if isinstance(match, dict):
        found = numbers(column)
        return np.asarray(
            (found >= match.get("min", -np.inf)) & (found <= match.get("max", np.inf))
        )
    wanted = match if isinstance(match, list) else [match]
    texts = {item for item in wanted if isinstance(item, str)}
    answers = {item for item in wanted if isinstance(item, bool)}
    amounts = {_exact(item) for item in wanted if type(item) in (int, float)} - {None}

    def is_text(value: Any) -> bool:
        return isinstance(value, str | int | float) and text_of(value) in texts

    def is_amount(value: Any) -> bool:
        return (bool(answers) and _outcome(value) in answers) or _exact(value) in amounts

    fits = by_distinct(column, is_text) if texts else np.uint8(0)
    if answers or amounts or not texts:
        fits = fits | by_distinct(column.numeric, is_amount)
    return np.asarray(fits).view(np.bool_)


def two_ways(column: Column) -> Mask:
    """Mark the rows with text such as `1,234`, which can be read as two different numbers."""
    found = by_distinct(column, lambda v: isinstance(v, str) and bool(TWO_WAYS.fullmatch(v)))
    return found.view(np.bool_)


def _exact(value: Any) -> Decimal | None:
    """Return a number with all its digits, or None.

    As floats, long ids would match their neighbours.
    """
    try:
        return Decimal(str(value)) if math.isfinite(number(value)) else None
    except InvalidOperation:
        return None
