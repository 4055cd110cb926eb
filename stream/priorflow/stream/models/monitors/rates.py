"""This watch is for rates, whether they are a key's or an arm's."""

from typing import Any

import numpy as np
from msgspec import UNSET, UnsetType

from priorflow.estimators.monitors.terms import Outcomes
from priorflow.stream.columns import Array, Floats, Ints
from priorflow.stream.config.models import RateSettings
from priorflow.stream.models.families.rates import Rates
from priorflow.stream.models.monitors.watch import Watch, direction
from priorflow.stream.models.parts import State
from priorflow.stream.models.table import Table
from priorflow.stream.models.update import Update
from priorflow.stream.records import fields
from priorflow.stream.records.alerts import Details, RateDrift
from priorflow.stream.records.schema import Sheet


class RateWatch(Watch):
    def __init__(self, settings: RateSettings, rates: Rates, shards: int) -> None:
        super().__init__(settings, shards)
        self._rates, self.parts = rates, self._watch_parts + self._stream_parts

    def report(self, table: Table, slots: Ints, leaves: Ints, sheet: Sheet) -> None:
        latest = self._latest(table, leaves, leaves)
        latest[:, 3] *= latest[:, 1]
        _put(sheet.leaves, latest)
        if table.has_cells:
            keys = np.repeat(np.arange(len(slots)), np.diff(sheet.leaves.bounds))
            _put(sheet, np.column_stack([np.bincount(keys, each, len(slots)) for each in latest.T]))

    def _state(self, table: Table) -> State:
        return table.leaves

    def _ids(self, table: Table, slots: Ints) -> tuple[Ints, Ints]:
        rows = np.arange(len(slots))
        if not table.has_cells:
            return slots, rows
        arms, bounds = table.cells.of(slots)
        return arms, np.repeat(rows, np.diff(bounds))

    def _outcomes(self, update: Update) -> tuple[Ints | slice, Outcomes]:
        rows, successes, trials = self._rates.outcomes(update.events)
        ids = update.leaves[rows]
        return rows, Outcomes(ids, ids, successes, trials)

    def _drift(self, table: Table, moves: Array, **common: Any) -> Details:
        before, after = moves[["expected", "seen"]][0].tolist()
        return RateDrift(direction=direction(after - before), before=before, after=after, **common)

    def _arm(self, table: Table, id: int) -> str | UnsetType:
        return table.cells.name(id) if table.has_cells else UNSET


def _put(sheet: Sheet, latest: Floats) -> None:
    """Fill in `recent` from rows of trials, their weight, the hits, and the hits expected."""
    present = latest[:, 1] > 0
    recent, latest = Sheet(sheet.names), latest[present]
    recent[fields.RECENT_N] = np.minimum(latest[:, 0], 2.0**62).astype(np.int64)
    recent[fields.RECENT_RATE] = np.clip(latest[:, 2:] / latest[:, 1:2], 0, 1)
    sheet[fields.RECENT] = present, recent
