"""The steady load, the models that learn from it, and what they must end up with."""

import heapq
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from confluent_kafka import KafkaError, Producer

from benchmarks.events import concatenate
from benchmarks.workloads import PARTITIONS
from priorflow.stream.errors import Failure

NAME, EVENTS, REWARDS = "chaos", "events", "rewards"
SHARDS, ITEMS, STATUSES = 6, 200, 4
HALF_LIFE_MS, WINDOW_MS = 300_000, 4000

CONFIG = f"""
name = "{NAME}"
kafka = {{{{ bootstrap_servers = "{{servers}}", shards = {SHARDS} }}}}

[models.rate]
kind = "binary"
topic = "{EVENTS}"
key = "item"
value = "clicked"
weight = "weight"
time = "ts"
half_life = "{HALF_LIFE_MS}ms"

[models.mix]
kind = "categorical"
topic = "{EVENTS}"
key = "lane"
value = "status"
time = "ts"

[models.joined]
kind = "binary"
topic = "{EVENTS}"
where = {{{{ shown = true }}}}
key = "item"
time = "ts"
join = {{{{ topic = "{REWARDS}", id = "id", window = "{WINDOW_MS}ms", retain = "{{retain}}s" }}}}
"""

Expected = dict[tuple[str, str], dict[str, Any]]


class Traffic:
    """Sends `rate` events a second until it is stopped. An event's `lane` is its partition."""

    def __init__(self, servers: str, rate: float, seed: int) -> None:
        self.sent = self.rewards = 0
        self.bad: Counter[int] = Counter()
        """The ids of the events that `rate` must reject."""
        self._rate, self._random = rate, np.random.default_rng(seed)
        self._origin = time.time_ns() // 10**6
        self._counts = np.zeros(ITEMS, np.int64)
        self._newest = np.zeros(ITEMS, np.int64)
        self._evidence = np.zeros((ITEMS, 2))  # as of the origin, so later events weigh more
        self._mix = np.zeros((PARTITIONS, STATUSES), np.int64)
        self._joined = np.zeros((ITEMS, 2), np.int64)
        self._due: list[tuple[int, int, int]] = []  # when to send a reward, its time and its id
        self._errors: list[object] = []
        self._producer = Producer(
            {
                "bootstrap.servers": servers,
                "enable.idempotence": True,
                "message.timeout.ms": 0,  # never give up, so that each event is stored once
                "queue.buffering.max.messages": 5_000_000,
                "reconnect.backoff.max.ms": 500,
                "linger.ms": 50,
                "delivery.report.only.error": True,
                "on_delivery": self._refused,
                "log_level": 0,
            }
        )
        self._stop = threading.Event()
        self.thread = threading.Thread(target=self._run, daemon=True)

    @property
    def unsent(self) -> int:
        return len(self._producer)

    def stop(self) -> None:
        self._stop.set()

    def check(self) -> None:
        if self._errors:
            raise Failure(f"the load could not be sent: {self._errors[0]}")

    def expected(self) -> Expected:
        """For each model and key, the fields of its last record. Every prior is 1."""
        fading = 0.5 ** ((self._newest - self._origin) / HALF_LIFE_MS)
        records: Expected = {}
        for item in np.flatnonzero(self._counts).tolist():
            beta, alpha = 1 + self._evidence[item] * fading[item]
            records["rate", str(item)] = {"n": self._counts[item], "alpha": alpha, "beta": beta}
        for item in np.flatnonzero(self._joined.sum(axis=1)).tolist():
            failures, successes = self._joined[item]
            fields = {"alpha": 1 + successes, "beta": 1 + failures, "pending": 0}
            records["joined", str(item)] = {"n": failures + successes, **fields}
        for lane, counts in enumerate(self._mix):
            seen = {str(status): {"alpha": 1 + n} for status, n in enumerate(counts) if n}
            records["mix", str(lane)] = {"n": counts.sum(), "categories": seen}
        return records

    def _refused(self, error: KafkaError, _: object) -> None:
        self._errors.append(error)

    def _run(self) -> None:
        began = time.monotonic()
        try:
            while not self._stop.wait(0.05):
                now = time.time_ns() // 10**6
                count = int(self._rate * (time.monotonic() - began)) - self.sent
                for lane, payload in self._events(count, now):
                    self._producer.produce(EVENTS, payload, partition=lane)
                self._send_rewards(now)
                self._producer.poll(0)
            self._send_rewards(2**62)
            if self._producer.flush(120):
                self._errors.append("Kafka did not take the last events")
        except Exception as error:
            self._errors.append(error)

    def _events(self, count: int, now: int) -> Iterator[tuple[int, bytes]]:
        random = self._random
        ids = self.sent + np.arange(count)
        self.sent += count
        item, lane = random.integers(ITEMS, size=count), ids % PARTITIONS
        status, weight = random.integers(STATUSES, size=count), random.integers(1, 4, count)
        clicked = (random.random(count) < 0.2).astype(np.int64)
        bad, shown = random.random(count) < 0.001, random.random(count) < 0.05
        times = now - random.integers(100, size=count)

        self.bad.update(ids[bad].tolist())
        np.add.at(self._counts, item[~bad], 1)
        np.maximum.at(self._newest, item[~bad], times[~bad])
        worth = ~bad * weight * 2 ** ((times - self._origin) / HALF_LIFE_MS)
        np.add.at(self._evidence, (item, clicked), worth)
        np.add.at(self._mix, (lane, status), 1)
        for row in np.flatnonzero(shown).tolist():
            self._joined[item[row], int(self._plan_rewards(int(ids[row]), int(times[row])))] += 1

        columns = {"id": ids, "ts": times, "item": item, "lane": lane, "status": status}
        columns |= {"weight": weight, "clicked": np.where(bad, 2, clicked), "shown": shown}
        parts: list[Any] = []
        for name, column in columns.items():
            parts += [f'{"," if parts else "{"}"{name}":', pa.array(column).cast(pa.string())]
        payloads = concatenate(*parts, "}").cast(pa.binary()).to_pylist()
        return zip(lane.tolist(), payloads, strict=True)

    def _plan_rewards(self, id: int, shown: int) -> bool:
        """Whether the impression succeeds. Rewards come first, twice, late and out of window."""
        chance, delay, hold = self._random.random(3).tolist()
        if chance > 0.3:
            return False
        dated = shown + int(1.2 * WINDOW_MS * delay)
        sent = 0 if hold < 0.2 else dated if hold < 0.8 else dated + 3 * WINDOW_MS
        # One that is sent at once must not be dated ahead of the workers' clock.
        dated = shown if sent == 0 else dated
        for _ in range(1 + (chance < 0.05)):
            heapq.heappush(self._due, (sent, dated, id))
        return dated <= shown + WINDOW_MS

    def _send_rewards(self, until: int) -> None:
        while self._due and self._due[0][0] <= until:
            _, dated, id = heapq.heappop(self._due)
            time.sleep(max(dated / 1000 - time.time(), 0))
            self._producer.produce(REWARDS, b'{"id":%d,"ts":%d}' % (id, dated))
            self.rewards += 1
