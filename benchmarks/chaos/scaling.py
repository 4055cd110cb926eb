"""How soon work goes on after a worker ends, a restart, or an outage of the brokers."""

import contextlib
import json
import logging
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import expected
from benchmarks.chaos.models import NAME, SHARDS
from benchmarks.chaos.stage import Crew, Figures, Stage, Worker, first_node, staged, wait
from benchmarks.events import CHUNK
from benchmarks.feed import Feed, Input
from benchmarks.systems import Job, write_config
from benchmarks.workloads import Workload
from priorflow.stream.broker import LocalCluster
from priorflow.stream.errors import Failure

log = logging.getLogger(__name__)


def failover(folder: Path, seed: int, runs: int) -> Figures:
    """One of two workers ends. The clock stops once every shard has published a later event."""
    figures, moved = {}, set()
    with staged(folder, 1, 5000, seed) as stage:
        stage.catch_up(time.time())
        [survivor] = stage.crew.workers
        endings: dict[str, Callable[[Worker], float]] = {
            "stopped cleanly": lambda worker: _at(stage.crew.stop, worker),
            "killed between transactions": lambda worker: _kill(stage, worker, False),
            "killed inside a transaction": lambda worker: _kill(stage, worker, True),
        }
        for name, end in endings.items():
            times = []
            for _ in range(runs):
                victim = stage.crew.start()
                stage.wait("a second worker", lambda victim=victim: victim.working)
                stage.catch_up(time.time() + 1)
                before = len(survivor.restores())
                times.append(stage.catch_up(end(victim)))
                moved.add(sum(shards for shards, _, _ in survivor.restores()[before:]))
                log.info("%s: %.1f s", name, times[-1])
            figures[f"all keys publish again after a worker is {name}"] = _spread(times)
        figures[f"shards that the other worker then restores, of {SHARDS}"] = " or ".join(
            map(str, sorted(moved))
        )
        return figures | stage.verify()


def restore(folder: Path, keys: int, runs: int) -> Figures:
    """A new worker takes over the keys of one binary model."""
    workload = Workload("restore", items=keys, draw="in turn")
    with contextlib.ExitStack() as cleanup:
        cluster = first_node(cleanup.enter_context(LocalCluster(folder / "kafka")))
        job = Job("restore", cluster.address, workload, 0, folder)
        cluster.create([job.topic])
        feed = cleanup.enter_context(Feed(cluster, job.topic, Input(workload)))
        for chunk in feed.take(-(-keys // CHUNK)):
            feed.send(chunk.requests)
        feed.settled_ends()
        crew = Crew(write_config(job), cleanup)
        crew.finish()
        restores, starts = [], []
        for _ in range(runs):
            began, worker = time.monotonic(), crew.start()
            wait("a restore", lambda worker=worker: worker.working, crew.check)
            starts.append(time.monotonic() - began)
            [(_, restored, seconds)] = worker.restores()
            if restored != keys:
                raise Failure(f"{restored:,} of {keys:,} keys were restored")
            restores.append(seconds)
            crew.stop(worker)
            wait("the worker to stop", lambda: not crew.leaving, crew.check)
        feed.send(feed.take(1)[0].requests)  # Keys that go on show that their state came back.
        feed.settled_ends()
        crew.finish()
        messages = cluster.read_up_to(cluster.ends([f"{job.name}.posteriors"]))
        expected.check(workload, feed.sent(), ((*json.loads(m.key()), m.value()) for m in messages))
    return {
        f"restore of {keys:,} keys": _spread(restores),
        "from the worker's launch to the end of that restore": _spread(starts),
    }


def outage(folder: Path, seed: int, seconds: float) -> Figures:
    """The only broker is killed. The load's producer holds its events until it is back."""
    with staged(folder, 1, 1000, seed, retain=2 * seconds + 300) as stage:
        stage.catch_up(time.time())
        program = stage.crew.workers[0].program
        stage.sleep(5)
        memory, handles = [program.resident_mb()], [program.process.num_fds()]
        stage.brokers.kill_node(0)
        began, cpu = time.monotonic(), sum(program.process.cpu_times()[:2])
        while time.monotonic() - began < seconds:
            stage.sleep(1)
            memory.append(program.resident_mb())
            handles.append(program.process.num_fds())
        cpu = sum(program.process.cpu_times()[:2]) - cpu
        stage.brokers.start_node(0)
        recovery = stage.catch_up(time.time())
        return {
            "outage": f"{seconds:.0f} s",
            "worker's memory before, half way, at the end, and at most": ", ".join(
                f"{mb:.0f} MB"
                for mb in (memory[0], memory[len(memory) // 2], memory[-1], max(memory))
            ),
            "its open files before, and at most": f"{handles[0]}, {max(handles)}",
            "its CPU time during the outage": f"{cpu:.1f} s",
            "from the broker's return until the backlog is published": f"{recovery:.1f} s",
            **stage.verify(),
        }


def _at(act: Callable[[Worker], None], worker: Worker) -> float:
    now = time.time()
    act(worker)
    return now


def _kill(stage: Stage, worker: Worker, in_transaction: bool) -> float:
    """Freeze it until that happens at the wanted point, and kill it there. Gives that time."""
    topics = [f"{NAME}.state", f"{NAME}.shuffle"]
    while True:
        frozen = _at(lambda worker: worker.pause(True), worker)
        stage.sleep(0.1)
        ends = stage.cluster.ends(topics, partitions=SHARDS)
        stage.sleep(0.7)  # in which the other worker's transaction ends
        stable = stage.cluster.ends(topics, stable=True, partitions=SHARDS)
        if any(stable[place] < end for place, end in ends.items()) == in_transaction:
            stage.crew.kill(worker)
            return frozen
        worker.pause(False)
        stage.catch_up(time.time())


def _spread(seconds: list[float]) -> str:
    return f"median {statistics.median(seconds):.1f} s, longest {max(seconds):.1f} s"
