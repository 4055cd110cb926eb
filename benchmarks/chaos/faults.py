"""Bursts of faults on three brokers and up to three workers, with a recovery after each."""

import logging
import os
import random
import statistics
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from kafka import KafkaAdminClient, TopicPartition
from kafka.errors import KafkaError

from benchmarks.chaos.models import NAME
from benchmarks.chaos.stage import Figures, Stage, Worker, staged
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.member import SESSION_SECONDS

log = logging.getLogger(__name__)

BURST = 10
# How often each kind comes, against the others.
KINDS = {
    "worker joins": 6,
    "worker leaves": 2,
    "worker killed": 3,
    "worker paused briefly": 3,
    "worker paused past its session": 2,
    "leaders moved": 3,
    "broker killed and restarted": 0.7,
    "broker stopped and restarted": 0.7,
}


class Faults:
    """Each fault starts and returns. What takes longer, a pause or a restart, ends on its own."""

    def __init__(self, stage: Stage, pool: ThreadPoolExecutor, seed: int) -> None:
        self.done: Counter[str] = Counter()
        self._stage, self._pool, self._random = stage, pool, random.Random(seed)
        self._unfinished: list[Future[None]] = []
        self._restart: Future[None] | None = None

    def strike(self) -> None:
        """Of the faults that are possible now, the one furthest behind its share, or nearly."""
        while True:
            self._stage.wait("a worker or a broker to come back", self._possible)
            possible = self._possible()
            kind = min(possible, key=lambda k: self.done[k] / KINDS[k] + self._random.random())
            if possible[kind]() is not False:
                break
        self.done[kind] += 1
        log.info("fault %d: %s", self.done.total(), kind)

    def finished(self) -> bool:
        for future in [future for future in self._unfinished if future.done()]:
            self._unfinished.remove(future)
            future.result()
        return not self._unfinished

    def _possible(self) -> dict[str, Callable[[], object]]:
        crew, brokers = self._stage.crew, self._stage.brokers
        possible: dict[str, Callable[[], object]] = {}
        if len(crew.workers) < 3:
            possible["worker joins"] = crew.start
        # A fault on a worker that is still starting would prove nothing.
        if working := [worker for worker in crew.workers if worker.working]:
            victim, seconds = self._random.choice(working), self._random.uniform(0.5, 3)
            possible["worker paused briefly"] = partial(self._pause, victim, seconds)
            long = partial(self._pause, victim, SESSION_SECONDS + seconds)
            possible["worker paused past its session"] = long
            if len(crew.workers) > 1:
                possible["worker killed"] = partial(crew.kill, victim)
                possible["worker leaves"] = partial(crew.stop, victim)
        if self._restart is None or self._restart.done():
            possible["leaders moved"] = self._move_leaders
            possible["broker killed and restarted"] = partial(self._bounce, brokers.kill_node)
            possible["broker stopped and restarted"] = partial(self._bounce, brokers.stop_node)
        return possible

    def _pause(self, worker: Worker, seconds: float) -> None:
        def wake() -> None:
            time.sleep(seconds)
            worker.pause(False)

        worker.pause(True)
        self._unfinished.append(self._pool.submit(wake))

    def _bounce(self, end: Callable[[int], None]) -> None:
        def restart(node: int) -> None:
            end(node)
            self._stage.brokers.start_node(node)
            # With two of three replicas out of sync, a partition would only be offline.
            deadline = time.monotonic() + 120
            while not self._in_sync():
                if time.monotonic() > deadline:
                    raise Failure(f"broker {node} did not catch up with the others")
                time.sleep(0.3)

        self._restart = self._pool.submit(restart, self._random.randrange(3))
        self._unfinished.append(self._restart)

    def _in_sync(self) -> bool:
        topics = self._stage.admin.list_topics(timeout=60).topics.values()
        return all(len(p.isrs) == 3 for topic in topics for p in topic.partitions.values())

    def _move_leaders(self) -> bool:
        """Of about a third of all partitions, the two coordinators' among them."""
        topics = self._stage.admin.list_topics(timeout=60).topics
        orders = {
            TopicPartition(name, p.id): sorted(
                self._random.sample(p.replicas, 3), key=p.leader.__eq__
            )
            for name, topic in topics.items()
            for p in topic.partitions.values()
            if self._random.random() < 1 / 3
        }
        chosen: dict[str, list[int]] = {}
        for name, number in orders:
            chosen.setdefault(name, []).append(number)
        servers = self._stage.brokers.bootstrap_servers
        try:
            with closing(KafkaAdminClient(bootstrap_servers=servers)) as admin:
                admin.alter_partition_reassignments(orders)
                reply = admin.elect_leaders(0, chosen, raise_errors=False)
        except KafkaError as error:
            log.info("no leader moved: %s", error)
            return False
        results = [p for topic in reply.replica_election_results for p in topic.partition_result]
        return any(result.error_code == 0 for result in results)


def run(folder: Path, seed: int, faults: int, events: int, rate: float, backlog: int) -> Figures:
    # Brokers that restart this often would spend more on the optimising compiler than it saves.
    os.environ["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1"
    began, recoveries, amid_work, amid_backlog = time.monotonic(), [], 0, 0
    with staged(folder, 3, rate, seed, backlog=backlog) as stage, ThreadPoolExecutor(BURST) as pool:
        _compact_often(stage)
        source, gaps = Faults(stage, pool, seed), random.Random(seed)
        while source.done.total() < faults or stage.traffic.sent < events:
            for _ in range(BURST):
                # Waiting longer would spare the rebalances and restores, which need faults too.
                amid_work += _publishes_within(stage, 1.5)
                stage.sleep(gaps.uniform(0, 0.3))
                source.strike()
                amid_backlog += not stage.watch.has_read(backlog)
            recoveries.append(stage.catch_up(time.time()))
            log.info("recovered in %.1f s, at %s events", recoveries[-1], f"{stage.traffic.sent:,}")
        stage.wait("pauses and restarts to end", source.finished)
        stage.catch_up(time.time())
        checked = stage.verify()
    return {
        "faults": f"{source.done.total()}",
        **{f"… {kind}": f"{source.done[kind]}" for kind in KINDS},
        "faults with new posteriors since the one before": f"{amid_work}",
        f"faults while the backlog of {backlog:,} events was read": f"{amid_backlog}",
        f"bursts of {BURST}, after each of which all shards published new events": (
            f"{len(recoveries)}"
        ),
        "time to that, median and longest": (
            f"{statistics.median(recoveries):.1f} s, {max(recoveries):.1f} s"
        ),
        **checked,
        "whole run": f"{time.monotonic() - began:.0f} s",
    }


def _publishes_within(stage: Stage, seconds: float) -> bool:
    stage.sleep(0.2)  # for what was committed before the last fault
    counted, end = stage.watch.counted, time.monotonic() + seconds
    stage.wait("a posterior", lambda: stage.watch.counted > counted or time.monotonic() > end)
    return stage.watch.counted > counted


def _compact_often(stage: Stage) -> None:
    """So that restores meet compacted topics, which would otherwise take ten minutes."""
    entries = [
        ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        for name, value in (("segment.ms", "15000"), ("min.cleanable.dirty.ratio", "0.01"))
    ]
    topics = [
        ConfigResource("topic", f"{NAME}.{role}", incremental_configs=entries)
        for role in ("state", "control")
    ]
    for future in stage.admin.incremental_alter_configs(topics).values():
        future.result()
