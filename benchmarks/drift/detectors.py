"""Each detector as a function from a stream to the events at which it alarms."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.drift.streams import NONE, Stream
from priorflow.estimators.monitors import standalone, watch
from priorflow.estimators.monitors.terms import Outcomes, Terms

Detector = Callable[[Stream], Iterator[int]]


def priorflow(stream: Stream, run_length: float = 1e6) -> Iterator[int]:
    """The events at which `RateDrift` or `CategoryDrift` would fire, with one for each key."""
    size, kinds = len(stream.values), stream.kinds
    keys = stream.keys if len(stream.keys) else np.zeros(size, np.int64)
    if not kinds:
        outcomes = Outcomes(keys, keys, stream.values, stream.trials)
    elif len(stream.trials):  # Tallies share a time. These are microseconds apart.
        weights, times = stream.trials.astype(float), np.arange(size) // kinds
        outcomes = Outcomes(keys, keys * kinds + stream.values, NONE, NONE, weights, times)
    else:
        outcomes = Outcomes(keys, keys * kinds + stream.values, NONE, NONE)
    state = standalone.blank(keys.max() + 1, kinds or None)
    outcomes = outcomes._replace(run_lengths=np.full(size, run_length))
    found = watch.detect(lambda _: state, outcomes, Terms(True, 0.05))
    return iter(found["event"][found["change"]].tolist())


def river(make: Callable[[], Any], stream: Stream) -> Iterator[int]:
    """One detector for a rate, or one for each category of a mix."""
    watched = [(make(), value) for value in (range(stream.kinds) if stream.kinds else [1])]
    for event, value in enumerate(stream.values.tolist()):
        alarm = False
        for detector, own in watched:
            detector.update(float(value == own))
            alarm |= detector.drift_detected
        if alarm:
            yield event
