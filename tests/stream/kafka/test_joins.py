import json
import time

import pytest

from tests.stream.kafka.peer import PATIENCE

pytestmark = pytest.mark.main_job


@pytest.fixture
def joined(service):
    """`rate` joins the input with a topic of clicks. `events` sends dated events to either."""
    clicks, producer = f"{service.name}-clicks", service.peer.producer()
    service.peer.create(clicks, 2)
    del service.rate["value"]
    service.rate |= {"time": "t", "join": {"topic": clicks, "id": "id", "window": "1h"}}

    def events(topic, ids, age=0):
        for id in ids:
            payload = json.dumps({"id": id, "k": f"k{id % 3}", "t": time.time() - age})
            producer.produce(topic, payload, partition=id // 3 % 2)
        assert producer.flush(PATIENCE) == 0

    service.show = lambda *args, **options: events(service.input, *args, **options)
    service.click = lambda *args, **options: events(clicks, *args, **options)
    return service


def totals(service):
    """The trials, the pending ones, and the successes, which `alpha` discounts while some wait."""
    records = service.posteriors().values()
    n, pending = (sum(r[name] for r in records) for name in ("n", "pending"))
    if not pending:
        return [n, 0, sum(r["alpha"] - 1 for r in records)]
    lines = map(json.loads, service.cli("state export").out.splitlines())
    return [n, pending, sum(line["state"]["successes"] for line in lines if line["type"] == "key")]


def test_open_windows_outlive_a_restart(joined):
    joined.show(range(3000))
    joined.click([*range(0, 300), *range(5000, 5010)])
    joined.drain()
    assert totals(joined) == [300, 2700, 300]
    joined.show([*range(100), *range(5000, 5010)])
    joined.click(range(200, 600))
    joined.drain()
    assert totals(joined) == [610, 2400, 610]


def test_windows_close_while_the_reward_topic_is_quiet(joined):
    joined.rate["join"] |= {"window": "1s", "retain": "1h"}
    joined.start()
    joined.show(range(30))
    joined.until(lambda: totals(joined) == [30, 0, 0])
    joined.click(range(10), age=600)
    joined.until(lambda: totals(joined) == [30, 0, 10])
    assert sum(record["beta"] - 1 for record in joined.posteriors().values()) == 20


def test_a_backlog_of_many_windows_loses_no_reward(joined):
    for hour in range(40, 10, -1):
        ids = range(hour * 3000, (hour + 1) * 3000)
        joined.show(ids, age=hour * 3600)
        joined.click(ids[::10], age=hour * 3600 - 1800)
    joined.drain()
    assert totals(joined) == [90_000, 0, 9000]


def test_an_export_carries_the_open_windows(joined, tmp_path):
    joined.show(range(100), age=5400)
    joined.show(range(100, 400))
    joined.click(range(100, 150))
    joined.drain()
    (tmp_path / "backup").write_text(joined.cli("state export").out)
    assert "state reset" in joined.cli("state import", tmp_path / "backup").err
    assert joined.cli("state reset", "rate").status == 0
    assert joined.posteriors() == {}
    assert joined.cli("state import", tmp_path / "backup").status == 0
    assert totals(joined) == [150, 250, 50]
    joined.click(range(140, 200))
    joined.click(range(20), age=5000)
    joined.drain()
    assert totals(joined) == [200, 200, 120]
