"""Two workers read one backlog, whose partitions have different rates."""

import json
import math
import threading
from datetime import datetime

from priorflow.stream.engine import fronts
from priorflow.stream.runtime.ordered_reader import OrderedReader
from tests.stream.kafka.peer import PATIENCE

BEGAN, COUNT = 1_700_000_000, 60_000
STEP = 2 * COUNT // 3


def load(service):
    """Partition 0 has 1% errors. Partition 1 has 5%, and longer events that are slower to read."""
    producer = service.peer.producer({"queue.buffering.max.messages": 10**6})
    for partition, (period, padding) in enumerate([(100, 20), (20, 120)]):
        for n in range(COUNT):
            fails = n % period == 0
            for key, value in (("steady", fails), ("steps", fails or (n >= STEP and n % 3 == 0))):
                event = {"k": key, "v": value, "t": BEGAN + n, "x": "x" * padding}
                producer.produce(service.input, json.dumps(event), partition=partition)
        assert producer.flush(PATIENCE) == 0


def test_the_order_of_reading_is_no_drift_and_a_real_step_is_found(service, monkeypatch):
    follow, shared = OrderedReader.follow, threading.Event()

    def gated(reader, offsets, paused=()):
        inputs = [at for at in offsets if at.topic == service.input and not shared.is_set()]
        follow(reader, offsets, {*paused, *inputs})

    # No worker reads before both have a partition, however long that takes.
    monkeypatch.setattr(OrderedReader, "follow", gated)
    monkeypatch.setattr(fronts, "_PATIENCE", math.inf)
    service.rate["time"] = "t"
    service.kafka |= {"commit_interval": "1ms", "max_commit_interval": "1ms"}
    load(service)
    workers = [service.start(), service.start()]
    service.until(lambda: all(each.stats.last_commit for each in workers))
    service.settled(2)
    shared.set()
    service.until(lambda: sum(each["n"] for each in service.posteriors().values()) == 4 * COUNT)
    alerts = [json.loads(message.value()) for message in service.peer.read(service.topic("alerts"))]
    assert {alert["key"] for alert in alerts} == {"steps"}
    assert (alerts[0]["direction"], alerts[0]["backfill"]) == ("up", True)
    assert 0 <= datetime.fromisoformat(alerts[0]["time"]).timestamp() - BEGAN - STEP < 3600
