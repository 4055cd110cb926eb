"""Reading an export back. People may have edited it, so every value is checked."""

import codecs
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream import limits
from priorflow.stream.columns import Array, Ints
from priorflow.stream.columns.texts import Texts
from priorflow.stream.engine import blocks, format1, key_records
from priorflow.stream.engine.envelope import Unreadable, check_version, unpack
from priorflow.stream.engine.exports import (
    END,
    End,
    Entry,
    Fields,
    Header,
    Line,
    Position,
    Remembered,
)
from priorflow.stream.engine.fingerprints import differences, misread
from priorflow.stream.engine.join import joiner
from priorflow.stream.errors import Failure
from priorflow.stream.models import Model
from priorflow.stream.models.events import Events
from priorflow.stream.models.parts import Part, State
from priorflow.stream.models.table import Table


class Exported(NamedTuple):
    model: Model
    positions: list[Position]
    tables: list[Table]
    windows: list[tuple[Events, int]]
    """Runs of a join's entries, each with the horizon up to which their windows are closed."""
    layouts: dict[Part, np.dtype[Any]]
    """The layout in which the file has each part."""


class _Versioned(Struct):
    format: int


_RUN = 16384
_AMOUNTS = ("n", "successes", "failures", "evidence", "unseen")
_LINE = msgspec.json.Decoder(Line)


def read(lines: Iterable[bytes], models: dict[str, Model]) -> dict[str, Exported]:
    """Parse a whole export, check it against the config's models, and return it by model."""
    exported: dict[str, Exported] = {}
    run: list[tuple[int, Entry]] = []
    ended = False
    for number, text in enumerate(lines, 1):
        if not (text := text.removeprefix(codecs.BOM_UTF8).strip()):
            continue
        line = _parse(number, text)
        ended = isinstance(line, End)
        if run and not (
            isinstance(line, Entry) and line.model == run[0][1].model and len(run) < _RUN
        ):
            _add(exported[run[0][1].model], run)
            run = []
        if isinstance(line, Header):
            if line.model not in models or line.model in exported:
                raise Failure(
                    f"line {number}: model {line.model!r} is not in the config, or stands twice"
                )
            exported[line.model] = _begin(models[line.model], number, line)
        elif not isinstance(line, End):
            if line.model not in exported:
                raise Failure(f"line {number}: the header line of model {line.model!r} is missing")
            if isinstance(line, Entry):
                if line.format == 1:
                    _upgrade(line, format1.layout(models[line.model].settings))
                run.append((number, line))
            else:
                _remember(exported[line.model], number, line)
    if not ended:
        raise Failure(f"the file was cut short: its last line is not {END.decode().strip()}")
    return exported


def _parse(number: int, text: bytes) -> Line:
    try:
        check_version(msgspec.json.decode(text, type=_Versioned).format)
        line: Line = _LINE.decode(text)
    except Unreadable as error:
        raise Failure(f"line {number} {error.problem}") from None
    except (ValueError, RecursionError) as error:
        raise Failure(f"line {number} is not from `state export`: {error}") from None
    return line


def _begin(model: Model, number: int, line: Header) -> Exported:
    if line.format == 1:
        line.meaning, layout = format1.fingerprint(line.meaning), format1.layout(model.settings)
        line.parts = [f"{name}/1" for name in (*layout.key, *layout.cell)]
    if changed := differences(model, line.meaning):
        raise misread(model, changed)
    try:
        return Exported(model, line.positions, [], [], dict(map(key_records.part_of, line.parts)))
    except Unreadable as error:
        raise Failure(f"line {number} {error.problem}") from None


def _remember(exported: Exported, number: int, line: Remembered) -> None:
    try:
        if not exported.model.settings.join:
            raise Unreadable
        [columns] = unpack(Texts.of([line.columns]), blocks.Columns)
        exported.windows.append((joiner.entries(exported.model, columns), line.horizon))
    except Unreadable as error:
        raise Failure(f"line {number} {error.problem}") from None


