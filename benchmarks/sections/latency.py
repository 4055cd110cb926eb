"""The time from an event to a committed posterior that counts it, under steady traffic."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.events import CHUNK, labels
from benchmarks.feed import Input
from benchmarks.plan import Plan, Row
from benchmarks.systems import SYSTEMS
from benchmarks.trial import LIVE_COMMIT_MS, Trial, trial
from benchmarks.workloads import PARTITIONS, UNKEYED

RATE = 50_000
BATCH = 20  # what each partition gets in about 5 ms, a producer's default linger

# Events never come round again, so that each probe is sent once.
_WORKLOAD = replace(UNKEYED, batch_sizes=(BATCH,), probe_every=101, max_events=10**12)
_REQUEST = BATCH * PARTITIONS


def latency(plan: Plan) -> Iterator[Row]:
    source = Input(_WORKLOAD)
    chunks = math.ceil(10 * plan.scale * RATE / CHUNK)
    for name in plan.choose_systems(["priorflow", "streams"], able=SYSTEMS):
        with trial(plan.cluster, SYSTEMS[name], source, LIVE_COMMIT_MS) as running:
            running.warm_up(seconds=3, scale=plan.scale)
            _play(running, math.ceil(chunks / 2))  # small commits take other paths than a backlog
            runs = [_play(running, chunks) for _ in range(plan.runs)]
        yield Row(f"{RATE:,} unkeyed events a second", running.system.title, runs)


def _play(running: Trial, count: int) -> dict[str, float]:
    cluster, chunks = running.cluster, running.feed.take(count)
    requests = [request for chunk in chunks for request in chunk.requests]
    # A request is due when its last event happens. Latency counts from then, however late it goes.
    last_events = np.minimum(np.arange(_REQUEST, CHUNK + _REQUEST, _REQUEST), CHUNK)
    due = np.add.outer(np.arange(count) * CHUNK, last_events) / RATE
    probes: dict[str, float] = {}
    for chunk, times in zip(chunks, due, strict=True):
        items = chunk.events.columns["item"]
        rows = np.flatnonzero(items >= _WORKLOAD.items)
        keys = labels(_WORKLOAD, "item", items[rows]).to_pylist()
        probes.update(zip(keys, times[rows // _REQUEST], strict=True))

    delays, sent = [], 0
    with cluster.reader(running.published) as reader:
        reader.poll(0.5)  # lets it connect
        start = time.perf_counter()
        while probes:
            now = time.perf_counter() - start
            if now > due.max() + 60:
                raise running.worker.failure(f"never published {len(probes)} probes")
            ready = int(np.searchsorted(due.ravel(), now))
            running.feed.send(requests[sent:ready])
            sent = ready
            messages = reader.consume(500, timeout=0.002)
            arrival = time.perf_counter() - start
            for _, key in map(running.system.subject, messages):
                if key in probes:
                    delays.append(1000 * (arrival - probes.pop(key)))
    running.feed.send(requests[sent:])
    running.await_published(running.feed.settled_ends())
    median, p99 = np.percentile(delays, [50, 99]).tolist()
    return {"probes": len(delays), "p50_ms": median, "p99_ms": p99, "max_ms": float(max(delays))}
