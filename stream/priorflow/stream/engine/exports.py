"""Learned state as JSON Lines: for each model a header, then a line for each key."""

from collections.abc import Iterator
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Struct, field

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns import Array, Ints
from priorflow.stream.engine import blocks
from priorflow.stream.engine.checkpoints import Control
from priorflow.stream.engine.envelope import VERSION, pack
from priorflow.stream.engine.join.windows import Windows
from priorflow.stream.models import Model
from priorflow.stream.models.table import Table

Fields = dict[str, int | float | list[float]]


class Position(Struct):
    """An input partition's offset. The export has all the events before it, and no others."""

    topic: str
    topic_id: str
    partition: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    offset: Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class Header(Struct, tag="model", forbid_unknown_fields=True):
    format: int
    model: str
    meaning: dict[str, int]
    positions: list[Position]


class Entry(Struct, tag="key", forbid_unknown_fields=True, omit_defaults=True):
    format: int
    model: str
    key: str | list[str] | None
    state: Fields
    cells: dict[str, Fields] = field(default_factory=dict)


class Remembered(Struct, tag="windows", forbid_unknown_fields=True):
    """Impressions and rewards that a join holds, encoded like the columns of a block."""

    format: int
    model: str
    horizon: Annotated[int, msgspec.Meta(ge=NEVER, le=-NEVER)]
    columns: bytes


class End(Struct, tag="end", forbid_unknown_fields=True):
    """The last line, by which a file that was cut short is told from a whole one."""

    format: int


Line = Header | Entry | Remembered | End


_ENCODER = msgspec.json.Encoder()
END = _ENCODER.encode_lines([End(VERSION)])


def header(model: Model, control: Control) -> bytes:
    positions = [
        Position(place.topic, progress.topic_id, place.partition, progress.offset)
        for place, progress in sorted(control.current(model).items())
    ]
    meaning = model.fingerprint | {"time_format": model.time_format}
    return _ENCODER.encode_lines([Header(VERSION, model.name, meaning, positions)])


def entries(model: Model, table: Table, slots: Ints) -> bytes:
    keys = map(msgspec.json.decode, table.keys.texts.take(slots))
    lines = [
        Entry(VERSION, model.name, key, state)
        for key, state in zip(keys, _fields(table.rows[slots]), strict=True)
    ]
    if table.cells:
        cells, bounds = table.cells.of(slots)
        labels = map(msgspec.json.decode, table.cells.index.texts.take(cells))
        owners = np.repeat(np.arange(len(slots)), np.diff(bounds)).tolist()
        for owner, label, state in zip(
            owners, labels, _fields(table.cells.rows[cells]), strict=True
        ):
            lines[owner].cells[label] = state
    return _ENCODER.encode_lines(lines)


def windows(model: Model, held: Windows) -> Iterator[bytes]:
    log, horizon = held.log, held.checkpoint.horizon
    stored = log.stored(log.first, log.size)
    for columns in blocks.encode(stored) if stored else ():
        yield _ENCODER.encode_lines([Remembered(VERSION, model.name, horizon, pack(columns)[0])])


def _fields(rows: Array) -> Iterator[Fields]:
    names = rows.dtype.names or ()
    for values in zip(*(rows[name].tolist() for name in names), strict=True):
        yield dict(zip(names, values, strict=True))
