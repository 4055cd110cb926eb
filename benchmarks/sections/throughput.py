"""Events for each CPU-second under a backlog: beside the peers, and on awkward input."""

from collections.abc import Iterator

from benchmarks.feed import Input
from benchmarks.plan import Plan, Row
from benchmarks.systems import SYSTEMS
from benchmarks.trial import trial
from benchmarks.workloads import CLIFFS, THROUGHPUT


def throughput(plan: Plan) -> Iterator[Row]:
    for name in plan.choose_workloads(THROUGHPUT):
        source = Input(THROUGHPUT[name])
        slow_peers = ["quix", "loop"] if name in ("keyed", "unkeyed") else []
        for system in plan.choose_systems(["priorflow", "streams", *slow_peers], able=SYSTEMS):
            yield _measure(plan, source, system, seconds=5)


def cliffs(plan: Plan) -> Iterator[Row]:
    for name in plan.choose_workloads(CLIFFS):
        yield _measure(plan, Input(CLIFFS[name]), "priorflow", seconds=3)


def _measure(plan: Plan, source: Input, system: str, seconds: float) -> Row:
    """Every system reads the same events from the start, as far as it gets in about `seconds`."""
    with trial(plan.cluster, SYSTEMS[system], source) as running:
        chunks = running.warm_up(seconds, plan.scale)
        runs = [running.drain(chunks).metrics() for _ in range(plan.runs)]
    return Row(source.workload.title, running.system.title, runs)
