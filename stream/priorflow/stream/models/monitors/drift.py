"""The drift monitors share their settings, and what a shard learns of bursts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.monitors import overdispersion
from priorflow.estimators.monitors.rate_drift import MIN_RUN_LENGTH
from priorflow.stream.columns import Floats, Ints
from priorflow.stream.config.alerts import DriftSettings
from priorflow.stream.events.times import SECOND
from priorflow.stream.models.table import Table

_TRAFFIC = ("recent_trials", "recent_span", "newest_time")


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


@contextmanager
def terms(
    drift: DriftSettings, shards: int, table: Table, trials: Ints, times: Ints, count: int
) -> Iterator[Terms]:
    """Yield the detector's `Terms` for `count` events, then store the updated pool in the table."""
    names, every = (*overdispersion.POOL_FIELDS, *_TRAFFIC), drift.false_alarm_every
    totals = np.array([table.totals.get(name, 0.0) for name in names])
    pool, traffic = np.split(totals, [len(overdispersion.POOL_FIELDS)])
    if every.seconds and len(times):
        least = float(every.trials or MIN_RUN_LENGTH)
        run_length = _run_lengths(traffic, trials, times, every.seconds * SECOND, shards, least)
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
