import json
import math
import socket
import subprocess
import sys

import pytest

from priorflow.stream import Failure, LiveView
from tests.stream.kafka.peer import PATIENCE, wait_for
from tests.stream.live import foreign


def records(view, model="rate"):
    return {record["key"]: record for record in map(json.loads, view.records(model))}


@pytest.mark.main_job
def test_it_starts_whole_and_follows_the_topic(service):
    service.rate["prior"] = [1, 1]
    service.feed()
    service.drain()
    with LiveView(service.path(), wait=PATIENCE) as view:
        assert view.caught_up
        assert records(view) == service.posteriors()
        assert view.count("rate") == 20
        unseen = view.posterior("rate", "new")
        assert (unseen["key"], unseen["n"], unseen["probability"]) == ("new", 0, 0.5)
        service.feed()
        service.drain()
        assert service.cli("state reset", "rate", "k1").status == 0
        assert view.catch_up(PATIENCE)
        assert records(view) == service.posteriors()
        assert view.posterior("rate", "k2")["n"] == service.trials["k2"]
        assert view.posterior("rate", "k1")["n"] == 0
        with pytest.raises(ValueError, match="no arms"):
            view.choose("rate", "k2")
        with pytest.raises(ValueError, match="no model"):
            view.posterior("other", "k2")


def test_choices_follow_the_published_shares(service):
    service.models["pick"] = service.rate | {"kind": "bandit", "arm": "a", "arms": ["p", "q"]}
    for n in range(400):
        service.emit("k", n % 8 in (0, 1, 2, 4), a="pq"[n % 2])
    service.flush()
    service.drain()
    arms = service.posteriors("pick")["k"]["arms"]
    with LiveView(service.config(), models=["pick"], wait=PATIENCE, seed=1) as view:
        assert view.posterior("pick", "k")["winner"] == "p"
        chances = dict(view.choose("pick", "k") for _ in range(5000))
        assert chances == pytest.approx({name: arm["share"] for name, arm in arms.items()})
        assert view.choose("pick", "unseen", unit=7).propensity == 0.5
    [alert] = [json.loads(m.value()) for m in service.peer.read(service.topic("alerts"))]
    assert (alert["type"], alert["arm"]) == ("winner", "p")


def test_foreign_messages_change_nothing(service, caplog):
    service.models["unwanted"] = service.rate
    service.feed()
    service.drain()
    published = service.posteriors()
    with LiveView(service.config(), models=["rate"], wait=PATIENCE) as view:
        assert "passing over" not in caplog.text
        foreign.scatter(service)
        assert view.catch_up(PATIENCE)
        assert (records(view), view.count("rate")) == (published, 20)
    assert caplog.text.count("passing over") == 1


def test_it_answers_through_an_outage_and_then_catches_up(service):
    service.feed()
    service.drain()
    proxy, before = service.proxy(), service.posteriors()
    with LiveView(service.config(proxy), wait=PATIENCE) as view:

        def hang_up(kind, answer):
            raise EOFError

        proxy.edit = hang_up
        wait_for(lambda: view.problem)
        service.feed()
        service.drain()
        assert view.staleness > 1
        assert records(view) == before
        proxy.edit = lambda kind, answer: answer
        assert view.catch_up(PATIENCE)
        assert records(view) == service.posteriors() != before
        assert view.problem is None


def test_it_waits_for_the_topic_and_notices_a_new_one(service):
    with pytest.raises(Failure):
        LiveView(service.config(), wait=1)
    with LiveView(service.config(), wait=0) as view:
        assert "does not exist yet" in wait_for(lambda: view.problem)
        assert (view.caught_up, view.staleness) == (False, math.inf)
        service.feed()
        service.drain()
        assert view.catch_up(PATIENCE)
        assert view.count("rate") == 20
        service.peer.delete(service.topic("posteriors"))
        service.peer.create(service.topic("posteriors"), 2)
        assert view.catch_up(PATIENCE)
        assert view.count("rate") == 0


def test_it_says_when_kafka_cannot_be_reached(service):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        service.kafka["bootstrap_servers"] = f"127.0.0.1:{closed.getsockname()[1]}"
        with LiveView(service.config(), wait=0) as view:
            assert "cannot reach Kafka" in wait_for(lambda: view.problem)


def test_importing_the_package_loads_none_of_it():
    code = "import sys, priorflow.stream; sys.exit(bool({'numba', 'kafka'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
