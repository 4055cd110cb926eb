"""A rate for each key: successes and failures under a Beta prior."""

import numpy as np

from priorflow.estimators import keyed
from priorflow.stream.columns import Ints
from priorflow.stream.columns.index import Index
from priorflow.stream.columns.texts import Texts
from priorflow.stream.config.models import BinarySettings
from priorflow.stream.models import render
from priorflow.stream.models.events import Events
from priorflow.stream.models.rates import RateModel
from priorflow.stream.models.table import Table

_TEMPLATE = b',"alpha":@,"beta":@,' + render.POSTERIOR


class Binary(RateModel):
    settings: BinarySettings

    def table(self) -> Table:
        return Table(self.rate_dtype)

    def _update(self, table: Table, slots: Ints, events: Events) -> None:
        self.add_evidence(table.rows, slots, events)

    def _posteriors(self, table: Table, slots: Ints) -> list[Texts | bytes]:
        if self.settings.join:
            return self._joined(table, slots)
        # Where keys are many, most have a few small counts, so their posteriors repeat.
        evidence = np.column_stack([table.rows[name][slots] for name in ("successes", "failures")])
        distinct = Index()
        which = distinct.add(Texts.rows(evidence))
        successes, failures = np.empty((2, distinct.size))
        successes[which], failures[which] = evidence.T
        alpha, beta = (np.full(distinct.size, part) for part in self.settings.prior)
        summary = keyed.summarise_rates(successes, failures, alpha, beta)
        return [render.fill(_TEMPLATE, summary).take(which), b"}"]

    def _joined(self, table: Table, slots: Ints) -> list[Texts | bytes]:
        pending, waiting = self.waiting(table.rows, slots)
        successes, failures = (table.rows[name][slots] for name in ("successes", "failures"))
        alpha, beta = (np.full(len(slots), part) for part in self.settings.prior)
        summary = keyed.summarise_rates(successes, failures, alpha, beta + waiting)
        return [render.fill(_TEMPLATE, summary), render.fill(b',"pending":@}', pending)]
