"""Telling the posteriors and alerts that models publish from other programs' messages.

A message is ours if it is JSON, names one of the models and a key of that model's shape, and has
the fields of its kind with their types. Further fields are allowed, since a later release may add
some. Readers hand a message on byte for byte, so those too must be safe to decode.
"""

from collections.abc import Iterable
from functools import cache, partial
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct, defstruct
from msgspec.json import Decoder

from priorflow.estimators.compiled import kernel
from priorflow.stream.columns import Bytes, Mask
from priorflow.stream.columns.index import Index
from priorflow.stream.columns.texts import Records, Texts, concat, view
from priorflow.stream.models.model import Model
from priorflow.stream.records import alerts, fields
from priorflow.stream.records.schema import Field

MALFORMED = (ValueError, RecursionError)
"""The errors that msgspec raises for bytes that are not UTF-8, not JSON, too deep or mistyped."""

_DEEPEST = 32  # Our own records nest four deep, and Python recurses a thousand times at most.
_QUOTE, _BACKSLASH, _OPEN_LIST, _OPEN_OBJECT, _CLOSE_LIST, _CLOSE_OBJECT = b'"\\[{]}'
_ENCODER = msgspec.json.Encoder()

_Text = Annotated[str, Meta(min_length=1)]


class Alert(Struct, gc=False):
    """Every alert has these fields, whatever its type."""

    model: str
    key: str | tuple[str, ...] | None
    time: fields.Time
    n: fields.Count
    type: _Text


class Alerts:
    """Recognises the alerts of some models, even of a type that only a later release knows."""

    def __init__(self, models: Iterable[Model]) -> None:
        self._key_types = {model.name: _key_type(model) for model in models}
        self._types = alerts.types()

    def read(self, message: bytes) -> Alert | None:
        """Return the alert's common fields, or None for a foreign message."""
        try:
            whole = _decode_whole(message)
            alert = msgspec.convert(whole, Alert)
            if alert.model not in self._key_types:
                return None
            msgspec.convert(alert.key, self._key_types[alert.model])
            known = self._types.get(alert.type, [])
            for details in [k for k in known if whole.keys() & _required(k)] or known:
                msgspec.convert(whole, details)
        except MALFORMED:
            return None
        return alert


@cache
def _required(details: type[Struct]) -> set[str]:
    return {each.name for each in msgspec.structs.fields(details) if each.required}


class Posteriors:
    """Recognises the posteriors of some models, and their tombstones."""

    def __init__(self, models: Iterable[Model]) -> None:
        self._shapes = list(map(_Shape, models))

    def sound(self, records: Records) -> Mask:
        """Mark the messages that are ours."""
        sound = np.zeros(len(records.keys), np.bool_)
        for shape in self._shapes:
            rows = np.flatnonzero(records.keys.starts_with(shape.prefix))
            if len(rows):
                sound[rows] = shape.fits(records.take(rows))
        return sound


class _Shape:
    """Checks messages against one model's record.

    Nearly all have exactly this release's fields, and one typed decoding proves them sound. The key
    that it finds is then spelt as a worker spells it, which must give the message's key. Otherwise
    `["m", "a"]`, with its space, would list the key `a` a second time.
    """

    def __init__(self, model: Model) -> None:
        self.prefix = model.prefix
        self._exact = Decoder(_record_type(model, exact=True))
        self._extended = Decoder(_record_type(model, exact=False))
        self._message_key: Any = Decoder(tuple[str, _key_type(model)])  # type: ignore[misc]

    def fits(self, records: Records) -> Mask:
        values = records.values
        data, readable = values.data.data, np.ones(len(values), np.bool_)
        keys: list[Any] = [None] * len(values)
        spans = zip(values.starts.tolist(), values.ends.tolist(), strict=True)
        for row, (start, end) in enumerate(spans):
            try:
                if end < start:
                    _, keys[row] = self._message_key.decode(records.keys[row])
                else:
                    keys[row] = self._key_in(data[start:end])
            except MALFORMED:
                readable[row] = False
        index, spelt = Index(), concat(self.prefix, Texts.split(_ENCODER.encode_lines(keys)), b"]")
        return np.asarray(readable & (index.add(spelt) == index.find(records.keys)))

    def _key_in(self, record: memoryview) -> Any:
        try:
            return self._exact.decode(record).key
        except msgspec.ValidationError:
            _decode_whole(record)
            return self._extended.decode(record).key


def _key_type(model: Model) -> Any:
    paths = model.settings.key
    if isinstance(paths, list):
        return tuple[(_Text,) * len(paths)]  # type: ignore[misc]
    return None if paths is None else _Text


def _record_type(model: Model, exact: bool) -> Any:
    """Return the type of the model's record. An `exact` one takes no further fields."""
    make, schema = partial(_struct, exact=exact), model.kind.record
    name, kind = Literal[model.name], Literal[model.settings.kind]
    return make(schema.name, schema.fields(make, model=name, kind=kind, key=_key_type(model)))


def _struct(name: str, members: list[Field], exact: bool) -> Any:
    typed: Any = [(each.name, each.type, None)[: 2 + each.optional] for each in members]
    return defstruct(name, typed, kw_only=True, forbid_unknown_fields=exact, gc=False)


def _decode_whole(message: bytes | memoryview) -> Any:
    """Decode every field. A typed decoder skips unknown ones without checking their text."""
    if _depth(view(message)) > _DEEPEST:
        raise ValueError("the message is nested too deeply")
    return msgspec.json.decode(message)


@kernel
def _depth(json: Bytes) -> int:
    depth = deepest = 0
    quoted = escaped = False
    for byte in json:
        if escaped:
            escaped = False
        elif quoted:
            quoted, escaped = byte != _QUOTE, byte == _BACKSLASH
        elif byte in (_OPEN_LIST, _OPEN_OBJECT):
            depth += 1
            deepest = max(deepest, depth)
        elif byte in (_CLOSE_LIST, _CLOSE_OBJECT):
            depth -= 1
        else:
            quoted = byte == _QUOTE
    return deepest
