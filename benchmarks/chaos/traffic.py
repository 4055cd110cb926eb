"""The load: a backlog that is out of time order, and then a steady stream."""

import heapq
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from confluent_kafka import KafkaError, Producer

from benchmarks.chaos import models
from benchmarks.chaos.models import EVENTS, REWARDS, WINDOW_MS, Count, Events, Ints
from benchmarks.events import concatenate
from benchmarks.workloads import PARTITIONS
from priorflow.stream.errors import Failure

BACKLOG_LANE = 0
"""The backlog has one partition of each topic. A model's time is that of its slowest partition, so
others would hide what a fast clock or a second log does."""

_DAY_MS = 86_400_000
_CHUNK = 100_000  # events of the backlog that are in memory at once


class Traffic:
    """Its thread sends `rate` events a second, from when `may_begin` holds until it is stopped.

    `count` follows all that it sends.
    """

    def __init__(self, servers: str, rate: float, seed: int, may_begin: Callable[[], bool]) -> None:
        self._may_begin = may_begin
        self.sent = self.rewards = 0
        self.count = Count(_now())
        self._rate, self._random = rate, np.random.default_rng(seed)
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

    def load_backlog(self, size: int) -> None:
        """Send two servers' logs of the last day, one after the other, and that day's rewards.

        One early event has a fast clock, which dates it at the day's end.
        """
        end = _now() - 2 * WINDOW_MS  # so that no reward is dated ahead of the clock
        logs = map(np.sort, np.array_split(end - self._random.integers(_DAY_MS, size=size), 2))
        times = np.concatenate(list(logs))
        times[len(times) // 100] = end
        for chunk in np.split(times, range(_CHUNK, len(times), _CHUNK)):
            self._send_events(chunk, np.full(len(chunk), BACKLOG_LANE))
            self._flush()
        for dated, id in sorted(reward[1:] for reward in self._due):
            self._send_reward(id, dated, BACKLOG_LANE)
        self._due = []
        self._flush()
        self.check()

    def _refused(self, error: KafkaError, _: object) -> None:
        self._errors.append(error)

    def _run(self) -> None:
        while not (self._may_begin() or self._stop.wait(0.05)):
            pass
        began, backlog = time.monotonic(), self.sent
        try:
            while not self._stop.wait(0.05):
                now, due = _now(), backlog + int(self._rate * (time.monotonic() - began))
                lanes = np.arange(self.sent, due) % PARTITIONS
                self._send_events(now - self._random.integers(100, size=len(lanes)), lanes)
                self._send_rewards(now)
                self._producer.poll(0)
            self._send_rewards(2**62)
            self._flush()
        except Exception as error:
            self._errors.append(error)

    def _flush(self) -> None:
        if self._producer.flush(120):
            raise Failure("Kafka did not take all the events")

    def _send_events(self, times: Ints, lanes: Ints) -> None:
        random, size = self._random, len(times)
        item = random.integers(models.ITEMS, size=size)
        arm = random.integers(models.ARMS, size=size)
        clicked = random.random(size) < 0.1 * (1 + arm)
        events = Events(
            id=self.sent + np.arange(size),
            ts=times,
            lane=lanes,
            item=item,
            brand=item % models.BRANDS,
            arm=arm,
            status=random.integers(models.STATUSES, size=size),
            weight=random.integers(1, 4, size),
            clicked=np.where(random.random(size) < 0.001, models.NEITHER, clicked),
            shown=random.random(size) < 0.05,
        )
        self.sent += size
        impressions = events.id[events.shown].tolist(), times[events.shown].tolist()
        self.count.add(
            events, np.fromiter(map(self._plan_rewards, *impressions, strict=False), np.int64)
        )

        parts: list[Any] = []
        for name, column in events._asdict().items():
            parts += [f'{"," if parts else "{"}"{name}":', pa.array(column).cast(pa.string())]
        payloads = concatenate(*parts, "}").cast(pa.binary()).to_pylist()
        for lane, payload in zip(lanes.tolist(), payloads, strict=True):
            self._producer.produce(EVENTS, payload, partition=lane)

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
            self._send_reward(id, dated)

    def _send_reward(self, id: int, dated: int, partition: int = -1) -> None:
        self._producer.produce(REWARDS, b'{"id":%d,"ts":%d}' % (id, dated), partition=partition)
        self.rewards += 1


def _now() -> int:
    return time.time_ns() // 10**6
