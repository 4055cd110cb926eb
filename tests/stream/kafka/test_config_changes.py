"""Changing the config of a service that has learned something."""

import time

import pytest

from priorflow.stream.errors import Failure
from tests.stream.kafka.peer import wait_for


def parked(service):
    newest = {m.key(): m.value() for m in service.peer.read(service.topic("state"))}
    return [key for key, value in newest.items() if key.startswith(b"parked") and value]


def test_latest_skips_only_what_came_before_the_first_start(service):
    service.rate["start"] = "latest"
    service.feed()
    service.forget()
    service.drain()
    assert service.counts() == {}
    service.feed()
    service.drain()
    service.assert_exact()


def test_latest_reads_all_of_a_topic_that_is_made_while_the_worker_waits(service):
    service.rate["start"] = "latest"
    service.peer.delete(service.input)
    service.start()
    service.settled(1)
    service.peer.create(service.input, 2)
    service.reconnect()
    service.feed()
    service.until(lambda: (service.input, 1) in service.peer.offsets(service.name, service.input))
    service.drain()
    service.assert_exact()


def test_an_added_model_learns_the_history_and_the_old_one_counts_nothing_twice(service):
    service.feed(3000)
    service.peer.put(service.input, b"not json")
    service.drain()
    service.models["added"] = dict(service.rate)
    with service.traffic():
        service.drain()
    service.drain()
    service.assert_exact()
    service.assert_exact("added")
    assert len(service.peer.read(service.topic("rejected"))) == 1


def test_a_roll_out_parks_blocks_until_a_worker_knows_their_model(service):
    with service.traffic():
        old = service.start()
        service.until(service.posteriors)
        service.models["added"] = dict(service.rate)
        service.start()
        service.until(lambda: parked(service))
        service.start()
        service.settled(3)
        old.stop()
    service.caught_up()
    service.caught_up("added")
    assert not parked(service)


def test_a_model_that_is_taken_out_and_put_back_misses_nothing(service):
    service.models["other"] = dict(service.rate)
    service.feed()
    service.drain()
    del service.models["rate"]
    service.feed()
    service.drain()
    service.models["rate"] = service.rate
    service.drain()
    service.assert_exact()
    service.assert_exact("other")


def test_a_changed_prior_republishes_every_key_with_its_old_evidence(service):
    service.feed(60_000, keys=50_000)  # more keys in a shard than one commit republishes
    service.drain()
    service.rate["prior"] = [2, 50]
    service.drain()
    assert service.counts() == service.expected(prior=(2, 50))
    ends = service.peer.ends(service.topic("posteriors"))
    service.drain()
    assert service.peer.ends(service.topic("posteriors")) == ends


@pytest.mark.parametrize(
    "change", [{"key": "other"}, {"kind": "categorical"}, {"where": {"k": "k1"}}], ids=str
)
def test_a_change_of_meaning_is_refused_and_disturbs_no_running_worker(service, change):
    service.start()
    service.feed()
    service.caught_up()
    service.rate.update(change)
    with pytest.raises(Failure, match=f"different .*{next(iter(change))}(.|\n)*state reset"):
        service.drain()
    service.feed()
    service.caught_up()


def test_two_meanings_that_start_together_are_never_mixed(service):
    for number in range(200):
        service.emit("a", partition=number % 2, w=False)
    service.flush()
    first = service.start()
    service.rate["value"] = "w"
    second = service.start()
    wait_for(lambda: first.result.done() or second.result.done())
    for worker in (first, second):
        worker.close()
    failures = [w.result.exception() for w in (first, second) if w.result.exception()]
    assert all("different value" in str(failure) for failure in failures)
    assert all(1 in (record["alpha"], record["beta"]) for _, record in service.history())


def test_an_idle_key_expires_and_starts_afresh(service):
    service.rate["expire_after"] = "1s"
    service.start()
    for _ in range(3):
        service.emit("idle")
    service.flush()
    service.until(lambda: ("idle", None) in list(service.history()))
    service.emit("idle")
    service.flush()
    service.until(lambda: [r for _, r in service.history()].count(None) == 2)
    assert [record and record["n"] for _, record in service.history()][-4:] == [3, None, 1, None]
    state = {m.key(): m.value() for m in service.peer.read(service.topic("state"))}
    assert state[b'["rate","idle"]'] is None


def test_a_backlog_after_an_outage_expires_only_keys_that_were_idle(service):
    """The steady key's events hop between partitions, so each alone shows long silences."""
    service.rate.update(time="t", expire_after="1h")
    hours, now = 48, time.time()
    began = now - hours * 3600

    def send(minutes):
        for minute in minutes:
            moment, partition = began + 60 * minute, minute // 180 % 2
            service.emit("steady", partition=partition, t=moment)
            for _ in range(20):  # Partition 0 takes many more fetches than partition 1.
                service.emit("busy", partition=0, t=moment, padding="x" * 100)
        service.flush()

    # The worker stops while an open transaction keeps partition 1 from catching up with the clock.
    service.emit("idle", partition=1, t=began)
    send(range(60))
    blocker = service.peer.transactional(f"{service.name}-other")
    blocker.produce(service.input, b"{}", partition=1)
    blocker.flush()
    worker = service.start()
    service.caught_up()
    worker.stop()
    send(range(60, hours * 60))
    blocker.abort_transaction()
    service.drain()
    del service.trials["idle"]
    service.assert_exact()
    assert [key for key, record in service.history() if record is None] == ["idle"]
