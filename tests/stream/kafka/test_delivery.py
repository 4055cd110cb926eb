"""Workers deliver the alerts topic. tests/stream/notify has the rules, with no broker."""

import json
import threading

import pytest
from fastapi.testclient import TestClient

from priorflow.stream.engine.source import Source
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.notify import backlog, delivery, store
from priorflow.stream.kafka.worker.stats import WorkerStats
from priorflow.stream.notify import ledger
from priorflow.stream.serve.worker_metrics import create_app
from tests.stream.kafka.peer import PATIENCE
from tests.stream.notify.mock_hook import SECRET
from tests.stream.notify.samples import drift, old_style, resolved, threshold


@pytest.fixture
def paged(service, hook):
    service.notify = [{"to": "webhook", "url": hook.url, "group_for": "50ms"}]
    return service


def publish(service, *alerts, commit=True):
    producer = service.peer.transactional(f"{service.name}-test")
    for alert in alerts:
        key = json.dumps([alert["model"], alert["key"]])
        producer.produce(service.topic("alerts"), json.dumps(alert), key)
    assert producer.flush(PATIENCE) == 0
    (producer.commit_transaction if commit else producer.abort_transaction)(PATIENCE)


def test_a_step_and_its_return_reach_a_webhook(paged, hook):
    def feed(count, one_in):
        for event in range(count):
            paged.emit("eu", event % one_in == 0)
        paged.flush()

    paged.notify[0]["group_for"] = "1h"  # `--until-idle` does not wait for that.
    feed(5000, one_in=50)
    feed(1000, one_in=2)
    paged.drain()
    [opening] = hook.alerts
    assert (opening["type"], opening["key"], opening["direction"]) == ("drift", "eu", "up")
    feed(5000, one_in=50)
    paged.drain()
    [closing] = hook.alerts[1:]
    assert (closing["type"], closing.get("outcome")) == ("resolved", "back")
    assert closing["incident"] == opening["incident"]


def test_one_worker_delivers_and_another_takes_over_what_is_left(paged, hook, caplog):
    workers = [paged.start(), paged.start()]
    paged.settled(2)

    def leader():
        leading = [each for each in workers if each.stats.delivery.delivering]
        return len(leading) == 1 and all(each.stats.shards == 1 for each in workers) and leading[0]

    paged.until(leader)
    publish(paged, drift("00", key="aborted"), commit=False)
    publish(paged, drift(model="foreign"), opening := drift(), old := old_style("drift"))
    paged.until(lambda: len(hook.alerts) == 2)

    hook.status = 503
    publish(paged, closing := resolved())
    first = paged.until(leader)
    stats = first.stats.delivery.receivers["webhook-1"]
    paged.until(lambda: stats.failures and stats.waiting)
    paged.feed()
    paged.caught_up()
    client = TestClient(create_app(first.stats))
    metrics = client.get("/metrics").text
    assert 'priorflow_worker_undelivered_seconds{receiver="webhook-1"}' in metrics
    assert 'priorflow_worker_delivery_failures_total{receiver="webhook-1"} 0' not in metrics

    first.stop()
    hook.status = 200
    paged.until(lambda: closing in hook.alerts)
    assert [each for each in hook.alerts if each["key"] in ("eu", "aborted")] == [
        opening,
        old,
        closing,
    ]
    stored = b"".join(m.key() + (m.value() or b"") for m in paged.peer.read(paged.topic("notify")))
    assert SECRET not in f"{stored}{metrics}{caplog.text}"


def test_a_new_receiver_is_spared_history_and_a_reset_or_removal_closes(service, hook):
    service.models["other"] = service.rate
    service.drain()
    assert not service.peer.describe(service.topic("notify"))
    publish(service, drift("00", key="history"))
    service.notify = [{"to": "webhook", "url": hook.url}]
    assert service.cli("check").status == 0
    service.drain()
    publish(service, drift(), threshold(model="other"))
    assert service.cli("state reset", "rate").status == 0
    publish(service, drift())  # The model learns the same incident again.
    del service.models["other"]
    service.notify = [{"to": "webhook", "url": hook.url + "-changed"}]
    service.drain()
    told = [(each["model"], each["type"], each.get("outcome")) for each in hook.alerts]
    assert sorted(told, key=lambda each: each[0]) == [
        ("other", "threshold", None),
        ("other", "recovered", "unwatched"),
        ("rate", "drift", None),
        ("rate", "resolved", "unwatched"),
        ("rate", "drift", None),
    ]


def test_until_idle_fails_if_it_cannot_deliver_and_the_next_run_does(paged, hook, monkeypatch):
    paged.peer.create(paged.topic("alerts"), 3)
    paged.drain()
    publish(paged, opening := drift())
    hook.status = 500
    with monkeypatch.context() as patch:
        patch.setattr(delivery, "PATIENCE_SECONDS", 1)
        with pytest.raises(Failure, match="could not deliver all the alerts"):
            paged.drain()
    hook.status = 200
    paged.drain()
    assert hook.alerts == [opening]


def test_a_worker_that_does_not_deliver_follows_the_store_until_the_alerts_are_taken(
    paged, monkeypatch
):
    paged.drain()
    publish(paged, drift())
    positions, load = [], store.load

    def noted_load(*arguments):
        stored = load(*arguments)
        positions.append(stored.position)
        return stored

    monkeypatch.setattr(store, "load", noted_load)
    monkeypatch.setattr(delivery, "PATIENCE_SECONDS", 3600)
    config, finished = paged.config(), threading.Event()
    bystander = delivery.Delivery(config, {}, WorkerStats(config))
    paged.callback(bystander.close)
    bystander.start()
    bystander.finish(finished.set)
    paged.until(lambda: any(positions) and positions[-1] is None)  # It reads nothing twice.
    assert not finished.is_set()
    paged.start()
    paged.until(finished.is_set)


@pytest.mark.parametrize("joined", [False, True])
def test_a_backfill_ends_when_the_input_is_learned_not_when_alerts_pause(
    paged, hook, monkeypatch, joined
):
    if joined:
        paged.peer.create(rewards := f"{paged.input}-rewards")
        paged.rate |= {"join": {"topic": rewards, "id": "id", "window": "1s"}}
        del paged.rate["value"]
    monkeypatch.setattr(ledger, "QUIET_SECONDS", 0)
    monkeypatch.setattr(ledger, "FLOWING_QUIET_SECONDS", 0)
    reading, looks = threading.Event(), []
    read, look = Source.read, backlog.Backlogs.look

    def slow_read(*arguments, **options):
        assert reading.wait(PATIENCE)
        return read(*arguments, **options)

    def counted_look(self, names, now):
        looks.extend(names)
        return look(self, names, now)

    monkeypatch.setattr(Source, "read", slow_read)
    monkeypatch.setattr(backlog.Backlogs, "look", counted_look)
    paged.emit("eu", id="1")
    paged.flush()
    worker = paged.start()
    paged.callback(reading.set)
    paged.until(lambda: worker.stats.delivery.delivering)
    standing = drift("a2", key="us", backfill=True)
    publish(paged, drift(backfill=True), standing)
    paged.until(lambda: len(looks) >= 3)
    publish(paged, resolved(backfill=True))
    assert hook.alerts == []
    reading.set()
    assert paged.until(lambda: hook.alerts) == [standing]
