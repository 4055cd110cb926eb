"""The parts of drift detection that all kinds share: detectors' settings, alerts and resets."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.monitors import overdispersion
from priorflow.estimators.monitors.rate_drift import MIN_RUN_LENGTH
from priorflow.stream.columns import Array, Floats, Ints
from priorflow.stream.config.alerts import DriftSettings
from priorflow.stream.events.times import SECOND
from priorflow.stream.models.events import Events
from priorflow.stream.models.model import Model
from priorflow.stream.models.table import Table

_TRAFFIC = ("recent_trials", "recent_span", "newest_time")


class Alert(NamedTuple):
    """An alert that is yet to be published. `event` is the row of the event that raised it."""

    event: int
    kind: str
    fields: dict[str, Any]


class Terms(NamedTuple):
    """The settings that `rate_drift.detect` and `mix_drift.detect` take after the events.

    `run_length` has, for each event, the mean number of trials between false alarms. `min_effect`
    is the setting of that name. `pool` has the sums from which the overdispersion of the shard's
    keys is estimated.
    """

    run_length: Floats
    min_effect: float
    pool: Floats
    least: float = 1.0
    """The lowest score that the detector reports. At 1 it reports alarms, and no warnings."""


def events_of(alerts: list[Alert], kind: str) -> Ints:
    return np.array([alert.event for alert in alerts if alert.kind == kind], np.int64)


def publish(model: Model, table: Table, slots: Ints, events: Events, alerts: list[Alert]) -> None:
    """Queue the alerts in the table in the order of their events, each with its key's `n` by then.

    The events must have been added to the table already.
    """
    if not alerts:
        return
    trials = events.ints("trials")
    own, stops = _grouped(slots, np.array([alert.event for alert in alerts]))
    counted = np.cumsum(trials[own] if len(trials) else np.ones(len(own), np.int64))
    later = np.zeros(len(slots), np.int64)
    later[own] = counted[stops - 1] - counted
    for event, kind, fields in sorted(alerts, key=lambda alert: alert.event):
        n = int(table.rows["n"][slots[event]] - later[event])
        model.alert(table, slots[event], events.time_of(event), n, kind, **fields)


def resets(model: Model, alerts: list[Alert]) -> Ints:
    """Return the rows of the events before which `drift.reset` drops the evidence."""
    drift = model.settings.drift
    return events_of(alerts if drift and drift.reset else [], "drift")


def stretches(ids: Ints, events: Events, cuts: Ints) -> Iterator[tuple[Ints, Ints, Events]]:
    """Split events into turns, so that the caller can reset state just before each of `cuts`.

    `cuts` are row numbers of events, and `ids` has the row of state that each event updates. A cut
    starts a new turn for its own id only. Each turn is yielded as the numbers of its cuts, the
    numbers of all its events, and those events.
    """
    if not len(cuts):
        yield cuts, np.arange(len(ids)), events
        return
    is_cut, turns = np.zeros(len(ids), np.bool_), np.zeros(len(ids), np.int64)
    is_cut[cuts] = True
    own, _ = _grouped(ids, cuts)
    so_far = np.concatenate([[0], np.cumsum(is_cut[own])])
    turns[own] = so_far[1:] - so_far[np.searchsorted(ids[own], ids[own])]
    order = np.argsort(turns, kind="stable")
    for part in np.split(order, np.searchsorted(turns[order], np.arange(turns.max()) + 1)):
        yield part[is_cut[part]], part, events.take(part)


def _grouped(ids: Ints, chosen: Ints) -> tuple[Ints, Ints]:
    """Return the events that share an id with a chosen one, sorted by id.

    The second result has, for each of them, where the events of its id end.
    """
    own = np.flatnonzero(np.isin(ids, ids[chosen]))
    own = own[np.argsort(ids[own], kind="stable")]
    return own, np.searchsorted(ids[own], ids[own], side="right")


@contextmanager
def terms(
    model: Model, drift: DriftSettings, table: Table, trials: Array, times: Ints, count: int
) -> Iterator[Terms]:
    """Yield the detector's `Terms` for `count` events, then store the updated pool in the table."""
    names, every = (*overdispersion.POOL_FIELDS, *_TRAFFIC), drift.false_alarm_every
    totals = np.array([table.totals.get(name, 0.0) for name in names])
    pool, traffic = np.split(totals, [len(overdispersion.POOL_FIELDS)])
    if every.seconds and len(times):
        least = float(every.trials or MIN_RUN_LENGTH)
        run_length = _run_lengths(
            traffic, trials, times, every.seconds * SECOND, model.shards, least
        )
    else:
        # A duration says nothing about events that have no times.
        run_length = np.full(count, float(every.trials or DriftSettings().false_alarm_every.trials))
    yield Terms(run_length, float(drift.min_effect), pool)
    table.totals.update(zip(names, totals.tolist(), strict=True))


@kernel
def _run_lengths(
    traffic: Floats, trials: Ints, times: Ints, duration: float, shards: int, least: float
) -> Floats:
    """Estimate, at each event, the trials that the whole model gets in `duration`.

    The pace is this shard's over about the last `duration`, times the number of shards. A busy
    shard overestimates it and is that much stricter, so the shards' false alarms add up to the rate
    that was asked for.
    """
    count, span, newest = traffic[0], traffic[1], traffic[2]
    run_lengths = np.empty(len(times))
    for i in range(len(times)):
        if count == 0:
            newest = times[i]
        elif times[i] > newest:
            span, newest = span + (times[i] - newest), times[i]
            if span > 2 * duration:
                count, span = count * duration / span, duration
        count += trials[i] if len(trials) else 1
        run_lengths[i] = max(count * shards * duration / max(span, min(duration, SECOND)), least)
    traffic[0], traffic[1], traffic[2] = count, span, newest
    return run_lengths
