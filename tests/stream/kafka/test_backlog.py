import json
import time

import numpy as np
import pytest

from tests.stream.kafka.peer import PATIENCE
from tests.stream.kafka.service import Service

SHARES = np.array([0.4, 0.25, 0.15, 0.1, 0.06, 0.04])
RATES = np.array([0.02, 0.3, 0.05, 0.5, 0.1, 0.9])


def test_partitions_with_different_rates_are_no_drift_and_one_change_is_one_alert(
    bootstrap, tmp_path
):
    rng, count = np.random.default_rng(0), 240_000
    partitions = rng.choice(len(SHARES), count, p=SHARES)
    falls = rng.random(count) < 0.5
    rates = RATES[partitions] * np.where(falls & (np.arange(count) > count // 2), 0.5, 1)
    outcomes = rng.random(count) < rates
    with Service(bootstrap, tmp_path, partitions=len(SHARES)) as service:
        service.rate["time"] = "t"
        service.kafka |= {"commit_interval": "1ms", "max_commit_interval": "1ms"}
        producer = service.peer.producer()
        for partition in range(len(SHARES)):  # so that Kafka's timestamps tell nothing
            for n in np.flatnonzero(partitions == partition).tolist():
                key = "falls" if falls[n] else "steady"
                event = {"k": key, "v": bool(outcomes[n]), "t": 1_700_000_000 + n, "x": "x" * 60}
                producer.produce(service.input, json.dumps(event), partition=partition)
            assert producer.flush(PATIENCE) == 0
        service.drain()
        assert sum(record["n"] for record in service.posteriors().values()) == count
        alerts = [json.loads(m.value()) for m in service.peer.read(service.topic("alerts"))]
    assert [(alert["key"], alert["direction"]) for alert in alerts] == [("falls", "down")]
    assert alerts[0]["before"] == pytest.approx(SHARES @ RATES, rel=0.1)


DAY = 86400


def load(service, topic, events, stamped):
    """Send events in this order. With `stamped`, each one's Kafka timestamp is its `at`."""
    producer = service.peer.producer({"queue.buffering.max.messages": 10**6})
    for n, (at, event) in enumerate(events):
        timestamp = int(1000 * at) if stamped else 0
        producer.produce(topic, json.dumps(event), partition=n % 2, timestamp=timestamp)
    assert producer.flush(PATIENCE) == 0


@pytest.fixture
def backlog(service):
    """A service that takes many commits over a short backlog."""
    service.kafka |= {"commit_interval": "1ms", "max_commit_interval": "1ms"}
    service.rate["time"] = "t"
    return service


@pytest.mark.parametrize("way", ["dated by the producer", "loaded just now", "still being loaded"])
def test_a_join_of_two_servers_logs_one_after_the_other_loses_no_reward(backlog, way):
    count, began, clicks = 50_000, time.time() - 2 * DAY, f"{backlog.name}-clicks"
    backlog.peer.create(clicks, 2)
    del backlog.rate["value"]
    backlog.rate["join"] = {"topic": clicks, "id": "id", "window": "30m"}
    times, stamped = (began + DAY * np.arange(count) / count).tolist(), "producer" in way
    rewards = [
        (times[n] + 60, {"id": f"{server}{n}", "t": times[n] + 60})
        for n in range(0, count, 10)
        for server in "AB"
    ]
    load(backlog, clicks, rewards, stamped)
    for server in "AB":
        if server == "B" and "still" in way:
            backlog.drain()
        shown = [
            {"id": f"{server}{n}", "k": server, "t": t, "x": "x" * 99} for n, t in enumerate(times)
        ]
        load(backlog, backlog.input, zip(times, shown, strict=True), stamped)
    backlog.drain()
    assert backlog.counts() == dict.fromkeys("AB", (count, 1 + count // 10, 1 + count * 9 // 10))


def test_one_fast_clock_in_a_backlog_expires_no_busy_key_and_an_idle_one_still_goes(backlog):
    count, began = 90_000, time.time() - 3 * DAY
    backlog.rate["expire_after"] = "1d"
    times = (began + 3 * DAY * np.arange(count) / count).tolist()
    events = [(t, {"k": f"k{n % 3}", "v": 1, "t": t, "x": "x" * 99}) for n, t in enumerate(times)]
    for n in (6, 7):  # one in each partition
        events[n][1]["t"] += 2.9 * DAY
    for n in (0, 1, 2, count - 2, count - 1):
        events.insert(n, (times[n], {"k": "back", "v": 1, "t": times[n]}))
    load(backlog, backlog.input, events, stamped=True)
    backlog.drain()
    found = {key: n for key, (n, *_) in backlog.counts().items()}
    assert found == {f"k{n}": count // 3 for n in range(3)} | {"back": 2}
