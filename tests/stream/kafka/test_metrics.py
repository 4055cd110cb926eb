import json
import re
import socket
import time
from contextlib import ExitStack

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from priorflow.stream.config import parse
from priorflow.stream.kafka.worker import stats as stats_module
from priorflow.stream.kafka.worker.lag_monitor import lag_monitor
from priorflow.stream.kafka.worker.stats import WorkerStats
from priorflow.stream.serve.http.server import listening
from priorflow.stream.serve.worker_metrics import create_app
from tests.stream.kafka.peer import PATIENCE
from tests.stream.kafka.proxy import COMMIT_OFFSETS, FETCH


class Probes:
    def __init__(self, url, stack):
        self._client = stack.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=30))

    def ask(self, path):
        answer = self._client.get(path)
        return answer.status_code, answer.text.strip()

    def samples(self, name, **labels):
        families = text_string_to_metric_families(self.ask("/metrics")[1])
        return [
            sample
            for family in families
            for sample in family.samples
            if sample.name == f"priorflow_worker_{name}" and labels.items() <= sample.labels.items()
        ]

    def total(self, name, **labels):
        return sum(sample.value for sample in self.samples(name, **labels))

    def by(self, name, label, **labels):
        return {s.labels[label]: s.value for s in self.samples(name, **labels) if s.value}

    def counted(self):
        return self.total("events_total", outcome="counted")


def watched(service, via=None, looking_via=None):
    """A worker in a thread, as `run --metrics-port` sets it up."""
    stats = WorkerStats(service.config())
    probes = Probes(service.enter_context(listening(create_app(stats), "127.0.0.1", 0)), service)
    service.enter_context(lag_monitor(service.config(looking_via), stats))
    probes.worker = service.start(via, stats=stats)
    return probes


def test_every_event_has_one_outcome_and_no_payload_reaches_a_label(service):
    service.rate["where"] = {"skip": {"not": True}}
    for number in range(30):
        service.emit(f"k{number % 7}", skip=number >= 25, partition=number % 2)
    service.flush()
    bad = ['{"k": "a", "v": "secret", "skip": false}'] * 2 + ['{"v": true, "skip": false}']
    for payload in [*bad, "secret", '{"secret"', '{"k": "secret\\x"}', '"secret"']:
        service.peer.put(service.input, payload)
    probes = watched(service)
    service.until(lambda: probes.total("events_total") == 37 and probes.total("keys") == 7)
    outcomes = probes.by("events_total", "outcome", model="rate", topic=service.input)
    assert outcomes == {"counted": 25, "passed_over": 5, "rejected": 7}
    assert probes.by("rejections_total", "reason", model="rate") == {
        'field "v" is not a yes or a no, such as true or 0': 2,
        'field "k" is missing or empty': 1,
        "the payload is not JSON": 3,
        "the payload is not a JSON object": 1,
    }
    assert "secret" not in probes.ask("/metrics")[1]
    assert probes.ask("/readyz") == probes.ask("/healthz") == (200, "ok")
    assert [probes.total(name) for name in ("shards", "restore_ratio", "ready")] == [2, 1, 1]
    assert probes.total("commit_seconds_bucket", le="+Inf") >= 2
    assert probes.total("commit_seconds_sum") > 0
    assert time.time() - PATIENCE < probes.total("last_commit_timestamp_seconds") <= time.time()


def test_a_failed_commit_counts_once_and_a_held_worker_shows_its_lag(service):
    service.rate |= {"alert": {"above": 0.5}, "drift": False}
    proxy = service.proxy()
    probes = watched(service, via=proxy)
    service.until(lambda: len(probes.samples("lag")) == 4 and probes.total("lag") == 0)

    def fail_once(topic, while_held):
        trap = proxy.trap_commit(service.topic(topic), COMMIT_OFFSETS)
        for _ in range(100):
            service.emit(topic)
        service.flush()
        held = trap.result(PATIENCE)
        while_held()
        service.peer.evict(service.name)  # so that Kafka refuses the commit
        held.release()

    def nothing_is_counted():
        service.until(lambda: probes.total("lag", topic=service.input) == 100)
        assert probes.counted() == 0

    fail_once("shuffle", nothing_is_counted)
    service.caught_up()
    service.until(lambda: probes.total("alerts_total") and probes.total("lag") == 0)
    fail_once("alerts", lambda: None)
    service.caught_up()
    service.until(lambda: probes.total("alerts_total") >= 2 and probes.counted() >= 200)
    assert probes.counted() == 200
    assert probes.by("alerts_total", "type", model="rate") == {"threshold": 2}
    assert len(service.peer.values(service.topic("alerts"))) == 2
    assert probes.total("recoveries_total") >= 2


