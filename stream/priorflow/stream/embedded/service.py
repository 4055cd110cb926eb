"""The sources and one shard, joined with no Kafka between them."""

import time
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import Config
from priorflow.stream.engine.checkpoints import Control, TopicPartition
from priorflow.stream.engine.messages import Fetch, OffsetRange
from priorflow.stream.engine.room import Room
from priorflow.stream.engine.shard import settle
from priorflow.stream.engine.source import EventCounts
from priorflow.stream.engine.tasks import Tasks
from priorflow.stream.engine.watermarks import Newest
from priorflow.stream.events.framed.schemas import Registry
from priorflow.stream.models import models_of


class Results(NamedTuple):
    alerts: list[Texts]
    rejected: list[Texts]
    posteriors: Sequence[Records] = ()


class Embedded:
    """Runs a worker's sources and a single shard in memory.

    `send` gives events to a source, and `learn` hands the sources' blocks straight to the shard.
    Nothing is stored. `partitions` says how many feeds, such as files, each topic has. The default
    is 1.
    """

    def __init__(
        self, config: Config, partitions: Mapping[str, int] | None = None,
        registry: Registry | None = None,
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

    @property
    def load(self) -> int:
        """Roughly the bytes that wait for `learn`."""
        return sum(source.load for source in self._tasks.sources.values())

    def send(self, topic: str, payloads: Texts, keys: Texts | None = None) -> None:
        """Read JSON events as if they had just come through Kafka."""
        place, now = TopicPartition(topic, 0), time.time_ns() // 1000
        start = max(self._tasks.sources[topic].offsets(place))
        offsets = start + np.arange(len(payloads))
        stamps, stop = np.full(len(payloads), now // 1000), start + len(payloads)
        records = Records.unkeyed(payloads) if keys is None else Records(keys, payloads)
        self._tasks.receive(Fetch(place, start, stop, offsets, stamps, records), now)
        self._catch_up([place])

    def learn(self, publish: bool = False, room: Room | None = None) -> Results:
        """Apply all the events read so far, and return the alerts and rejections.

        With `publish`, the result also has the posteriors that changed.
        """
        writes = [write for source in self._tasks.sources.values() for write in source.commit()]
        rejected = [w.records.values for w in writes if w.topic == self._topics.rejected]
        alerts, posteriors = [], []
        settle([self._shard], [w for w in writes if w.topic == self._topics.shuffle], room)
        for learner in self._shard.models.values():
            if publish:
                posteriors += [records for records, _ in learner.commit() if records]
            else:
                learner.table.take_changes()
            alerts.append(learner.table.take_alerts().values)
        return Results(alerts, rejected, posteriors)

    def finish(self, publish: bool = False) -> Results:
        """Move event time up to the newest that any feed has had, `learn`, and forget idle keys."""
        self._finish_feeds()
        results = self.learn(publish)
        for learner in self._shard.models.values():
            learner.learner.sweep(Room())
        return results

    def posteriors(self) -> Iterator[Texts]:
        """Yield the record of every key, sorted by model and key."""
        for _, learner in sorted(self._shard.models.items()):
            table = learner.table
            live = table.live
            keys = msgspec.json.Decoder().decode_lines(table.keys.texts.take(live).as_lines().data)
            for slots in learner.learner.slices(
                live[sorted(range(len(keys)), key=keys.__getitem__)]
            ):
                yield learner.model.records(table, slots)

    def _catch_up(self, places: Container[TopicPartition], windows: bool = True) -> None:
        """Bring these feeds, which have nothing unread, up to their newest times."""
        for source, place, model in self._timed:
            if place in places and (windows or not model.window):
                source.reached(place, model, source.newest[place, model.name].time)

    def _finish_feeds(self) -> None:
        times = (source.newest[place, model.name].time for source, place, model in self._timed)
        newest = max(times, default=NEVER)
        for source, place, model in self._timed:
            source.reached(place, model, newest)
