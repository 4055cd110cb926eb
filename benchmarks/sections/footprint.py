"""What a priorflow worker holds and spends as keys pile up, in a long backlog, and at rest."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from benchmarks.events import CHUNK, labels
from benchmarks.feed import Input
from benchmarks.plan import Plan, Row
from benchmarks.processes import cpu_seconds
from benchmarks.systems import SYSTEMS
from benchmarks.trial import trial
from benchmarks.workloads import KEYED

_PRIORFLOW = SYSTEMS["priorflow"]


def keys(plan: Plan) -> Iterator[Row]:
    """One worker, and one event for each new key. Growth is linear if the steps cost alike."""
    # In chunks, after a first one that takes the fixed costs.
    steps = [math.ceil(millions * 1e6 * plan.scale / CHUNK) for millions in (1, 1, 3, 5)]
    total = (1 + sum(steps)) * CHUNK
    workload = replace(KEYED, items=total, max_events=total, draw="in turn")
    rows = []
    with trial(plan.cluster, _PRIORFLOW, Input(workload)) as running:
        running.drain(1)
        base, added = running.worker.resident_mb(), 0
        for chunks in steps:
            drain = running.drain(chunks)
            added += drain.events
            names = labels(workload, "item", np.arange(CHUNK, CHUNK + added))
            text = pc.mean(pc.binary_length(names)).as_py()
            metrics = {
                "bytes_per_key": (drain.resident_mb[-1] - base) * 1e6 / added - text,
                "cpu_ns_per_new_key": 1e9 * drain.cpu_seconds / drain.events,
                "resident_mb": drain.resident_mb[-1],
                "peak_mb": max(drain.resident_mb),
            }
            rows.append(Row(f"{added:,} keys", _PRIORFLOW.title, [metrics]))
    yield from rows


def backlog(plan: Plan) -> Iterator[Row]:
    chunks = math.ceil(30e6 * plan.scale / CHUNK)
    with trial(plan.cluster, _PRIORFLOW, Input(KEYED)) as running:
        running.drain(1)
        drain = running.drain(chunks)
    quarters = [part for part in np.array_split(drain.resident_mb, 4) if len(part)]
    for number, samples in enumerate(quarters, 1):
        case = f"{drain.events:,} events, quarter {number}"
        yield Row(case, _PRIORFLOW.title, [{"peak_mb": float(samples.max())}])


def idle(plan: Plan) -> Iterator[Row]:
    seconds, runs = 5 * plan.scale, []
    with trial(plan.cluster, _PRIORFLOW, Input(KEYED)) as running:
        running.drain(1)
        for _ in range(plan.runs):
            before = cpu_seconds(running.worker.process)
            time.sleep(seconds)
            running.worker.check_running()
            spent = cpu_seconds(running.worker.process) - before
            runs.append({"core_percent": 100 * spent / seconds})
    yield Row("no input", _PRIORFLOW.title, runs)
