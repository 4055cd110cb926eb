"""Drift of rates, whether their rows are keys or arms, and evidence that it may reset."""

from typing import Any

import numpy as np

from priorflow.estimators.distributions import keyed
from priorflow.estimators.monitors import rate_drift
from priorflow.stream.columns import Array, Ints
from priorflow.stream.models import watch
from priorflow.stream.models.events import Events
from priorflow.stream.models.rates import RateModel
from priorflow.stream.models.table import Table
from priorflow.stream.models.watch import Alert

_CLOSED = "closed_"


def fields(model: RateModel) -> list[Any]:
    """Return the dtype fields that a row needs beside its evidence, to be watched for drift."""
    closed = [(_CLOSED + name, keyed.RATE[name]) for name in keyed.RATE.names or ()]
    return [
        *(closed if model.settings.join else ()),
        *(rate_drift.WEIGHTED_FIELDS if model.settings.weight else ()),
        *rate_drift.FIELDS,
    ]


def alarms(model: RateModel, table: Table, rows: Array, ids: Ints, events: Events) -> list[Alert]:
    """Run the drift detector over the events, and return its alerts.

    Event `i` belongs to `rows[ids[i]]`.
    """
    if not (drift := model.settings.drift):
        return []
    successes: Array = events.ints("successes")
    trials: Array = events.ints("trials")
    which, times, weights = None, events.ints("time"), events.floats("weight")
    if model.settings.join:
        which, successes, trials = model.outcomes(events)
        ids, times, weights = ids[which], times[which], weights[which] if len(weights) else weights
    with watch.terms(model, drift, table, trials, times, len(ids)) as terms:
        if model.settings.weight:
            successes, trials = rate_drift.aggregate_weighted(
                rows, ids, successes, trials, weights, times, terms.pool
            )
        found = rate_drift.detect(rows, ids, successes, trials, *terms)
    return [
        Alert(
            int(event if which is None else which[int(event)]),
            "drift",
            {"direction": "up" if after > before else "down", "before": before, "after": after},
        )
        for event, _, _, before, after, _ in found.tolist()
    ]


def closed_rows(rows: Array) -> Array:
    """Return a view of a join's rows whose evidence fields are those of closed windows only."""
    places = dict(rows.dtype.fields or {})
    places |= {name: places.pop(_CLOSED + name) for name in keyed.RATE.names or ()}
    kinds, offsets = zip(*(place[:2] for place in places.values()), strict=True)
    layout = {"names": list(places), "formats": kinds, "offsets": offsets}
    return rows.view(np.dtype({**layout, "itemsize": rows.itemsize}))  # type: ignore[call-overload]


def closed_outcomes(events: Events) -> tuple[Ints, Ints]:
    """Return what each event adds to the successes and trials of closed windows.

    A late reward adds a success and no trial.
    """
    closed, late = events.ints("closed"), events.ints("successes") > events.ints("trials")
    return ((closed == 2) | late).astype(np.int64), np.minimum(closed, 1)


def add_evidence(model: RateModel, rows: Array, ids: Ints, events: Events) -> None:
    model.add_evidence(rows, ids, events)
    if model.settings.join:
        keyed.update_rates(
            closed_rows(rows), ids, *closed_outcomes(events), events.floats("weight"),
            events.ints("time"), model.half_life,
        )  # fmt: skip


def drop_evidence(model: RateModel, rows: Array, ids: Ints) -> None:
    """Reset the evidence in `rows[ids]` after drift.

    A join keeps the successes of open windows, since the failures of that period are yet to come.
    """
    if not len(ids):
        return
    kept: Array | float = 0.0
    if model.settings.join:
        closed = closed_rows(rows)
        model.fade(closed, ids, rows["time"][ids])
        kept = np.maximum(rows["successes"][ids] - closed["successes"][ids], 0)
        closed["successes"][ids] = closed["failures"][ids] = 0
    rows["successes"][ids], rows["failures"][ids] = kept, 0
