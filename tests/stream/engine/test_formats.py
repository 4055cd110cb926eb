import json
import os
import subprocess
import sys

import msgspec
import pytest

from priorflow.stream.engine import format1, imports
from priorflow.stream.engine.checkpoints import Control, Progress, TopicPartition
from priorflow.stream.engine.envelope import VERSION
from priorflow.stream.errors import Failure
from tests.manual import ROOT
from tests.stream.engine import fuzz, golden
from tests.stream.engine.golden import START, records_of, settled, shard_after, stored, tasks_of

# From `golden.INPUTS`, with priors of 1. Impressions 1 and 2 have closed, and 1 was rewarded.
KNOWN = {
    ("rate", "a"): {"n": 3, "alpha": 4, "beta": 1.5, "time": "2023-11-14T22:15:00Z"},
    ("rate", "é"): {"n": 1, "alpha": 1, "beta": 4},
    ("mix", "a"): {"n": 3, "categories": {"red": {"alpha": 3}, "blue": {"alpha": 2}}},
    ("mix", "é"): {"n": 1, "categories": {"blue": {"alpha": 2}}},
    ("arms", "a"): {
        "n": 3,
        "winner": None,
        "arms": {"red": {"n": 2, "alpha": 2, "beta": 2}, "blue": {"n": 1, "alpha": 2, "beta": 1}},
    },
    ("arms", "é"): {"n": 1, "arms": {"blue": {"n": 1, "alpha": 1, "beta": 2}}},
    ("joined", "a"): {"n": 2, "alpha": 2, "pending": 1},
    ("joined", "é"): {"n": 0, "alpha": 1, "pending": 1},
}


def posteriors(tables):
    records = [json.loads(r) for model, table in tables for r in model.records(table, table.live)]
    return {(record["model"], record["key"]): record for record in records}


def of_shard(shard):
    return posteriors((each.model, each.table) for each in shard.models.values())


def pruned(found, like):
    if not isinstance(like, dict):
        return found
    return {name: pruned(found[name], part) for name, part in like.items()}


@pytest.fixture(params=golden.FOLDERS)
def version(request):
    return request.param


def test_the_present_format_is_its_golden_files_byte_for_byte():
    files = golden.FOLDERS[VERSION].iterdir()
    assert golden.written() == {path.name: path.read_bytes() for path in files}


@pytest.mark.parametrize("name", ["state", "parked", "shuffle"])
def test_golden_records_give_the_known_posteriors(name, version):
    tasks = tasks_of()
    shard = shard_after(
        tasks, **{"blocks" if name == "shuffle" else "state": stored(name, version)}
    )
    settled(tasks)
    found = of_shard(shard)
    assert found.keys() == KNOWN.keys()
    assert pruned(found, KNOWN) == KNOWN


def test_the_golden_checkpoints_say_where_to_go_on(version):
    control = Control()
    control.read(records_of(stored("control", version)))
    assert {place: set(models) for place, models in control.items()} == {
        TopicPartition("events", 0): set(golden.MODELS),
        TopicPartition("rewards", 0): {"joined"},
    }
    for place, models in control.items():
        for progress in models.values():
            assert (progress.topic_id, progress.sent) == ("topic-id", [1])
            assert progress.offset == len(golden.INPUTS[place.topic])
            assert progress.watermark == (START + 101) * 10**6
    shard = shard_after(tasks_of(), stored("state", version))
    checkpoint, join = shard.checkpoint, shard.models["joined"].stages[0]
    assert checkpoint.offset == 6  # a block for each model, one of rewards, and one from the join
    assert checkpoint.models["rate"].feeds["events"].sequences == {0: 1}
    assert join.windows.checkpoint.horizon == (START + 101) * 10**6


