"""Whatever a commit has to do, it does no more than fits, and the next ones do the rest."""

import random
from collections import Counter

import pytest

from priorflow.stream.kafka.worker.commit_size import CommitSize
from tests.stream.engine.loopback import START, Loopback, size_of

SIZE = 50_000
RATE = {"kind": "binary", "topic": "t", "key": "k", "value": "v", "time": "ts"}
JOINED = {"kind": "binary", "topic": "t", "key": "k", "time": "ts"} | {
    "join": {"topic": "r", "id": "id", "window": "1h"}
}
NAMES = [f"a{number}" for number in range(40)]


def small_commits(service, crashes=False, most=2 * SIZE):
    sizes = []
    while True:
        service.tasks.commit_size = SIZE
        if not (written := service.commit()):
            break
        sizes.append(sum(map(size_of, written.values())))
        if crashes and len(sizes) % 3 == 0:
            service.restart()
            service.tasks.commit_size = SIZE
            service.commit()
    assert len(sizes) > 3
    assert max(sizes) < most


def events(keys, count):
    draw = random.Random(0)
    return [
        {
            "id": n,
            "k": draw.randrange(keys),
            "a": draw.choice(NAMES),
            "v": 1,
            "ts": START - n,
        }
        for n in range(count)
    ]


@pytest.mark.parametrize("crashes", [False, True])
@pytest.mark.parametrize(
    ("settings", "keys"),
    [
        ({}, 2000),
        ({"kind": "categorical", "value": "a"}, 100),
        ({"kind": "categorical", "value": "a"}, 1500),  # Most of each record is borrowed.
        ({"kind": "bandit", "arm": "a"}, 50),
        ({"kind": "bandit", "arm": "a", "arms": NAMES}, 50),
    ],
)
def test_blocks_that_were_sent_whole_are_applied_in_parts(settings, keys, crashes):
    service, sent = Loopback({"m": RATE | settings}), events(keys, 4000)
    service.send("t", sent)
    service.commit()
    small_commits(service, crashes)
    assert service.counts() == Counter(str(event["k"]) for event in sent)
    for shard in range(2):
        assert not any(v for k, v in dict(service.logs["x.state", shard]).items() if b"parked" in k)


def test_a_changed_prior_is_published_in_parts():
    service = Loopback({"m": dict(RATE)})
    service.send("t", events(2000, 4000))
    service.settle()
    service.models["m"]["prior"] = [1, 100]
    service.restart()
    small_commits(service)
    assert {record["beta"] for record in service.posteriors().values()} == {100}


def test_idle_keys_are_forgotten_in_parts():
    service = Loopback({"m": RATE | {"expire_after": "1d"}})
    service.send("t", events(10**6, 5000))
    service.settle()
    service.pass_to(2 * 86400)
    small_commits(service, crashes=True)
    assert service.posteriors() == {}


def test_windows_open_and_close_in_parts():
    service, sent = Loopback({"m": JOINED}), events(10, 20_000)
    service.send("t", sent)
    service.send("r", sent[::10])
    service.commit()
    small_commits(service, crashes=True, most=2 * 10_000 * 20)  # twice a block of 10,000 ids
    service.pass_to(7000)
    small_commits(service, crashes=True)
    found = service.posteriors().values()
    assert [sum(r[name] for r in found) for name in ("n", "pending")] == [20_000, 0]
    assert sum(record["successes"] for record in found) == 2000


def test_a_shard_with_endless_work_starves_no_other():
    service = Loopback({"m": RATE}, shards=3)
    service.send("t", events(10**6, 5000))
    service.commit()
    service.tasks.commit_size = 1
    for _ in range(3):
        service.commit()
    assert all(0 < shard.models["m"].table.count < 100 for shard in service.tasks.shards.values())


def test_storing_the_rest_of_a_block_costs_about_as_much_as_the_work_done():
    service = Loopback({"m": RATE})
    service.send("t", events(10**6, 5000))
    service.commit()
    service.tasks.commit_size = 2000
    written = [pair for each in service.settle() for pairs in each.values() for pair in pairs]
    parked = size_of(pair for pair in written if pair[0].startswith(b"parked"))
    assert parked < 1.5 * (size_of(written) - parked)  # The work is cut by an estimate.


def test_the_shards_of_a_join_weigh_their_open_windows_one_commit_after_another():
    service = Loopback({"m": JOINED | {"prior": [1, 1]}}, shards=8)
    service.send("t", [event | {"ts": START} for event in events(10**6, 16_000)])
    for topic in "tr":  # These tell that rewards come at once.
        service.send(topic, [{"id": f"won {n}", "k": "won", "ts": START} for n in range(800)])
    service.pass_to(0)
    service.settle()
    service.pass_to(1800)
    small_commits(service, most=3 * SIZE)
    found = service.posteriors()
    assert all(found[key]["beta"] > 1.95 for key in found.keys() - {"won"})


@pytest.mark.parametrize("pace", [20e3, 1e6, 50e6])
@pytest.mark.parametrize("misjudged", [0.2, 1, 5])
def test_the_size_settles_at_what_the_cluster_takes_in_time(pace, misjudged, caplog):
    size, outcomes = CommitSize(8), []
    for _ in range(100):
        seconds = size.bytes * misjudged / pace
        if seconds > size.timeout:
            size.failed(size.bytes, int(pace * size.timeout), size.timeout, 0)
        else:
            size.committed(size.bytes, seconds, 0, 0)
        outcomes.append(seconds)
    assert all(size.timeout / 8 < seconds < size.timeout for seconds in outcomes[50:])
    assert caplog.text.count("timed out") <= 4


def test_a_hiccup_leaves_room_to_work_and_more_soon_comes_back():
    size = CommitSize(8)
    largest = size.bytes
    size.failed(1e9, 0, 0.1, 0)  # as when it is fenced
    size.failed(1e5, 0, 20, 0)  # as in an outage
    assert (size.bytes, size.timeout) == (largest, 8)
    size.committed(1e5, 6, 0, 0)
    assert size.bytes > 1e6
    for _ in range(3):
        size.committed(size.bytes, 0.1, 0, 0)
    assert size.bytes == largest


def test_a_burst_that_a_quota_lets_through_is_not_taken_for_its_pace():
    size = CommitSize(8)
    size.committed(4e6, 0.1, 8, now=0)
    size.committed(size.bytes, 0.01, 0, now=9)
    assert size.bytes == 1.25e6


def test_the_timeout_rises_where_even_small_commits_time_out():
    size = CommitSize(8)
    for _ in range(3):
        size.failed(1000, 1000, size.timeout, 0)
    assert size.timeout == 32
    for _ in range(100):
        size.committed(1000, 0.01, 0, 0)
    assert size.timeout == 8
