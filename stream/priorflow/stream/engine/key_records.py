"""The state record of a key has a section for each of its parts, and for each of its cells'."""

import numpy as np

from priorflow.stream.columns import Array, Ints
from priorflow.stream.columns.index import ABSENT, last_of_each
from priorflow.stream.columns.texts import Records, Texts, concat
from priorflow.stream.engine import format1, sections
from priorflow.stream.engine.blocks import datable
from priorflow.stream.engine.envelope import VERSION, Unreadable, seal, too_new, unseal
from priorflow.stream.engine.sections import NAMES, Section
from priorflow.stream.models import Model
from priorflow.stream.models.parts import Part, State, blank
from priorflow.stream.models.table import Table


def dump(table: Table, slots: Ints) -> Texts:
    written = _written(table.state, slots, np.arange(len(slots) + 1))
    if table.has_cells:
        cells, bounds = table.cells.of(slots)
        written.append(sections.write(NAMES, table.cells.index.texts.take(cells), bounds))
        written += _written(table.cells.state, cells, bounds)
    return seal(*written)


def load(model: Model, table: Table, records: Records) -> None:
    """Replace the state of these keys. The last record of a key holds; a null one removes it."""
    gone = records.values.null
    unseal(records.values.take(~gone))  # A record that is superseded has to be sound too.
    latest = last_of_each(records.keys)
    removed = table.keys.find(records.keys.take(latest[gone[latest]]))
    table.remove(removed[removed != ABSENT])
    keys, values = records.take(latest[~gone[latest]])
    slots, bodies = table.slots(keys), values.trim(1, 4)
    old = values.data[values.starts] < VERSION
    if old.any():
        _fill(table, slots[old], format1.sections(bodies.take(old), model.settings))
    _fill(table, slots[~old], sections.read(bodies.take(~old)))


def part_of(tag: str) -> tuple[Part, np.dtype[np.void]]:
    """Return the part that a stored tag names, and the layout of that version of it."""
    name, _, version = tag.partition("/")
    try:
        return Part.KNOWN[name], Part.KNOWN[name].layouts[int(version)]
    except KeyError, ValueError:
        raise too_new(f"the part {tag!r:.60}") from None


def _written(state: State, ids: Ints, bounds: Ints) -> list[Texts]:
    return [
        sections.write(part.tag, state.texts(part, ids), bounds, part.blank.tobytes())
        for part in state
        if not part.sparse or state.places(part, ids).any()
    ]


def _fill(table: Table, slots: Ints, found: list[Section]) -> None:
    """Put sections into the table. It drops those of a component that has been switched off."""
    none = Section(NAMES, slots[:0], Texts.nulls(0))
    _, holders, names = next((each for each in found if each.tag == NAMES), none)
    table.state.clear_rows(slots)
    cells = slots[:0]
    if table.has_cells:
        table.cells.drop(slots)
        cells = table.cells.add(slots[holders], names)
    for tag, owners, items in (each for each in found if each.tag != NAMES):
        part, layout = part_of(tag)
        if heirs := [each for each in table.state if part in each.sources]:
            if not (np.diff(owners) > 0).all():
                raise Unreadable
            rows = _rows(items, layout)
            table.state.put(slots[owners], {each: each.upgraded(rows) for each in heirs})
        elif heirs := [each for each in table.cells.state if part in each.sources]:
            own = np.isin(holders, owners, kind="table")
            if not np.array_equal(holders[own], owners):
                raise Unreadable
            rows = _rows(items, layout)
            table.cells.state.put(cells[own], {each: each.upgraded(rows) for each in heirs})


def _rows(items: Texts, layout: np.dtype[np.void]) -> Array:
    sizes, width = items.sizes, layout.itemsize
    if (sizes > width).any():
        raise Unreadable
    rows = concat(items, Texts(blank(layout), sizes, np.full(len(sizes), width))).data.view(layout)
    if "time" in (layout.names or ()) and not datable(rows["time"]):
        raise Unreadable
    return rows
