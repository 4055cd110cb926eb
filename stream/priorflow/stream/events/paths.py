"""What a dotted path finds in an event."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

_NULLS = (None, msgspec.Raw(b"null"))


def descend(values: list[Any], names: Sequence[str]) -> list[Any]:
    """Return the nested field at `names` in each dict, or None where it is missing."""
    for name in names:
        values = [value.get(name) if type(value) is dict else None for value in values]
    return values


def routes(path: str) -> list[list[str]]:
    """Return the ways to read a path as the names of nested fields, the one that wins first."""
    return [[path], path.split(".")] if "." in path else [[path]]


def find(
    events: list[Any], path: str, follow: Callable[[list[Any], list[str]], list[Any]] = descend
) -> list[Any]:
    """Return each event's first value along the path's routes that is not null.

    >>> find([{"a": {"b": 1}}, {"a": {"b": 1}, "a.b": 2}, {"a": 3}], "a.b")
    [1, 2, None]
    """
    found, *others = (follow(events, names) for names in routes(path))
    for other in others:
        if found.count(None) < len(found):
            other = [b if a in _NULLS else a for a, b in zip(found, other, strict=True)]
        found = other
    return found
