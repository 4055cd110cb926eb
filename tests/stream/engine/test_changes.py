"""Settings that are corrected or changed, and input topics that are made again."""

import pytest

from priorflow.stream.engine import exports, imports
from priorflow.stream.engine.checkpoints import Control, TopicPartition
from priorflow.stream.errors import Failure
from tests.stream.engine import golden
from tests.stream.engine.loopback import START, Loopback

RATE = {"kind": "binary", "topic": "t", "key": "k", "value": "v"}
JOIN = {"topic": "r", "id": "id", "window": "60s"}
JOINED = {"kind": "binary", "topic": "t", "key": "k", "time": "ts", "join": JOIN}
DAY_FIRST = RATE | {"time": "day", "time_format": "%d/%m/%Y"}
EVENTS = [
    {"id": n, "k": f"k{n % 4}", "v": 1, "ts": START - 1, "day": "01/02/2020"} for n in range(40)
]


def read_again(service):
    for source in service.tasks.sources.values():
        place = TopicPartition(source.topic, 0)
        assert source.offsets(place) == [0]
        service.extents[place] = service.extents[place]._replace(latest=0)
        service.send(source.topic, EVENTS if source.topic == "t" else EVENTS[:8])
    service.pass_to(200)
    service.settle()


@pytest.mark.parametrize("settled", [False, True])
@pytest.mark.parametrize(
    ("right", "mistake"),
    [
        (RATE, {"key": "kk"}),
        (RATE, {"where": {"k": "none"}}),
        (RATE | {"expire_after": "1d", "time": "ts"}, {"value": "vv"}),
        (DAY_FIRST, {"time_format": "%Y-%m-%d"}),
        (JOINED, {"key": "kk"}),
        (JOINED, {"kind": "bandit", "arm": "none"}),
    ],
)
def test_a_model_that_has_counted_nothing_takes_corrected_settings(right, mistake, settled):
    service = Loopback({"m": right | mistake})
    service.send("t", EVENTS)
    if "join" in right:
        service.send("r", EVENTS[:8])
    service.pass_to(10)
    service.settle() if settled else service.commit()  # with its blocks still in the shuffle
    service.models["m"] = right
    service.restart()
    read_again(service)
    service.restart()
    assert service.counts() == {f"k{n}": 10 for n in range(4)}
    wins = 2 if "join" in right else 10
    assert {record["alpha"] - 1 for record in service.posteriors().values()} == {wins}
    service.models["m"] = right | mistake
    with pytest.raises(Failure, match="state reset"):
        service.restart()


def test_a_mistyped_topic_pauses_its_model_until_it_is_corrected():
    service = Loopback({"m": dict(JOINED), "other": RATE | {"topic": "r"}})
    del service.extents["t", 0]
    service.logs.clear()
    service.restart()
    assert service.tasks.paused.keys() == {"m"}
    service.send("r", EVENTS[:8])
    service.settle()
    assert sum(service.counts("other").values()) == 8
    service.make("right", 1)
    service.models["m"]["topic"] = "right"
    service.restart()
    assert not service.tasks.paused
    assert service.tasks.sources["r"].offsets(TopicPartition("r", 0)) == [0, 8]


def test_a_worker_with_the_old_settings_stops_at_the_corrected_ones():
    service = Loopback({"m": JOINED | {"key": "kk"}})
    service.settle()
    old = service.tasks
    service.models["m"] = JOINED
    service.restart()
    service.send("r", EVENTS)
    service.commit()
    service.tasks = old
    with pytest.raises(Failure, match="different key"):
        service.commit()


@pytest.mark.parametrize(
    ("before", "after"), [("%d/%m/%Y", "%m/%d/%Y"), ("%d/%m/%Y", None), (None, "%Y-%d-%m")]
)
def test_a_changed_time_format_is_a_change_of_meaning(before, after):
    service = Loopback({"m": DAY_FIRST | {"time_format": before}})
    service.send("t", [*EVENTS, EVENTS[0] | {"day": "2020-02-01"}])
    service.settle()
    export = [exports.header(service.tasks.models["m"], Control()), exports.END]
    service.models["m"]["time_format"] = after
    with pytest.raises(Failure, match="different time_format"):
        service.restart()
    with pytest.raises(Failure, match="different time_format"):
        imports.read(export, Loopback(service.models).tasks.models)


def test_a_checkpoint_with_no_time_format_takes_the_configs_and_keeps_to_it():
    rate = golden.MODELS["rate"] | {"time_format": "%d/%m/%Y"}
    service = Loopback({"rate": rate}, shards=1)
    service.logs["x.control", 0] = golden.stored("control", 1)
    service.extents["events", 0] = golden.OffsetRange("topic-id", 1, 0, 4)
    service.restart()
    assert service.tasks.offsets()["events", 0] == [4]
    service.commit()
    rate["time_format"] = "%m/%d/%Y"
    with pytest.raises(Failure, match="different time_format"):
        service.restart()


@pytest.mark.parametrize("settings", [{}, {"time": "ts", "expire_after": "1h"}])
def test_a_topic_made_again_with_fewer_partitions_may_get_them_back(settings):
    service = Loopback({"m": RATE | settings}, t=3)
    for partition in range(3):
        service.send("t", EVENTS, partition)
    service.settle()
    service.make("t", 1, "second")
    service.restart()
    assert "made again" in service.tasks.paused["m"].reason
    service.restart(accept_loss=True)
    service.send("t", EVENTS)
    service.settle()
    service.make("t", 2, "second")
    service.restart()
    assert not service.tasks.paused
    service.send("t", EVENTS, 1)
    service.settle()
    assert sum(service.counts().values()) == 5 * len(EVENTS)
    service.pass_to(7200)  # Nobody waits for the third partition.
    service.settle()
    assert len(service.counts()) == (0 if settings else 4)


@pytest.mark.parametrize("lost", [b'["m","k1"]', b'windows ["m",[1,0]]'])
def test_a_restore_notices_a_missing_record(lost):
    service = Loopback({"m": JOINED}, shards=1)
    service.send("t", EVENTS)
    service.settle()
    service.logs["x.state", 0] = [pair for pair in service.logs["x.state", 0] if pair[0] != lost]
    with pytest.raises(Failure, match=r"x.state\[0\] has lost records: 4 .* of 5"):
        service.restart()
