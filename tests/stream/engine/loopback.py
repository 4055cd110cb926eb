"""One worker's tasks, with lists in place of Kafka's topics."""

import json
from collections import defaultdict

from priorflow.stream.config import parse
from priorflow.stream.engine.checkpoints import Control, TopicPartition
from priorflow.stream.engine.messages import OffsetRange
from priorflow.stream.engine.tasks import Side, Tasks
from priorflow.stream.models import models_of
from tests.stream.engine.golden import fetch_of, records_of
from tests.stream.engine.simulation.clients import listed

START = 1_700_000_000


class Loopback:
    def __init__(self, models, shards=2, **partitions):
        self.models, self.shards, self.now = models, shards, START
        self.extents = {}
        self.logs = defaultdict(list)
        """The keys and values in each partition of the service's topics."""
        for topic in parse({"name": "x", "models": models}).inputs:
            self.make(topic, partitions.get(topic, 1))
        self.restart()

    def make(self, topic, partitions, topic_id="first"):
        """Make a topic, make it again under another id, or add partitions to it."""
        kept = {at: each for at, each in self.extents.items() if each.topic_id == topic_id}
        self.extents = {at: each for at, each in self.extents.items() if at.topic != topic}
        for place in (TopicPartition(topic, number) for number in range(partitions)):
            latest = kept[place].latest if place in kept else 0
            self.extents[place] = OffsetRange(topic_id, partitions, 0, latest)

    def restart(self, **options):
        """Restore from the lists, under the models' present settings."""
        config = parse({"name": "x", "kafka": {"shards": self.shards}, "models": self.models})
        self.tasks, control = Tasks(config, models_of(config)), Control()
        control.read(records_of(self.logs["x.control", 0]))
        self.tasks.adopt_sources(self.extents, control, **options)
        self.tasks.summaries.read(records_of(self.logs["x.priors", 0]))
        for shard in map(self.tasks.new_shard, range(self.shards)):
            shard.restore(records_of(self.logs["x.state", shard.number]))
            self.tasks.adopt_shard(shard)

    def send(self, topic, events, partition=0):
        place = TopicPartition(topic, partition)
        pairs, extent = [(None, json.dumps(e).encode()) for e in events], self.extents[place]
        self.extents[place] = extent._replace(latest=extent.latest + len(pairs))
        self.tasks.receive(fetch_of(place, pairs, extent.latest), int(self.now * 1e6))

    def pass_to(self, seconds):
        """Tell the sources that they have read all that there was by this time after START."""
        self.now = START + seconds
        for source in self.tasks.sources.values():
            for place in source.places:
                source.ends[place].add(self.extents[place].latest, int(self.now * 1e6))
                source.advance(place)

    def commit(self, side=Side.BOTH):
        """Return the keys and values that the commit wrote, by topic."""
        for place, shard in self.tasks.shards.items():
            if unread := self.logs[place][(start := shard.inbox.position) :]:
                shard.receive(fetch_of(place, unread, start))
        written = defaultdict(list)
        for topic, partition, records in self.tasks.commit(side).writes:
            pairs = list(zip(*map(listed, records), strict=True))
            self.logs[topic, partition] += pairs
            written[topic.removeprefix("x.")] += pairs
        return written

    def settle(self):
        """Commit until nothing is left, and return what each commit wrote."""
        return list(iter(self.commit, {}))

    def posteriors(self, model="m"):
        newest = {_hashable(json.loads(k)): v for k, v in self.logs["x.posteriors", None]}
        return {key: json.loads(v) for (name, key), v in newest.items() if v and name == model}

    def counts(self, model="m"):
        return {key: record["n"] for key, record in self.posteriors(model).items()}


def _hashable(value):
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def size_of(pairs):
    return sum(len(key or b"") + len(value or b"") for key, value in pairs)
