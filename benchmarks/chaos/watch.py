"""A `read_committed` reader that sees every posterior as it is published."""

import math
import threading
import time
from datetime import datetime
from typing import Any

import msgspec

from benchmarks.chaos.models import NAME, SHARDS, Expected
from benchmarks.chaos.traffic import BACKLOG_LANE
from benchmarks.cluster import Cluster
from benchmarks.workloads import PARTITIONS
from priorflow.stream.errors import Failure

OUTPUT = f"{NAME}.posteriors"


class Arm(msgspec.Struct, gc=False):
    pending: int


class Head(msgspec.Struct, gc=False):
    model: str
    key: str | tuple[str, ...]
    n: int
    time: datetime
    pending: int = 0
    arms: dict[str, Arm] = {}

    @property
    def waiting(self) -> bool:
        """Whether any of the key's windows is open."""
        return any(part.pending for part in (self, *self.arms.values()))


_HEAD = msgspec.json.Decoder(Head)


class Watch:
    def __init__(self, cluster: Cluster) -> None:
        self.records = self.counted = 0
        """The records read, and the sum of `n` over all keys."""
        self._cluster, self._stop = cluster, threading.Event()
        self._last: dict[tuple[str, str], Head] = {}
        # The newest event time published by each shard, and from each input partition.
        self._shards, self._lanes = [0.0] * SHARDS, [0.0] * PARTITIONS
        self._errors: list[object] = []
        self.thread = threading.Thread(target=self._run, daemon=True)

    @property
    def reached(self) -> float:
        """Every shard has published an event this new, and so has every input partition."""
        return min(*self._shards, *self._lanes)

    def has_read(self, events: int) -> bool:
        """Whether so many events of the backlog's partition are published."""
        return self._n("mix", str(BACKLOG_LANE)) >= events

    def _n(self, model: str, key: str) -> int:
        head = self._last.get((model, key))
        return head.n if head else 0

    def lags(self) -> str:
        now = time.time()
        shards, lanes = ([round(now - t) for t in each] for each in (self._shards, self._lanes))
        return f"seconds behind: shards {shards}, partitions {lanes}"

    def stop(self) -> None:
        self._stop.set()

    def check(self) -> None:
        if self._errors:
            raise Failure(str(self._errors[0]))

    def short_of(self, expected: Expected) -> list[tuple[str, str]]:
        """The keys that have yet to count all their events."""
        heads = self._last.copy()
        return [
            key
            for key, fields in expected.items()
            if key not in heads or heads[key].n < fields["n"] or heads[key].waiting
        ]

    def _run(self) -> None:
        try:
            with self._cluster.reader({(OUTPUT, shard): 0 for shard in range(SHARDS)}) as consumer:
                while not self._stop.is_set():
                    for message in consumer.consume(10_000, timeout=0.05):
                        if not message.error():  # It reports brokers that are away, and goes on.
                            self._see(message.key(), message.value(), message.partition())
        except Exception as error:
            self._errors.append(error)

    def _see(self, message_key: bytes, record: bytes | None, shard: int) -> None:
        if record is None:
            raise Failure(f"{message_key.decode()} was forgotten, although it is busy")
        head = _HEAD.decode(record)
        key = head.model, head.key
        before = self._n(*key)
        if head.n < before:
            raise Failure(f"n of {key} went down from {before:,} to {head.n:,}")
        self._last[key] = head
        self.records, self.counted = self.records + 1, self.counted + head.n - before
        if head.model == "rate":
            self._shards[shard] = max(self._shards[shard], head.time.timestamp())
        elif head.model == "mix":
            self._lanes[int(head.key)] = head.time.timestamp()


def compare(found: dict[Any, Any], expected: dict[Any, Any], path: str = "") -> None:
    """Whole numbers must be equal, and faded evidence equal to a relative 1e-9."""
    for name, wanted in expected.items():
        value = found.get(name)
        if isinstance(wanted, dict) and value is not None:
            compare(value, wanted, f"{path}{name} ")
        elif value != wanted and not (
            isinstance(wanted, float) and value and math.isclose(value, wanted, rel_tol=1e-9)
        ):
            raise Failure(f"{path}{name} is {value}, and the independent count has {wanted}")
