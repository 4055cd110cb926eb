"""The state record of one key: its row, then for each cell a label's size, the label and a row."""

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.stream.columns import Array, Bytes, Ints
from priorflow.stream.columns.index import ABSENT, last_of_each
from priorflow.stream.columns.texts import Records, Texts, concat
from priorflow.stream.engine.blocks import datable
from priorflow.stream.engine.envelope import Unreadable, seal, unseal
from priorflow.stream.models.table import Table


def dump(table: Table, slots: Ints) -> Texts:
    rows = Texts.rows(table.rows[slots])
    if table.cells is None:
        return seal(rows)
    cells, bounds = table.cells.of(slots)
    labels = table.cells.index.texts.take(cells)
    sizes = Texts.rows(labels.sizes.astype("<u2"))
    tails = concat(sizes, labels, Texts.rows(table.cells.rows[cells])).merged(bounds)
    return seal(concat(rows, tails))


def load(table: Table, records: Records) -> None:
    """Replace the state of these keys. The last record of a key holds; a null one removes it."""
    gone = records.values.null
    unseal(records.values.take(~gone))  # A record that is superseded has to be sound too.
    latest = last_of_each(records.keys)
    removed = table.keys.find(records.keys.take(latest[gone[latest]]))
    table.remove(removed[removed != ABSENT])
    keys, values = records.take(latest[~gone[latest]])
    bodies, width = values.trim(1, 4), table.rows.itemsize
    if ((bodies.sizes < width) if table.cells else (bodies.sizes != width)).any():
        raise Unreadable
    slots = table.slots(keys)
    table.rows[slots] = _rows_at(bodies.data, bodies.starts, table.rows)
    if table.cells:
        cells = table.cells
        found = _cells(bodies.data, bodies.starts + width, bodies.ends, cells.rows.itemsize)
        if (found[:, 0] == ABSENT).any():
            raise Unreadable
        owners, starts, ends = np.ascontiguousarray(found.T)
        cells.drop(slots)
        added = cells.add(slots[owners], Texts(bodies.data, starts, ends))
        cells.rows[added] = _rows_at(bodies.data, ends, cells.rows)


def _rows_at(data: Bytes, starts: Ints, like: Array) -> Array:
    rows = concat(Texts(data, starts, starts + like.itemsize)).data.view(like.dtype)
    if not datable(rows["time"]):
        raise Unreadable
    return rows


@kernel
def _cells(data: Bytes, starts: Ints, ends: Ints, width: int) -> Ints:
    """Return a row for each stored cell: the number of its record, and its label's start and end.

    If a cell overruns its record, the last row has ABSENT for the record.
    """
    found, size = np.empty(((ends - starts).sum() // (width + 2) + 1, 3), np.int64), 0
    for record in range(len(starts)):
        at = starts[record]
        while at < ends[record]:
            end = at + 2
            if end <= ends[record]:
                end += np.int64(data[at]) + 256 * np.int64(data[at + 1])
            whole = end + width <= ends[record]
            found[size, 0], found[size, 1], found[size, 2] = (
                record if whole else ABSENT,
                at + 2,
                end,
            )
            size += 1
            if not whole:
                return found[:size]
            at = end + width
    return found[:size]
