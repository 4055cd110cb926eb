"""A rate for each key: successes and failures under a Beta prior."""

import numpy as np

from priorflow.estimators.distributions import keyed
from priorflow.estimators.monitors import thresholds
from priorflow.stream.columns import Array, Ints
from priorflow.stream.columns.index import Index
from priorflow.stream.columns.texts import Texts
from priorflow.stream.config.alerts import ThresholdSettings
from priorflow.stream.config.models import BinarySettings
from priorflow.stream.models import rate_watch, render, watch
from priorflow.stream.models.events import Events
from priorflow.stream.models.rates import RateModel
from priorflow.stream.models.table import Table
from priorflow.stream.models.watch import Alert

_TEMPLATE = b',"alpha":@,"beta":@,' + render.POSTERIOR


class Binary(RateModel):
    settings: BinarySettings

    def table(self) -> Table:
        return Table(
            np.dtype([*self.rate_dtype.descr, *thresholds.FIELDS, *rate_watch.fields(self)])
        )

    def _update(self, table: Table, slots: Ints, events: Events) -> None:
        alerts = rate_watch.alarms(self, table, table.rows, slots, events)
        for cuts, which, part in watch.stretches(slots, events, watch.resets(self, alerts)):
            rate_watch.drop_evidence(self, table.rows, slots[cuts])
            if self.settings.alert:
                alerts += self._add_near_line(table.rows, slots, which, part, self.settings.alert)
            else:
                rate_watch.add_evidence(self, table.rows, slots[which], part)
        watch.publish(self, table, slots, events, alerts)

    def _add_near_line(
        self, rows: Array, slots: Ints, which: Ints, part: Events, line: ThresholdSettings
    ) -> list[Alert]:
        """Add the events' evidence, and return an alert wherever a rate crosses the threshold.

        With a join, the threshold is compared with the evidence of closed windows only.
        """
        outcomes = part.ints("successes"), part.ints("trials")
        if self.settings.join:
            self.add_evidence(rows, slots[which], part)
            rows, outcomes = rate_watch.closed_rows(rows), rate_watch.closed_outcomes(part)
        crossings = thresholds.update_rates(
            rows, slots[which], *outcomes, part.floats("weight"), part.ints("time"), self.half_life,
            self.settings.prior, line.above or line.below or 0.0, line.above is not None,
        )  # fmt: skip
        return [
            Alert(int(which[int(at)]), "threshold" if past else "recovered", {"probability": mean})
            for at, past, mean in crossings.tolist()
        ]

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
