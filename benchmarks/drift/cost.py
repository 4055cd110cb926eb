"""What drift detection adds to the way from JSON events to published records, less Kafka's part."""

import time
from collections.abc import Iterator

import msgspec
import numpy as np

from benchmarks.drift import streams
from priorflow.stream.columns.texts import Texts
from priorflow.stream.config import parse
from priorflow.stream.embedded.service import Embedded

BATCH, BATCHES, REPEATS = 200_000, 4, 3
WORKLOADS = {
    "binary, 1,000 keys": ("binary", 1000, (0.95, 0.05)),
    "binary, 100,000 keys": ("binary", 100_000, (0.95, 0.05)),
    "20 categories, 100 keys": ("categorical", 100, streams.WIDE),
}


def measure() -> Iterator[tuple[str, float, float]]:
    """Nanoseconds an event with drift off and on: the least of alternating runs."""
    for name, (kind, keys, shares) in WORKLOADS.items():
        random, batches = np.random.default_rng(0), []
        for _ in range(BATCHES):
            values = streams.mix(shares, random, BATCH).values.tolist()
            pairs = zip(random.integers(0, keys, BATCH).tolist(), values, strict=True)
            events = [{"key": f"item-{key}", "value": value} for key, value in pairs]
            batches.append(Texts.split(msgspec.json.Encoder().encode_lines(events)))
        runs = [[_run(kind, drift, batches) for drift in (False, True)] for _ in range(REPEATS)]
        off, on = np.min(runs, axis=0).mean(axis=1)
        yield name, off, on


def _run(kind: str, drift: bool, batches: list[Texts]) -> list[float]:
    model = {"kind": kind, "topic": "t", "key": "key", "value": "value", "drift": drift}
    service, costs = Embedded(parse({"name": "cost", "models": {"m": model}})), []
    for batch in batches:
        began = time.process_time_ns()
        service.send("t", batch)
        service.learn()
        for _ in service.posteriors():
            pass
        costs.append((time.process_time_ns() - began) / BATCH)
    return costs
