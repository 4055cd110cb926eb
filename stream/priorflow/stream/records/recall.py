"""Published records are decoded here, for a reader to compute them again."""

from collections.abc import Container
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from priorflow.stream.records import fields
from priorflow.stream.records.schema import Field, Schema

_Weight = Annotated[float, Meta(ge=1e-100, le=1e100)]
_SANE = {
    ("alpha", float): _Weight,
    ("beta", float): _Weight,
    ("prior", float): _Weight,
    ("prior", fields.Pair): tuple[_Weight, _Weight],
    ("ml", float | None): Annotated[float, Meta(ge=0, le=1)] | None,
    ("discount", float): Annotated[float, Meta(ge=1e-30, le=1)],
    ("pending", int): fields.Count,
}


class Recall:
    """Decodes the records that have just the `published` fields of a schema, with sane numbers.

    Any other is from an earlier release, which left out what a reader needs, or from a later one,
    whose further fields would be lost, or else from no worker at all.
    """

    def __init__(self, schema: Schema, published: Container[str]) -> None:
        members = [each for each in schema.fields(_struct) if each.name in published]
        self._decode = msgspec.json.Decoder(_struct(schema.name, members)).decode

    def __call__(self, record: bytes | memoryview) -> Any:
        """Return the record as a struct, or None."""
        with suppress(msgspec.ValidationError):
            return self._decode(record)
        return None


def _struct(name: str, members: list[Field]) -> Any:
    typed = [(each.name, _SANE.get((each.name, each.type), each.type)) for each in members]
    return msgspec.defstruct(name, typed, forbid_unknown_fields=True, gc=False)
