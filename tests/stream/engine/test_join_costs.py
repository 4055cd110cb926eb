"""What a join writes, counted in records and bytes."""

import pytest

from tests.stream.engine.loopback import START, Loopback, size_of

JOIN = {"topic": "r", "id": "id", "window": "1h"}
JOINED = {"kind": "binary", "topic": "t", "key": "k", "time": "ts", "join": JOIN}


@pytest.mark.parametrize("shards", [4, 24])
def test_an_idle_join_that_expires_keys_sends_blocks_in_proportion_to_the_shards(shards):
    service = Loopback({"m": JOINED | {"expire_after": "2h"}}, shards)
    service.send("t", [{"id": 1, "k": "a", "ts": START}])
    service.pass_to(0)
    service.settle()
    blocks = 0
    for second in range(1, shards):
        service.pass_to(second)
        blocks += sum(len(written["shuffle"]) for written in service.settle())
    assert blocks / (shards - 1) < 4 * shards  # One from each topic, and about one from the joins.
    assert service.posteriors()
    for second in range(shards):
        service.pass_to(3 * 3600 + 1 + second)
        service.settle()
    assert not service.posteriors()


def test_a_join_stores_each_id_about_twice_however_many_commits_there_are():
    service, stored = Loopback({"m": JOINED}, shards=1), []
    for first in range(0, 3000, 20):
        service.send("t", [{"id": n, "k": "a", "ts": START} for n in range(first, first + 20)])
        stored += [pair for each in service.settle() for pair in each["state"]]
        if first % 700 == 0:
            service.restart()
    windows = [pair for pair in stored if pair[0].startswith(b"windows")]
    assert size_of(windows) / 3000 < 3 * 20  # An id takes 16 bytes, and its other fields 4.
    assert sum(map(bool, dict(windows).values())) <= 2 + 1024 // 20
    service.restart()
    service.send("r", [{"id": n, "ts": START} for n in range(3000)])
    service.settle()
    assert service.posteriors()["a"]["alpha"] == 3001


def test_only_an_outcome_hurries_a_shard():
    service = Loopback({"m": JOINED}, shards=1)
    service.settle()
    service.tasks.deferring = True
    service.send("t", [{"id": n, "k": "a", "ts": START} for n in range(2)])
    service.pass_to(1)
    assert not any(written["state"] for written in service.settle())
    service.send("r", [{"id": 1, "ts": START}])
    service.settle()
    assert [service.posteriors()["a"][name] for name in ("n", "pending")] == [1, 1]
