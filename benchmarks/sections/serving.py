"""`priorflow serve`: choices beside river on the same framework, and reads among many keys."""

import json
import re
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np

from benchmarks.load import play, request
from benchmarks.plan import Plan, Row
from benchmarks.processes import Program, cpu_seconds, run_to_end, started
from benchmarks.systems import PRIORFLOW
from benchmarks.trial import PATIENCE_SECONDS
from priorflow.stream.columns.texts import Texts
from priorflow.stream.config import load
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.sender import Sender
from priorflow.stream.records.render import fill

ARMS, KEYS, CONNECTIONS, RATE = 100, 1_000_000, 64, 20_000

_BANDIT = """kind = "bandit"
key = "story"
arm = "headline"
time = "ts"
join = { topic = "NAME.rewards", id = "id", window = "30m" }"""
_RATE = """kind = "binary"
key = "item"
value = "clicks"
trials = "views"
"""


@dataclass(frozen=True)
class Server:
    program: Program
    port: int
    seconds_to_ready: float

    def measure(
        self, requests: Sequence[bytes], connections: int, seconds: float, pause: float = 0
    ) -> dict[str, float]:
        began, cpu = time.perf_counter(), cpu_seconds(self.program.process)
        delays = 1000 * np.array(play(self.port, requests, connections, seconds, pause))
        return {
            "requests": len(delays),
            "requests_per_second": len(delays) / (time.perf_counter() - began),
            "cpu_us_per_request": 1e6 * (cpu_seconds(self.program.process) - cpu) / len(delays),
            "p50_ms": float(np.median(delays)),
            "p99_ms": float(np.percentile(delays, 99)),
        }


def choices(plan: Plan) -> Iterator[Row]:
    """Both have learned the same counts, and take turns. priorflow's log is counted at the end."""
    random, now = np.random.default_rng(0), time.time()
    counts = {f"arm-{n}": [int(random.binomial(500, random.beta(5, 95))), 500] for n in range(ARMS)}
    shown, rewards = [], []
    for arm, (successes, trials) in counts.items():
        for trial in range(trials):
            stamp = {"id": f"{arm}/{trial}", "ts": now - 2000}
            shown.append(json.dumps(stamp | {"story": "s", "headline": arm}).encode())
            rewards += [json.dumps(stamp).encode()] * (trial < successes)
    events = {"events": Texts.of(shown), "rewards": Texts.of(rewards)}
    peer = [sys.executable, "-m", "benchmarks.peers.river_server", json.dumps(counts)]
    logged = [request("/v1/models/m/choose", b'{"key":"s"}')]
    unlogged = [request("/v1/models/m/choose", b'{"key":"s","log":false}')]
    with _served(plan, _BANDIT, events) as (ours, name, _), _running(peer, "/docs") as theirs:
        rivals = {
            "priorflow": (ours, logged),
            "river": (theirs, logged),
            "priorflow, not logging": (ours, unlogged),
        }
        rows, impressions = [], len(shown)
        for connections in (CONNECTIONS, 1):
            runs: dict[str, list[dict[str, float]]] = {system: [] for system in rivals}
            for _ in range(1 + plan.runs):  # The first warms up.
                for system, (server, requests) in rivals.items():
                    seconds = (3 if connections > 1 else 1) * plan.scale
                    runs[system].append(server.measure(requests, connections, seconds))
            impressions += int(sum(run["requests"] for run in runs["priorflow"]))
            case = f"{connections} connection{'s' * (connections > 1)}"
            rows += [Row(case, system, each[1:]) for system, each in runs.items()]
        stored = sum(plan.cluster.ends([f"{name}.events"]).values())
        if stored != impressions:
            raise Failure(
                f"{impressions:,} impressions were acknowledged, but Kafka has {stored:,}"
            )
    yield from rows


