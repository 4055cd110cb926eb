"""Brokers, workers, load and a reader: what every scenario starts from and ends with."""

import contextlib
import json
import logging
import re
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from confluent_kafka.admin import AdminClient

from benchmarks.chaos.models import CONFIG, EVENTS, NAME, REWARDS, SHARDS, as_if_flat
from benchmarks.chaos.traffic import Traffic
from benchmarks.chaos.watch import OUTPUT, Watch, compare
from benchmarks.cluster import Cluster, Offsets
from benchmarks.processes import Program, started
from benchmarks.systems import PRIORFLOW
from priorflow.stream.broker import LocalCluster
from priorflow.stream.config import load
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.priors import Priors
from priorflow.stream.models import models_of

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 240
Figures = dict[str, str]


@dataclass(eq=False)
class Worker:
    program: Program
    log: Path
    paused: bool = False

    @property
    def working(self) -> bool:
        """Whether it has been given partitions, and is not paused."""
        return not self.paused and "input partitions" in self.log.read_text()

    def restores(self) -> list[tuple[int, int, float]]:
        """The shards, keys and seconds of each restore that it has logged."""
        found = re.findall(r"restored shards (\[.*\]): (\S+) keys in (\S+) s", self.log.read_text())
        return [(len(json.loads(s)), int(k.replace(",", "")), float(t)) for s, k, t in found]

    def stacks(self) -> str:
        """End a worker that is stuck, and return its last output and where its threads were."""
        self.program.process.send_signal(signal.SIGABRT)
        self.program.process.wait()
        return self.program.output().partition("Current thread's C stack")[0][-4000:]

    def pause(self, paused: bool) -> None:
        self.program.process.send_signal(signal.SIGSTOP if paused else signal.SIGCONT)
        self.paused = paused


@dataclass
class Crew:
    """The workers of one config. Each gets a folder for its log."""

    config: Path
    cleanup: contextlib.ExitStack
    workers: list[Worker] = field(default_factory=list)
    leaving: list[Worker] = field(default_factory=list)
    hired: int = 0

    def start(self, *options: str) -> Worker:
        self.hired += 1
        folder = self.config.with_name(f"worker-{self.hired}")
        folder.mkdir()
        command = [
            "env",
            "PYTHONFAULTHANDLER=1",
            PRIORFLOW,
            "run",
            "-c",
            str(self.config),
            *options,
        ]
        program = self.cleanup.enter_context(started(command, folder))
        self.workers.append(Worker(program, folder / "output.log"))
        return self.workers[-1]

    def finish(self) -> None:
        """Run one more worker until all the input is published."""
        self.leaving.append(self.start("--until-idle"))
        self.workers.pop()
        wait("the input to be published", lambda: not self.leaving, self.check)

    def kill(self, worker: Worker) -> None:
        self.check()
        self.workers.remove(worker)
        worker.program.process.kill()
        worker.program.process.wait()

    def stop(self, worker: Worker) -> None:
        self.check()
        self.workers.remove(worker)
        self.leaving.append(worker)
        worker.program.process.terminate()

    def check(self) -> None:
        """Raise if a worker has exited unasked, or has failed to stop cleanly."""
        for worker in self.workers:
            worker.program.check_running()
        for worker in [each for each in self.leaving if each.program.process.poll() is not None]:
            self.leaving.remove(worker)
            if status := worker.program.process.returncode:
                raise worker.program.failure(f"stopped with status {status}")


