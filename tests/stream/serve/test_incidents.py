"""Open incidents, and alerts since a time. test_cluster.py has what needs Kafka."""

import random
from collections import Counter
from datetime import UTC, datetime

import pytest

from priorflow.stream.serve.api import schemas
from priorflow.stream.serve.listing.incident_page import incident_page
from tests.stream.live import foreign
from tests.stream.serve.site import client_of, refusal
from tests.stream.serve.test_listing import listing, put, record
from tests.stream.serve.troubled import Troubled


@pytest.fixture(scope="module")
def api():
    troubled = Troubled()
    troubled.break_each_kind()
    with client_of(troubled.backend) as client:
        yield client


def entry(name, second, type="drift"):
    since = second and datetime.fromtimestamp(second, UTC).isoformat().replace("+00:00", "Z")
    return {"incident": name, "type": type, "since": since}


def troubled_record(key, entries, **more):
    return key, record(key, model="m", open_incidents=entries, **more)


def test_each_opening_alert_has_its_incident_with_the_recent_rate(api):
    answer = api.get("/v1/incidents")
    page = answer.json()
    parsed = schemas.Incidents.model_validate_json(answer.content, strict=True)
    assert parsed.model_dump(mode="json", exclude_unset=True) == page
    assert (page["total"], page["next"], answer.headers["Staleness-Seconds"]) == (4, None, "0")
    alerts = {each.get("incident"): each for each in api.get("/v1/alerts").json()["alerts"]}
    for each in page["incidents"]:
        for name in ("model", "key", "type", "since", "arm", "line"):
            assert each.get(name) == alerts[each["incident"]].get(name)
    arm, mix, *rates = page["incidents"]
    assert (arm["arm"], mix["key"]) == ("new", ["pay", "eu"])
    assert {each["type"] for each in rates} == {"drift", "threshold"}
    for each in (arm, *rates):
        seen = each["recent"]["probability"], each["recent"]["expected"], each["peak"]
        assert seen == pytest.approx((0.6, 0.1, 0.6), abs=0.06)
    assert mix["recent"]["probabilities"]["500"] == pytest.approx(0.6, abs=0.06)


def test_incidents_are_filtered_and_paged(api):
    def page(**query):
        return api.get("/v1/incidents", params=query).json()

    whole = page()["incidents"]
    assert page(model="errors")["incidents"] == whole[2:]
    assert (page(model="all")["total"], page(model="all")["incidents"]) == (0, [])
    middle = page(offset=1, limit=2)
    assert (middle["incidents"], middle["total"], middle["next"]) == (whole[1:3], 4, 3)
    assert page(offset=10**30)["incidents"] == []


def test_an_incident_leaves_the_list_when_it_closes():
    troubled = Troubled()
    with client_of(troubled.backend) as api:
        for failed, seconds, total in [(10, 50, 0), (60, 10, 2), (10, 600, 0)]:
            troubled.calls({"a": failed}, seconds)
            assert api.get("/v1/incidents").json()["total"] == total


@pytest.mark.parametrize(
    ("target", "status", "field"),
    [
        ("incidents?model=none", 404, "model"),
        ("incidents?limit=1001", 422, "limit"),
        ("incidents?offset=-1", 422, "offset"),
        ("incidents?since=2027-01-01", 422, "since"),
        ("alerts?since=", 422, "since"),
        ("alerts?since=yesterday", 422, "since"),
        ("alerts?since=1701011200000", 422, "since"),
        ("alerts?since=2027-02-30T00:00:00Z", 422, "since"),
    ],
)
def test_a_bad_read_names_its_field(api, target, status, field):
    assert refusal(api.get(f"/v1/{target}")) == (status, field)


def test_both_are_in_the_openapi_document(api):
    paths = api.get("/openapi.json").json()["paths"]
    assert paths["/v1/incidents"]["get"]["responses"].keys() == {"200", "4XX", "503"}
    assert "since" in [each["name"] for each in paths["/v1/alerts"]["get"]["parameters"]]