def test_the_golden_windows_still_match(version):
    tasks = tasks_of("joined")
    shard, control = shard_after(tasks, stored("state", version)), Control()
    control.read(records_of(stored("control", version)))
    extent = golden.OffsetRange("topic-id", 1, 0, 9)
    tasks.adopt_sources(dict.fromkeys(control, extent), control)
    # A reward for an open window, a repeat, and the impression of a reward that came first.
    for topic, ids in (("rewards", [3, 1]), ("events", [5])):
        events = [{"id": id, "ts": START + 101, "key": "a"} for id in ids]
        payloads = [(None, json.dumps(event).encode()) for event in events]
        fetch = golden.fetch_of(TopicPartition(topic, 0), payloads, len(golden.INPUTS[topic]))
        tasks.receive(fetch, (START + 200) * 10**6)
    settled(tasks)
    wanted = {"n": 4, "alpha": 4, "beta": 2, "pending": 0}
    assert pruned(of_shard(shard)["joined", "a"], wanted) == pytest.approx(wanted)


def test_the_golden_windows_close(version):
    tasks, control = tasks_of("joined"), Control()
    shard = shard_after(tasks, stored("state", version))
    control.read(records_of(stored("control", version)))
    ends = {
        at: golden.OffsetRange("topic-id", 1, 0, len(golden.INPUTS[at.topic])) for at in control
    }
    tasks.adopt_sources(ends, control)
    for source in tasks.sources.values():
        for place in source.places:
            source.ends[place].add(ends[place].latest, (START + 200) * 10**6)
            source.advance(place)
    settled(tasks)
    found = [of_shard(shard)["joined", key] for key in "aé"]
    counts = [(each["n"], each["alpha"], each["beta"], each["pending"]) for each in found]
    assert counts == [(3, 2, 3, 0), (1, 1, 2, 0)]


@pytest.mark.parametrize(("partitions", "counted"), [(0, True), (2, False)])
def test_what_the_release_has_imported_has_counted_though_it_has_sent_nothing(partitions, counted):
    old = msgspec.msgpack.encode({"m": [{}, "topic-id", partitions, 500, [0, 0], 0, 0]})
    assert (
        msgspec.msgpack.decode(format1.control(old), type=dict[str, Progress])["m"].counted
        == counted
    )


def test_the_golden_export_gives_the_known_posteriors(version):
    lines = (golden.FOLDERS[version] / "export.jsonl").read_bytes().splitlines()
    exported = imports.read(lines, tasks_of().models)
    found = posteriors((each.model, table) for each in exported.values() for table in each.tables)
    assert pruned(found, KNOWN) == KNOWN
    assert [(at.topic, at.offset) for at in exported["joined"].positions] == [
        ("events", 4),
        ("rewards", 2),
    ]
    [(entries, horizon)] = exported["joined"].windows
    assert (len(entries), horizon) == (5, (START + 101) * 10**6)


@pytest.mark.parametrize("name", ["state", "parked", "shuffle", "control"])
def test_a_newer_or_damaged_record_is_refused(name, version):
    pairs, tasks = stored(name, version), tasks_of()
    for row, (key, value) in enumerate(pairs):
        flipped = [
            value[:at] + bytes([value[at] ^ 1 << at % 8]) + value[at + 1 :]
            for at in range(0, len(value), 7)
        ]
        cases = [(bytes([VERSION + 1]) + value[1:], "newer priorflow"), (value[:-1], "damaged")]
        flipped.append(bytes([3 - version]) + value[1:])
        for changed, message in cases + [(each, "damaged") for each in flipped]:
            with pytest.raises(Failure, match=message):
                fuzz.parse(name, [*pairs[:row], (key, changed), *pairs[row + 1 :]], tasks)


def fuzzed(*arguments, **environment):
    """Fails on any other error than ours. Gives the fewest inputs that a parser read or refused."""
    done = subprocess.run(
        [sys.executable, "-m", "tests.stream.engine.fuzz", *arguments],
        cwd=ROOT, env=os.environ | environment, capture_output=True, text=True,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr[-3000:]
    outcomes = json.loads(done.stdout).values()
    return min(each.get(outcome, 0) for each in outcomes for outcome in ("read", "refused"))


@pytest.mark.slow
def test_the_parsers_refuse_mutated_input_cleanly_and_stay_inside_their_arrays(tmp_path):
    # numba's cache does not tell checked kernels from others, so these get a cache of their own.
    assert fuzzed("2000", NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(tmp_path)) > 100


@pytest.mark.slow
def test_what_the_parsers_let_through_can_be_learned_and_published():
    assert fuzzed("600", "--learn") > 30