def wait(what: str, done: Callable[[], object], check: Callable[[], None]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while check() or not done():
        if time.monotonic() > deadline:
            raise Failure(f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(0.02)


def first_node(brokers: LocalCluster) -> Cluster:
    return Cluster(int(brokers.bootstrap_servers.split(",")[0].rpartition(":")[2]))


@dataclass
class Stage:
    brokers: LocalCluster
    cluster: Cluster
    admin: AdminClient
    crew: Crew
    traffic: Traffic
    watch: Watch

    def check(self) -> None:
        for part in (self.crew, self.traffic, self.watch):
            part.check()

    def wait(self, what: str, done: Callable[[], object]) -> None:
        wait(what, done, self.check)

    def sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.wait("time to pass", lambda: time.monotonic() > end)

    def catch_up(self, since: float) -> float:
        """Wait until events from after `since` are published everywhere. Gives the time taken."""
        report = since + 20

        def done() -> bool:
            nonlocal report
            if time.time() > report:
                report += 10
                log.info("%s; %s events unsent", self.watch.lags(), f"{self.traffic.unsent:,}")
            return self.watch.reached > since

        self.wait("every shard to publish again", done)
        return time.time() - since

    def verify(self) -> Figures:
        """End the load and the workers, and compare all that they published with the count."""
        self.traffic.stop()
        self.wait("the load to end", lambda: not self.traffic.thread.is_alive())
        expected = self.traffic.count.expected()
        try:
            self.wait("the last events", lambda: not self.watch.short_of(expected))
        except Failure as failure:
            raise Failure(f"{failure}\nKeys behind: {self.watch.short_of(expected)[:5]}") from None
        for worker in self.crew.workers.copy():
            self.crew.stop(worker)
        try:
            self.wait("the workers to stop", lambda: not self.crew.leaving)
        except Failure as failure:
            raise Failure(
                "\n".join([str(failure), *map(Worker.stacks, self.crew.leaving)])
            ) from None

        # From the start again, as a new reader of the compacted topic would.
        last = {m.key(): m.value() for m in self.cluster.read_up_to(self._ends(OUTPUT, SHARDS))}
        read_key = msgspec.json.Decoder(tuple[str, str | tuple[str, ...]]).decode
        found = {read_key(key): as_if_flat(json.loads(value)) for key, value in last.items()}
        if strays := found.keys() - expected.keys():
            raise Failure(f"{min(strays)} was published, and no event has that key")
        compare(found, expected)
        config = load(self.crew.config)
        with Priors(config, [models_of(config)["pooled"]]) as priors:
            priors.read()
            self.traffic.count.check_summaries(priors.pools["pooled"])
        rejections = self.cluster.read_up_to(self._ends(f"{NAME}.rejected", 1))
        rejected = Counter(
            (rejection["model"], json.loads(rejection["payload"])["id"])
            for rejection in (json.loads(message.value()) for message in rejections)
        )
        due = self.traffic.count.rejections
        if wrong := (rejected - due) + (due - rejected):
            model, id = min(wrong)
            raise Failure(f"model {model!r} rejected event {id} {rejected[model, id]} times")
        self.check()
        return {
            "events, and rewards to join": f"{self.traffic.sent:,} and {self.traffic.rewards:,}",
            "keys equal to the independent count": f"{len(found):,} of {len(expected):,}",
            "rejections of bad events, each exactly once": f"{len(rejected):,} of {len(due):,}",
            "posteriors read live, none with a lower `n`": f"{self.watch.records:,}",
        }

    def _ends(self, topic: str, partitions: int) -> Offsets:
        return self.cluster.ends([topic], partitions=partitions)


@contextlib.contextmanager
def staged(
    folder: Path, nodes: int, rate: float, seed: int, retain: float = 150, backlog: int = 0
) -> Iterator[Stage]:
    """Yield a stage whose one worker has just begun, on a `backlog` of so many events.

    The steady load begins half way through that. No fault may delay a reward for `retain` seconds.
    """
    with contextlib.ExitStack() as cleanup:
        brokers = cleanup.enter_context(LocalCluster(folder / "kafka", nodes))
        servers, cluster = brokers.bootstrap_servers, first_node(brokers)
        cluster.create([EVENTS, REWARDS])
        config = folder / "config.toml"
        config.write_text(CONFIG.format(servers=servers, retain=retain))
        crew, watch = Crew(config, cleanup), Watch(cluster)
        # A join forgets ids in the order of their arrival. New ones would keep the backlog's in its
        # memory, and so hide that the first log makes it drop the second one's rewards.
        traffic = Traffic(servers, rate, seed, may_begin=lambda: watch.has_read(backlog // 2))
        if backlog:
            traffic.load_backlog(backlog)
            log.info("loaded a backlog of %s events", f"{traffic.sent:,}")
        first = crew.start()
        wait("the first worker", lambda: first.working, crew.check)
        admin = AdminClient({"bootstrap.servers": servers, "log_level": 0})
        stage = Stage(brokers, cluster, admin, crew, traffic, watch)
        for part in (stage.watch, stage.traffic):
            part.thread.start()
            cleanup.callback(part.thread.join, 5)
            cleanup.callback(part.stop)
        yield stage
