"""The kinds of value that settings take."""

import difflib
import json
import math
import re
import sys
from decimal import Decimal
from enum import Enum, auto
from typing import Annotated, Any

import msgspec
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from priorflow.stream import limits

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_CENTURY = 100 * 365 * 86400
_ADDRESS = re.compile(r"(?:(?:[\w-]{1,63}(?:\.|(?![\w-])))+|\[[\w:.%]+\])(?::(\d{1,5}))?")


class Bears(Enum):
    """What a setting of a model bears on. Each one says so in its annotation."""

    STATE = auto()
    """It decides what an event counts as, so stored evidence is refused once it has changed."""
    OUTPUT = auto()
    """It shapes the published records, so every key is published again once it has changed."""
    NOTHING = auto()
    """A change applies from then on."""


class Section(BaseModel):
    """A table of settings, in which an unknown name is an error."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known(cls, table: Any) -> Any:
        names = [field.alias or name for name, field in cls.model_fields.items()]
        for name in table if isinstance(table, dict) else ():
            if name not in names:
                near = difflib.get_close_matches(name.lower(), names, n=1)
                hint = f"did you mean {near[0]!r}?" if near else f"use one of {', '.join(names)}"
                raise ValueError(f"unknown setting {name!r}; {hint}")
        return table


def seconds(text: Any) -> float:
    """Parse a duration, and return it in seconds.

    >>> seconds("250ms"), seconds("1.5h")
    (0.25, 5400.0)
    """
    found = isinstance(text, str) and re.fullmatch(r"\s*(\d+\.?\d*)\s*(ms|s|m|h|d)\s*", text)
    if not found:
        raise ValueError('expected a duration, such as "250ms", "30s", "15m", "12h" or "7d"')
    span = float(found[1]) * _UNITS[found[2]]
    if not 0.001 <= span <= _CENTURY:
        raise ValueError("a duration must be from 1ms to 100 years")
    return span


def text_of(value: str | float) -> str:
    """Return a JSON value as the text of a key or category: `7`, `7.0` and `"7"` all give `7`."""
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        value = int(Decimal(repr(value)))
    return msgspec.json.encode(value).decode()


def is_address(text: str) -> bool:
    """Tell whether the text is a host, with or without a port.

    >>> list(map(is_address, ["kafka-1.internal:9092", "[::1]", "a..b", "a:65536"]))
    [True, True, False, False]
    """
    found = _ADDRESS.fullmatch(text)
    return found is not None and int(found[1] or 0) <= 65535


def _path(text: str) -> str:
    if not text or len(text) > 1024 or text.count(".") > 32 or re.search(r'["\\\x00-\x1f]', text):
        raise ValueError("expected a field name, with up to 32 dots and no quote or backslash")
    return text


def _topic(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", text) or text in (".", ".."):
        raise ValueError("a Kafka name takes only a-z, A-Z, 0-9, '.', '_' and '-'")
    return text


def _category(value: Any) -> Any:
    finite = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    text = text_of(value) if finite else value
    if not isinstance(text, str) or not text:
        raise ValueError("expected a name")
    if len(json.dumps(text, ensure_ascii=False).encode()) - 2 > limits.CATEGORY_BYTES:
        raise ValueError(f"a name takes at most {limits.CATEGORY_BYTES:,} bytes")
    return text


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


Category = Annotated[str, BeforeValidator(_category)]
Duration = Annotated[float, BeforeValidator(seconds)]
FieldPath = Annotated[str, AfterValidator(_path)]
Topic = Annotated[str, AfterValidator(_topic)]
Number = Annotated[float, BeforeValidator(_not_boolean)]
Count = Annotated[int, BeforeValidator(_not_boolean), Field(ge=1)]
PseudoCount = Annotated[Number, Field(gt=0, le=1e15)]


def _is_bound(end: Any) -> bool:
    """Tell whether a value can be a `min` or `max`.

    TOML also has NaN, and integers too large for a float.
    """
    return end == end if type(end) is float else type(end) is int and abs(end) <= sys.float_info.max


def _match(match: Any) -> Any:
    if isinstance(match, dict) and set(match) == {"not"}:
        _match(match["not"])
    elif isinstance(match, dict):
        numbers = all(map(_is_bound, match.values()))
        if not (match and numbers and set(match) <= {"min", "max"}):
            raise ValueError("a table here is { min = number, max = number } or { not = match }")
        if len(match) == 2 and match["min"] > match["max"]:
            raise ValueError("min is above max, so nothing would match")
    else:
        values = match if isinstance(match, list) else [match]
        if not values or not all(isinstance(value, str | int | float) for value in values):
            raise ValueError("expected text, a number or a boolean, or a list of them")
    return match


Match = Annotated[Any, AfterValidator(_match)]
"""A value, a list of values, `{min, max}` or `{not: match}`."""
