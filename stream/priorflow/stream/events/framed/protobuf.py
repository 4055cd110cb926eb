"""Protobuf. After the schema's id, a list of indexes says which of its messages this is."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from google.protobuf import json_format, message_factory
from google.protobuf.message import DecodeError

from priorflow.estimators.compiled import kernel
from priorflow.stream.columns import Bytes, Ints
from priorflow.stream.columns.texts import Texts
from priorflow.stream.events.column import Column
from priorflow.stream.events.framed import descriptors
from priorflow.stream.events.framed.schemas import (
    Schema,
    by_prefix,
    plain,
    refused,
    scaled,
    shortest,
)
from priorflow.stream.events.paths import descend
from priorflow.stream.events.payloads import Decoded, collect

_DAMAGED = "the payload does not fit its Protobuf schema"
_DEEPEST = 64
_DECIMAL = "confluent.type.Decimal"


class ProtobufDecoder:
    def __init__(self, schema: Schema, paths: Sequence[str]) -> None:
        self._paths = paths
        self._pool, self._file = descriptors.load(schema)

    def decode(self, payloads: Texts) -> Decoded:
        ends = _index_ends(payloads.data, payloads.starts, payloads.ends)
        bodies = Texts(payloads.data, ends, payloads.ends)
        indexes = Texts(payloads.data, payloads.starts, ends)
        return by_prefix(indexes, lambda index, rows: self._read(index, bodies.take(rows)))

    def _read(self, index: bytes, bodies: Texts) -> Decoded:
        try:
            descriptor = self._message(index)
        except IndexError:
            return refused(self._paths, len(bodies), _DAMAGED)
        parse = message_factory.GetMessageClass(descriptor).FromString
        parsed = map(parse, bodies.views())
        messages, reasons = collect(parsed, len(bodies), lambda _: (None, _DAMAGED), DecodeError)
        columns = {p: Column.of(_inside(descriptor, messages, p.split("."))) for p in self._paths}
        return columns, reasons

    def _message(self, index: bytes) -> Any:
        numbers, bits, shift = [], 0, 0
        for byte in index:
            bits, shift = bits | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                numbers.append(bits >> 1)
                bits = shift = 0
        names, choices = [self._file.package], self._file.message_type
        for number in numbers[1:] or [numbers[0]]:  # A lone 0 stands for the first message.
            names.append(choices[number].name)
            choices = choices[number].nested_type
        return self._pool.FindMessageTypeByName(".".join(filter(None, names)))


def _inside(descriptor: Any, messages: list[Any], names: list[str]) -> list[Any]:
    """Return the value at the path `names` in each message, or None where it is absent."""
    if descriptor.file.name == "google/protobuf/wrappers.proto" and not names:
        names = ["value"]
    elif descriptor.file.name == "google/protobuf/struct.proto" or not names:
        return descend(_each(partial(_whole, descriptor.full_name), messages), names)
    spellings = {field.json_name: field for field in descriptor.fields}
    field = descriptor.fields_by_name.get(names[0]) or spellings.get(names[0])
    if field is None:
        return [None] * len(messages)
    name, rest = field.name, names[1:]
    # Where a field has no presence, its `false`, 0 or "" is left off the wire, and is still meant.
    asked = field.has_presence and not field.has_default_value
    values = [
        None if each is None or (asked and not each.HasField(name)) else getattr(each, name)
        for each in messages
    ]
    if field.message_type and field.message_type.GetOptions().map_entry and rest:
        field, key = field.message_type.fields_by_name["value"], rest.pop(0)
        values = _each(lambda entries: {str(k): v for k, v in entries.items()}.get(key), values)
    elif field.is_repeated:
        return descend(_each(lambda _: [], values), rest)
    if field.message_type:
        return _inside(field.message_type, values, rest)
    return descend(_scalars(field, values), rest)


def _scalars(field: Any, values: list[Any]) -> list[Any]:
    if field.enum_type:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        return list(map(names.get, values, values, strict=False))
    if field.type == field.TYPE_FLOAT:
        return _each(shortest, values)
    # In proto2, a string that is not UTF-8 comes as bytes too.
    return _each(plain, values) if bytes in set(map(type, values)) else values


def _whole(kind: str, message: Any) -> Any:
    """Return the value that a well-known message stands for, or `{}` for any other message."""
    try:
        if kind == "google.protobuf.Timestamp":
            return message.ToJsonString()
        if kind == _DECIMAL:
            return scaled(message.value, message.scale)
        if kind in ("google.protobuf.Struct", "google.protobuf.Value"):
            return json_format.MessageToDict(message)
    except ValueError, json_format.Error:
        pass
    return {}


def _each(rule: Any, values: list[Any]) -> list[Any]:
    return [None if value is None else rule(value) for value in values]


@kernel
def _index_ends(data: Bytes, starts: Ints, ends: Ints) -> Ints:
    """Return where each payload's list of message indexes ends, or its start if the list is bad.

    The list is a count and then that many indexes, all zigzag varints. It is bad if it is cut off
    or too long.
    """
    out = np.empty(len(starts), np.int64)
    for row in range(len(starts)):
        at, left = starts[row] + 1, -1
        if starts[row] < ends[row] and data[starts[row]] & 0x81 == 0:
            left = data[starts[row]] >> 1
        while left > 0 and at < min(ends[row], starts[row] + _DEEPEST):
            left -= data[at] < 0x80
            at += 1
        out[row] = at if left == 0 else starts[row]
    return out
