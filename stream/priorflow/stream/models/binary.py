"""A rate for each key: successes and failures under a Beta prior."""

import numpy as np

from priorflow.estimators import keyed
from priorflow.stream.columns import Ints
from priorflow.stream.columns.index import Index
from priorflow.stream.columns.texts import Texts
from priorflow.stream.config.models import BinarySettings
from priorflow.stream.events.reading import Reading
from priorflow.stream.models import render
from priorflow.stream.models.events import Events
from priorflow.stream.models.model import Model
from priorflow.stream.models.table import Table

_TEMPLATE = b',"alpha":@,"beta":@,' + render.POSTERIOR + b"}"


class Binary(Model):
    NUMBERS = frozenset({"successes"})
    settings: BinarySettings

    def table(self) -> Table:
        return Table(keyed.RATE)

    def _read_outcomes(self, reading: Reading, events: Events) -> None:
        value, trials = self.settings.value, self.settings.trials
        if trials is None:
            events.numbers["successes"] = reading.outcomes(value, self.settings.success)
            return
        successes, count = reading.counts(value), reading.counts(trials)
        reading.refuse(successes > count, value, f'is above field "{trials}"')
        events.numbers.update(successes=successes, trials=count)

    def _update(self, table: Table, slots: Ints, events: Events) -> None:
        keyed.update_rates(
            table.rows, slots, events.ints("successes"), events.ints("trials"),
            events.floats("weight"), events.ints("time"), self.half_life,
        )  # fmt: skip

    def _posteriors(self, table: Table, slots: Ints) -> list[Texts | bytes]:
        # Where keys are many, most have a few small counts, so their posteriors repeat.
        evidence = np.column_stack([table.rows[name][slots] for name in ("successes", "failures")])
        distinct = Index()
        which = distinct.add(Texts.rows(evidence))
        successes, failures = np.empty((2, distinct.size))
        successes[which], failures[which] = evidence.T
        alpha, beta = (np.full(distinct.size, part) for part in self.settings.prior)
        summary = keyed.summarise_rates(successes, failures, alpha, beta)
        return [render.fill(_TEMPLATE, summary).take(which)]