def test_workers_share_out_the_gauges_and_keep_their_counts(service):
    first = watched(service)
    service.feed(200)
    service.until(lambda: first.counted() == 200 and first.total("keys") == 20)
    second = watched(service)
    both = first, second
    service.until(lambda: [len(each.samples("lag")) for each in both] == [2, 2])
    service.feed(300)
    service.caught_up()
    service.until(lambda: sum(each.counted() for each in both) >= 500)
    assert sum(each.counted() for each in both) == 500
    assert first.counted() > 200
    service.until(lambda: sum(each.total("keys") for each in both) == 20)
    assert [each.total("shards") for each in both] == [1, 1]
    places = {str(sample.labels) for each in both for sample in each.samples("lag")}
    assert len(places) == 4


@pytest.mark.parametrize("kind", [{}, {"kind": "bandit", "arm": "arm"}], ids=["binary", "bandit"])
def test_a_join_counts_what_it_drops_and_what_is_open(service, kind):
    clicks = f"{service.name}-clicks"
    service.peer.create(clicks)
    del service.rate["value"]
    service.rate |= kind | {"time": "t", "join": {"topic": clicks, "id": "id", "window": "1h"}}
    producer, now = service.peer.producer(), time.time()
    for topic, ids, age in [
        (service.input, range(100, 104), 5400),
        (service.input, [*range(50), 0, 1, 2], 0),
        (clicks, [*range(10), 0, 1], 0),
        (clicks, range(100, 104), 0),  # half an hour too late
    ]:
        for id in ids:
            event = {"id": id, "k": id % 3, "arm": id % 2, "t": now - age}
            producer.produce(topic, json.dumps(event), partition=0)
    assert producer.flush(PATIENCE) == 0
    probes = watched(service)
    service.until(lambda: probes.total("unmatched_total") >= 9)
    service.until(lambda: probes.total("open_impressions") == 40)
    assert probes.by("unmatched_total", "kind", model="rate") == {"repeat": 5, "stray": 4}
    assert probes.by("events_total", "topic") == {service.input: 57, clicks: 16}


def test_a_restoring_worker_is_not_ready(service, monkeypatch):
    service.feed()
    service.drain()
    shares, note = [], WorkerStats.restoring
    monkeypatch.setattr(WorkerStats, "restoring", lambda self, n: (shares.append(n), note(self, n)))
    proxy = service.proxy()
    trap = proxy.trap(FETCH, service.topic("state"))
    probes = watched(service, via=proxy)
    trap.wait()
    assert probes.ask("/readyz") == (503, "restoring state: 0%")
    assert probes.ask("/healthz")[0] == 200
    trap.release()
    service.until(lambda: probes.total("keys") == 20)
    assert (probes.total("restore_ratio"), probes.counted()) == (1, 0)
    assert shares == sorted(shares) and any(0 < share < 1 for share in shares)


def test_without_kafka_a_worker_is_alive_but_not_ready_and_has_no_lag(service, monkeypatch):
    proxy = service.proxy()
    probes = watched(service, looking_via=proxy)
    service.until(lambda: probes.samples("lag"))
    monkeypatch.setattr(stats_module, "_AWAY_SECONDS", 2)
    proxy.close()
    service.until(lambda: "no answer from Kafka" in probes.ask("/readyz")[1])
    monkeypatch.setattr(stats_module, "_STUCK_SECONDS", -1)
    assert (probes.ask("/readyz")[0], probes.ask("/healthz")[0]) == (503, 200)
    assert not probes.samples("lag")


def test_only_a_worker_that_is_stuck_by_itself_fails_liveness(monkeypatch):
    model = {"kind": "binary", "topic": "t", "value": "v"}
    stats = WorkerStats(parse({"name": "n", "models": {"m": model}}))
    with ExitStack() as stack:
        probes = Probes(stack.enter_context(listening(create_app(stats), "127.0.0.1", 0)), stack)
        assert (probes.ask("/readyz"), probes.ask("/healthz")[0]) == ((503, "starting"), 200)
        monkeypatch.setattr(stats_module, "_STUCK_SECONDS", -1)
        status, text = probes.ask("/healthz")
        assert status == 503 and "stuck" in text
        monkeypatch.undo()
        stats.recovering("no answer to a write")
        assert probes.ask("/healthz")[0] == 200
        assert probes.ask("/readyz") == (503, "recovering: no answer to a write")


def test_the_command_serves_its_metrics_until_it_is_stopped(service):
    service.feed(50)
    process = service.spawn("run", "--metrics-port", "0")
    probes = Probes(re.search(r"(http://\S+)/metrics", process.stderr.readline())[1], service)
    service.until(lambda: probes.counted() == 50 and probes.samples("lag"))
    process.terminate()
    assert process.wait(PATIENCE) == 0


def test_a_busy_port_is_a_clear_error(service):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        process = service.spawn("run", "--metrics-port", port)
        _, error = process.communicate(timeout=PATIENCE)
    assert process.returncode == 1
    assert error.startswith("priorflow: cannot listen") and port in error
