"""What a run of the benchmarks is to cover, and the shape of its results."""

import contextlib
import functools
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from benchmarks.cluster import Cluster
from priorflow.stream.broker import LocalCluster

# Each case leaves gigabytes in its topics, and Kafka would keep them a minute after deletion.
_BROKER_SETTINGS = {"log.segment.delete.delay.ms": 0, "log.initial.task.delay.ms": 0}


@dataclass(frozen=True)
class Row:
    """One case on one system: its metrics, for each run."""

    case: str
    system: str
    runs: list[dict[str, float]]


@dataclass
class Plan:
    runs: int
    scale: float
    port: int | None
    systems: list[str] | None
    workloads: list[str] | None
    cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    @functools.cached_property
    def cluster(self) -> Cluster:
        """Started on first use, since some sections need none."""
        if self.port:
            return Cluster(self.port)
        enter = self.cleanup.enter_context
        folder = enter(tempfile.TemporaryDirectory(prefix="priorflow-bench-"))
        local = enter(LocalCluster(folder, settings=_BROKER_SETTINGS))
        return Cluster(int(local.bootstrap_servers.rpartition(":")[2]))

    def choose_systems(self, default: Sequence[str], able: Collection[str]) -> list[str]:
        return [name for name in self.systems or default if name in able]

    def choose_workloads(self, offered: Collection[str]) -> list[str]:
        return [name for name in offered if not self.workloads or name in self.workloads]
