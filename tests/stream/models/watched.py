"""Runs one model over events that are a second apart, and gives its alerts and records."""

import json

import numpy as np

from priorflow.stream.columns.texts import Texts
from priorflow.stream.config import parse
from priorflow.stream.embedded.service import Embedded

START = 1_600_000_000
MILLION = {"false_alarm_every": 1_000_000}
JOIN = {"value": None, "join": {"topic": "clicks", "id": "id", "window": "500s"}}
MIX = {"200": 0.9, "404": 0.09, "500": 0.01}
FAILING = {"200": 0.8, "404": 0.09, "500": 0.11}


def config(**settings):
    model = {"kind": "binary", "topic": "t", "key": "k", "value": "v", "time": "ts"}
    return parse({"name": "x", "models": {"m": model | {"drift": MILLION} | settings}})


def run(events, batch=10**9, **settings):
    """The alerts and the records. Events are a second apart, and of key "a", unless they say."""
    service, found = Embedded(config(**settings), clock=None), []
    events = [{"k": "a", "ts": START + at, "id": at} | each for at, each in enumerate(events)]
    for start in range(0, len(events), batch):
        part = events[start : start + batch]
        service.append("t", Texts.of([json.dumps(each).encode() for each in part]))
        if settings.get("join") and (clicks := [each for each in part if each["v"]]):
            service.append("clicks", Texts.of([json.dumps(each).encode() for each in clicks]))
        found += service.learn().alerts
    found += service.finish().alerts
    records = [json.loads(record) for records in service.posteriors() for record in records]
    return [json.loads(alert) for alerts in found for alert in alerts], records


def flips(*spells, seed=0, **fields):
    random = np.random.default_rng(seed)
    return [{"v": v, **fields} for p, n in spells for v in (random.random(n) < p).tolist()]


def draws(*spells, seed=0):
    random = np.random.default_rng(seed)
    picks = (random.choice(list(mix), n, p=list(mix.values())).tolist() for mix, n in spells)
    return [{"v": value} for values in picks for value in values]


def types(alerts):
    return [alert["type"] for alert in alerts]


def seconds(alert, field="time"):
    """How long after START a time of an alert is."""
    return (np.datetime64(alert[field][:-1]) - np.datetime64(START, "s")) / np.timedelta64(1, "s")