def requests(plan: Plan) -> Iterator[Row]:
    """One request at a time. Many keys tie on `n`, as they do in a long tail."""
    random, keys = np.random.default_rng(0), int(KEYS * plan.scale)
    views = np.minimum(random.zipf(1.5, keys), 10**6)
    table = np.column_stack([random.permutation(keys), random.binomial(views, 0.05), views])
    events = fill(b'{"item":"item-@","clicks":@,"views":@}', table)
    some, pages = random.integers(keys, size=5000).tolist(), "/v1/models/m/posteriors"
    with _served(plan, _RATE, {"events": events}) as (server, name, path):
        start = {
            "p50_ms": 1000 * server.seconds_to_ready,
            "resident_mb": server.program.resident_mb(),
        }
        yield Row(f"start, until ready with {keys:,} keys", "priorflow", [start])
        thousand = b"[%b]" % b",".join(events.take(slice(1000)))
        cases = {
            "a key's record": [request(f"/v1/models/m/posterior?key=item-{n}") for n in some],
            "a key's course": [request(f"/v1/models/m/course?key=item-{n}") for n in some],
            "any page of 50, by key": [request(f"{pages}?offset={n}") for n in some],
            "any page, by n": [request(f"{pages}?sort=n&order=desc&offset={n}") for n in some],
            "the top page, by probability": [request(f"{pages}?sort=probability&order=desc")],
            "a search": [request(f"{pages}?search={n % 1000}") for n in some],
            "post an event": [request(f"/v1/events/{name}.events", events[0])],
            "post 1,000 events": [request(f"/v1/events/{name}.events", thousand)],
        }
        for case, asked in cases.items():
            runs = [server.measure(asked, 1, plan.scale) for _ in range(1 + plan.runs)]
            yield Row(case, "priorflow", runs[1:])
        with _changing(path, f"{name}.events", events):
            # Paced, or the few requests that wait for the view would hide among the quick ones.
            asked, seconds = cases["a key's record"], 3 * plan.scale
            runs = [server.measure(asked, 1, seconds, pause=0.002) for _ in range(1 + plan.runs)]
        yield Row(f"a key's record, while {RATE:,} change a second", "priorflow", runs[1:])


@contextmanager
def _changing(config: Path, topic: str, events: Texts) -> Iterator[None]:
    """A worker learns these events again, at a steady rate."""
    stop, step = threading.Event(), RATE // 10

    def feed() -> None:
        with closing(Sender(load(config), [topic])) as sender:
            for start in cycle(range(0, len(events), step)):
                began = time.monotonic()
                sender.send(topic, events.take(slice(start, start + step)))
                if stop.wait(began + 0.1 - time.monotonic()):
                    return

    command = [PRIORFLOW, "run", "-c", str(config)]
    with started(command, config.parent) as worker, ThreadPoolExecutor(1) as pool:
        while "reading" not in worker.output():
            worker.check_running()
            time.sleep(0.05)
        feeding = pool.submit(feed)
        try:
            yield
        finally:
            stop.set()
        feeding.result()
        worker.check_running()


@contextmanager
def _served(plan: Plan, model: str, events: dict[str, Texts]) -> Iterator[tuple[Server, str, Path]]:
    """A server of what a worker has learned from these events, its service's name and config."""
    name = f"bench-{uuid.uuid4().hex[:8]}"
    with tempfile.TemporaryDirectory(prefix="priorflow-bench-") as folder:
        path = Path(folder, "config.toml")
        head = f'name = "NAME"\nkafka.bootstrap_servers = "{plan.cluster.address}"\n[models.m]'
        path.write_text(f'{head}\ntopic = "NAME.events"\n{model}'.replace("NAME", name))
        config = load(path)
        try:
            with closing(Sender(config, config.inputs)) as sender:
                for topic, payloads in events.items():
                    sender.send(f"{name}.{topic}", payloads)
            run_to_end([PRIORFLOW, "run", "-c", str(path), "--until-idle"], Path(folder))
            with _running(
                [PRIORFLOW, "serve", "-c", str(path), "--port", "0"], "/readyz"
            ) as server:
                yield server, name, path
        finally:
            plan.cluster.delete(name)


@contextmanager
def _running(command: list[str], probe: str) -> Iterator[Server]:
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder, started(command, Path(folder)) as program:
        while True:
            program.check_running()
            if time.perf_counter() - began > PATIENCE_SECONDS:
                raise program.failure("did not get ready")
            if found := re.search(r"serving at \S+:(\d+)\n", program.output()):
                with suppress(Failure):
                    play(int(found[1]), [request(probe)], 1, 0)
                    break
            time.sleep(0.05)
        yield Server(program, int(found[1]), time.perf_counter() - began)
