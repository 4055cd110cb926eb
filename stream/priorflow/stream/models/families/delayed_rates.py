"""A delayed rate learns from a join, whose outcomes come some time after their trials.

The join sends signed evidence: `successes`, `trials`, `pending` and `waiting` are changes, so a
late reward is a success with no trial, which takes a failure back. `closed` is 1 or 2 where a
window has closed, on a failure or a success.
"""

import math

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions import formulas, keyed
from priorflow.stream.columns import Array, Floats, Ints
from priorflow.stream.columns.index import ABSENT
from priorflow.stream.models.component import Alert
from priorflow.stream.models.events import SUCCESSES, TIME, TRIALS, Events, Layout, Number
from priorflow.stream.models.families.rates import COUNT, RATE, Outcomes, Rates
from priorflow.stream.models.parts import Part
from priorflow.stream.models.table import Table
from priorflow.stream.models.update import Update
from priorflow.stream.records import fields
from priorflow.stream.records.schema import Sheet

PENDING, WAITING, CLOSED = Number("pending"), Number("waiting", np.float64), Number("closed")

# `waiting` is faded to its own time, `aged`, and so takes no part in other updates.
OPEN_WINDOWS = Part("open", [("pending", "<i8"), ("waiting", "<f8"), ("aged", "<i8")])
CLOSED_WINDOWS = Part("closed", keyed.RATE)


class DelayedRates(Rates):
    """Rates in which a success counts at once, and a pending trial in part as a failure.

    A success becomes evidence sooner than a failure, so in the order of the evidence a surge of
    traffic would look like a rising rate. Monitors and policies therefore see closed windows only.
    """

    parts = (RATE, COUNT, OPEN_WINDOWS, CLOSED_WINDOWS)
    settled = CLOSED_WINDOWS
    layout = Layout.of(SUCCESSES, TRIALS, PENDING, WAITING, CLOSED)

    def outcomes(self, events: Events) -> Outcomes:
        closed = events[CLOSED]
        rows = np.flatnonzero(closed)
        return Outcomes(rows, closed[rows] - 1, np.ones(len(rows), np.int64))

    def settling(self, events: Events) -> tuple[Ints, Ints]:
        closed, late = events[CLOSED], events[SUCCESSES] > events[TRIALS]
        return ((closed == 2) | late).astype(np.int64), np.minimum(closed, 1)

    def restart(self, changes: Update) -> None:
        """Keep the successes of open windows, since the failures of that period are yet to come."""
        table, ids = changes.table, changes.leaves
        rates, closed = table.leaves[RATE], table.leaves[CLOSED_WINDOWS]
        self._fade(table, CLOSED_WINDOWS, ids, rates["time"][ids])
        kept = np.maximum(rates["successes"][ids] - closed["successes"][ids], 0)
        closed["successes"][ids] = closed["failures"][ids] = rates["failures"][ids] = 0
        rates["successes"][ids] = kept

    def learn(self, update: Update) -> list[Alert]:
        state, events = update.table.leaves, update.events
        super().learn(update)
        self._add(update, CLOSED_WINDOWS, *self.settling(events))
        changes = events[PENDING], events[WAITING], events[TIME]
        _wait(state[RATE], state[OPEN_WINDOWS], update.leaves, *changes, self.half_life)
        return []

    def report(self, table: Table, slots: Ints, leaves: Ints, sheet: Sheet) -> None:
        super().report(table, slots, leaves, sheet)
        sheet.leaves[fields.PENDING] = table.leaves[OPEN_WINDOWS]["pending"][leaves]

    def evidence(self, table: Table, leaves: Ints) -> Floats:
        windows, times = table.leaves[OPEN_WINDOWS][leaves], table.leaves[RATE]["time"][leaves]
        evidence = super().evidence(table, leaves)
        evidence[:, 1] += _faded(windows, times, self.half_life)
        return evidence

    def pending(self, table: Table) -> int:
        index = table.cells.index if table.has_cells else table.keys
        live = index.owners[: index.size] != ABSENT
        return int(table.leaves[OPEN_WINDOWS]["pending"][: index.size].sum(where=live))


@kernel
def _wait(
    rates: Array, windows: Array, ids: Ints, pending: Ints, waiting: Floats, times: Ints,
    half_life: float,
) -> None:  # fmt: skip
    for i in range(len(ids)):
        row = windows[ids[i]]
        aged = max(row["aged"], times[i]) if row["pending"] else times[i]
        weight = row["waiting"] + waiting[i]
        if half_life != math.inf:
            old = formulas.decay(max(aged - row["aged"], 0), half_life)
            weight = row["waiting"] * old + waiting[i] * formulas.decay(aged - times[i], half_life)
        # Rounding, or a key that was reset while its windows were open, must leave nothing below 0.
        row["pending"] = max(row["pending"] + pending[i], 0)
        row["waiting"], row["aged"] = weight if row["pending"] else 0.0, aged
        rates[ids[i]]["failures"] = max(rates[ids[i]]["failures"], 0.0)


@kernel
def _faded(windows: Array, times: Ints, half_life: float) -> Floats:
    out = np.empty(len(windows))
    for i in range(len(windows)):
        age = max(times[i] - windows[i]["aged"], 0)
        out[i] = max(windows[i]["waiting"], 0.0) * formulas.decay(age, half_life)
    return out
