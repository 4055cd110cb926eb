"""The state of one model's keys in one shard, as arrays indexed by slot."""

from typing import Any

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns import Array, Ints, bounds_of, grown
from priorflow.stream.columns.index import ABSENT, Index
from priorflow.stream.columns.texts import Records, Texts, concat

UNCAPPED = 2**31


class Cells:
    """The categories or arms of a table's keys. Each pair of a slot and a label is one cell.

    `index` numbers the cells, with the slot as the label's owner, and `rows[cell]` is a cell's
    state. The cells of a slot form a linked list from the newest to the oldest, so a key gains one
    without moving any.
    """

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.index = Index()
        self.rows = np.zeros(0, dtype)
        self.counts = np.zeros(0, np.int64)  # by slot
        self._newest = np.zeros(0, np.int64)  # by slot: the start of a chain through its cells
        self._older = np.zeros(0, np.int64)  # by cell

    @property
    def chains(self) -> tuple[Ints, Ints, Ints]:
        """The linked lists, for kernels: each slot's count and newest cell, each cell's next."""
        return self.counts, self._newest, self._older

    def reserve(self, slots: int) -> None:
        self.counts, self._newest = grown(self.counts, slots), grown(self._newest, slots)

    def add(self, slots: Ints, labels: Texts, cap: int = UNCAPPED) -> Ints:
        """Return the cell of each slot and label, adding new ones.

        A new label gets ABSENT if its key has `cap` cells already.
        """
        first = self.index.size
        cells = self.index.add(labels, slots, self.counts, cap)
        last = self.index.size
        if last > first:
            self.rows, self._older = grown(self.rows, last), grown(self._older, last)
            self.rows["time"][first:last] = NEVER
            _link(self._newest, self._older, self.index.owners, first, last)
        return cells

    def give(self, slots: Ints, labels: Texts) -> None:
        """Add all of these labels to each of these slots."""
        count = len(labels)
        self.add(np.repeat(slots, count), labels.take(np.tile(np.arange(count), len(slots))))

    def of(self, slots: Ints) -> tuple[Ints, Ints]:
        """Return these slots' cells, each slot's oldest first, and the bounds between the slots."""
        bounds = bounds_of(self.counts[slots])
        return _follow(self._newest[slots], self._older, bounds), bounds

    def drop(self, slots: Ints) -> None:
        self.index.remove(self.of(slots)[0])
        self.counts[slots] = 0


class Table:
    """The state of one model's keys in one shard.

    `keys` gives each key a number, its slot. `rows[slot]` is the key's state, in a structured array
    that kernels update in place, and `cells` holds its categories or arms if the kind has any. The
    table also collects what the next commit has to publish: the slots that changed, the keys that
    were forgotten, and the alerts. A removed key's slot stays unused until `compact` numbers all
    the slots afresh.
    """

    def __init__(self, row: np.dtype[Any], cell: np.dtype[Any] | None = None) -> None:
        self.keys, self.count = Index(), 0
        self.rows = np.zeros(0, row)
        self.cells = None if cell is None else Cells(cell)
        self.changed = np.zeros(0, np.bool_)
        """By slot: whether the key is to be published."""
        self.totals: dict[str, float] = {}
        """What the model keeps for all the shard's keys together. It is stored with them."""
        self.alerts: list[tuple[bytes, bytes]] = []
        """The message key and record of each alert that is yet to be published."""
        self._forgotten: list[Texts] = []

    @property
    def live(self) -> Ints:
        """The slots of the keys that have not been removed."""
        return np.flatnonzero(self.keys.owners[: self.keys.size] != ABSENT)

    def slots(self, keys: Texts) -> Ints:
        """Return the slot of each key. A new key gets an empty row."""
        first = self.keys.size
        slots = self.keys.add(keys)
        last = self.keys.size
        if last > first:
            self.count += last - first
            self.rows, self.changed = grown(self.rows, last), grown(self.changed, last)
            self.rows["time"][first:last] = NEVER
            if self.cells:
                self.cells.reserve(last)
        return slots

    def remove(self, slots: Ints) -> None:
        self.keys.remove(slots)
        self.count -= len(slots)
        self.changed[slots] = False
        if self.cells:
            self.cells.drop(slots)

    def forget(self, slots: Ints) -> None:
        """Remove keys, and have the next commit write tombstones for them."""
        if len(slots):
            self._forgotten.append(concat(self.keys.texts.take(slots)))
            self.remove(slots)

    def take_alerts(self) -> Records:
        alerts, self.alerts = self.alerts, []
        return Records(Texts.of([key for key, _ in alerts]), Texts.of([each for _, each in alerts]))

    def take_changes(self) -> tuple[list[Texts], Ints]:
        """Return the keys forgotten and the slots changed since the last call, and reset both."""
        forgotten, self._forgotten = self._forgotten, []
        slots = np.flatnonzero(self.changed[: self.keys.size])
        self.changed[slots] = False
        return forgotten, slots

    def compact(self) -> None:
        """Free the memory of removed keys and cells, once they are the majority. Slots change."""
        live, keys, rows, changed, cells = self.live, self.keys, self.rows, self.changed, self.cells
        if keys.size <= 2 * len(live) and not (cells and cells.index.size > 2 * cells.counts.sum()):
            return
        self.keys, self.rows, self.changed = Index(), rows[live], changed[live]
        slots = self.keys.add(keys.texts.take(live))
        if cells:
            kept, bounds = cells.of(live)
            self.cells = Cells(cells.rows.dtype)
            self.cells.reserve(len(live))
            moved = self.cells.add(np.repeat(slots, np.diff(bounds)), cells.index.texts.take(kept))
            self.cells.rows[moved] = cells.rows[kept]


@kernel
def _link(newest: Ints, older: Ints, owners: Array, first: int, last: int) -> None:
    for cell in range(first, last):
        older[cell], newest[owners[cell]] = newest[owners[cell]], cell


@kernel
def _follow(newest: Ints, older: Ints, bounds: Ints) -> Ints:
    cells = np.empty(bounds[-1], np.int64)
    for k in range(len(newest)):
        cell = newest[k]
        for at in range(bounds[k + 1] - 1, bounds[k] - 1, -1):
            cells[at], cell = cell, older[cell]
    return cells
