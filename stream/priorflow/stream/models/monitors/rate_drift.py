"""This monitor finds changes in rates, whether they are a key's or an arm's."""

import msgspec

from priorflow.estimators.monitors import rate_drift
from priorflow.stream.columns import Array
from priorflow.stream.config.alerts import DriftSettings
from priorflow.stream.models.component import Alert, Component
from priorflow.stream.models.events import TIME, WEIGHT
from priorflow.stream.models.families.rates import Rates
from priorflow.stream.models.monitors.drift import terms
from priorflow.stream.models.parts import Part
from priorflow.stream.models.update import Update
from priorflow.stream.records.alerts import RateDrift

DRIFT, WEIGHED = Part("drift", rate_drift.FIELDS), Part("weighed", rate_drift.WEIGHTED_FIELDS)


class RateDriftMonitor(Component):
    def __init__(self, drift: DriftSettings, rates: Rates, weighted: bool, shards: int) -> None:
        self._drift, self._rates, self._shards = drift, rates, shards
        self.parts = (WEIGHED, DRIFT) if weighted else (DRIFT,)

    def detect(self, update: Update) -> list[Alert]:
        table, events = update.table, update.events
        successes: Array
        trials: Array
        rows, successes, trials = self._rates.outcomes(events)
        ids, times = update.leaves[rows], events[TIME][rows]
        with terms(self._drift, self._shards, table, trials, times, len(ids)) as given:
            if WEIGHED in self.parts:
                weights = events[WEIGHT][rows]
                successes, trials = rate_drift.aggregate_weighted(
                    table.leaves[WEIGHED], ids, successes, trials, weights, times, given.pool
                )
            found = rate_drift.detect(table.leaves[DRIFT], ids, successes, trials, *given)
        alerts = []
        for at, leaf, _, before, after, _ in found.tolist():
            drift = RateDrift(
                direction="up" if after > before else "down", before=before, after=after
            )
            if table.has_cells:
                drift.arm = msgspec.json.decode(table.cells.index.texts[int(leaf)])
            alerts.append(Alert(int(at if isinstance(rows, slice) else rows[int(at)]), drift, True))
        return alerts
