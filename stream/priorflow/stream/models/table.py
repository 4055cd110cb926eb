"""The state of one model's keys in one shard, as arrays indexed by slot."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns import Array, Ints, bounds_of, grown
from priorflow.stream.columns.index import ABSENT, Index
from priorflow.stream.columns.texts import Records, Texts, concat
from priorflow.stream.models.parts import Part, State

if TYPE_CHECKING:
    from priorflow.stream.models.priors.pool import Pool

UNCAPPED = 2**31


class Cells:
    """The categories or arms of a table's keys. Each pair of a slot and a label is one cell.

    `index` numbers the cells, with the slot as the label's owner, and `state[part][cell]` is a part
    of a cell's state. The cells of a slot form a linked list from the newest to the oldest, so a
    key gains one without moving any.
    """

    def __init__(self, parts: Sequence[Part]) -> None:
        self.index, self.state = Index(), State(parts)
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
            self.state.grow(first, last)
            self._older = grown(self._older, last)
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

    def name(self, cell: int) -> str:
        return msgspec.json.decode(self.index.texts[int(cell)], type=str)

    def drop(self, slots: Ints) -> None:
        self.index.remove(self.of(slots)[0])
        self.counts[slots] = 0


class Table:
    """The state of one model's keys in one shard.

    `keys` gives each key a number, its slot. `state[part][slot]` is a part of the key's state, and
    `cells` holds its categories or arms if there are `cell_parts` for any. The table also
    collects what the next commit has to publish: the slots that changed, the keys that
    were forgotten, and the alerts. A removed key's slot stays unused until `compact` numbers all
    the slots afresh.
    """

    def __init__(self, key_parts: Sequence[Part], cell_parts: Sequence[Part] = ()) -> None:
        self.keys, self.count, self.state = Index(), 0, State(key_parts)
        self.cells = Cells(cell_parts)
        self._first = key_parts[0]
        self.changed = np.zeros(0, np.bool_)
        """By slot: whether the key is to be published."""
        self.totals: dict[str, float] = {}
        """What the model keeps for all the shard's keys together. It is stored with them."""
        self.alerts: list[tuple[bytes, bytes]] = []
        """The message key and record of each alert that is yet to be published."""
        self.backfill_before = NEVER
        """A worker that had kept up would have raised the alerts before this time long ago."""
        self.horizon = NEVER
        """All events before this time have come."""
        self.ordered = True
        """Whether the events in hand come in the order of their times, as monitors need."""
        self._forgotten: list[Texts] = []
        self.pool: Pool
        """What all the shards have said of the model. It is set where that has a prior source."""
        self.shard = 0
        self.exact = False
        """Whether this is a replay's table, which scores every event, and in strict order."""
        self.predictions: Callable[..., None] | None = None
        """The prior source calls this, if it is set, with its estimates from before each event."""

    @property
    def rows(self) -> Array:
        """The keys' first part, which has each one's `n` and `time`."""
        return self.state[self._first]

    @property
    def has_cells(self) -> bool:
        return bool(self.cells.state)

    @property
    def leaves(self) -> State:
        """The state of what has a posterior of its own: the cells, or else the keys."""
        return self.cells.state or self.state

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
            self.state.grow(first, last)
            self.changed = grown(self.changed, last)
            if self.has_cells:
                self.cells.reserve(last)
        return slots

    def remove(self, slots: Ints) -> None:
        self.keys.remove(slots)
        self.count -= len(slots)
        self.changed[slots] = False
        if self.has_cells:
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
        live, keys, cells = self.live, self.keys, self.cells
        if keys.size <= 2 * len(live) and cells.index.size <= 2 * cells.counts.sum():
            return
        self.keys, self.changed = Index(), self.changed[live]
        self.state = self.state.only(live)
        slots = self.keys.add(keys.texts.take(live))
        if self.has_cells:
            kept, bounds = cells.of(live)
            self.cells = Cells(list(cells.state))
            self.cells.reserve(len(live))
            self.cells.add(np.repeat(slots, np.diff(bounds)), cells.index.texts.take(kept))
            self.cells.state = cells.state.only(kept)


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
