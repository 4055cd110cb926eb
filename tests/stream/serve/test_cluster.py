"""The API on a real broker."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from priorflow.stream.broker import LocalCluster
from priorflow.stream.cli import main
from priorflow.stream.serve.backends import publisher
from priorflow.stream.serve.backends.cluster import KafkaBackend
from tests.stream.cli.test_check import grant, guarded, listeners  # noqa: F401
from tests.stream.kafka.peer import PATIENCE, in_background, wait_for
from tests.stream.kafka.proxy import FETCH, PRODUCE
from tests.stream.kafka.service import Service
from tests.stream.live import foreign
from tests.stream.serve.site import client_of, refusal


@contextmanager
def serving(service, via=None, ready=True):
    with KafkaBackend(service.config(via)) as backend, client_of(backend) as api:
        if ready:
            wait_for(lambda: api.get("/readyz").is_success)
        yield api


def summary(api):
    return api.get("/v1/models").json()["models"][0]


def by_model(api, field):
    return {model["name"]: model[field] for model in api.get("/v1/models").json()["models"]}


def gauge(api, name):
    families = text_string_to_metric_families(api.get("/metrics").text)
    [found] = [family for family in families if family.name == f"priorflow_serve_{name}"]
    return {sample.labels["model"]: sample.value for sample in found.samples}


def publish_an_alert(service, api):
    service.peer.put(service.topic("alerts"), json.dumps(foreign.ALERT))
    wait_for(lambda: api.get("/v1/alerts").json().get("alerts") == [foreign.ALERT])


def test_it_waits_for_a_worker_to_make_the_topics(service):
    with serving(service, ready=False) as api:
        wait_for(lambda: "`priorflow run` makes it" in api.get("/readyz").text)
        assert api.get("/healthz").is_success
        service.drain()
        wait_for(lambda: api.get("/readyz").is_success)


def test_it_is_ready_only_once_it_has_read_everything(service):
    service.rate["prior"] = [1, 1]
    service.feed()
    service.peer.put(service.input, b"a rejection, so that each reader has something to fetch")
    service.drain()
    proxy = service.proxy()
    held = [proxy.trap(FETCH, answer=True) for _ in range(20)]
    with serving(service, proxy, ready=False) as api:
        for trap in held[:3]:  # Three threads read.
            trap.wait()
        assert not api.get("/v1/models").json()["ready"]
        for path in ("/readyz", "/v1/models/rate/posterior?key=k1", "/v1/alerts", "/v1/incidents"):
            assert api.get(path).status_code == 503
        for trap in held:
            trap.release()
        wait_for(lambda: api.get("/readyz").is_success)
        page = api.get("/v1/models/rate/posteriors").json()["posteriors"]
        assert {record["key"]: record for record in page} == service.posteriors()


def test_it_tells_lag_rate_rejections_and_alerts(service):
    service.rate["alert"] = {"above": 0.9}
    service.feed(100)
    service.drain()
    with serving(service) as api:
        for _ in range(300):
            service.emit("hot")
        service.flush()
        service.peer.put(service.input, b"secret, and no JSON")
        service.peer.put(service.input, b'{"k": "k1", "v": "secret"}')
        wait_for(lambda: (summary(api)["lag"], summary(api)["rate"]) == (302, 0))
        service.start()
        wait_for(lambda: summary(api)["rate"] > 0)
        wait_for(lambda: [summary(api)[name] for name in ("lag", "rejected", "keys")] == [0, 2, 21])
        assert "secret" not in api.get("/v1/models").text
        alerts = wait_for(lambda: api.get("/v1/alerts?model=rate&key=hot").json()["alerts"])
        assert alerts[::-1] == list(map(json.loads, service.peer.values(service.topic("alerts"))))


def test_incidents_are_known_after_a_restart_and_go_with_a_tombstone(service):
    service.rate |= {"alert": {"above": 0.5}, "metrics": 5}
    service.kafka["shards"] = 1
    for _ in range(300):
        service.emit("hot")
    service.flush()
    with serving(service, ready=False) as api:
        service.drain()
        [incident] = wait_for(lambda: api.get("/v1/incidents").json().get("incidents"))
    assert (incident["key"], incident["type"], incident["line"]) == ("hot", "threshold", 0.5)
    posteriors = service.topic("posteriors")
    service.peer.put(posteriors, foreign.spelt(foreign.POSTERIOR), foreign.KEY)
    with serving(service) as api:
        [again] = api.get("/v1/incidents?model=rate").json()["incidents"]
        assert (again["incident"], again["recent"]["probability"]) == (incident["incident"], 1)
        assert 'priorflow_probability{key="k1",model="rate"} 0.5' in api.get("/metrics").text
        service.peer.put(posteriors, None, b'["rate","hot"]')
        wait_for(lambda: api.get("/v1/incidents").json()["total"] == 0)
        assert 'key="hot"' not in api.get("/metrics").text


def test_foreign_messages_are_passed_over_and_reported_once_a_topic(service, caplog):
    service.rate["prior"] = [1, 1]
    service.feed()
    service.peer.put(service.input, b"rejected")
    service.drain()
    published = service.posteriors()
    foreign.scatter(service)
    with serving(service) as api:
        foreign.scatter(service)
        publish_an_alert(service, api)
        service.peer.put(service.input, b"rejected")
        service.emit("last")
        service.flush()
        service.drain()
        wait_for(lambda: summary(api)["rejected"] >= 2)
        last = wait_for(
            lambda: api.get("/v1/models/rate/posteriors?search=last").json()["posteriors"]
        )
        page = api.get("/v1/models/rate/posteriors").json()["posteriors"]
        as_of = {"as_of": last[0]["as_of"]}
        assert page == [*(published[key] | as_of for key in sorted(published)), *last]
        assert (summary(api)["keys"], summary(api)["rejected"]) == (21, 2)
        assert api.get("/v1/models").json()["problem"] is None
    for role in ("posteriors", "alerts", "rejected"):
        assert caplog.text.count(f"of {service.topic(role)}[") == 1
    assert "secret" not in caplog.text


def test_a_damaged_control_record_is_named_and_the_alerts_go_on(service):
    service.drain()
    with serving(service) as api:
        service.peer.put(service.topic("control"), b"\x00 damaged", b"key")
        problem = wait_for(lambda: api.get("/v1/models").json()["problem"])
        assert f"a record in {service.topic('control')} is damaged" in problem
        assert (summary(api)["lag"], summary(api)["rate"]) == (None, None)
        assert gauge(api, "lag_messages") == gauge(api, "paused") == {}
        publish_an_alert(service, api)
        assert api.get("/readyz").is_success


def test_a_model_is_paused_while_one_of_its_topics_is_missing(service):
    service.drain()
    join = {"topic": f"{service.name}-won", "id": "id", "window": "1h"}
    service.models["joined"] = {"kind": "binary", "topic": service.input, "join": join}
    with serving(service) as api:
        reason = f"the topic {join['topic']} does not exist yet"
        assert by_model(api, "paused") == {"rate": None, "joined": reason}
        assert gauge(api, "paused") == {"rate": 0, "joined": 1}
        service.peer.create(join["topic"])
        wait_for(lambda: by_model(api, "paused") == {"rate": None, "joined": None})
        assert gauge(api, "paused") == {"rate": 0, "joined": 0}


def test_an_input_that_it_may_not_describe_hides_only_its_own_models_lag(guarded, caplog):  # noqa: F811
    own, guarded.kafka = guarded.kafka, {"bootstrap_servers": guarded.peer.address, "shards": 2}
    guarded.drain()
    guarded.feed(7)
    guarded.kafka, hidden = own, f"{guarded.name}-hidden"
    guarded.peer.create(hidden)
    guarded.models["other"] = guarded.rate | {"topic": hidden}
    grant(guarded, [("topic", "NAME.", "READ"), ("topic", "INPUT", "DESCRIBE")])
    with serving(guarded) as api:
        publish_an_alert(guarded, api)
        wait_for(lambda: summary(api)["rate"] == 0)
        assert by_model(api, "lag") == {"rate": 7, "other": None}
        assert by_model(api, "paused") == {"rate": None, "other": None}
        assert gauge(api, "lag_messages") == {"rate": 7}
        problem = f"no permission to DESCRIBE the topic {hidden}"
        assert api.get("/v1/models").json()["problem"] == problem
    assert caplog.text.count(problem) == 1


def test_readers_barred_from_the_priors_say_so_and_go_on_until_they_are_let_in(guarded):  # noqa: F811
    own, guarded.kafka = guarded.kafka, {"bootstrap_servers": guarded.peer.address, "shards": 2}
    guarded.feed()
    guarded.drain()
    published, guarded.kafka = guarded.posteriors(), own
    names = ("posteriors", "alerts", "rejected", "state", "shuffle", "control")
    grant(
        guarded, [("topic", "INPUT", "DESCRIBE"), *(("topic", f"NAME.{n}", "READ") for n in names)]
    )
    status, out, error = guarded.cli("show --json")
    assert (status, {r["key"]: r for r in map(json.loads, out.splitlines())}) == (0, published)
    assert f"the topic {guarded.topic('priors')}" in error and "permission" in error
    with serving(guarded) as api:
        wait_for(lambda: guarded.topic("priors") in str(api.get("/v1/models").json()["problem"]))
        assert api.get("/v1/models/rate/posterior?key=k1").json() == published["k1"]
        assert summary(api)["score"] is None
        grant(guarded, [("topic", "NAME.priors", "READ")])
        wait_for(lambda: api.get("/v1/models").json()["problem"] is None)
        wait_for(lambda: summary(api)["score"])


def test_requests_at_once_each_count_once(service):
    service.models["keyed"] = service.rate | {"key": "$key"}
    service.drain()
    with serving(service) as api, ThreadPoolExecutor(16) as pool:

        def post(number):
            events, key = (
                [{"k": f"k{number % 5}", "v": True}] * (number % 3),
                "?key=m" * (number % 2),
            )
            assert api.post(f"/v1/events/{service.input}{key}", json=events).status_code == 200
            return Counter({f"k{number % 5}": len(events)})

        service.trials = service.successes = sum(pool.map(post, range(300)), Counter())
    service.drain()
    service.assert_exact()
    assert service.posteriors("keyed")["m"]["n"] == sum(n % 3 for n in range(1, 300, 2))
    assert len({m.partition() for m in service.peer.read(service.input) if m.key()}) == 1


def test_an_event_too_large_for_its_topic_fails_alone(service, monkeypatch):
    service.peer.alter(service.input, {"max.message.bytes": "2000"})
    target, small, large = f"/v1/events/{service.input}", {"a": "a" * 100}, {"a": "a" * 2000}
    with serving(service, ready=False) as api, ThreadPoolExecutor(8) as pool:
        wait_for(lambda: api.post(target, json=small).is_success)

        def post(number):
            events = [small, large] if number % 2 else [small] * 50
            return api.post(target + "?key=k" * (number % 4 == 0), json=events)

        answers = list(pool.map(post, range(16)))
        assert [answer.json() for answer in answers[::2]] == [{"accepted": 50}] * 8
        assert set(map(refusal, answers[1::2])) == {(413, "body.1")}
        assert len(service.peer.values(service.input)) == 1 + 8 * 50
        service.peer.alter(service.input, {"max.message.bytes": "3000"})
        monkeypatch.setattr(publisher, "_RECHECK_SECONDS", 0)
        wait_for(lambda: api.post(target, json=large).is_success)


def test_the_answer_waits_for_kafkas_and_says_when_that_never_came(service):
    proxy, target = service.proxy(), f"/v1/events/{service.input}"
    with serving(service, proxy, ready=False) as api:
        wait_for(lambda: api.post(target, json={"n": 0}).is_success)
        trap = proxy.trap(PRODUCE, answer=True)
        answer = in_background(lambda: api.post(target, json={"n": 1}))
        trap.wait()
        refused = answer.result(PATIENCE)
        assert (refused.status_code, refused.json()["written"]) == (503, None)
        trap.release()
        wait_for(lambda: api.post(target, json={"n": 2}).is_success)
    assert sorted(json.loads(value)["n"] for value in service.peer.values(service.input)) == [
        0,
        1,
        2,
    ]


def test_without_kafka_writes_fail_and_reads_go_on_and_age(local_kafka, tmp_path):
    with (
        LocalCluster(tmp_path / "kafka") as cluster,
        Service(cluster.bootstrap_servers, tmp_path) as service,
    ):
        service.feed()
        service.drain()
        target, event = f"/v1/events/{service.input}", {"k": "posted", "v": True}
        with serving(service) as api:
            assert api.post(target, json=event).is_success
            cluster.kill_node(0)
            assert api.post(target, json=event).status_code == 503
            wait_for(lambda: api.get("/v1/models").json()["staleness"] > 3)
            refused = api.post(target, json=event)
            assert (refused.status_code, refused.json()["written"]) == (503, False)
            answer = api.get("/v1/models/rate/posterior?key=k1")
            assert answer.json()["n"] == service.trials["k1"]
            assert float(answer.headers["Staleness-Seconds"]) > 3
            assert api.get("/readyz").is_success
            cluster.start_node(0)
            wait_for(lambda: api.post(target, json=event).is_success)
            service.drain()
            wait_for(lambda: api.get("/v1/models/rate/posterior?key=posted").json()["n"])
            assert api.get("/v1/models/rate/posterior?key=posted").json()["n"] == 2
            wait_for(lambda: api.get("/v1/models").json()["problem"] is None)


def test_windows_close_before_any_reward_has_come(service):
    join = {"topic": f"{service.name}-won", "id": "id", "window": "1s"}
    service.models = {"m": {"kind": "bandit", "topic": service.input, "arm": "arm", "join": join}}
    service.start()
    with serving(service) as api:
        assert api.post("/v1/models/m/choose", json={"arms": ["a"]}).is_success
        service.until(lambda: api.get("/v1/models/m/posterior").json()["n"] == 1)


def test_the_command_logs_choices_for_the_worker_and_for_evaluate(service, tmp_path, capsys):
    join = {"topic": f"{service.name}-won", "id": "id", "window": "1h"}
    model = {"kind": "bandit", "topic": service.input, "key": "s.id", "arm": "arm", "join": join}
    service.models = {"m": model | {"arms": ["a", "b"], "time": "ts"}}
    service.start()
    server = service.spawn("serve", "--port", "0")
    url = server.stdout.readline().removeprefix("serving at ").strip()
    with httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False) as api:
        wait_for(lambda: api.get("/readyz").is_success)
        choices = [api.post("/v1/models/m/choose", json={"key": 1}).json() for _ in range(60)]
        won = [choice for choice in choices if choice["arm"] == "a"]
        for choice in won:
            assert api.post("/v1/models/m/reward", json={"id": choice["id"]}).is_success

        def learned():
            arms = api.get("/v1/models/m/posterior?key=1").json()["arms"]
            return (arms["a"]["n"], arms["b"]["pending"]) == (len(won), 60 - len(won))

        service.until(learned)
    server.terminate()
    assert server.wait(PATIENCE) == 0
    for name, topic in (("shown", service.input), ("won", join["topic"])):
        (tmp_path / f"{name}.jsonl").write_bytes(b"\n".join(service.peer.values(topic)))
    options = ["--id=id", "--arm=arm", "--propensity=propensity", "--policy=arm:a", "--json"]
    files = [str(tmp_path / "shown.jsonl"), "--rewards", str(tmp_path / "won.jsonl")]
    assert main(["evaluate", *files, *options]) == 0
    expected = sum(1 / choice["propensity"] for choice in won) / 60
    assert json.loads(capsys.readouterr().out)["ips"] == pytest.approx(expected)
