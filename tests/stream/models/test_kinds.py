"""Every kind of model passes these checks. A new kind adds a line to `CASES`."""

import json
import random
from collections import Counter

import pytest
from pydantic import TypeAdapter

from priorflow.stream.cli.table import table
from priorflow.stream.columns.texts import Texts
from priorflow.stream.config import parse
from priorflow.stream.engine import exports, imports, key_records
from priorflow.stream.engine.checkpoints import Control
from priorflow.stream.engine.model_shard import warm_up
from priorflow.stream.errors import Failure
from priorflow.stream.models import KINDS
from priorflow.stream.models.published import Alerts, Posteriors
from priorflow.stream.serve.api import schemas
from priorflow.stream.serve.backends.memory import MemoryBackend
from tests.stream.engine.golden import records_of
from tests.stream.engine.loopback import START, Loopback
from tests.stream.serve.site import client_of

FADING = {"weight": "w", "half_life": "10m", "drift": {"reset": True}}
FIXED = {"prior": [1, 2]}
CASES = {
    "binary": {"kind": "binary", "value": "v"},
    "binary, all set": {"kind": "binary", "value": "v", "alert": {"above": 0.5}, **FADING, **FIXED},
    "categorical": {"kind": "categorical", "value": "v", "max_categories": 5},
    "categorical, all set": {
        "kind": "categorical",
        "value": "v",
        "categories": [0, 1],
        **FADING,
        "concentration": 2,
    },
    "binary, pooled": {"kind": "binary", "value": "v", **FADING, "half_life": "auto"},
    "categorical, pooled": {"kind": "categorical", "value": "v", **FADING, "half_life": "auto"},
    "categorical, pooled list": {"kind": "categorical", "value": "v", "categories": [0, 1]},
    "bandit": {"kind": "bandit", "value": "v", "arm": "arm"},
    "bandit, all set": {"kind": "bandit", "value": "v", "arm": "arm", "arms": ["z"], **FADING},
    "poisson": {"kind": "poisson", "value": "v"},
}


def _events():
    """Three keys, whose rates step up half way."""
    draw = random.Random(1)
    return [
        {"k": f"k{i % 3}", "ts": START + i, "arm": draw.choice("ab"), "w": draw.choice([0.5, 2])}
        | {"v": int(draw.random() < (0.05 if i < 1500 else 0.9))}
        for i in range(3000)
    ]


EVENTS = _events()


@pytest.fixture(params=CASES)
def settings(request, outside_kind):
    return {"topic": "t", "key": "k", "time": "ts"} | CASES[request.param]


def learned(settings, size=3000, shards=1, restart=False):
    service = Loopback({"m": settings}, shards)
    service.now = START + len(EVENTS)
    for start in range(0, len(EVENTS), size):
        service.send("t", EVENTS[start : start + size])
        service.settle()
        if restart:
            service.restart()
    return service


def chances(service):
    records = (record for _, record in sorted(service.posteriors().items()))
    return [record.get("categories", {"1": record})["1"]["probability"] for record in records]


def test_every_kind_has_a_case():
    assert set(KINDS) <= {case["kind"] for case in CASES.values()}


def test_each_event_counts_once_on_any_number_of_shards(settings):
    assert learned(settings, 700, shards=3).counts() == Counter(event["k"] for event in EVENTS)


def test_a_restore_changes_no_posterior_and_no_alert(settings):
    steady, restarted = learned(settings, 250), learned(settings, 250, restart=True)
    if settings.get("half_life") == "auto":  # A restore builds the pooled prior afresh.
        assert chances(restarted) == pytest.approx(chances(steady), abs=0.01)
    else:
        assert restarted.posteriors() == steady.posteriors()
    assert restarted.logs["x.alerts", None] == steady.logs["x.alerts", None]


def test_a_worker_that_has_warmed_up_publishes_what_a_cold_one_does(settings):
    warm, cold = Loopback({"m": settings}), Loopback({"m": settings})
    warm_up(warm.tasks.models["m"])
    for service in (warm, cold):
        service.send("t", EVENTS[:50])
        service.settle()
    assert warm.posteriors() == cold.posteriors() != {}


def test_an_export_holds_all_of_the_state(settings):
    [held] = learned(settings).tasks.parts_of("m")
    lines = b"".join([exports.header(held.model, Control()), *exports.lines(held), exports.END])
    [copy] = imports.read(lines.splitlines(), {"m": held.model})["m"].tables
    assert copy.count == 3
    assert list(key_records.dump(copy, copy.live)) == list(
        key_records.dump(held.table, held.table.live)
    )


def test_readers_recognise_its_records_and_alerts(settings):
    service = learned(settings, 1000)
    models, published = service.tasks.models.values(), service.logs["x.posteriors", None]
    assert len(published) >= 9
    assert Posteriors(models).sound(records_of(published)).all()
    assert all(Alerts(models).read(alert) for _, alert in service.logs["x.alerts", None])
    assert all(key in table(record for _, record in published) for key in ("k0", "k1", "k2"))


def test_a_bad_event_is_rejected_and_changes_nothing(settings):
    service = learned(settings)
    before = service.posteriors()
    service.send("t", [EVENTS[0] | {field: {}} for field in ("k", "v", "ts")])
    service.settle()
    assert len(service.logs["x.rejected", 0]) == 3
    assert service.posteriors() == before


def test_its_state_is_refused_under_another_value(settings):
    service = learned(settings)
    settings["value"] = "w"
    with pytest.raises(Failure, match="different value"):
        service.restart()


def test_idle_keys_expire(settings):
    service = learned(settings | {"expire_after": "1d"})
    assert len(service.counts()) == 3
    service.pass_to(2 * 86400)
    service.settle()
    assert service.counts() == {}


def test_it_is_served_as_openapi_describes_it(settings):
    backend = MemoryBackend(parse({"name": "x", "models": {"m": settings}}))
    backend.send("t", Texts.of([json.dumps(event).encode() for event in EVENTS]))
    with client_of(backend) as api:
        seen, unseen = (api.get(f"/v1/models/m/posterior?key={key}") for key in ("k1", "other"))
        page, document = api.get("/v1/models/m/posteriors?sort=n"), api.get("/openapi.json")
    assert (seen.json()["n"], unseen.json()["n"], page.json()["total"]) == (1000, 0, 3)
    adapter = TypeAdapter(schemas.record_type())
    for answer in (seen, unseen):
        parsed = adapter.validate_json(answer.content, strict=True)
        assert adapter.dump_python(parsed, mode="json", exclude_unset=True) == answer.json()
    described = document.json()["components"]["schemas"][f"{settings['kind'].title()}Record"]
    assert seen.json().keys() <= described["properties"].keys()
