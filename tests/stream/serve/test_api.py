"""The API over the models in memory. test_cluster.py has what needs Kafka."""

import json
import math
import time
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families
from pydantic import TypeAdapter
from scipy import stats

from priorflow.stream import limits
from priorflow.stream.config import parse
from priorflow.stream.serve.api import ids, schemas
from priorflow.stream.serve.backends.memory import MemoryBackend
from tests.stream.serve.site import client_of, refusal

JSON = {"Content-Type": "application/json"}
BANDIT = {"kind": "bandit", "key": "story", "arm": "arm", "arms": ["a", "b"]}
MODELS = {
    "ctr": {"kind": "binary", "topic": "views", "key": "item", "value": "clicked"},
    "all": {"kind": "binary", "topic": "views", "value": "clicked", "alert": {"above": 0.5}},
    "status mix": {"kind": "categorical", "topic": "calls", "key": ["a", "b"], "value": "code"},
    "direct": BANDIT | {"topic": "pulls", "value": "won", "prior": [1, 1], "floor": 0},
    "joined": BANDIT | {"topic": "shown", "join": {"topic": "won", "id": "id", "window": "1h"}},
}


def site(models):
    return client_of(MemoryBackend(parse({"name": "shop", "models": models})))


@pytest.fixture
def api():
    with site(MODELS) as client:
        yield client


@pytest.fixture(scope="module")
def unchanged():
    with site(MODELS) as client:
        yield client
        assert not any(model["keys"] for model in client.get("/v1/models").json()["models"])


def test_posted_events_become_posteriors(api):
    assert api.post("/v1/events/views", json={"item": 7, "clicked": True}).json() == {"accepted": 1}
    events = [{"item": "7", "clicked": n < 2} for n in range(9)]
    assert api.post("/v1/events/views", json=events).json() == {"accepted": 9}
    assert api.post("/v1/events/views", json=[]).json() == {"accepted": 0}
    answer = api.get("/v1/models/ctr/posterior", params={"key": "7"})
    record = answer.json()
    assert (record["n"], record["alpha"], record["beta"]) == (10, 4, 8)
    assert record["interval"] == pytest.approx(stats.beta.interval(0.95, 4, 8))
    assert float(answer.headers["Staleness-Seconds"]) == 0
    assert api.get("/v1/models/all/posterior").json()["n"] == 10
    unseen = api.get("/v1/models/ctr/posterior", params={"key": "a/b&c"}).json()
    assert (unseen["key"], unseen["n"], unseen["probability"]) == ("a/b&c", 0, 0.5)


def test_each_model_has_its_prior_and_its_score(api):
    assert api.get("/v1/models").json()["models"][0]["score"] is None
    api.post("/v1/events/views", json=[{"item": "a", "clicked": n < 1} for n in range(3)])
    [model] = [each for each in api.get("/v1/models").json()["models"] if each["model"] == "ctr"]
    assert (model["prior"], model["half_life"]) == ([1, 1], None)
    # Laplace's rule gives these outcomes 1/2, 1/3 and 2/4, and a success 1/2, 2/3 and 2/4.
    score = [model["score"][name] for name in ("log_loss", "predicted", "observed")]
    assert score == pytest.approx([math.log(12) / 3, 5 / 9, 1 / 3])


def test_a_body_as_people_save_it_keeps_every_digit(api):
    body = '\ufeff[{\r\n "item": 123456789012345678901234567890,\r\n "clicked": "yes"\r\n}]\r\n'
    headers = {"Content-Type": "Application/JSON; charset=utf-8"}
    assert api.post("/v1/events/views", content=body.encode(), headers=headers).status_code == 200
    form = '\ufeff{"key": "a"}\r\n'.encode()
    assert api.post("/v1/models/direct/choose", content=form, headers=headers).status_code == 200
    (record,) = api.get("/v1/models/ctr/posteriors").json()["posteriors"]
    assert (record["key"], record["alpha"]) == ("123456789012345678901234567890", 2)


def test_pages_follow_each_other(api):
    api.post(
        "/v1/events/views",
        json=[{"item": f"k{n}", "clicked": 1} for n in range(12) for _ in range(n)],
    )
    found, query = [], {"sort": "probability", "order": "desc", "limit": 4, "offset": 0}
    while query["offset"] is not None:
        page = api.get("/v1/models/ctr/posteriors", params=query).json()
        found, query["offset"] = found + [each["key"] for each in page["posteriors"]], page["next"]
        assert page["total"] == 11
    assert found == [f"k{n}" for n in range(11, 0, -1)]
    page = api.get("/v1/models/ctr/posteriors", params={"search": "K1"}).json()
    assert [each["key"] for each in page["posteriors"]] == ["k1", "k10", "k11"]


