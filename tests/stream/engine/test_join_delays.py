"""What a join publishes while windows are open, beside the rates that the events were drawn at."""

import json

import numpy as np
import pytest
from msgspec.msgpack import decode, encode

from benchmarks.bandits import first_window
from priorflow.estimators import delays
from priorflow.stream.columns.texts import Texts
from priorflow.stream.config import parse
from priorflow.stream.embedded.replay import Replay
from priorflow.stream.engine import blocks, exports, format1, imports
from priorflow.stream.engine.checkpoints import Control
from priorflow.stream.engine.join.curve import JoinCheckpoint, weigh
from priorflow.stream.engine.join.windows import Windows
from priorflow.stream.engine.room import Room
from priorflow.stream.models.families.delayed_rates import OPEN_WINDOWS, forget_pending
from tests.stream.engine import golden
from tests.stream.engine.loopback import START, Loopback

DAY = 86_400


def bandit(window):
    join = {"topic": "r", "id": "id", "window": window}
    own = {"kind": "bandit", "topic": "t", "key": "k", "arm": "arm", "time": "ts", "join": join}
    return {"m": own | {"prior": [1, 1]}}


def traffic(seconds, count, seed=0, **arms):
    """Impressions and rewards. Each arm has a rate, and a function that draws a delay."""
    random, shown, won = np.random.default_rng(seed), [], []
    for id, time in enumerate(np.sort(random.uniform(START, START + seconds, count)).tolist()):
        rate, delay = arms[arm := [*arms][id % len(arms)]]
        shown.append({"id": id, "k": "a", "arm": arm, "ts": time})
        if random.random() < rate and (came := time + delay(random)) < START + seconds:
            won.append({"id": id, "ts": came})
    return {"t": shown, "r": won}


def headlines(seconds, count):
    def quick(random):
        return random.exponential(5)

    return traffic(seconds, count, poor=(0.02, quick), good=(0.04, quick))


def play(service, events, moments):
    for moment in moments:
        before, service.now = service.now, START + moment
        for topic, own in events.items():
            if due := [e for e in own if before <= e["ts"] < START + moment]:
                service.send(topic, due)
        service.pass_to(moment)
        service.settle()
    return service.posteriors()["a"]


def assert_near(record, **rates):
    """Each `ml` is within three of its posterior's standard deviations, which are not vast."""
    for arm, rate in rates.items():
        own = record["arms"][arm]
        assert abs(own["ml"] - rate) < 3 * own["variance"] ** 0.5 < 0.6 * rate


def test_each_age_falls_between_the_edges_of_its_bucket():
    ages = 10 ** np.random.default_rng(0).uniform(-7, 0, 2000)
    found = np.array([delays.bucket_of(age) for age in ages])
    assert (found == np.searchsorted(delays.EDGES, ages, "right") - 1).all()


@pytest.mark.parametrize("reached", [20, delays.BUCKETS])
def test_delays_that_have_tailed_off_are_taken_at_their_word(reached):
    come_by = -np.expm1(-delays.EDGES / delays.EDGES[10]) * 1e6
    known = np.arange(delays.BUCKETS) < reached
    shares, doubt = delays.arrivals(np.diff(come_by) * known, come_by[1:] * known, 1)
    assert shares == pytest.approx(come_by / 1e6, abs=0.002)
    assert doubt[reached] < 0.02


def test_ages_that_no_impression_has_reached_are_in_doubt():
    come_by, known = delays.EDGES * 1e6, np.arange(delays.BUCKETS) < 24
    shares, doubt = delays.arrivals(np.diff(come_by) * known, come_by[1:] * known, 1)
    assert delays.EDGES[24] / 2 < shares[24] - doubt[24] <= delays.EDGES[24] <= shares[24]


@pytest.mark.slow
@pytest.mark.parametrize(("pace", "born"), [(5, 0), (500, 0), (50, 600)])
def test_intervals_hold_the_rate_from_the_second_minute(pace, born):
    quick = first_window.SHAPES["exponential, mean 5 s"]
    runs = [list(first_window.run(seed, quick, pace, 12, (60, 120), born)) for seed in range(30)]
    for records in zip(*runs, strict=True):
        assert np.mean([r["interval"][0] < 0.04 < r["interval"][1] for r in records]) >= 0.9
        assert np.median([r["ml"] or 0 for r in records]) == pytest.approx(0.04, rel=0.3)


