"""What watching for drift is like for every kind: its settings, and where its alarms fall."""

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
    event: int
    kind: str
    fields: dict[str, Any]


class Terms(NamedTuple):
    """A detector's last arguments."""

    run_length: Floats
    min_effect: float
    pool: Floats
    least: float = 1.0
    """Only alarms are wanted, and no warnings."""


def events_of(alerts: list[Alert], kind: str) -> Ints:
    return np.array([alert.event for alert in alerts if alert.kind == kind], np.int64)


def publish(model: Model, table: Table, slots: Ints, events: Events, alerts: list[Alert]) -> None:
    """Raise alerts in the order of their events, which the keys' `n` must include already."""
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
    """The events before which evidence is to be dropped."""
    drift = model.settings.drift
    return events_of(alerts if drift and drift.reset else [], "drift")


def stretches(ids: Ints, events: Events, cuts: Ints) -> Iterator[tuple[Ints, Ints, Events]]:
    """The events in turns, such that no row has events on both sides of a cut in one turn.

    A turn has the numbers of the events that cuts stand before, those of all its events,
    and those events.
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
    """All events with the ids of the chosen ones, by id, and for each where its id's events end."""
    own = np.flatnonzero(np.isin(ids, ids[chosen]))
    own = own[np.argsort(ids[own], kind="stable")]
    return own, np.searchsorted(ids[own], ids[own], side="right")


@contextmanager
def terms(
    model: Model, drift: DriftSettings, table: Table, trials: Array, times: Ints, count: int
) -> Iterator[Terms]:
    """For `count` events. What the detector pools is kept in the table."""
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
    """The trials that the whole model gets in `duration`, at the pace of about the last one.

    Taking each shard for an even part is exact in the sum: a busy shard is that much stricter.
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