def test_answers_are_as_the_openapi_document_describes_them(api):
    api.post("/v1/events/views", json=[{"item": "x", "clicked": 1}] * 100)
    api.post("/v1/events/calls", json={"a": "x", "b": "y", "code": 200})
    chosen = api.post("/v1/models/joined/choose", json={"key": "x"})
    answers = [
        (schemas.Chosen, chosen),
        (schemas.Accepted, api.post("/v1/models/joined/reward", json={"id": chosen.json()["id"]})),
        (schemas.Models, api.get("/v1/models")),
        (schemas.Course, api.get("/v1/models/ctr/course?key=x")),
        (schemas.Alerts, api.get("/v1/alerts?model=all")),
        (schemas.record_type(), api.get("/v1/models/status mix/posterior?key=x&key=y")),
        *(
            (schemas.page_type(schemas.record_type()), api.get(f"/v1/models/{name}/posteriors"))
            for name in MODELS
        ),
    ]
    for schema, answer in answers:
        adapter = TypeAdapter(schema)
        parsed = adapter.validate_json(answer.content, strict=True)
        assert adapter.dump_python(parsed, mode="json", exclude_unset=True) == answer.json()
    assert [alert["type"] for alert in answers[4][1].json()["alerts"]] == ["threshold"]
    assert answers[5][1].json()["n"] == 1
    assert api.get("/v1/alerts?model=ctr&key=x").json()["alerts"] == []
    paths = api.get("/openapi.json").json()["paths"]
    posts = "/v1/events/{topic}", "/v1/models/{model}/choose", "/v1/models/{model}/reward"
    for operation in (*(paths[path]["post"] for path in posts), paths["/v1/alerts"]["get"]):
        assert operation["responses"].keys() == {"200", "4XX", "503"}


def test_rejections_are_counted_and_their_payloads_stay_out(api):
    api.post("/v1/events/views", json=[{"item": "x", "clicked": "secret"}, {"clicked": 1}] * 2)
    answer = api.get("/v1/models")
    assert [model["rejected"] for model in answer.json()["models"]] == [4, 2, 0, 0, 0]
    assert '"clicked"' in answer.json()["models"][1]["reasons"][0]["reason"]
    assert "secret" not in answer.text + api.get("/metrics").text


def test_choices_come_with_their_probability(api):
    api.post("/v1/events/pulls", json={"story": "s", "arm": "a", "won": True})
    choices = [api.post("/v1/models/direct/choose", json={"key": "s"}).json() for _ in range(200)]
    # Beta(2, 1) beats Beta(1, 1) two times in three.
    assert {c["arm"]: c["propensity"] for c in choices} == pytest.approx(
        {"a": 2 / 3, "b": 1 / 3}, abs=1e-3
    )
    assert stats.binomtest(Counter(c["arm"] for c in choices)["a"], 200, 2 / 3).pvalue > 1e-7
    assert len({choice["id"] for choice in choices}) == 200
    same = [api.post("/v1/models/direct/choose", json={"key": "s", "unit": 5}) for _ in range(30)]
    assert len({answer.json()["arm"] for answer in same}) == 1
    only = api.post("/v1/models/direct/choose", json={"key": "s", "arms": ["new"]}).json()
    assert (only["arm"], only["propensity"]) == ("new", 1)
    assert api.get("/v1/models/direct/posterior?key=s").json()["n"] == 1
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(api.get("/metrics").text)
        for sample in family.samples
    }
    assert samples["priorflow_serve_choices_total", "direct"] == 231
    assert samples["priorflow_serve_events_total", "pulls"] == 1


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({}, 7.0),
        ({"key": None}, None),
        ({"key": ["a.b", "a.c", "a"], "arm": "a.b.c", "time": "at.ms"}, ["x", 1, True]),
        ({"key": "$key"}, 7),
        ({"join": {"topic": "won", "id": "$key", "window": "1h"}}, "x"),
        ({"time": "ts", "time_format": "%d/%m/%Y %H.%M.%S", "weight": "w"}, "x"),
        ({"where": {"t": ["view"], "u.bot": {"not": True}, "v": {"min": 2}, "story": "x"}}, "x"),
        ({"where": {"a": {"not": "other"}, "b": {"not": {"min": 0, "max": 9}}, "$key": 3}}, "x"),
    ],
)
def test_a_model_reads_what_choose_and_reward_log_whatever_its_paths(settings, key):
    model = {name: value for name, value in (MODELS["joined"] | settings).items() if value}
    with site({"m": model}) as api:
        choices = [api.post("/v1/models/m/choose", json={"key": key}).json() for _ in range(5)]
        api.post("/v1/models/m/choose", json={"key": key, "log": False})
        for _ in range(2):
            assert api.post("/v1/models/m/reward", json={"id": choices[0]["id"]}).status_code == 200
        (record,) = api.get("/v1/models/m/posteriors").json()["posteriors"]
        assert api.get("/v1/models").json()["models"][0]["reasons"] == []
    assert record["n"] == record["arms"][choices[0]["arm"]]["n"] == 1
    pending = Counter({name: arm["pending"] for name, arm in record["arms"].items()})
    assert pending == Counter(choice["arm"] for choice in choices[1:])


