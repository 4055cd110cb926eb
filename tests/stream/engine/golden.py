"""The golden files, and the events that they were made from.

Those of a released format are never written again, since users' topics hold those bytes. Until it
is released, `python -m tests.stream.engine.golden` writes those of the present format.
"""

import json
from pathlib import Path

import numpy as np

from priorflow.stream.columns.texts import Records
from priorflow.stream.config.file import parse
from priorflow.stream.engine import exports
from priorflow.stream.engine.checkpoints import Control, TopicPartition
from priorflow.stream.engine.envelope import VERSION
from priorflow.stream.engine.messages import Fetch, OffsetRange
from priorflow.stream.engine.room import Room
from priorflow.stream.engine.tasks import Tasks
from priorflow.stream.models import models_of
from tests.stream.engine.simulation.clients import listed, texts

FOLDERS = {n: Path(__file__).with_name(f"format-{n}") for n in range(1, VERSION + 1)}
START = 1_700_000_000
_COMMON = {"topic": "events", "key": "key", "time": "ts"}
_JOIN = {"topic": "rewards", "id": "id", "window": "60s", "retain": "1h"}
MODELS = {
    "rate": _COMMON | {"kind": "binary", "value": "ok", "weight": "weight"},
    "mix": _COMMON | {"kind": "categorical", "value": "colour"},
    "arms": _COMMON | {"kind": "bandit", "arm": "colour", "value": "ok", "prior": [1, 1]},
    "joined": _COMMON | {"kind": "binary", "join": _JOIN},
}
INPUTS = {
    "events": [
        {"id": 1, "ts": START, "key": "a", "ok": True, "weight": 2, "colour": "red"},
        {"id": 2, "ts": START + 1, "key": "a", "ok": False, "weight": 0.5, "colour": "red"},
        {"id": 3, "ts": START + 100, "key": "a", "ok": True, "weight": 1, "colour": "blue"},
        {"id": 4, "ts": START + 101, "key": "é", "ok": False, "weight": 3, "colour": "blue"},
    ],
    "rewards": [{"id": 1, "ts": START + 30}, {"id": 5, "ts": START + 101}],
}


def tasks_of(*names):
    models = {name: MODELS[name] for name in names or MODELS}
    config = parse({"name": "golden", "kafka": {"shards": 1}, "models": models})
    return Tasks(config, models_of(config))


def records_of(pairs):
    return Records(*(texts([pair[part] for pair in pairs]) for part in (0, 1)))


def fetch_of(place, pairs, start=0):
    offsets = start + np.arange(len(pairs))
    return Fetch(place, start, start + len(pairs), offsets, 0 * offsets, records_of(pairs))


def commit(tasks):
    """The keys and values that go to each topic, by the last part of its name."""
    topics = {}
    for write in tasks.commit().writes:
        pairs = zip(*map(listed, write.records), strict=True)
        topics.setdefault(write.topic.removeprefix("golden."), []).extend(pairs)
    return topics


def shard_after(tasks, state=(), blocks=()):
    """A shard that has restored this state, and been given these blocks."""
    shard = tasks.new_shard(0)
    shard.restore(records_of(state))
    tasks.adopt_shard(shard)
    if blocks:
        tasks.receive(fetch_of(shard.place, blocks), 0)
    shard.take(Room())
    return shard


def settled(tasks):
    """The last value of each state key, once the blocks that a join sends on are in too."""
    [shard], state = tasks.shards.values(), {}
    while tasks.busy:
        written = commit(tasks)
        state = {k: v for k, v in state.items() if k != b"checkpoint"} | dict(written["state"])
        if "shuffle" in written:
            tasks.receive(fetch_of(shard.place, written["shuffle"], shard.inbox.position), 0)
    return list(state.items())


def written():
    """Each file's content, as this release writes it."""
    sources, places = tasks_of(), [TopicPartition(topic, 0) for topic in INPUTS]
    sources.adopt_sources(dict.fromkeys(places, OffsetRange("topic-id", 1, 0, 0)), Control())
    for place in places:
        payloads = [(None, json.dumps(event).encode()) for event in INPUTS[place.topic]]
        sources.receive(fetch_of(place, payloads), (START + 200) * 10**6)
        for model in sources.readers(place.topic):
            sources.sources[place.topic].reached(place, model, (START + 101) * 10**6)
    sent, control = commit(sources), Control()
    control.read(records_of(sent["control"]))
    whole, older = tasks_of(), tasks_of("rate")
    learners = shard_after(whole, blocks=sent["shuffle"]).models
    shard_after(older, blocks=sent["shuffle"])
    topics = sent | {"state": settled(whole), "parked": settled(older)}
    export = []
    for learner in learners.values():
        export += [exports.header(learner.model, control), *exports.lines(learner)]
    files = {f"{name}.tsv": b"".join(map(_line, pairs)) for name, pairs in topics.items()}
    return files | {"export.jsonl": b"".join([*export, exports.END])}


def stored(name, version):
    """The keys and values in a golden file."""
    lines = (
        line.split(b"\t") for line in (FOLDERS[version] / f"{name}.tsv").read_bytes().splitlines()
    )
    return [(key or None, bytes.fromhex(value.decode())) for key, value in lines]


def _line(pair):
    key, value = pair
    return b"%b\t%b\n" % (key or b"", value.hex().encode())


if __name__ == "__main__":
    FOLDERS[VERSION].mkdir(exist_ok=True)
    for name, content in written().items():
        (FOLDERS[VERSION] / name).write_bytes(content)
