"""A rate counts successes and failures under a Beta prior: for a key, or for each of its arms."""

from typing import NamedTuple

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions import keyed
from priorflow.stream.columns import Array, Floats, Ints
from priorflow.stream.columns.index import Index
from priorflow.stream.columns.texts import Texts
from priorflow.stream.config.models import RateSettings
from priorflow.stream.models.component import Alert, Component
from priorflow.stream.models.events import SUCCESSES, TIME, TRIALS, WEIGHT, Events
from priorflow.stream.models.parts import Part
from priorflow.stream.models.table import Table
from priorflow.stream.models.update import Update
from priorflow.stream.records import fields
from priorflow.stream.records.schema import Field, Numbers, Repeated, Sheet

RATE = Part("rate", keyed.RATE)
# Nothing fades or resets these. Only a model with `weight` keeps the weighted sums.
COUNT = Part("count", [("n", "<i8"), ("successes", "<i8"), ("weighted", "<f8", (2,))])

ESTIMATE = Numbers(Field("estimate", float, "Alpha and beta of the prior, then of the evidence."))
"""A prior source gives each rate on a sheet this, from which `Rates.derive` goes on."""

_MOST = 2**62


class Outcomes(NamedTuple):
    """The outcomes among some events. A column is empty where the events lack it."""

    rows: Ints | slice
    successes: Ints
    trials: Ints


class Rates(Component):
    """The Beta-Bernoulli family, whose evidence may fade and be weighted."""

    parts: tuple[Part, ...] = (RATE, COUNT)
    settled = RATE
    """The part with the evidence of those trials whose outcome is final."""

    def __init__(self, settings: RateSettings) -> None:
        self.half_life, self._weighted = settings.half_life_micros, bool(settings.weight)
        self.restarts = bool(settings.drift and settings.drift.reset)

    def outcomes(self, events: Events) -> Outcomes:
        """Return the outcomes that monitors and policies go by."""
        return Outcomes(slice(None), events[SUCCESSES], events[TRIALS])

    def settling(self, events: Events) -> tuple[Ints, Ints]:
        """Return what each event adds to the successes and the trials of the part `settled`."""
        return events[SUCCESSES], events[TRIALS]

    def evidence(self, table: Table, leaves: Ints) -> Floats:
        """Return each leaf's successes and failures, as of its own time."""
        return pairs(table.leaves[RATE], leaves)

    def all_time(self, table: Table, leaves: Ints) -> Floats:
        """Return the successes and failures that each leaf would have if nothing had faded."""
        counts = table.leaves[COUNT]
        if self._weighted:
            return np.asarray(counts["weighted"][leaves])
        successes = counts["successes"][leaves]
        return np.column_stack([successes, counts["n"][leaves] - successes]).astype(np.float64)

    def prepare(self, table: Table, slots: Ints) -> None:
        """Count the trials from before `COUNT` was kept, at the rate that the evidence has."""
        leaves = table.cells.of(slots)[0] if table.has_cells else slots
        _catch_up(table.leaves[COUNT], table.leaves[RATE], leaves, self._weighted)

    def restart(self, changes: Update) -> None:
        rates = changes.table.leaves[RATE]
        rates["successes"][changes.leaves] = rates["failures"][changes.leaves] = 0

    def learn(self, update: Update) -> list[Alert]:
        events = update.events
        outcomes = events[SUCCESSES], events[TRIALS]
        self._add(update, RATE, *outcomes)
        _count(update.table.leaves[COUNT], update.leaves, *outcomes, events[WEIGHT])
        return []

    def report(self, table: Table, slots: Ints, leaves: Ints, sheet: Sheet) -> None:
        sheet.leaves[fields.N] = table.leaves[RATE]["n"][leaves]
        sheet.leaves[fields.SUCCESSES] = table.leaves[COUNT]["successes"][leaves]

    def derive(self, sheet: Sheet) -> None:
        # Where keys are many, most have a few small counts, so their posteriors repeat.
        given, distinct = sheet.leaves[ESTIMATE], Index()
        which = distinct.add(Texts.rows(given))
        examples = np.empty(distinct.size, np.int64)
        examples[which] = np.arange(len(which))
        alpha, beta, successes, failures = given[examples].T.copy()
        summary = keyed.summarise_rates(successes, failures, alpha, beta)
        sheet.leaves[fields.RATE] = Repeated(summary, which)
        sheet.leaves[fields.PRIOR] = Repeated(given[examples, :2], which)

    def _add(self, update: Update, part: Part, successes: Ints, trials: Ints) -> None:
        rows, weights, times = update.table.leaves[part], update.events[WEIGHT], update.events[TIME]
        keyed.update_rates(rows, update.leaves, successes, trials, weights, times, self.half_life)

    def _fade(self, table: Table, part: Part, leaves: Ints, times: Ints) -> None:
        none = np.zeros(len(leaves), np.int64)
        rows = table.leaves[part]
        keyed.update_rates(rows, leaves, none, none, np.zeros(0), times, self.half_life)


def pairs(rates: Array, leaves: Ints) -> Floats:
    return np.column_stack([rates["successes"][leaves], rates["failures"][leaves]])


@kernel
def _count(counts: Array, leaves: Ints, successes: Ints, trials: Ints, weights: Floats) -> None:
    for i in range(len(leaves)):
        row, count = counts[leaves[i]], trials[i] if len(trials) else 1
        row["n"] = min(row["n"] + count, _MOST)
        row["successes"] = min(row["successes"] + successes[i], row["n"])
        if len(weights):
            row["weighted"][0] += weights[i] * successes[i]
            row["weighted"][1] = max(row["weighted"][1] + weights[i] * (count - successes[i]), 0.0)


@kernel
def _catch_up(counts: Array, rates: Array, leaves: Ints, weighted: bool) -> None:
    for leaf in leaves:
        row, rate = counts[leaf], rates[leaf]
        if row["n"] != rate["n"]:
            share = rate["successes"] / max(rate["successes"] + rate["failures"], 1e-300)
            row["n"], row["successes"] = rate["n"], min(round(share * rate["n"]), rate["n"])
            if weighted:
                row["weighted"][0], row["weighted"][1] = rate["successes"], rate["failures"]
