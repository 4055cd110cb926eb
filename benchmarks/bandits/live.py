"""What choosing, a live view and a large bandit cost. The view reads a real local broker."""

import gc
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
from river import bandit, proba

from benchmarks.bandits.traffic import RATES, mean_and_error, ratio_and_error
from priorflow.estimators.numerics.arrays import Floats
from priorflow.stream import LiveView
from priorflow.stream.broker import LocalCluster
from priorflow.stream.columns.texts import Texts
from priorflow.stream.config import Config, parse
from priorflow.stream.embedded.service import Embedded
from priorflow.stream.engine.model_shard import ModelShard
from priorflow.stream.kafka.sender import Sender
from priorflow.stream.kafka.worker.worker import Worker
from priorflow.stream.records.render import fill

KEYS, CALLS, ROUNDS = 1_000_000, 5000, 20
_COUNTS = {"key": "k", "value": "s", "trials": "n"}
_MODELS = {
    "pick": {"kind": "bandit", "topic": "pulls", "arm": "a", **_COUNTS},
    "ctr": {"kind": "binary", "topic": "views", **_COUNTS},
}


def _counts(keys: int, arms: int) -> tuple[Texts, Floats]:
    """An event for each arm of each key, and its successes and trials."""
    random = np.random.default_rng(0)
    trials = random.integers(100, 1000, keys * arms)
    successes = random.binomial(trials, random.beta(*RATES, keys * arms))
    rows = np.column_stack([*np.divmod(np.arange(keys * arms), arms), successes, trials])
    return fill(b'{"k":"item-@","a":@,"s":@,"n":@}', rows), rows[:, 2:]


def _timed(jobs: dict[str, Callable[[int], object]], calls: int) -> dict[str, Floats]:
    """CPU microseconds a call, in each round. The jobs take turns, so a busy spell hits all."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for turn in range(ROUNDS + 1):
        for name, job in jobs.items():
            start = time.thread_time()
            for number in range(turn * calls, (turn + 1) * calls):
                job(number)
            times[name].append((time.thread_time() - start) / calls * 1e6)
    return {name: np.array(each[1:]) for name, each in times.items()}


def _publish(config: Config) -> None:
    with closing(Sender(config, config.inputs)) as sender:
        sender.send("pulls", _counts(1, 10)[0])
        sender.send("views", _counts(KEYS, 1)[0])
    Worker(config, until_idle=True).run()


def _choices(view: LiveView) -> Iterator[list[str]]:
    arms, peer = list(range(10)), bandit.ThompsonSampling(proba.Beta(), seed=1)
    for arm, (successes, trials) in enumerate(_counts(1, 10)[1].tolist()):
        for trial in range(trials):
            peer.update(arm, trial < successes)
    names = [str(arm) for arm in arms]
    times = _timed(
        {
            "river's `pull`, 10 arms": lambda _: peer.pull(arms),
            "`choose`": lambda _: view.choose("pick", "item-0"),
            "`choose` with `arms`": lambda _: view.choose("pick", "item-0", arms=names),
            "`choose` with `unit`": lambda n: view.choose("pick", "item-0", unit=f"user-{n}"),
            "`choose` with `arms`, a key's first": lambda n: view.choose("pick", n, arms=names),
            "`posterior`": lambda n: view.posterior("ctr", f"item-{n * 7919 % KEYS}"),
        },
        CALLS,
    )
    river = next(iter(times.values()))
    for name, each in times.items():
        faster = ratio_and_error(river, each) if name.startswith("`choose") else ""
        yield [f"{name}, µs", mean_and_error(each, 2), faster]


def live() -> Iterator[list[str]]:
    yield ["measure", "value", "times as fast as river"]
    with tempfile.TemporaryDirectory() as folder, LocalCluster(Path(folder)) as cluster:
        kafka = {"bootstrap_servers": cluster.bootstrap_servers}
        config = parse({"name": "live", "kafka": kafka, "models": _MODELS})
        _publish(config)
        start = time.process_time()
        with LiveView(config, wait=600) as view:
            seconds = time.process_time() - start
            yield from _choices(view)
            yield [
                f"catching up with {view.count('ctr'):,} keys, CPU-seconds",
                f"{seconds:.1f}",
                "",
            ]
            size = sum(map(len, view.records("ctr"))) / KEYS
        yield ["JSON of one of those records, bytes", f"{size:.0f}", ""]
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            each = fresh.submit(_bytes_a_key, config).result()
        yield ["resident memory for each key, bytes", f"{each:.0f}", ""]


def _bytes_a_key(config: Config) -> float:
    """Over a view of the same topic that keeps none of those keys."""
    with LiveView(config, models=["pick"], wait=600):
        gc.collect()
        before = psutil.Process().memory_info().rss
    with LiveView(config, wait=600):
        gc.collect()
        return float(psutil.Process().memory_info().rss - before) / KEYS


def publishing() -> Iterator[list[str]]:
    yield ["arms", "CPU added to a commit by each key that changed, µs"]
    for keys, arms in ((1000, 2), (200, 10), (20, 100), (2, 1000)):
        service = Embedded(parse({"name": "large", "models": {"pick": _MODELS["pick"]}}))
        service.send("pulls", _counts(keys, arms)[0])
        service.learn()

        def commit(_: int, learner: ModelShard = service._shard.models["pick"]) -> None:
            learner.table.changed[learner.table.live] = True
            list(learner.commit())

        yield [f"{arms:,}", mean_and_error(_timed({"": commit}, 3)[""] / keys)]
