"""Readers take all that models publish, and nothing else."""

import json

import pytest

from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import parse
from priorflow.stream.embedded.service import Embedded
from priorflow.stream.models import models_of
from priorflow.stream.models.published import Alerts, Posteriors
from priorflow.stream.serve.backends.recent_activity import RecentActivity
from tests.stream.live import foreign

COMMON = {"topic": "t", "key": "k", "time": "ts"}
JOIN = {"topic": "won", "id": "id", "window": "1s"}
MODELS = {
    "rate": {"kind": "binary", "value": "v", "alert": {"above": 0.5}},
    "joined": {"kind": "binary", "join": JOIN, "key": ["k", "arm"]},
    "mix": {"kind": "categorical", "value": "c", "key": None},
    "listed é": {"kind": "categorical", "value": "arm", "categories": ["a", "b"], "key": ["k"]},
    "bandit": {"kind": "bandit", "value": "v", "arm": "arm"},
    "sure": {"kind": "bandit", "value": "best", "arm": "arm"},
}
CONFIG = parse({"name": "t", "models": {name: COMMON | each for name, each in MODELS.items()}})
POSTERIORS, ALERTS = (kind(models_of(CONFIG).values()) for kind in (Posteriors, Alerts))
KEYS = ["k1", 7, 0.5, '"\\\n\x00\x7f\u2028é😀', "[" * 100]


@pytest.fixture(scope="module")
def published():
    """The rates rise and fall again, and a category comes late, so each alert is raised."""
    service = Embedded(CONFIG, clock=None, publish=True)
    events = [
        {"k": KEYS[n % 5], "arm": "ab"[n % 2], "best": n % 2, "v": 10_000 < n < 25_000, "id": n,
         "c": "new" if n > 50_000 else "ab"[n > 10_000 and n % 2], "ts": 1.7e9 + n}
        for n in range(60_000)
    ]  # fmt: skip
    service.send("t", Texts.of([json.dumps(event).encode() for event in events]), None)
    results = service.learn(), service.finish()
    posteriors = [
        pair for r in results for each in r.posteriors for pair in zip(*each, strict=True)
    ]
    return posteriors, [alert for r in results for each in r.alerts for alert in each]


def sound(key, value):
    keys = Texts.nulls(1) if key is None else Texts.of([key])
    return POSTERIORS.sound(Records(keys, Records.of(b"", value).values))[0]


def test_all_that_models_publish_is_taken_even_with_further_fields(published):
    posteriors, alerts = published
    assert {json.loads(key)[0] for key, _ in posteriors} == MODELS.keys()
    for key, record in posteriors:
        assert sound(key, record)
        assert sound(key, None)
        assert sound(key, record.replace(b'"alpha"', b'"later":[{"a":1}],"alpha"'))
    types = {ALERTS.read(alert).type for alert in alerts}
    assert types == {"drift", "resolved", "new_category", "threshold", "recovered", "winner"}
    assert all(ALERTS.read(alert[:-1] + b',"later":[1]}') for alert in alerts)


@pytest.mark.parametrize(
    ("model", "field"),
    [("mix", "categories"), ("mix", "unseen"), ("bandit", "arms"), ("bandit", "prior")],
)
@pytest.mark.parametrize("value", [None, 1, {"a": None}, {"a": {"share": 1}}])
def test_the_parts_of_a_record_are_checked_too(published, model, field, value):
    key, record = next(pair for pair in published[0] if json.loads(pair[0])[0] == model)
    assert sound(key, foreign.spelt(json.loads(record)))
    assert not sound(key, foreign.spelt(json.loads(record) | {field: value}))


def test_each_foreign_message_is_told_from_the_one_that_it_resembles():
    assert sound(foreign.KEY, foreign.spelt(foreign.POSTERIOR))
    assert [pair for pair in foreign.POSTERIORS if sound(*pair)] == []
    activity = RecentActivity(CONFIG)
    for add, ours, others in [
        (activity.add_alerts, foreign.ALERT, foreign.ALERTS),
        (activity.add_alerts, foreign.HEAD | {"type": "of a later release"}, []),
        (activity.add_rejections, foreign.REJECTION, foreign.REJECTIONS),
    ]:
        messages = [foreign.spelt(ours), *(each or b"" for each in others)]
        assert add(messages).tolist() == [False] + [True] * len(others)
    assert (len(activity.alerts()), activity.reasons("rate", []).total()) == (2, 1)