def test_the_better_headline_leads_in_the_first_window_and_a_restore_changes_nothing():
    events, found = headlines(200, 20_000), []
    for restarts in (False, True):
        service = Loopback(bandit("30m"), shards=12)
        for moment in range(20, 201, 20):
            record = play(service, events, [moment])
            if restarts:
                service.restart()
        found.append(record)
    assert found[0] == found[1]
    assert_near(record, poor=0.02, good=0.04)
    assert record["arms"]["good"]["p_best"] > 0.99
    assert record["n"] == len(events["r"])
    assert sum(arm["pending"] for arm in record["arms"].values()) == 20_000 - len(events["r"])


def test_replay_weighs_the_windows_that_stay_open(tmp_path):
    for topic, own in headlines(200, 20_000).items():
        (tmp_path / topic).write_text("".join(json.dumps(event) + "\n" for event in own))
    config = parse({"name": "x", "models": bandit("30m")})
    with Replay(config, [f"{topic}={tmp_path / topic}" for topic in "tr"]) as replay:
        list(replay.run())
        [[record]] = replay.posteriors()
    assert_near(json.loads(record), poor=0.02, good=0.04)


@pytest.mark.parametrize("shards", [1, 12])
def test_being_quicker_does_not_win(shards):
    events = traffic(12 * DAY, 24_000, quick=(0.2, lambda _: 600), slow=(0.2, lambda _: 5 * DAY))
    service = Loopback(bandit("7d"), shards)
    play(service, events, range(DAY, 8 * DAY, DAY))
    for day in range(8, 13):
        record = play(service, events, [day * DAY])
        assert_near(record, quick=0.2, slow=0.2)
        assert 0.01 < record["arms"]["quick"]["p_best"] < 0.99
        assert record["winner"] is None


def test_imported_windows_weigh_what_they_did():
    service = Loopback(bandit("100s"), shards=1)
    before = play(service, headlines(150, 10_000), [50, 100, 150])["arms"]
    [held] = service.tasks.parts_of("m")
    text = b"".join([exports.header(held.model, Control()), *exports.lines(held), exports.END])
    exported = imports.read(text.splitlines(), service.tasks.models)["m"]
    [table], windows = exported.tables, Windows(held.model)
    forget_pending(table)
    for events, horizon in exported.windows:
        windows.reopen(events, horizon)
    windows.advance(horizon, Room())
    held.model.apply(table, windows.take_changes())
    for name, arm in json.loads(held.model.records(table, table.live)[0])["arms"].items():
        assert (arm["n"], arm["pending"]) == (before[name]["n"], before[name]["pending"])
        assert arm["beta"] == pytest.approx(before[name]["beta"], rel=1e-4)


def test_a_curve_of_format_1_gives_the_weights_that_it_gave():
    curve = np.linspace(0, 1, 33) ** 0.3
    join = [0], [1.0] * 32, curve.tolist(), 3200, 3200, 0
    stored = decode(format1.checkpoint(encode((0, {"m": ({}, {}, {}, {}, join)}))))
    state = decode(encode(stored[1]["m"][5]["join/2"]), type=JoinCheckpoint)
    for time in range(-100, 3400, 7):
        wanted = np.interp(3200 - time, np.arange(33) * 100, curve)
        assert weigh(state.curve(3200), time) == (pytest.approx(wanted, abs=1e-6), 0)
    assert state.counts.sum() == 32


def test_the_pending_weights_of_format_1_move_to_the_new_curve():
    tasks = golden.tasks_of("joined")
    held = golden.shard_after(tasks, golden.stored("state", 1)).models["joined"]
    windows, start = held.stages[0].windows, golden.START * 10**6
    windows.advance(start + 130 * 10**6, Room())
    held.model.apply(held.table, windows.take_changes())
    for key, second in (('"a"', 100), ('"é"', 101)):
        [row] = held.table.leaves[OPEN_WINDOWS][held.table.slots(Texts.of([key.encode()]))]
        wanted = weigh(windows.checkpoint.curve(windows.window), start + second * 10**6)
        assert (row["waiting"], row["doubt"]) == pytest.approx(wanted, abs=1e-6)


def test_a_block_that_a_join_sent_in_format_1_has_no_doubt():
    numbers = {"waiting": ("<f8", 0, np.array([0.5, 0.25]).tobytes())}
    labels = {"key": (b'"a"', ("|u1", 3, b"\0"), ("|u1", 0, b"\0\0"))}
    block = decode(
        format1.block(encode(("m", {}, "", 1, [], (labels, numbers)))), type=blocks.Block
    )
    found = {name: each.tolist() for name, each in blocks.decode(block.columns).numbers.items()}
    assert found == {"waiting": [0.5, 0.25], "doubt": [0, 0], "pace": [0, 0]}
