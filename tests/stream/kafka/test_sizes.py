"""The largest records that can be built, against the bounds that topics are checked for."""

import json

import msgspec
import numpy as np
import pytest

from priorflow.stream import limits
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import parse
from priorflow.stream.embedded.service import Embedded
from priorflow.stream.engine import blocks, key_records
from priorflow.stream.engine.checkpoints import (
    Control,
    Feed,
    ModelCheckpoint,
    Progress,
    ShardCheckpoint,
    TopicPartition,
)
from priorflow.stream.engine.envelope import pack
from priorflow.stream.engine.join.curve import JoinCheckpoint
from priorflow.stream.engine.join.joiner import Joiner
from priorflow.stream.engine.model_shard import ModelShard
from priorflow.stream.engine.room import Room
from priorflow.stream.events.labels import Labels
from priorflow.stream.kafka.adapter.batch import batches
from priorflow.stream.kafka.topics import sizes
from priorflow.stream.models import models_of
from priorflow.stream.models.events import Events

BIG, SHARDS, PARTITIONS = 2**62, 1024, 20_000
TOPIC, REWARDS = "t" * 249, "r" * 249
LONGEST_NAME = "\U00020000" * 200
KINDS = {
    "categorical": ({"value": "c"}, "categories", "max_categories"),
    "bandit": ({"value": "v", "arm": "c"}, "arms", "max_arms"),
}


def size(records):
    return max(batch.size_in_bytes() for batch in batches(records, 0))


def joins(count):
    """Return a config of joins with the longest names and the most settings."""
    model = {"kind": "bandit", "topic": TOPIC, "key": "k", "arm": "a", "where": {"w": 1}}
    model |= {"weight": "w", "time": "t", "prior": [1, 1], "arms": ["a"], "max_arms": 1}
    model |= {"join": {"topic": REWARDS, "id": "id", "window": "1s"}}
    models = {LONGEST_NAME[1:] + chr(0x20000 + number): model for number in range(count)}
    return parse({"name": "n", "kafka": {"shards": SHARDS}, "models": models})


def test_the_checkpoint_of_an_input_partition_fits():
    config = joins(200)
    stored = {
        name: Progress(model.state_fingerprint, "i" * 36, BIG, BIG, [BIG] * SHARDS, BIG, BIG)
        for name, model in models_of(config).items()
    }
    actual = size(Control({TopicPartition(TOPIC, PARTITIONS): stored}).records())
    assert limits.MESSAGE_BYTES < actual <= sizes.needs(config, {}, Control())["n.control"].size


@pytest.mark.parametrize(("count", "partitions"), [(40, 1), (2, PARTITIONS)])
def test_the_checkpoint_of_a_shard_fits(count, partitions):
    config, counts = joins(count), {TOPIC: partitions, REWARDS: partitions}
    marks = {t: dict.fromkeys(range(n), BIG) for t, n in (counts | {Joiner.OUTPUT: SHARDS}).items()}
    feeds = {topic: Feed(BIG, each, each) for topic, each in marks.items()}
    join = JoinCheckpoint(tick=BIG, horizon=BIG, segments=BIG, since=BIG)
    totals = {f"a total of {number:5}": 0.1 for number in range(12)}
    intakes = {
        name: ModelCheckpoint(
            model.state_fingerprint,
            model.output_fingerprint,
            feeds,
            totals,
            {Joiner.OUTPUT: [BIG] * SHARDS},
            {Joiner.TAG: join},
            BIG,
        )
        for name, model in models_of(config).items()
    }
    actual = size(Records.of(b"checkpoint", pack(ShardCheckpoint(BIG, intakes))[0]))
    assert limits.MESSAGE_BYTES < actual <= sizes.needs(config, counts, Control())["n.state"].size


