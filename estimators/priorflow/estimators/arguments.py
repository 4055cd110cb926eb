"""These functions check one argument each, and return it in its plain type or raise ValueError."""

import enum
import math
import reprlib
from collections.abc import Hashable, Mapping
from typing import Any, Final

import numpy as np

LARGEST: Final = 1e100  # Far above any count, and far enough below overflow to be summed.


class _Unseen(enum.Enum):
    UNSEEN = "unseen"

    def __repr__(self) -> str:
        return self.name


UNSEEN: Final = _Unseen.UNSEEN
"""This component of an open vocabulary stands for every category not listed."""


def _invalid(name: str, expected: str, value: object) -> ValueError:
    return ValueError(f"{name} must be {expected}, not {reprlib.repr(value)}")


def _float(value: Any) -> float:
    """Convert to a float. What is no number becomes NaN, so that it fails every range check."""
    try:
        return math.nan if isinstance(value, (str, bytes)) else float(value)
    except TypeError, ValueError, OverflowError:
        return math.nan


def number(name: str, value: object) -> float:
    """Accept any number but NaN."""
    if math.isnan(result := _float(value)):
        raise _invalid(name, "a number", value)
    return result


def positive(name: str, value: object) -> float:
    """Accept a number from 1e-100 to 1e100."""
    if not 1 / LARGEST <= (result := _float(value)) <= LARGEST:
        raise _invalid(name, "a positive number, from 1e-100 to 1e100", value)
    return result


def amount(name: str, value: object) -> float:
    """Accept a number from 0 to 1e100."""
    if not 0.0 <= (result := _float(value)) <= LARGEST:
        raise _invalid(name, "a number from 0 to 1e100", value)
    return result


def probability(name: str, value: object) -> float:
    """Accept a number from 0 to 1."""
    if not 0.0 <= (result := _float(value)) <= 1.0:
        raise _invalid(name, "a number from 0 to 1", value)
    return result


def count(name: str, value: object) -> int:
    """Accept a whole number from 0 to 1e100."""
    if not (0.0 <= (result := _float(value)) <= LARGEST and result.is_integer()):
        raise _invalid(name, "a whole number, 0 or more", value)
    return value if type(value) is int else int(result)


def seed(value: object) -> int | None:
    """Accept an integer or None."""
    if value is not None and not isinstance(value, int | np.integer):
        raise _invalid("seed", "an integer or None", value)
    return None if value is None else int(value)


def mapping(name: str, value: Any) -> dict[Any, Any]:
    """Accept a mapping, and return a copy of it."""
    if not isinstance(value, Mapping):
        raise _invalid(name, "a dict", value)
    return dict(value)


def counts(value: object) -> dict[Hashable, int]:
    """Accept a mapping from each category to how often it came."""
    return {key: count(f"the count of {key!r}", n) for key, n in mapping("counts", value).items()}


def rates(value: object) -> dict[Hashable, float]:
    """Accept a mapping from each category to its probability, if those sum to 1."""
    given = mapping("rates", value)
    result = {key: probability(f"the rate of {key!r}", p) for key, p in given.items()}
    if abs((total := math.fsum(result.values())) - 1.0) > 1e-9:
        raise ValueError(f"rates must sum to 1, not {total}")
    return result


def is_missing(value: Any, name: str = "a category") -> bool:
    """Tell whether this is an empty cell, as Python, numpy or pandas spells one."""
    try:
        hash(value)
    except TypeError:
        raise _invalid(name, "hashable, such as text or a number", value) from None
    try:
        return bool(value is None or value != value or (isinstance(value, str) and not value))
    except TypeError:  # pandas.NA refuses to be compared.
        return True


def category(value: Any, name: str = "a category") -> Hashable:
    """Accept a hashable value that is not missing. A numpy scalar becomes Python's own."""
    if type(value) is int or (type(value) is str and value):  # The usual cases, and the cheapest.
        return value
    if is_missing(value, name) or value is UNSEEN:
        raise _invalid(name, "a value that is present", value)
    plain: Hashable = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    return plain
