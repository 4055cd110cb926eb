"""A rate counts successes and failures under a Beta prior: for a key, or for each of its arms."""

from typing import NamedTuple

import numpy as np

from priorflow.estimators.distributions import keyed
from priorflow.stream.columns import Floats, Ints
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

EVIDENCE = Numbers(
    Field("evidence", fields.Pair, "The weight of the successes, and of the failures."),
    Field("waiting", float, "The weight that pending trials have as failures."),
)
PRIOR = Numbers(Field("prior", fields.Pair, "Alpha and beta before any evidence."))
"""A prior source gives each rate on a sheet these, from which `Rates.derive` goes on."""


class Outcomes(NamedTuple):
    """The outcomes among some events. A column is empty where the events lack it."""

    rows: Ints | slice
    successes: Ints
    trials: Ints


class Rates(Component):
    """The Beta-Bernoulli family, whose evidence may fade and be weighted."""

    parts: tuple[Part, ...] = (RATE,)
    settled = RATE
    """The part with the evidence of those trials whose outcome is final."""

    def __init__(self, settings: RateSettings) -> None:
        self.half_life = settings.half_life_micros
        self.restarts = bool(settings.drift and settings.drift.reset)

    def outcomes(self, events: Events) -> Outcomes:
        """Return the outcomes that monitors and policies go by."""
        return Outcomes(slice(None), events[SUCCESSES], events[TRIALS])

    def settling(self, events: Events) -> tuple[Ints, Ints]:
        """Return what each event adds to the successes and the trials of the part `settled`."""
        return events[SUCCESSES], events[TRIALS]

    def restart(self, changes: Update) -> None:
        rates = changes.table.leaves[RATE]
        rates["successes"][changes.leaves] = rates["failures"][changes.leaves] = 0

    def learn(self, update: Update) -> list[Alert]:
        self._add(update, RATE, update.events[SUCCESSES], update.events[TRIALS])
        return []

    def report(self, table: Table, slots: Ints, leaves: Ints, sheet: Sheet) -> None:
        rates = table.leaves[RATE]
        if sheet.cells is not None:
            times = np.repeat(table.rows["time"][slots], np.diff(sheet.cells.bounds))
            self._fade(table, RATE, leaves, times)
            sheet.cells[fields.N] = rates["n"][leaves]
        evidence = sheet.leaves[EVIDENCE] = np.zeros((len(leaves), 3))
        evidence[:, 0], evidence[:, 1] = rates["successes"][leaves], rates["failures"][leaves]

    def derive(self, sheet: Sheet) -> None:
        # Where keys are many, most have a few small counts, so their posteriors repeat.
        given: Floats = np.hstack([sheet.leaves[EVIDENCE], sheet.leaves[PRIOR]])
        distinct = Index()
        which = distinct.add(Texts.rows(given))
        examples = np.empty(distinct.size, np.int64)
        examples[which] = np.arange(len(which))
        successes, failures, waiting, alpha, beta = given[examples].T.copy()
        summary = keyed.summarise_rates(successes, failures, alpha, beta + waiting)
        sheet.leaves[fields.RATE] = Repeated(summary, which)

    def _add(self, update: Update, part: Part, successes: Ints, trials: Ints) -> None:
        rows, weights, times = update.table.leaves[part], update.events[WEIGHT], update.events[TIME]
        keyed.update_rates(rows, update.leaves, successes, trials, weights, times, self.half_life)

    def _fade(self, table: Table, part: Part, leaves: Ints, times: Ints) -> None:
        none = np.zeros(len(leaves), np.int64)
        rows = table.leaves[part]
        keyed.update_rates(rows, leaves, none, none, np.zeros(0), times, self.half_life)
