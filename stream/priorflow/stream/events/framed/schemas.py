"""What the decoders need of a Schema Registry, and what they hand back."""

from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from priorflow.stream.columns import Ints
from priorflow.stream.columns.index import Index
from priorflow.stream.columns.texts import Texts
from priorflow.stream.events.column import Column
from priorflow.stream.events.payloads import Decoded


class SchemaId(NamedTuple):
    """A schema id and where it was met, since each of a registry's contexts has its own ids."""

    topic: str
    part: Literal["key", "value"]
    number: int

    @property
    def subject(self) -> str:
        """The subject that Confluent's serializers use by default."""
        return f"{self.topic}-{self.part}"

    def __str__(self) -> str:
        return f"schema id {self.number} of {self.topic}'s {self.part}s"


class Schema(NamedTuple):
    kind: str
    """The schema's type: AVRO, PROTOBUF or JSON."""
    text: str
    """The schema itself, which for Protobuf is a serialized file descriptor in base64."""
    references: Mapping[str, str]
    """The text of every schema that it needs, by name, each after those that it needs in turn."""


Registry = Callable[[SchemaId], Schema | None]
"""A look-up that returns a schema, or None for an unknown id, or raises `SchemaUnavailable`."""


def refused(paths: Iterable[str], count: int, reason: str) -> Decoded:
    return {path: Column.of([None] * count) for path in paths}, dict.fromkeys(range(count), reason)


def by_prefix(prefixes: Texts, read: Callable[[bytes, Ints], Decoded]) -> Decoded:
    """Call `read` with each distinct prefix and its rows, and merge the results in row order."""
    distinct = Index()
    codes = distinct.add(prefixes)
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    parts = [(rows, read(text, rows)) for text, rows in zip(distinct.texts, groups, strict=True)]
    if len(parts) == 1:
        return parts[0][1]
    columns = {
        path: Column.merge([(rows, found[path]) for rows, (found, _) in parts])
        for path in parts[0][1][0]
    }
    reasons = {int(rows[row]): why for rows, (_, bad) in parts for row, why in bad.items()}
    return columns, dict(sorted(reasons.items()))


def plain(value: Any) -> Any:
    """Return a value as JSON would have it. Lists and objects become `[]`: no rule looks inside.

    >>> plain(Decimal("7.00")), plain(Decimal("1.50")), plain(b"abc")
    (7, 1.5, 'abc')
    """
    if isinstance(value, Decimal):
        # Python refuses to write integers of thousands of digits.
        whole = value.adjusted() < 1000 and value == value.to_integral_value()
        return int(value) if whole else float(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return [] if isinstance(value, list | dict) else msgspec.to_builtins(value)


def scaled(digits: bytes, scale: int) -> Any:
    """Return the decimal number whose unscaled value is `digits`, in two's complement.

    Over 400 bytes give `[]`, which is no valid value, since converting megabytes would take
    minutes.
    """
    if len(digits) > 400:
        return []
    return plain(Decimal(f"{int.from_bytes(digits, signed=True)}e{-scale}"))


def shortest(single: float, *_: object) -> float:
    """Widen a 32-bit float by way of its shortest decimal, so that 0.1 stays 0.1."""
    return float(str(np.float32(single)))
