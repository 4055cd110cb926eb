"""A delayed rate learns from a join, whose outcomes come some time after their trials.

The join sends signed evidence: `successes`, `trials`, `pending` and `waiting` are changes, so a
late reward is a success with no trial, which takes a failure back. `closed` is 1 or 2 where a
window has closed, on a failure or a success. `doubt` is the part of `waiting` that rests on a guess
at the delays. A success that closes has a `pace`: the part of its window that was left when it
came, where USUAL_PACE stands for the model's mean.
"""

import math
from typing import Any

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.delays import credence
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
DOUBT, PACE = Number("doubt", np.float64), Number("pace")
USUAL_PACE = 64

_PACES_REMEMBERED = 1000
_PACE_VARIANCE = 0.1  # of one imagined reward, so that the first real ones have an error too

# `waiting` and `doubt` are faded to their own time, `aged`, and so take no part in other updates.
# `lead` and `scatter` are the mean and the variance of `paced` paces, as fractions over the usual.
_OPEN = [("pending", "<i8"), ("waiting", "<f8"), ("aged", "<i8")]
OPEN_WINDOWS = Part(
    "open",
    [*_OPEN, ("doubt", "<f8"), ("paced", "<f4"), ("lead", "<f4"), ("scatter", "<f4")],
    earlier=[_OPEN],
)
CLOSED_WINDOWS = Part("closed", keyed.RATE)


class DelayedRates(Rates):
    """Rates in which a success counts at once, and a pending trial in part as a failure.

    A success becomes evidence sooner than a failure, so in the order of the evidence a surge of
    traffic would look like a rising rate. Monitors and policies therefore see closed windows only.
    """

    parts = (RATE, COUNT, OPEN_WINDOWS, CLOSED_WINDOWS)
    settled = CLOSED_WINDOWS
    layout = Layout.of(SUCCESSES, TRIALS, PENDING, WAITING, DOUBT, CLOSED, PACE)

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
        changes = events[PENDING], events[WAITING], events[DOUBT], events[TIME]
        _wait(state[RATE], state[OPEN_WINDOWS], update.leaves, *changes, self.half_life)
        _pace(state[OPEN_WINDOWS], update.leaves, events[PACE])
        return []

    def report(self, table: Table, slots: Ints, leaves: Ints, sheet: Sheet) -> None:
        super().report(table, slots, leaves, sheet)
        sheet.leaves[fields.PENDING] = table.leaves[OPEN_WINDOWS]["pending"][leaves]

    def evidence(self, table: Table, leaves: Ints) -> Floats:
        """Return each leaf's successes and failures, as of the time of its `RATE`.

        Closed windows count in full. Open ones count for less as far as the weight of the pending
        trials may be wrong: because the delays are not known yet, or the leaf's are not the usual.
        """
        state = table.leaves
        rates, closed, windows = state[RATE], state[CLOSED_WINDOWS], state[OPEN_WINDOWS]
        return _evidence(rates, closed, windows, leaves, self.half_life)

    def pending(self, table: Table) -> int:
        index = table.cells.index if table.has_cells else table.keys
        live = index.owners[: index.size] != ABSENT
        return int(table.leaves[OPEN_WINDOWS]["pending"][: index.size].sum(where=live))


def forget_pending(table: Table) -> None:
    """Clear what the leaves hold of open windows, and keep what they know of their delays."""
    table.leaves[OPEN_WINDOWS][["pending", "waiting", "doubt", "aged"]] = 0


@kernel
def _wait(
    rates: Array, windows: Array, ids: Ints, pending: Ints, waiting: Floats, doubt: Floats,
    times: Ints, half_life: float,
) -> None:  # fmt: skip
    for i in range(len(ids)):
        row = windows[ids[i]]
        aged = max(row["aged"], times[i]) if row["pending"] else times[i]
        old = new = 1.0
        if half_life != math.inf:
            old = formulas.decay(max(aged - row["aged"], 0), half_life)
            new = formulas.decay(aged - times[i], half_life)
        # Rounding, or a key that was reset while its windows were open, must leave nothing below 0.
        row["pending"] = max(row["pending"] + pending[i], 0)
        row["waiting"] = row["waiting"] * old + waiting[i] * new if row["pending"] else 0.0
        row["doubt"] = row["doubt"] * old + doubt[i] * new if row["pending"] else 0.0
        row["aged"] = aged
        rates[ids[i]]["failures"] = max(rates[ids[i]]["failures"], 0.0)


@kernel
def _pace(windows: Array, ids: Ints, paces: Ints) -> None:
    for i in range(len(ids)):
        if paces[i]:
            row = windows[ids[i]]
            count = min(row["paced"] + 1.0, _PACES_REMEMBERED)
            step = paces[i] / USUAL_PACE - 1 - row["lead"]
            row["paced"], row["lead"] = count, row["lead"] + step / count
            row["scatter"] = (1 - 1 / count) * (row["scatter"] + step * step / count)


@kernel
def _pace_error(row: Any) -> float:
    """Return by what fraction the leaf's own delays would change its weights, beyond chance."""
    if row["paced"] < 1:
        return 0.0
    chance = 4 * (row["scatter"] + _PACE_VARIANCE / row["paced"]) / row["paced"]
    lead = math.sqrt(max(row["lead"] ** 2 - chance, 0.0))
    return lead if row["lead"] > 0 else lead / max(1 + row["lead"], 1 / USUAL_PACE)


@kernel
def _evidence(rates: Array, closed: Array, windows: Array, ids: Ints, half_life: float) -> Floats:
    out = np.empty((len(ids), 2))
    for i in range(len(ids)):
        rate, final, row = rates[ids[i]], closed[ids[i]], windows[ids[i]]
        successes, failures = rate["successes"], rate["failures"]
        faded = formulas.decay(max(rate["time"] - row["aged"], 0), half_life)
        waiting = max(row["waiting"], 0.0) * faded
        if waiting > 0:
            doubt = min(max(row["doubt"], 0.0) * faded, waiting)
            since = max(rate["time"] - final["time"], 0)
            settled = min(final["successes"] * formulas.decay(since, half_life), successes)
            early = successes - settled
            # The doubt is the way to a bound, which counts as two standard errors.
            unknown = doubt / (early + waiting - doubt) / 2
            error = math.hypot(unknown, _pace_error(row) * waiting / (early + waiting))
            # A slow leaf lacks the very successes that would show how much is at stake.
            due = (early + waiting) * settled / (settled + failures) if settled > 0 else 0.0
            share = credence(max(early, due), error)
            successes, failures = successes - (1 - share) * early, failures + share * waiting
        out[i, 0], out[i, 1] = successes, failures
    return out