def test_each_choice_of_a_slate_is_an_impression_with_its_propensity():
    model = MODELS["joined"] | {"arm": "shown.arm", "arms": list("abcd")}
    logged = {"kind": "categorical", "topic": "shown", "key": "id", "value": "propensity"}
    with site({"m": model, "logged": logged | {"where": {"shown.page": 1}}}) as api:
        body = {"key": "s", "count": 3, "fields": {"shown": {"page": 1}}}
        slate = schemas.Slate.model_validate_json(api.post("/v1/models/m/choose", json=body).text)
        for choice in slate.choices:
            record = api.get("/v1/models/logged/posterior", params={"key": choice.id}).json()
            assert (record["n"], list(record["categories"])) == (1, [str(choice.propensity)])
            assert choice.propensity == pytest.approx(0.75)
        api.post("/v1/models/m/reward", json={"id": slate.choices[1].id})
        one = api.post("/v1/models/m/choose", json={"key": "s", "count": 1, "log": False}).json()
        arms = api.get("/v1/models/m/posterior?key=s").json()["arms"]
    assert len(one["choices"]) == 1
    found = [(arms[each.arm]["successes"], arms[each.arm]["pending"]) for each in slate.choices]
    assert found == [(0, 1), (1, 0), (0, 1)]


def test_a_reward_after_its_window_says_so_where_the_id_can_tell(api):
    def reward(id):
        return api.post("/v1/models/joined/reward", json={"id": id}).raise_for_status().json()

    old = ids.dated(time.time() - 7200)
    late = schemas.Rewarded.model_validate(reward(old))
    assert (late.accepted, late.late) == (1, True)
    assert "window of model 'joined' is 3,600 s" in late.warning
    fresh = api.post("/v1/models/joined/choose", json={"key": "s"}).json()["id"]
    assert 0 <= ids.age_of(fresh) < 3600
    altered = old[:-1] + ("1" if old[-1] == "0" else "0")
    for id in (fresh, ids.dated(time.time() - 1800), altered, "0" * 32, "é" * 32, 7):
        assert reward(id) == {"accepted": 1}


def test_the_callers_fields_go_into_the_impression():
    models = {
        "m": MODELS["joined"] | {"where": {"user.bot": False}},
        "lands": {"kind": "categorical", "topic": "shown", "value": "user.land"},
    }
    with site(models) as api:
        for user in ({"land": "se"}, {"land": "se", "bot": True}):
            api.post("/v1/models/m/choose", json={"key": "s", "fields": {"user": user}})
        arms = api.get("/v1/models/m/posterior?key=s").json()["arms"]
        assert sum(arm["pending"] for arm in arms.values()) == 1
        assert api.get("/v1/models/lands/posterior").json()["categories"]["se"]["alpha"] == 3


