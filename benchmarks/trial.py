"""One worker of one system on fresh topics: warmed up, given backlogs, and checked at the end."""

import contextlib
import math
import re
import tempfile
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks import expected
from benchmarks.cluster import Cluster, Offsets
from benchmarks.events import CHUNK
from benchmarks.feed import Feed, Input
from benchmarks.processes import Program, cpu_seconds, started
from benchmarks.systems import Job, System

BACKLOG_COMMIT_MS = 1000
LIVE_COMMIT_MS = 100
PATIENCE_SECONDS = 180

# The topics that a job writes and then reads: priorflow's, Kafka Streams' and Quix Streams'.
_HOP = re.compile(r"\.shuffle$|-repartition$|^repartition__")


@dataclass(frozen=True)
class Drain:
    """What it took to get from a whole backlog to its last committed posterior."""

    events: int
    payload_bytes: int
    seconds: float
    cpu_seconds: float
    broker_cpu_seconds: float
    resident_mb: list[float]

    def metrics(self) -> dict[str, float]:
        return {
            "events": self.events,
            "seconds": self.seconds,
            "events_per_cpu_second": self.events / self.cpu_seconds,
            "events_per_second": self.events / self.seconds,
            "cpu_ns_per_byte": 1e9 * self.cpu_seconds / self.payload_bytes,
            "broker_ns_per_event": 1e9 * self.broker_cpu_seconds / self.events,
            "peak_mb": max(self.resident_mb),
        }


@dataclass
class Trial:
    cluster: Cluster
    system: System
    job: Job
    feed: Feed
    worker: Program
    # The ends of the output topics when the worker was last found to have finished.
    published: Offsets

    def warm_up(self, seconds: float, scale: float) -> int:
        """Warm the worker, and give the number of chunks that will keep it busy for `seconds`."""
        workload = self.job.workload
        self.drain(1)  # start-up, which says nothing about speed
        chunks, spent, events = 2, 0.0, 0
        # Twice as many events as keys, so that most of the state is there.
        while spent < self.system.warm_seconds * scale or events < 2 * workload.items * scale:
            drain = self.drain(chunks)
            spent, events = spent + drain.cpu_seconds, events + drain.events
            wanted = math.ceil(chunks * seconds * scale / drain.cpu_seconds)
            chunks = min(wanted, workload.max_events // CHUNK)
        return chunks

    def drain(self, chunks: int) -> Drain:
        backlog = self.feed.take(chunks)
        with self.feed.withheld(backlog) as ends:
            self.worker.check_running()
            start, worker, broker = self._clocks()
        resident = self.await_published(ends)
        end, worker_after, broker_after = self._clocks()
        size = sum(chunk.payload_bytes for chunk in backlog)
        costs = (end - start, worker_after - worker, broker_after - broker)
        return Drain(chunks * CHUNK, size, *costs, resident)

    def await_published(self, ends: Offsets) -> list[float]:
        """Wait until the input before `ends` is published. Gives the memory in use on the way."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        resident = []
        while True:
            self.worker.check_running()
            resident.append(self.worker.resident_mb())
            if self._has_finished(ends):
                self.published = self.cluster.ends(self.system.outputs(self.job))
                return resident
            if time.monotonic() > deadline:
                raise self.worker.failure(f"did not finish in {PATIENCE_SECONDS} s")
            time.sleep(0.05)

    def _has_finished(self, ends: Offsets) -> bool:
        """Judged by offsets, since reading the output would take a core from the worker.

        The final check reads only what was out by then, so a verdict that came early fails it.
        """
        committed = self.cluster.committed(self.job.name)
        if any(committed.get(where, 0) < end for where, end in ends.items()):
            return False
        topics = self.cluster.topics(self.job.name)
        hops = [topic for topic in topics if _HOP.search(topic)]
        stable = self.cluster.ends(hops, stable=True)
        # With no transaction open, the last offset is a marker, which a reader need not pass.
        return all(
            stable[where] == end and committed.get(where, 0) >= end - 1
            for where, end in self.cluster.ends(hops).items()
        )

    def _clocks(self) -> tuple[float, float, float]:
        worker, broker = self.worker.process, self.cluster.process
        return time.perf_counter(), cpu_seconds(worker), cpu_seconds(broker)


@contextlib.contextmanager
def trial(
    cluster: Cluster, system: System, source: Input, commit_ms: int = BACKLOG_COMMIT_MS
) -> Iterator[Trial]:
    """Leaving the block raises `Failure` unless every posterior agrees with numpy."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="priorflow-bench-")))
        name = f"bench-{uuid.uuid4().hex[:8]}"
        job = Job(name, cluster.address, source.workload, commit_ms, folder)
        cluster.create([job.topic])
        stack.callback(cluster.delete, name)
        feed = stack.enter_context(Feed(cluster, job.topic, source))
        with started(system.prepare(job, cluster), folder) as worker:
            running = Trial(cluster, system, job, feed, worker, published={})
            yield running
        messages = cluster.read_up_to(running.published)
        records = ((*system.subject(message), message.value()) for message in messages)
        expected.check(source.workload, feed.sent(), records)