def _upgrade(line: Entry, layout: format1.Layout) -> None:
    line.state = format1.nested(line.state, layout.key)
    line.cells = {name: format1.nested(cell, layout.cell) for name, cell in line.cells.items()}


def _add(exported: Exported, run: list[tuple[int, Entry]]) -> None:
    try:
        exported.tables.append(_table(exported, [entry for _, entry in run]))
    except ValueError as error:
        if len(run) == 1:
            raise Failure(f"line {run[0][0]}: {error}") from None
        for half in (run[: len(run) // 2], run[len(run) // 2 :]):  # to find the line
            _add(exported, half)


def _table(exported: Exported, lines: list[Entry]) -> Table:
    model, table = exported.model, exported.model.table()
    slots = table.slots(Texts.of([_key(model, line.key) for line in lines]))
    if table.keys.size < len(lines):
        # `_add` then splits the run and adds the halves in turn, so the last line wins.
        raise ValueError("a key stands twice")
    _put(table.state, slots, [line.state for line in lines], exported.layouts)
    counts = [len(line.cells) for line in lines]
    if max(counts, default=0) > (limits.CATEGORIES if table.has_cells else 0):
        raise ValueError("a key has too many cells")
    if table.has_cells:
        labels = [_label(name, limits.CATEGORY_BYTES) for line in lines for name in line.cells]
        cells = table.cells.add(np.repeat(slots, counts), Texts.of(labels))
        states = [state for line in lines for state in line.cells.values()]
        _put(table.cells.state, cells, states, exported.layouts)
    return table


def _put(state: State, ids: Ints, rows: list[Fields], layouts: dict[Part, np.dtype[Any]]) -> None:
    """Put exported rows into the state. It drops the parts of components that are switched off."""
    first, *others = state
    known = {part.name for part in layouts} - {first.name}
    flat = [{name: row[name] for name in row if name not in known} for row in rows]
    state.put(ids, {first: first.upgraded(_rows(flat, layouts.get(first, first.dtype)))})
    for part in others:
        for source in filter(layouts.__contains__, part.sources):
            having = [at for at, row in enumerate(rows) if source.name in row]
            given = _rows([rows[at][source.name] for at in having], layouts[source])
            state.put(ids[having], {part: part.upgraded(given)})


def _rows(states: list[Any], dtype: np.dtype[Any]) -> Array:
    rows, names = np.zeros(len(states), dtype), dtype.names or ()
    if any(not isinstance(state, dict) or state.keys() != set(names) for state in states):
        raise ValueError(f"the state of this kind has the fields {', '.join(names)}")
    for name in names if states else ():
        values = np.array([state[name] for state in states])
        if values.shape != rows[name].shape or not _fits(values, rows[name].dtype):
            raise ValueError(f"{name} is not a number of the right kind and size")
        if name in _AMOUNTS and (values < 0).any():
            raise ValueError(f"{name} is below 0")
        if name == "time" and not blocks.datable(values):
            raise ValueError("time is not in microseconds since 1970")
        rows[name] = values
    return rows


def _fits(values: Array, dtype: np.dtype[Any]) -> bool:
    if dtype.kind == "f":
        return values.dtype.kind in "if" and bool((abs(values) <= np.finfo(dtype).max / 2).all())
    low, high = max(np.iinfo(dtype).min, NEVER), min(np.iinfo(dtype).max, -NEVER)
    return values.dtype.kind == "i" and bool(((values >= low) & (values <= high)).all())


def _key(model: Model, key: str | list[str] | None) -> bytes:
    wanted = model.settings.key
    if type(key) is not type(wanted) or (isinstance(key, list) and len(key) != len(wanted or ())):
        raise ValueError("a key does not have the form that the model's `key` gives")
    for part in [key] if isinstance(key, str) else key or ():
        _label(part, limits.KEY_BYTES)
    return msgspec.json.encode(key)


def _label(text: str, limit: int) -> bytes:
    encoded = msgspec.json.encode(text)
    if not 0 < len(encoded) - 2 <= limit:
        raise ValueError(f"a key or category is empty, or longer than {limit:,} bytes")
    return encoded
