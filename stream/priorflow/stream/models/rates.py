"""What the kinds that count successes share, with or without a join.

A join sends signed evidence: `successes`, `trials`, `pending` and `waiting` are changes, so that
a late reward is a success with no trial, which takes a failure back. `closed` is 1 or 2 where a
window has closed, on a failure or a success.
"""

import math
from typing import Any

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions import formulas, keyed
from priorflow.stream.columns import Array, Floats, Ints
from priorflow.stream.config.models import RateSettings
from priorflow.stream.events.reading import Reading
from priorflow.stream.models.events import Events
from priorflow.stream.models.model import Model

SIGNED = ("successes", "trials", "pending", "waiting", "closed")
# `waiting` is faded to its own time, `aged`, and so takes no part in other updates.
_JOINED = np.dtype([*keyed.RATE.descr, ("pending", "<i8"), ("waiting", "<f8"), ("aged", "<i8")])


class RateModel(Model):
    """The base of the models that count successes and failures: for a key, or for each arm."""

    NUMBERS = frozenset({"successes"})
    settings: RateSettings

    def __init__(self, name: str, settings: Any, shards: int) -> None:
        super().__init__(name, settings, shards)
        self.rate_dtype = _JOINED if settings.join else keyed.RATE
        if settings.trials:
            self.columns[1].add("trials")
        if settings.join:
            self.columns[1].update(SIGNED)

    def add_evidence(self, rows: Array, ids: Ints, events: Events) -> None:
        """Add event `i` to `rows[ids[i]]`."""
        times = events.ints("time")
        keyed.update_rates(
            rows, ids, events.ints("successes"), events.ints("trials"), events.floats("weight"),
            times, self.half_life,
        )  # fmt: skip
        if self.settings.join:
            _wait(
                rows, ids, events.ints("pending"), events.floats("waiting"), times, self.half_life
            )

    def outcomes(self, events: Events) -> tuple[Ints, Ints, Ints]:
        """Return the rows of the events that are outcomes, and their successes and trials.

        With a join, only a window that closes is an outcome. A success becomes evidence sooner than
        a failure, so in the order of the evidence a surge of traffic would look like a rising rate.
        """
        if self.settings.join:
            closed = events.ints("closed")
            rows = np.flatnonzero(closed)
            return rows, closed[rows] - 1, np.ones(len(rows), np.int64)
        trials = events.ints("trials") if self.settings.trials else np.ones(len(events), np.int64)
        return np.arange(len(events)), events.ints("successes"), trials

    def fade(self, rows: Array, ids: Ints, times: Ints) -> None:
        """Fade the evidence in `rows[ids]` up to these times."""
        nothing = np.zeros(len(ids), np.int64)
        keyed.update_rates(rows, ids, nothing, nothing, np.zeros(0), times, self.half_life)

    def waiting(self, rows: Array, ids: Ints) -> tuple[Ints, Floats]:
        """Return each row's count of pending impressions, and their weight as failures by now."""
        if not self.settings.join:
            return np.zeros(len(ids), np.int64), np.zeros(len(ids))
        return rows["pending"][ids], _faded(rows, ids, self.half_life)

    def _read_outcomes(self, reading: Reading, events: Events) -> None:
        value, trials = self.settings.value, self.settings.trials
        if value is None:
            return  # The outcome comes through the join.
        if trials is None:
            events.numbers["successes"] = reading.outcomes(value, self.settings.success)
            return
        successes, count = reading.successes_in(value, trials)
        events.numbers.update(successes=successes, trials=count)


@kernel
def _wait(
    rows: Array, ids: Ints, pending: Ints, waiting: Floats, times: Ints, half_life: float
) -> None:
    for i in range(len(ids)):
        row = rows[ids[i]]
        aged = max(row["aged"], times[i]) if row["pending"] else times[i]
        weight = row["waiting"] + waiting[i]
        if half_life != math.inf:
            old = formulas.decay(max(aged - row["aged"], 0), half_life)
            weight = row["waiting"] * old + waiting[i] * formulas.decay(aged - times[i], half_life)
        # Rounding, or a key that was reset while its windows were open, must leave nothing below 0.
        row["pending"] = max(row["pending"] + pending[i], 0)
        row["waiting"], row["aged"] = weight if row["pending"] else 0.0, aged
        row["failures"] = max(row["failures"], 0.0)


@kernel
def _faded(rows: Array, ids: Ints, half_life: float) -> Floats:
    out = np.empty(len(ids))
    for i in range(len(ids)):
        row = rows[ids[i]]
        age = max(row["time"] - row["aged"], 0)
        out[i] = max(row["waiting"], 0.0) * formulas.decay(age, half_life)
    return out
