"""A key's categories or arms are its cells. This module decides which ones a key has."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.stream import limits
from priorflow.stream.columns import Array, Ints
from priorflow.stream.columns.index import ABSENT, Index
from priorflow.stream.columns.texts import concat
from priorflow.stream.config.models import BanditSettings
from priorflow.stream.models.component import Component
from priorflow.stream.models.events import TIME, TRIALS
from priorflow.stream.models.parts import Part
from priorflow.stream.models.table import UNCAPPED, Table
from priorflow.stream.models.update import Update
from priorflow.stream.records import fields, render
from priorflow.stream.records.schema import Members, Sheet

log = logging.getLogger(__name__)

TRIAL_COUNTS = Part("trials", [("n", "<i8"), ("time", "<i8"), ("uncounted", "<i8")])
_MOST = 2**62  # A count stops here, short of overflow.


def index_of(names: Sequence[str]) -> Index:
    """Return an index of names from the config, in which the labels of events can be found."""
    index = Index()
    index.add(render.names(names))
    return index


class CellSet(Component):
    """Gives each key a cell for each value of one label column, up to `cap` of them.

    Every key has the `listed` cells from the start. With no `cap`, those are all that a record
    shows: a cell that was taken off the list keeps its state, unpublished. An event that finds no
    room has the cell ABSENT. The cells are published as `members`.

    A key can have more than `most` cells after the cap was lowered or the list was changed. It
    keeps them as long as its records fit the topics, and then sheds those with the least in the
    field `worth` of their first part.
    """

    def __init__(
        self, label: str, members: Members, listed: Sequence[str], cap: int | None, worth: str
    ) -> None:
        self.label, self.members, self.listed = label, members, index_of(listed)
        self._cap, self._worth = cap, worth
        self.most = max(self.listed.size, cap or 0)
        """The most cells that a key can gain under the present settings."""

    def prepare(self, table: Table, slots: Ints) -> None:
        table.cells.give(slots, self.listed.texts)

    def locate(self, update: Update) -> Update:
        """Return the update with each event's cell."""
        cells, labels = update.table.cells, update.events.labels[self.label].spread()
        known = cells.index.size
        found = cells.add(update.slots, labels, self._cap or UNCAPPED)
        return replace(update, leaves=found, known_cells=known)

    def of(self, table: Table, slots: Ints) -> tuple[Ints, Ints]:
        """Return the cells that these keys publish, and the bounds between the keys."""
        cells, bounds = table.cells.of(slots)
        if self._cap is None:
            listed = self.listed.find(table.cells.index.texts.take(cells)) != ABSENT
            cells, bounds = cells[listed], np.append(0, np.cumsum(listed))[bounds]
        return cells, bounds

    def shown(self, table: Table, slots: Ints, sheet: Sheet) -> Ints:
        """Give a sheet the cells that these keys publish, and return those."""
        cells, bounds = self.of(table, slots)
        sheet[self.members] = sheet.cells = Sheet(table.cells.index.texts.take(cells), bounds)
        return cells

    def trim(
        self, table: Table, slots: Ints, room: int, cell_bytes: int
    ) -> Iterator[tuple[Ints, dict[Part, Array]]]:
        """Remove the cells that take a key past `room` bytes. Yield its slot, and their state."""
        cells = table.cells
        for slot in slots[cells.counts[slots] > self.most].reshape(-1, 1):
            own = cells.of(slot)[0]
            names, worth = cells.index.texts.take(own), next(iter(cells.state.values()))
            order = np.lexsort((-worth[self._worth][own], self.listed.find(names) == ABSENT))
            sizes = np.cumsum(names.sizes[order] + cell_bytes)
            fitting = min(int(np.searchsorted(sizes, room, side="right")), limits.CATEGORIES)
            if fitting < len(own):
                log.warning(
                    "a key has outgrown its records, and loses its %d rarest of %d %s",
                    len(own) - fitting, len(own), self.members.name,
                )  # fmt: skip
                kept = np.sort(order[:fitting])
                cells.drop(slot)
                added = cells.add(slot.repeat(fitting), concat(names.take(kept)))
                cells.state.put(added, cells.state.take(own[kept]))
                yield slot, cells.state.take(own[order[fitting:]])


class Arms(CellSet):
    """A bandit's arms. A trial of an arm that finds no room is only counted, as `uncounted`."""

    key_parts = (TRIAL_COUNTS,)

    def __init__(self, settings: BanditSettings) -> None:
        super().__init__("arm", fields.ARMS, settings.arms, settings.max_arms, "n")
        # Arms that are listed later join a key that may be full already.
        self.most = min(settings.max_arms + self.listed.size, limits.CATEGORIES)

    def locate(self, update: Update) -> Update:
        update, events = super().locate(update), update.events
        _count(update.table.rows, update.slots, update.leaves, events[TRIALS], events[TIME])
        kept = update.leaves != ABSENT
        return update if kept.all() else update.take(kept)

    def report(self, table: Table, slots: Ints, leaves: Ints, sheet: Sheet) -> None:
        sheet[fields.UNCOUNTED] = table.rows["uncounted"][slots]
        sheet.leaves[fields.PENDING] = np.zeros(len(leaves), np.int64)


@kernel
def _count(keys: Array, slots: Ints, arms: Ints, trials: Ints, times: Ints) -> None:
    for i in range(len(slots)):
        key, count = keys[slots[i]], trials[i] if len(trials) else 1
        if arms[i] == ABSENT:
            key["uncounted"] = min(key["uncounted"] + count, _MOST)
        else:
            key["n"] = min(key["n"] + count, _MOST)
        if len(times):
            key["time"] = max(key["time"], times[i])