@pytest.mark.parametrize(
    ("target", "status", "field"),
    [
        ("models/none/posteriors", 404, "model"),
        ("models/none/posterior?key=a", 404, "model"),
        ("models/ctr/posterior", 422, "key"),
        ("models/ctr/posterior?key=", 422, "key"),
        ("models/ctr/posterior?key=a&key=b", 422, "key"),
        ("models/ctr/posterior?key=" + "k" * 5000, 422, "key"),
        ("models/all/posterior?key=a", 422, "key"),
        ("models/status mix/posterior?key=a", 422, "key"),
        ("models/status mix/course?key=a&key=b", 422, "model"),
        ("models/status mix/posteriors?sort=probability", 422, "sort"),
        ("models/ctr/posteriors?sort=best", 422, "sort"),
        ("models/ctr/posteriors?sortby=n", 422, "sortby"),
        ("models/ctr/posteriors?order=up", 422, "order"),
        ("models/ctr/posteriors?limit=1001", 422, "limit"),
        ("models/ctr/posteriors?offset=-1", 422, "offset"),
        ("alerts?model=none", 404, "model"),
        ("alerts?key=a", 422, "key"),
        ("nothing", 404, None),
        ("models/", 404, None),
        ("models/direct/choose", 405, None),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_bad_read_names_its_field(unchanged, target, status, field):
    assert refusal(unchanged.get(f"/v1/{target}")) == (status, field)


@pytest.mark.parametrize(
    ("target", "body", "status", "field"),
    [
        ("models/none/choose", "{}", 404, "model"),
        ("models/ctr/choose", '{"key": "a"}', 422, "model"),
        ("models/joined/choose", "{}", 422, "key"),
        ("models/joined/choose", '{"key": {"a": 1}}', 422, "key"),
        ("models/joined/choose", '{"key": NaN}', 422, "key"),
        ("models/joined/choose", '{"key": "\\ud800"}', 422, "body"),
        ("models/joined/choose", '{"key": "a", "arm": "b"}', 422, "arm"),
        ("models/joined/choose", '{"key": "a", "arms": "b"}', 422, "arms"),
        ("models/joined/choose", '{"key": "a", "arms": []}', 422, "arms"),
        ("models/joined/choose", '{"key": "a", "arms": [["b"]]}', 422, "arms"),
        ("models/joined/choose", '{"key": "a", "arms": [""]}', 422, "arms"),
        ("models/joined/choose", '{"key": "a", "unit": []}', 422, "unit"),
        ("models/joined/choose", '{"key": "a", "fields": {"arm": "b"}}', 422, "fields.arm"),
        (
            "models/joined/choose",
            json.dumps({"key": 1, "fields": {"a": "a" * 10**6}}),
            413,
            "fields",
        ),
        ("models/joined/choose", '{"key": "a", "count": 0}', 422, "count"),
        ("models/joined/choose", '{"key": "a", "count": 101}', 422, "count"),
        ("models/joined/choose", '{"key": "a", "count": true}', 422, "count"),
        (
            "models/joined/choose",
            json.dumps({"key": 1, "count": 2, "fields": {"a": "a" * 600_000}}),
            413,
            "fields",
        ),
        ("models/joined/choose", "[" * 100_000, 422, "body"),
        ("models/joined/choose", "", 422, "body"),
        ("models/joined/choose", " " * (1 << 20) + '{"key": "a"}', 413, "body"),
        ("models/joined/choose", '{"key": "a", "fields": {"$key": 1e999}}', 422, "fields.$key"),
        ("models/joined/reward", "{}", 422, "id"),
        ("models/joined/reward", '{"id": null}', 422, "id"),
        ("models/direct/reward", '{"id": "a"}', 422, "model"),
        ("events/shop.state", "{}", 404, "topic"),
        ("events/views", '[{"item": "a", "clicked": 1}, 2]', 422, "body.1"),
        ("events/views", '"text"', 422, "body"),
        ("events/views", '{"item": "a", "clicked": 1}\n{}', 422, "body"),
        ("events/views", b'{"item": "\xff"}', 422, "body"),
        ("events/views", "[" * 100_000, 422, "body"),
        ("events/views", "", 422, "body"),
        ("events/views?kye=a", '{"item": "a", "clicked": 1}', 422, "kye"),
        ("models/joined/choose?unit=a", '{"key": "a"}', 422, "unit"),
        ("events/views?key=", "{}", 422, "key"),
        ("events/views?key=" + "k" * 4000, json.dumps([{}] * 3000), 413, "key"),
        ("events/views", json.dumps([{}, {"a": "a" * 10**6}]), 413, "body.1"),
        ("events/views", json.dumps([{}] * 100_001), 413, "body"),
        ("events/views", b" " * limits.BODY_BYTES + b"{}", 413, "body"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_write_names_its_field_and_changes_nothing(unchanged, target, body, status, field):
    assert refusal(unchanged.post(f"/v1/{target}", content=body, headers=JSON)) == (status, field)


def test_a_body_of_unknown_length_has_the_same_limit(unchanged):
    chunks = (b" " * (1 << 20) for _ in range(9))
    answer = unchanged.post("/v1/models/joined/choose", content=chunks, headers=JSON)
    assert refusal(answer) == (413, "body")
