"""A worker's metrics and health. Its thread writes once a commit, and others read under `lock`.

It imports no engine, so that the probes can answer while the worker is still loading.
"""

import logging
import math
import threading
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import msgspec

from priorflow.stream.config import Config
from priorflow.stream.events.reasons import general
from priorflow.stream.notify.stats import DeliveryStats
from priorflow.stream.records import alerts

if TYPE_CHECKING:
    from priorflow.stream.engine.checkpoints import TopicPartition
    from priorflow.stream.engine.messages import Write
    from priorflow.stream.engine.source import EventCounts
    from priorflow.stream.engine.tasks import Tasks

log = logging.getLogger(__name__)

COMMIT_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, math.inf)
OUTCOMES = ("counted", "passed_over", "rejected")
_UNMATCHED = ("repeat", "stray")
_AWAY_SECONDS = 10
_STUCK_SECONDS = 600  # Longer than all the waits for Kafka that one round can add up to.


class _Alert(msgspec.Struct):
    model: str
    type: str


class WorkerStats:
    def __init__(self, config: Config) -> None:
        self.lock, self._topics = threading.Lock(), config.topics
        # Counters start at 0, or Prometheus would miss their first increase.
        models = config.models
        joined = [name for name, model in models.items() if model.join]
        read = [(name, topic) for name, model in models.items() for topic in model.paths]
        self.events = Counter({(*pair, outcome): 0 for pair in read for outcome in OUTCOMES})
        self.alerts = Counter({(name, kind): 0 for name in models for kind in alerts.types()})
        self.unmatched = Counter({(name, kind): 0 for name in joined for kind in _UNMATCHED})
        self.rejections: Counter[tuple[str, str]] = Counter()
        self.commits, self.commit_seconds = [0] * len(COMMIT_BUCKETS), 0.0
        self.last_commit: float | None = None
        self.recoveries = 0
        self.restored = 0.0
        """The share of the state that the present or last restore has read."""
        self.shards = 0
        self.keys, self.pending = dict.fromkeys(models, 0), dict.fromkeys(joined, 0)
        self.paused: dict[str, str] = dict.fromkeys(models, "")
        """Why each model reads nothing. It is empty for one that reads."""
        self.census_wanted = False
        """Whether `census` should count keys.

        That takes a pass over them all, so it is on request.
        """
        self.positions: dict[TopicPartition, int] = {}
        """The committed offset of each partition that the worker owns."""
        self.delivery = DeliveryStats(config.notify)
        self._lags: dict[TopicPartition, int] = {}
        self._delay: str | None = "starting"
        self._beat = self._answered = time.monotonic()
        self._written: list[_Alert] = []

    def problem(self) -> str | None:
        """Return why the worker is not learning now, or None if it is."""
        if self._away and self._delay != "starting":
            return f"no answer from Kafka for {time.monotonic() - self._answered:.0f} s"
        return self.stuck() or self._delay

    def stuck(self) -> str | None:
        """Return a message if the worker is stuck while Kafka answers. A restart may help."""
        silence = time.monotonic() - self._beat
        if silence > _STUCK_SECONDS and not self._away:
            return f"the worker has been stuck for {silence:.0f} s"
        return None

    @property
    def lags(self) -> dict[TopicPartition, int]:
        """Each owned partition's consumer lag.

        It is empty while Kafka is away, since old figures would look healthy.
        """
        known = {} if self._away else self._lags
        return {place: lag for place, lag in known.items() if place in self.positions}

    def doing(self, delay: str | None) -> None:
        """Record that the worker is alive, and what keeps it from learning, if anything."""
        self._delay, self._beat = delay, time.monotonic()

    def restoring(self, share: float) -> None:
        self.restored = share
        self.doing(f"restoring state: {share:.0%}")

    def recovering(self, cause: str) -> None:
        self.doing(f"recovering: {cause}")
        with self.lock:
            self.recoveries += 1
            self.positions, self.shards = {}, 0
            self.keys, self.pending = dict.fromkeys(self.keys, 0), dict.fromkeys(self.pending, 0)

    def owning(self, tasks: Tasks) -> None:
        """Record the partitions that the worker owns. Call it with nothing left to commit."""
        with self.lock:
            self.positions = tasks.committed()
            self.shards = len(tasks.shards)

    def census(self, tasks: Tasks) -> None:
        for name, before in self.paused.items():
            reason = self.paused[name] = tasks.paused[name].reason if name in tasks.paused else ""
            if reason and reason != before:
                log.warning("model %r is paused: %s", name, reason)
            elif before and not reason:
                log.info("model %r reads again", name)
        if self.census_wanted:
            self.census_wanted = False
            self.keys = {name: tasks.keys(name) for name in self.keys}
            self.pending = {name: tasks.pending(name) for name in self.pending}

    def measured(self, ends: dict[TopicPartition, int]) -> None:
        """Update the lags from the end offsets that Kafka has just given."""
        with self.lock:
            owned = ends.keys() & self.positions.keys()
            self._lags = {at: max(ends[at] - self.positions[at], 0) for at in owned}
            self._answered = time.monotonic()

    def noting(self, writes: Iterable[Write]) -> Iterator[Write]:
        """Pass a commit's writes on, and keep its alerts for `committed`."""
        self._written = []
        for write in writes:
            if write.topic == self._topics.alerts:
                self._written += [msgspec.json.decode(v, type=_Alert) for v in write.records.values]
            yield write

    def committed(self, tasks: Tasks, offsets: dict[TopicPartition, int], seconds: float) -> None:
        """Add a successful commit, with its events and alerts, to the counters.

        Nothing is counted earlier, since the events of a failed commit are read again.
        """
        with self.lock:
            self.positions.update(offsets)
            self.commits[bisect_left(COMMIT_BUCKETS, seconds)] += 1
            self.commit_seconds += seconds
            self.last_commit = time.time()
            self.alerts.update((alert.model, alert.type) for alert in self._written)
            for topic, source in tasks.sources.items():
                for model, tally in source.take_tallies().items():
                    self._count(model, topic, tally)
            for model in self.pending:
                for kind, count in tasks.take_dropped(model).items():
                    self.unmatched[model, kind] += count

    @property
    def _away(self) -> bool:
        return time.monotonic() - self._answered > _AWAY_SECONDS

    def _count(self, model: str, topic: str, tally: EventCounts) -> None:
        counts = tally.counted, tally.passed, tally.rejected
        for outcome, count in zip(OUTCOMES, counts, strict=True):
            self.events[model, topic, outcome] += count
        for reason, count in (+tally.reasons).items():
            labels = model, general(reason)
            if labels not in self.rejections:
                log.warning("%s rejects events: %s. See %s", *labels, self._topics.rejected)
            self.rejections[labels] += count
