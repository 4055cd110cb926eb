"""The service in memory: a worker's tasks and loop, over a log that drops what it has read."""

from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import Config
from priorflow.stream.engine.checkpoints import Control, TopicPartition
from priorflow.stream.engine.messages import OffsetRange
from priorflow.stream.engine.room import Room
from priorflow.stream.engine.source import EventCounts
from priorflow.stream.engine.tasks import Tasks
from priorflow.stream.engine.watermarks import Newest
from priorflow.stream.errors import UsageError
from priorflow.stream.events.framed.schemas import Registry
from priorflow.stream.models import models_of
from priorflow.stream.runtime.clock import SYSTEM, Clock
from priorflow.stream.runtime.loop import Loop
from priorflow.stream.runtime.memory import MemoryLog


class Results(NamedTuple):
    alerts: list[Texts]
    rejected: list[Texts]
    posteriors: list[Records]
    priors: list[Records]


class Embedded:
    """Runs a worker's sources and a single shard in memory. Nothing is stored.

    `send` learns events, and `learn` hands over what has come of them. Both let time pass, so
    windows close and keys expire for as long as either is called now and then. With `clock=None`,
    each topic's time is that of its newest event instead, as in a file.

    With `publish`, results have the posteriors that changed. `partitions` says how many feeds, such
    as files, each topic has. The default is 1.
    """

    def __init__(
        self, config: Config, partitions: Mapping[str, int] | None = None,
        registry: Registry | None = None, clock: Clock | None = SYSTEM, publish: bool = False,
    ) -> None:  # fmt: skip
        config = config.model_copy(update={"kafka": config.kafka.model_copy(update={"shards": 1})})
        self._topics, self._tasks = config.topics, Tasks(config, models_of(config), registry)
        counts = dict.fromkeys(config.inputs, 1) if partitions is None else partitions
        extents = {
            TopicPartition(t, n): OffsetRange("", c, 0, 0)
            for t, c in counts.items()
            for n in range(c)
        }
        self._tasks.adopt_sources(extents, Control())
        self._timed = [
            (source, place, model)
            for source in self._tasks.sources.values()
            for place in source.places
            for model in source.models
            if model.needs_watermarks
        ]
        for source, place, model in self._timed:
            source.newest[place, model.name] = Newest(model.window)
        self._shard = self._tasks.new_shard(0)
        self._tasks.adopt_shard(self._shard)
        discarded = {self._topics.state, self._topics.control}
        discarded |= set() if publish else {self._topics.posteriors, self._topics.priors}
        self._clock, self._log = clock, MemoryLog(self._tasks, discarded)
        # No watermark moves by a clock that stands still.
        self._loop = Loop(self._tasks, self._log, clock or Clock(now=lambda: 0), {})

    @property
    def tallies(self) -> dict[str, EventCounts]:
        tallies: dict[str, EventCounts] = {}
        for topic, source in self._tasks.sources.items():
            for model in source.models:
                name = model.name if topic == model.settings.topic else f"{model.name} (rewards)"
                tallies[name] = source.tallies[model.name]
        return tallies

    @property
    def unmatched(self) -> dict[str, list[int]]:
        """Each join's counts of repeats, and of rewards with no impression in their window."""
        joined = (name for name, model in self._tasks.models.items() if model.window)
        dropped = {name: self._tasks.take_dropped(name) for name in joined}
        return {name: [each["repeat"], each["stray"]] for name, each in dropped.items()}

    def send(self, topic: str, payloads: Texts, keys: Texts | None = None) -> None:
        """Learn JSON events as if they had just come through Kafka."""
        self.append(topic, payloads, keys)
        self._loop.drain()

    def append(self, topic: str, payloads: Texts, keys: Texts | None = None) -> None:
        """Leave events to be learned together with the next."""
        if topic not in self._tasks.sources:
            raise UsageError(f"no model reads the topic {topic!r}")
        place, now = TopicPartition(topic, 0), (self._clock or SYSTEM).now()
        records = Records.unkeyed(payloads) if keys is None else Records(keys, payloads)
        self._log.append(place, records, now)
        if not self._clock:  # As from a file, they have no time of arrival.
            self._tasks.receive(self._log.take(place)[0], now)
            self._catch_up([place])

    def learn(self) -> Results:
        """Learn all that waits, and return what has been published since the last call."""
        self._loop.drain()
        alerts, rejected, *compacted = (
            [
                fetch.records
                for fetch in self._log.take(TopicPartition(getattr(self._topics, role), 0))
            ]
            for role in Results._fields
        )
        return Results([r.values for r in alerts], [r.values for r in rejected], *compacted)

    def finish(self) -> Results:
        """Move event time up to the newest that any feed has had, forget idle keys, and `learn`."""
        times = (source.newest[place, model.name].time for source, place, model in self._timed)
        newest = max(times, default=NEVER)
        for source, place, model in self._timed:
            source.reached(place, model, newest)
        self._loop.drain()
        for each in self._shard.models.values():
            each.learner.sweep(Room())
            each.learner.refit(always=True)
        self._shard.moved = True
        return self.learn()

    def posteriors(self) -> Iterator[Texts]:
        """Yield the record of every key, sorted by model and key."""
        for _, part in sorted(self._shard.models.items()):
            table, live = part.table, part.table.live
            keys = msgspec.json.Decoder().decode_lines(table.keys.texts.take(live).as_lines().data)
            for slots in part.learner.slices(live[sorted(range(len(keys)), key=keys.__getitem__)]):
                yield part.model.records(table, slots)

    def models(self) -> list[dict[str, Any]]:
        """Return each model's prior, half-life and score."""
        pools = self._tasks.summaries.pools
        return [each.describe(pools.get(name)) for name, each in sorted(self._tasks.models.items())]

    def _catch_up(self, places: Container[TopicPartition], windows: bool = True) -> None:
        """Bring these feeds, which have nothing unread, up to their newest times."""
        for source, place, model in self._timed:
            if place in places and (windows or not model.window):
                source.reached(place, model, source.newest[place, model.name].time)
