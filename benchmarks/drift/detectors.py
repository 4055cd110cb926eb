"""Each detector as a function from a stream to the events at which it alarms."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.drift.streams import Stream
from priorflow.estimators.monitors import mix_drift, overdispersion, rate_drift

Detector = Callable[[Stream], Iterator[int]]


def priorflow(stream: Stream, run_length: float = 1e6) -> Iterator[int]:
    size, kinds = len(stream.values), stream.kinds
    keys = stream.keys if len(stream.keys) else np.zeros(size, np.int64)
    count = keys.max() + 1
    settings = np.full(size, run_length), 0.05, np.zeros(len(overdispersion.POOL_FIELDS)), 1.0
    if kinds:
        cells = np.arange(count * kinds)
        found = mix_drift.detect(
            np.zeros(count, mix_drift.KEY_FIELDS), keys,
            np.zeros(len(cells), mix_drift.CATEGORY_FIELDS), keys * kinds + stream.values,
            (np.full(count, kinds), cells[kinds - 1 :: kinds].copy(), cells - 1),
            stream.trials.astype(float), np.arange(size) // kinds, *settings,
        )  # fmt: skip
    else:
        rows = np.zeros(count, rate_drift.FIELDS)
        found = rate_drift.detect(rows, keys, stream.values, stream.trials, *settings)
    alarms = found[found[:, rate_drift.SCORE] >= 1, rate_drift.EVENT]
    return iter(np.unique(alarms).astype(int).tolist())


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
