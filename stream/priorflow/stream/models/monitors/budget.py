"""This module turns `false_alarm_every` into trials, at the pace that a model's events have."""

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.monitors.terms import Outcomes
from priorflow.estimators.monitors.windows import MIN_RUN_LENGTH
from priorflow.stream.columns import Floats, Ints
from priorflow.stream.config.alerts import RunLength
from priorflow.stream.events.times import SECOND

TRAFFIC = ("recent_trials", "recent_span", "newest_time")
"""A shard keeps these totals, from which the pace follows."""


def run_lengths(every: RunLength, shards: int, traffic: Floats, outcomes: Outcomes) -> Floats:
    """Return the mean number of trials between false alarms, as of each event."""
    if not (every.seconds and len(outcomes.times)):
        return np.full(len(outcomes.ids), float(every.trials))
    duration = every.seconds * SECOND
    return _run_lengths(traffic, outcomes.trials, outcomes.times, duration, shards, MIN_RUN_LENGTH)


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
