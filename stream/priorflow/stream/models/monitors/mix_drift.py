"""This monitor finds changes in mixes, and categories that come as a surprise."""

from collections import defaultdict

import msgspec

from priorflow.estimators.monitors import mix_drift
from priorflow.stream import limits
from priorflow.stream.config.alerts import DriftSettings
from priorflow.stream.models.component import Alert, Component
from priorflow.stream.models.events import TIME, TRIALS, WEIGHT
from priorflow.stream.models.monitors.drift import terms
from priorflow.stream.models.parts import Part
from priorflow.stream.models.update import Update
from priorflow.stream.records.alerts import MixDrift, Move, NewCategory

MIX_DRIFT = Part("mix-drift", mix_drift.KEY_FIELDS)
CATEGORY_DRIFT = Part("category-drift", mix_drift.CATEGORY_FIELDS)


class MixDriftMonitor(Component):
    key_parts, parts = (MIX_DRIFT,), (CATEGORY_DRIFT,)

    def __init__(self, drift: DriftSettings, shards: int) -> None:
        self._drift, self._shards = drift, shards

    def detect(self, update: Update) -> list[Alert]:
        table, cells, events = update.table, update.table.cells, update.events
        times = events[TIME]
        with terms(self._drift, self._shards, table, events[TRIALS], times, len(update)) as given:
            found = mix_drift.detect(
                table.state[MIX_DRIFT], update.slots, cells.state[CATEGORY_DRIFT], update.leaves,
                cells.chains, events[WEIGHT], times, *given,
            )  # fmt: skip
        alerts: list[Alert] = []
        moves: dict[int, dict[str, Move]] = defaultdict(dict)
        for event, cell, score, before, after, _ in mix_drift.largest_first(found).tolist():
            name = msgspec.json.decode(cells.index.texts[int(cell)])
            if score == mix_drift.NEW_CATEGORY:
                if cell >= update.known_cells:
                    alerts.append(Alert(int(event), NewCategory(name)))
            elif len(moved := moves[int(event)]) < limits.ALERT_CATEGORIES:
                moved[name] = Move(before, after)
        return alerts + [
            Alert(event, MixDrift(categories=each), True) for event, each in moves.items()
        ]
