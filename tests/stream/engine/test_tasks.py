import json
from collections import Counter, defaultdict

import numpy as np
import pytest

from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import parse
from priorflow.stream.engine.checkpoints import Control, TopicPartition
from priorflow.stream.engine.messages import Fetch, OffsetRange
from priorflow.stream.engine.tasks import Side, Tasks
from priorflow.stream.models import models_of

INPUT, NOW = TopicPartition("t", 0), 1_700_000_000 * 10**6
RATE = {"kind": "binary", "topic": "t", "value": "v"}


def started(models, control=None, latest=0, partitions=1, **options):
    config = parse({"name": "x", "kafka": {"shards": 1}, "models": models})
    tasks = Tasks(config, models_of(config))
    extent = OffsetRange(f"id {partitions}", partitions, 0, latest)
    extents = {TopicPartition("t", number): extent for number in range(partitions)}
    tasks.adopt_sources(extents, control or Control(), **options)
    return tasks


def fetch(place, start, values):
    offsets = start + np.arange(len(values))
    stamps = np.full(len(values), NOW // 1000)
    return Fetch(place, start, start + len(values), offsets, stamps, Records.unkeyed(values))


def written(tasks, role):
    return [write.records for write in tasks.commit().writes if write.topic == f"x.{role}"]


@pytest.mark.parametrize("order", [[0, 2], [2, 0]])
def test_an_unreadable_event_is_reported_once_wherever_the_models_began(order):
    tasks = started({"old": RATE, "new": RATE | {"start": "latest"}}, latest=2)
    payloads = [b"a", b'{"v":1}', b"b", b"c"]
    for start in order:
        tasks.receive(fetch(INPUT, start, Texts.of(payloads[start:])), NOW)
    [rejected] = written(tasks, "rejected")
    assert sorted(json.loads(record)["payload"] for record in rejected.values) == ["a", "b", "c"]


def test_wide_keys_take_turns_and_hold_up_no_other_model():
    arms = [f"a{n}" for n in range(1000)]
    wide = RATE | {"kind": "bandit", "key": "k", "arm": "a", "arms": arms}
    config = parse({"name": "x", "models": {"wide": wide, "rate": RATE | {"key": "k"}}})
    tasks, state = Tasks(config, models_of(config)), defaultdict(list)
    tasks.adopt_sources({INPUT: OffsetRange("id", 1, 0, 0)}, Control())
    for number in range(12):
        tasks.adopt_shard(tasks.new_shard(number))
    events = [b'{"k":%d,"a":"a1","v":1}' % key for key in range(30)]
    tasks.receive(fetch(INPUT, 0, Texts.of(events)), NOW)
    ends, shuffle = Counter(), defaultdict(list)
    for topic, number, records in list(tasks.commit(Side.SOURCES).writes):
        if topic == "x.shuffle":
            place = TopicPartition(topic, number)
            tasks.receive(fetch(place, ends[place], records.values), NOW)
            ends[place] += len(records.values)
            shuffle[place] += records.values

    def publish(tasks):
        commit, found = tasks.commit(Side.SHARDS), Counter()
        for topic, number, records in commit.writes:
            if topic == "x.posteriors":
                found.update(json.loads(key)[0] for key in records.keys)
            elif topic == "x.state":
                state[number].append(records)
        return found, commit.offsets

    first, offsets = publish(tasks)
    assert first["rate"] == 30 and 0 < first["wide"] < 10
    assert any(offsets[place] < end for place, end in ends.items())  # so --until-idle waits
    heir = Tasks(config, models_of(config))
    for number in range(12):
        shard = heir.new_shard(number)
        for records in state[number]:
            shard.restore(records)
        heir.adopt_shard(shard)
        start = shard.inbox.position
        heir.receive(fetch(shard.place, start, Texts.of(shuffle[shard.place][start:])), NOW)
    inherited = Counter()
    while heir.busy:
        inherited += publish(heir)[0]
    assert inherited == {"wide": 30 - first["wide"]}
    while tasks.busy:
        found, later = publish(tasks)
        first, offsets = first + found, offsets | later
    assert first == {"rate": 30, "wide": 30}
    assert all(offsets[place] == end for place, end in ends.items())
