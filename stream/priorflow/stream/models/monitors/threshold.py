"""This monitor tells when a rate is almost surely past a line, and when it is back."""

from priorflow.estimators.monitors import thresholds
from priorflow.stream.config.alerts import ThresholdSettings
from priorflow.stream.models.component import Alert, Component
from priorflow.stream.models.events import TIME, WEIGHT
from priorflow.stream.models.families.rates import Rates
from priorflow.stream.models.parts import Part
from priorflow.stream.models.update import Update
from priorflow.stream.records.alerts import Recovered, Threshold

SIDE = Part("threshold", thresholds.FIELDS)


class ThresholdMonitor(Component):
    parts = (SIDE,)

    def __init__(self, line: ThresholdSettings, rates: Rates, prior: tuple[float, float]) -> None:
        self._rates, self._prior = rates, prior
        self._line = line.above or line.below or 0.0, line.above is not None

    def learn(self, update: Update) -> list[Alert]:
        """Follow the settled evidence event by event, and put it back for the family to add."""
        state, events, rates = update.table.leaves, update.events, self._rates
        settled = state[rates.settled]
        whole_rows = settled.view(f"V{settled.itemsize}")  # numpy would copy field by field.
        before = whole_rows[update.leaves]
        crossings = thresholds.update_rates(
            settled, state[SIDE], update.leaves, *rates.settling(events), events[WEIGHT],
            events[TIME], rates.half_life, self._prior, *self._line,
        )  # fmt: skip
        whole_rows[update.leaves] = before
        return [
            Alert(int(event), (Threshold if past else Recovered)(probability=mean))
            for event, past, mean in crossings.tolist()
        ]
