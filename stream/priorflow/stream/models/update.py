"""An update is a batch of events, with the place in a table that each of them changes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from priorflow.stream.columns import Array, Ints
from priorflow.stream.models.events import TRIALS, Events
from priorflow.stream.models.table import Table


@dataclass
class Update:
    table: Table
    events: Events
    slots: Ints
    """Each event's key."""
    leaves: Ints
    """Each event's row in `table.leaves`: its cell, or its key again where keys have no cells."""
    known_cells: int = 0
    """The cells below this one existed before these events."""

    def __len__(self) -> int:
        return len(self.slots)

    def take(self, rows: Array | slice) -> Update:
        events, slots, leaves = self.events.take(rows), self.slots[rows], self.leaves[rows]
        return replace(self, events=events, slots=slots, leaves=leaves)

    def stretches(self, cuts: Ints, in_order: bool) -> Iterator[tuple[Update | None, Ints, Update]]:
        """Split the events into turns, so that the caller can reset a key just before each cut.

        `cuts` are rows of events, and each starts a new turn for its own key only, or for all
        keys if they must stay `in_order`. A turn is
        yielded as its cuts if it has any, the rows of all its events, and those events.
        """
        if not len(cuts):
            yield None, np.arange(len(self)), self
            return
        is_cut, turns = np.zeros(len(self), np.bool_), np.zeros(len(self), np.int64)
        is_cut[cuts] = True
        own = self._sharing_a_key(cuts)
        so_far = np.concatenate([[0], np.cumsum(is_cut[own])])
        turns[own] = so_far[1:] - so_far[np.searchsorted(self.slots[own], self.slots[own])]
        turns = np.cumsum(is_cut) if in_order else turns
        order = np.argsort(turns, kind="stable")
        for rows in np.split(order, np.searchsorted(turns[order], np.arange(turns.max()) + 1)):
            yield self.take(rows[is_cut[rows]]) or None, rows, self.take(rows)

    def counts_at(self, rows: Ints) -> Ints:
        """Return the `n` that each of these events left its key with, once all are in the table."""
        trials, own = self.events[TRIALS], self._sharing_a_key(rows)
        counted = np.cumsum(trials[own] if len(trials) else np.ones(len(own), np.int64))
        stops = np.searchsorted(self.slots[own], self.slots[own], side="right")
        later = np.zeros(len(self), np.int64)
        later[own] = counted[stops - 1] - counted
        return np.asarray(self.table.rows["n"][self.slots[rows]] - later[rows])

    def _sharing_a_key(self, rows: Ints) -> Ints:
        """Return the events that have the same key as one of these, sorted by slot."""
        own = np.flatnonzero(np.isin(self.slots, self.slots[rows]))
        return own[np.argsort(self.slots[own], kind="stable")]