def test_a_block_with_a_stamp_from_every_partition_fits():
    config = joins(1)
    [model] = models_of(config).values()
    keys = Texts.of([b"%04000d" % number for number in range(199)])
    [columns] = blocks.encode(Events({"key": Labels.each(keys)}, {"time": np.arange(199)}))
    stamps = [blocks.Stamp(number, BIG, BIG) for number in range(PARTITIONS)]
    block = blocks.Block(model.name, model.state_fingerprint, TOPIC, PARTITIONS, stamps, columns)
    need = sizes.needs(config, {TOPIC: PARTITIONS}, Control())["n.shuffle"]
    assert limits.MESSAGE_BYTES < size(Records.unkeyed(pack(block))) <= need.size


def test_the_worst_rejection_fits_a_batch():
    model = {"kind": "binary", "topic": TOPIC, "value": "v"}
    service = Embedded(parse({"name": "n", "models": {LONGEST_NAME: model}}))
    service.send(TOPIC, Texts.of([b"\x01" * 2_000_000]))
    [[rejection]] = service.learn().rejected
    assert 6 * limits.REJECTED_PAYLOAD_BYTES < len(rejection) < limits.MESSAGE_BYTES // 2


class Key:
    """One key, with the longest text, that lives through one config after another."""

    TEXT = json.dumps(["k" * limits.KEY_BYTES] * limits.KEY_PARTS, separators=(",", ":")).encode()

    def __init__(self, kind):
        self._kind, self._state = kind, None

    def live(self, names, **settings):
        """Count one event for each name under these settings, and return the posterior."""
        parts = [f"k{number}" for number in range(limits.KEY_PARTS)]
        model = {"kind": self._kind, "topic": "t", "key": parts, **KINDS[self._kind][0], **settings}
        config = parse({"name": "n", "models": {LONGEST_NAME: model | {"drift": False}}})
        learner = ModelShard(models_of(config)[LONGEST_NAME], 0)
        learner.model.record_room = limits.MESSAGE_BYTES - sizes.FRAME  # as on the smallest topics
        if self._state:
            learner.restore(b"", Records.of(self.TEXT, self._state))
        learner.open(ModelCheckpoint(learner.model.state_fingerprint, {"changed": 1}))
        labels = {"key": Labels(Texts.of([self.TEXT]), np.zeros(len(names), np.int64))}
        labels[learner.model.cells.label] = Labels.each(
            Texts.of(list(map(msgspec.json.encode, names)))
        )
        numbers = dict.fromkeys(learner.model.layout.numbers, np.ones(len(names), np.int64))
        learner.learner.buffer.add(Events(labels, numbers))
        learner.learn(Room())
        [(posterior, state)] = learner.commit()
        need = sizes.needs(config, {}, Control())["n.posteriors"].size
        assert max(size(posterior), size(state)) <= need <= limits.RECORD_BYTES
        self._state = key_records.dump(learner.table, learner.table.live)[0]
        self.cells = int(learner.table.cells.counts[0])
        return json.loads(posterior.values[0])


def long_names(tag, count):
    return [f"{tag}{number}".ljust(limits.CATEGORY_BYTES, "x") for number in range(count)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_key_fits_however_often_its_list_changes(kind):
    key, (_, listed, most) = Key(kind), KINDS[kind]
    for tag in "abc":
        names = long_names(tag, limits.CATEGORIES)
        record = key.live(names, **{listed: names, most: limits.CATEGORIES})
        assert list(record[listed]) == names
        assert key.cells == limits.CATEGORIES


@pytest.mark.parametrize("kind", KINDS)
def test_a_lowered_limit_sheds_the_rarest_and_only_what_does_not_fit(kind):
    key, (_, listed, most), names = Key(kind), KINDS[kind], long_names("a", 2000)
    key.live(names + names[-100:], **{most: 2000})
    record = key.live(names[-1:], **{most: 10})
    assert set(names[-100:]) < set(record[listed]) < set(names)
    # A megabyte, less a fifth for the longest key and its incidents, at 2 KB or less for each.
    assert len(record[listed]) > 800_000 / 2000
    assert record["n"] == 2101

    key, names = Key(kind), [str(number) for number in range(1000)]
    key.live(names, **{most: 2000})
    assert list(key.live(names[:1], **{most: 10})[listed]) == names