def test_both_need_the_token(monkeypatch):
    monkeypatch.setenv("PRIORFLOW_TOKEN", token := "a-token-of-some-length")
    with client_of(Troubled().backend) as api:
        for target in ("/v1/incidents", "/v1/alerts?since=2027-01-01"):
            assert refusal(api.get(target)) == (401, "Authorization")
            assert api.get(target, headers={"Authorization": f"Bearer {token}"}).is_success


def test_since_goes_by_each_alerts_own_time():
    backend = Troubled().backend
    times = ["2027-01-01T11:00:00Z", None, "2027-01-01T09:59:59.9Z", "2027-01-01T10:00:00Z"]
    alerts = [foreign.ALERT | {"model": "errors", "time": time} for time in times]
    backend.activity.add_alerts(map(foreign.spelt, alerts))
    with client_of(backend) as api:

        def found(since, **query):
            answer = api.get("/v1/alerts", params={"since": since, **query})
            return [times.index(alert["time"]) for alert in answer.json()["alerts"]]

        for ten in ("2027-01-01T10:00:00Z", "2027-01-01T15:30+05:30", "2027-01-01 10:00"):
            assert found(ten) == [3, 0]
        assert found("2027-01-01") == found("0001-01-01T00:00+14:00") == [3, 2, 0]
        assert found("2027-01-01T10:30Z", limit=1, model="errors", key="k1") == [0]
        assert "%2B" in api.get("/v1/alerts?since=2027-01-01T10:00:00+01:00").json()["error"]


def test_the_list_follows_records_and_tombstones_as_slots_are_renumbered():
    rng, store, held = random.Random(1), listing(), {}

    def change(key, kept):
        if rng.random() > kept:
            return key, None
        if rng.random() < 0.3:
            return key, record(key)  # as release 0.1.0 wrote it
        if held.get(key) and rng.random() < 0.5:
            return troubled_record(key, held[key], recent=rng.random())
        entries = [
            entry(str(rng.random()), rng.choice([None, 1e9, 1e9 + rng.randrange(99)]), type)
            for type in rng.choices(["drift", "silence"], k=rng.randrange(3))
        ]
        return troubled_record(key, entries)

    for turn in range(12):
        keys = [str(rng.randrange(9000)) for _ in range(5000)] + list(held)
        changes = [change(key, 0.02 if turn % 4 == 2 else 0.9) for key in keys]
        put(store, changes)
        records = {key: each for key, each in dict(changes).items() if each}
        held = {key: each.get("open_incidents", []) for key, each in records.items()}
        if turn % 3 == 1:
            continue  # Changes pile up while nobody asks.
        expected = [
            {"model": "m", "key": key, **each, "recent": records[key].get("recent")}
            for key, entries in held.items()
            for each in entries
        ]
        total, found = incident_page([store], 0, 10**6)
        assert total == len(expected)
        assert {e["incident"]: e for e in found} == {e["incident"]: e for e in expected}
        starts = [each["since"] or "" for each in found]
        assert starts == sorted(starts, reverse=True)
        assert store.incident_counts() == Counter(each["type"] for each in expected)
        assert incident_page([store], 17, 5).incidents == found[17:22]
        put(restarted := listing(), list(records.items())[::-1])
        assert incident_page([restarted], 0, 100).incidents == found[:100]


def test_a_mistyped_entry_is_passed_over_and_a_later_type_is_listed():
    store = listing()
    put(store, [troubled_record("a", [{}, entry("x", 1e9) | {"since": 7}, entry("y", 1, "novel")])])
    assert [each["incident"] for each in incident_page([store], 0, 9).incidents] == ["y"]


def test_a_page_of_wide_records_is_cut_short_but_never_empty():
    store, filler = listing(), "1" * (9 << 20)
    entries = {"a": [entry("x", 3), entry("y", 2)], "b": [entry("z", 1)]}
    put(store, [troubled_record(key, own, filler=filler) for key, own in entries.items()])
    pages = [incident_page([store], offset, 9).incidents for offset in (0, 2)]
    assert [[each["incident"] for each in page] for page in pages] == [["x", "y"], ["z"]]
