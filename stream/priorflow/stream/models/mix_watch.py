"""Drift of mixes, and categories that come as a surprise."""

from collections import defaultdict
from typing import Any, cast

import msgspec

from priorflow.estimators.monitors import mix_drift
from priorflow.stream import limits
from priorflow.stream.columns import Ints
from priorflow.stream.models import watch
from priorflow.stream.models.events import Events
from priorflow.stream.models.model import Model
from priorflow.stream.models.table import Cells, Table
from priorflow.stream.models.watch import Alert


def alarms(
    model: Model, table: Table, slots: Ints, which: Ints, events: Events, known: int
) -> list[Alert]:
    """Run the drift detector over the events, and return drift and new-category alerts.

    Event `i` falls in the cell `which[i]`. Cells below `known` existed before these events.
    """
    if not (drift := model.settings.drift):
        return []
    cells, times = cast(Cells, table.cells), events.ints("time")
    with watch.terms(model, drift, table, events.ints("trials"), times, len(slots)) as terms:
        found = mix_drift.detect(
            table.rows, slots, cells.rows, which, cells.chains, events.floats("weight"), times,
            *terms,
        )  # fmt: skip
    alerts: list[Alert] = []
    moves: dict[int, dict[str, Any]] = defaultdict(dict)
    for event, cell, score, before, after, _ in mix_drift.largest_first(found).tolist():
        name = msgspec.json.decode(cells.index.texts[int(cell)])
        if score == mix_drift.NEW_CATEGORY:
            if cell >= known:
                alerts.append(Alert(int(event), "new_category", {"category": name}))
        elif len(moved := moves[int(event)]) < limits.ALERT_CATEGORIES:
            moved[name] = {"before": before, "after": after}
    return alerts + [Alert(event, "drift", {"categories": each}) for event, each in moves.items()]
