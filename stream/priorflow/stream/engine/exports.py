"""Learned state as JSON Lines: for each model a header, then a line for each key."""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Struct, field

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns import Ints
from priorflow.stream.config.types import Bears
from priorflow.stream.engine import blocks
from priorflow.stream.engine.checkpoints import Control
from priorflow.stream.engine.envelope import VERSION, pack
from priorflow.stream.engine.join.joiner import Joiner
from priorflow.stream.engine.model_shard import ModelShard
from priorflow.stream.models import Model
from priorflow.stream.models.parts import State
from priorflow.stream.models.table import Table

Number = int | float | list[int | float]
Fields = dict[str, Number | dict[str, Number]]
"""A row of state: the fields of its first part, and each other part under its name."""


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
    """The model's state fingerprint."""
    positions: list[Position]
    parts: list[str] = field(default_factory=list)
    """The tags of the parts that its keys and cells have, which give each part's version."""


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
    table, meaning = model.table(), model.settings.fingerprint(Bears.STATE)
    parts = [part.tag for part in (*table.state, *table.cells.state)]
    return _ENCODER.encode_lines([Header(VERSION, model.name, meaning, positions, parts)])


def entries(model: Model, table: Table, slots: Ints) -> bytes:
    keys = map(msgspec.json.decode, table.keys.texts.take(slots))
    found = [
        Entry(VERSION, model.name, key, state)
        for key, state in zip(keys, _fields(table.state, slots), strict=True)
    ]
    if table.has_cells:
        cells, bounds = table.cells.of(slots)
        labels = map(msgspec.json.decode, table.cells.index.texts.take(cells))
        owners = np.repeat(np.arange(len(slots)), np.diff(bounds)).tolist()
        for owner, label, state in zip(
            owners, labels, _fields(table.cells.state, cells), strict=True
        ):
            found[owner].cells[label] = state
    return _ENCODER.encode_lines(found)


def lines(held: ModelShard) -> Iterator[bytes]:
    """Yield a model's keys in one shard, and the windows of its join."""
    for slots in held.learner.slices(held.table.live):
        yield entries(held.model, held.table, slots)
    for windows in (stage.windows for stage in held.stages if isinstance(stage, Joiner)):
        stored, horizon = (
            windows.log.stored(windows.log.first, windows.log.size),
            windows.checkpoint.horizon,
        )
        for columns in blocks.encode(stored) if stored else ():
            yield _ENCODER.encode_lines(
                [Remembered(VERSION, held.model.name, horizon, pack(columns)[0])]
            )


def _fields(state: State, ids: Ints) -> list[Fields]:
    """Return these rows by field. A later part is left out of the rows in which it is blank."""
    found: list[Any] = [{} for _ in ids]
    for number, (part, rows) in enumerate(state.take(ids).items()):
        names = part.dtype.names or ()
        kept = np.flatnonzero((rows != part.blank) | (number == 0))
        for row, *values in zip(kept, *(rows[name][kept].tolist() for name in names), strict=True):
            fields = dict(zip(names, values, strict=True))
            found[row].update({part.name: fields} if number else fields)
    return found
