"""Telling the posteriors and alerts that models publish from other programs' messages.

A message is ours if it is JSON, names one of the models and a key of that model's shape, and has
the fields of its kind with their types. Further fields are allowed, since a later release may add
some. Readers hand a message on byte for byte, so those too must be safe to decode.
"""

from collections.abc import Iterable
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal, cast

import msgspec
import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType, defstruct
from msgspec.json import Decoder

from priorflow.estimators.compiled import kernel
from priorflow.stream.columns import Bytes, Mask
from priorflow.stream.columns.index import Index
from priorflow.stream.columns.texts import Records, Texts, concat, view
from priorflow.stream.config.models import AnySettings
from priorflow.stream.models.model import Model

MALFORMED = (ValueError, RecursionError)
"""The errors that msgspec raises for bytes that are not UTF-8, not JSON, too deep or mistyped."""

_DEEPEST = 32  # Our own records nest four deep, and Python's stack ends near a thousand.
_QUOTE, _BACKSLASH, _OPEN_LIST, _OPEN_OBJECT, _CLOSE_LIST, _CLOSE_OBJECT = b'"\\[{]}'
_ENCODER = msgspec.json.Encoder()

_Text = Annotated[str, Meta(min_length=1)]
_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Share = Annotated[float, Meta(ge=0, le=1.001)]  # with room for rounding
_Time = Annotated[datetime, Meta(tz=True)] | None
_ESTIMATE = [
    *((name, float) for name in ("alpha", "probability", "variance", "predictive_variance")),
    ("interval", tuple[float, float]),
    ("ml", float | None),
    ("map", float | None),
]
_ARM = [
    *_ESTIMATE,
    *((name, float) for name in ("beta", "p_best", "expected_loss")),
    ("n", _Count),
    ("share", _Share),
    ("pending", int),
]


class Alert(Struct, gc=False):
    """Every alert has these fields, whatever its type."""

    model: str
    key: str | tuple[str, ...] | None
    time: _Time
    n: _Count
    type: _Text


class _Move(Struct):
    before: float
    after: float


class _RateDrift(_Move):
    direction: str
    arm: str | None = None


class _MixDrift(Struct):
    categories: dict[str, _Move]


_CROSSING = defstruct("Crossing", [("probability", float)])
_ALERT_TYPES: dict[str, Any] = {
    "drift": _RateDrift,
    "new_category": defstruct("NewCategory", [("category", str)]),
    "threshold": _CROSSING,
    "recovered": _CROSSING,
    "winner": defstruct("Winner", [("arm", str)]),
}


class Alerts:
    """Recognises the alerts of some models, even of a type that only a later release knows."""

    def __init__(self, models: Iterable[Model]) -> None:
        self._key_types = {model.name: _key_type(model) for model in models}

    def read(self, message: bytes) -> Alert | None:
        """Return the alert's common fields, or None for a foreign message."""
        try:
            fields = _decode_whole(message)
            alert = msgspec.convert(fields, Alert)
            if alert.model not in self._key_types:
                return None
            msgspec.convert(alert.key, self._key_types[alert.model])
            of_mix = alert.type == "drift" and "categories" in fields
            msgspec.convert(fields, _MixDrift if of_mix else _ALERT_TYPES.get(alert.type, Any))
        except MALFORMED:
            return None
        return alert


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
    struct: Any = partial(defstruct, "Record", forbid_unknown_fields=exact, gc=False)
    kind, estimate, arm = cast(AnySettings, model.settings).kind, struct(_ESTIMATE), struct(_ARM)
    common = [
        ("model", Literal[model.name]),
        ("key", _key_type(model)),
        ("kind", Literal[kind]),
        ("n", _Count),
        ("time", _Time),
    ]
    own: dict[str, list[Any]] = {
        "binary": [*_ESTIMATE, ("beta", float), ("pending", int, 0)],
        "categorical": [
            ("categories", dict[str, estimate]),  # type: ignore[valid-type]
            ("unseen", estimate | UnsetType, UNSET),
        ],
        "bandit": [
            ("prior", tuple[float, float]),
            ("winner", str | None),
            ("uncounted", _Count),
            ("arms", dict[str, arm]),  # type: ignore[valid-type]
        ],
    }
    return struct(common + own[kind])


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
