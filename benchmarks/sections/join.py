"""Impressions joined with late clicks: speed beside Kafka Streams, and memory for open windows."""

import contextlib
import itertools
import math
import socket
import tempfile
import time
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from benchmarks import expected, wire
from benchmarks.cluster import Cluster
from benchmarks.events import CHUNK, Events, concatenate, labels, make_chunk
from benchmarks.plan import Plan, Row
from benchmarks.processes import Program, cpu_seconds, started
from benchmarks.systems import SYSTEMS, Job, Join, System
from benchmarks.trial import BACKLOG_COMMIT_MS
from benchmarks.workloads import PARTITIONS, UNKEYED
from priorflow.stream.errors import Failure

WINDOW_SECONDS = 30
_PER_MS = 10  # impressions, so that 300,000 windows are open
_LAST = "last"  # the item of the impressions that close all other windows
_PATIENCE_SECONDS = 900


class Traffic:
    """Both topics are keyed by id. Clicks come up to a window after their impressions."""

    def __init__(self, cluster: Cluster, name: str, chunks: int) -> None:
        self.cluster, self.shown, self.clicks = cluster, f"{name}.shown", f"{name}.clicks"
        self.size, self._begin = chunks * CHUNK, int(time.time() - 3600) * 1000
        self.sent: list[tuple[Events, int]] = [(make_chunk(UNKEYED, n), 1) for n in range(chunks)]
        cluster.create([self.shown, self.clicks])
        for number, (events, _) in enumerate(self.sent):
            serial = number * CHUNK + np.arange(CHUNK)
            texts = {c: labels(UNKEYED, c, events.columns[c]) for c in ("user", "item", "page")}
            fields = [piece for c, text in texts.items() for piece in (f',"{c}":"', text, '"')]
            self._send(self.shown, serial, serial // _PER_MS, fields)
        clicked = np.flatnonzero(np.concatenate([e.columns["clicked"] for e, _ in self.sent]))
        delays = np.random.default_rng(0).integers(WINDOW_SECONDS * 1000, size=len(clicked))
        moments = clicked // _PER_MS + delays
        for part in np.array_split(np.argsort(moments, kind="stable"), chunks):
            self._send(self.clicks, clicked[part], moments[part], [])
        self._extra = self.size
        while self.ends([self.shown, self.clicks]) < self.size + len(clicked):
            time.sleep(0.1)

    def ends(self, topics: list[str]) -> int:
        return sum(self.cluster.ends(topics).values())

    def close_windows(self) -> None:
        """Kafka Streams closes windows only as later events come."""
        serial, self._extra = self._extra + np.arange(PARTITIONS), self._extra + PARTITIONS
        moments = serial // _PER_MS + 3 * WINDOW_SECONDS * 1000
        self._send(self.shown, serial, moments, [f',"item":"{_LAST}"'])

    def _send(self, topic: str, serial: NDArray[Any], ms: NDArray[Any], fields: list[Any]) -> None:
        ids = concatenate("impression-4f9c2a7e-", pa.array(serial + 10**11).cast(pa.string()))
        times = pa.array(self._begin + ms).cast(pa.string())
        values, batches = concatenate('{"ts":', times, ',"id":"', ids, '"', *fields, "}"), []
        for partition in range(PARTITIONS):
            rows = np.flatnonzero(serial % PARTITIONS == partition)
            sizes = np.diff([*range(0, len(rows), 100), len(rows)])
            batches.append(wire.encode_batches(ids.take(rows), values.take(rows), sizes, False))
        with socket.create_connection(self.cluster.endpoint) as connection:
            wire.send(connection, topic, wire.encode_requests(batches))
            connection.shutdown(socket.SHUT_WR)
            connection.recv(1)  # The broker hangs up once it has stored them, in order.


def join(plan: Plan) -> Iterator[Row]:
    # For this job, Streams is far slower on its memory store.
    for system in plan.choose_systems(["priorflow", "streams-rocksdb"], able=SYSTEMS):
        name, size = f"bench-{uuid.uuid4().hex[:8]}", 10e6 if system == "priorflow" else 1.5e6
        try:
            traffic = Traffic(plan.cluster, name, math.ceil(size * plan.scale / CHUNK))
            if system == "priorflow":
                yield _memory(traffic)
            yield _speed(traffic, SYSTEMS[system], plan)
        finally:
            plan.cluster.delete(name)


def _speed(traffic: Traffic, system: System, plan: Plan) -> Row:
    """One long backlog, whose commits after the warm-up are cut into runs."""
    with _running(traffic, system, WINDOW_SECONDS) as (job, worker):
        scan = _scan_seconds(worker) if system is SYSTEMS["priorflow"] else 0
        marks = [mark for mark in _commits(traffic, job, worker) if mark[0] < traffic.size]
        _check(traffic, system, job)
    warm = [m for m in marks if m[1] >= marks[0][1] + system.warm_seconds * plan.scale]
    if len(warm) <= plan.runs:
        raise Failure(f"{system.title} finished within {len(warm)} commits of its warm-up")
    cuts = [warm[(len(warm) - 1) * run // plan.runs] for run in range(plan.runs + 1)]
    runs = [
        {
            "events_per_cpu_second": 1 / ((b[1] - a[1]) / (b[0] - a[0]) + scan / traffic.size),
            "peak_mb": max(m[2] for m in marks),
        }
        for a, b in itertools.pairwise(cuts)
    ]
    return Row(f"a window of {WINDOW_SECONDS} s", system.title, runs)


def _scan_seconds(worker: Program) -> float:
    """Return the CPU that priorflow spends on the backlog's times. Every run bears its share."""
    spent = []
    for words in ("scanning the backlog", "scanned the backlog"):
        while words not in worker.output():
            worker.check_running()
            time.sleep(0.01)
        spent.append(cpu_seconds(worker.process))
    return spent[1] - spent[0]


def _memory(traffic: Traffic) -> Row:
    """With a window of a day, none closes. The base is the worker that has nothing to read."""
    system = SYSTEMS["priorflow"]
    empty = Traffic(traffic.cluster, f"{traffic.shown}.few", chunks=1)
    resident = []
    for each in (empty, traffic):
        with _running(each, system, 86400) as (job, worker):
            _commits(each, job, worker)
            time.sleep(3)
            resident.append(worker.resident_mb())
    each_open = (resident[1] - resident[0]) * 1e6 / (traffic.size - empty.size)
    metrics = {"bytes_per_impression": each_open, "peak_mb": resident[1]}
    return Row(f"{traffic.size:,} open windows", system.title, [metrics])


@contextlib.contextmanager
def _running(traffic: Traffic, system: System, window: int) -> Iterator[tuple[Job, Program]]:
    cluster, name = traffic.cluster, f"bench-{uuid.uuid4().hex[:8]}"
    with tempfile.TemporaryDirectory(prefix="priorflow-bench-") as folder:
        job = Job(name, cluster.address, UNKEYED, BACKLOG_COMMIT_MS, Path(folder))
        job = replace(job, join=Join(traffic.shown, traffic.clicks, window))
        try:
            with started(system.prepare(job, cluster), job.folder) as worker:
                yield job, worker
        finally:
            cluster.delete(name)


def _commits(traffic: Traffic, job: Job, worker: Program) -> list[tuple[int, float, float]]:
    """At each commit: the impressions read, the CPU spent and the memory in use."""
    marks, deadline = [(0, 0.0, 0.0)], time.monotonic() + _PATIENCE_SECONDS
    while marks[-1][0] < traffic.size:
        worker.check_running()
        if time.monotonic() > deadline:
            raise worker.failure(f"did not finish in {_PATIENCE_SECONDS} s")
        committed = traffic.cluster.committed(job.name)
        read = sum(offset for (topic, _), offset in committed.items() if topic == traffic.shown)
        if read > marks[-1][0]:
            marks.append((read, cpu_seconds(worker.process), worker.resident_mb()))
        time.sleep(0.02)
    return marks[1:]


def _check(traffic: Traffic, system: System, job: Job) -> None:
    """The posteriors must come to agree with numpy once all windows have closed."""
    cluster = traffic.cluster
    for tries_left in reversed(range(10)):
        traffic.close_windows()
        time.sleep(4)
        messages = cluster.read_up_to(cluster.ends(system.outputs(job), stable=True))
        records = ((*system.subject(message), message.value()) for message in messages)
        try:
            return expected.check(UNKEYED, traffic.sent, (r for r in records if r[1] != _LAST))
        except Failure:
            if not tries_left:
                raise
    return None
