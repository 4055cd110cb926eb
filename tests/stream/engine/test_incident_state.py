"""Incidents through restarts and changes of settings."""

import json

import pytest

from priorflow.stream.engine import imports
from priorflow.stream.models.monitors.parts import STREAM
from tests.stream.engine import golden
from tests.stream.engine.loopback import START, Loopback

RATE = {"kind": "binary", "topic": "t", "key": "k", "value": "v", "time": "ts"}
MIX = RATE | {"kind": "categorical"}


def feed(service, *spells, start=START):
    values = [n % one_in == 0 for one_in, count in spells for n in range(count)]
    service.send("t", [{"k": "a", "v": int(v), "ts": start} for v in values])
    service.settle()


def alerts(service):
    return [json.loads(value) for _, value in service.logs["x.alerts", None]]


@pytest.mark.parametrize("model", [RATE, MIX])
def test_an_incident_outlasts_a_restart(model):
    service = Loopback({"m": model})
    feed(service, (50, 3000), (2, 300))
    service.restart()
    feed(service, (50, 1000))
    opened, closed = alerts(service)
    assert (closed["incident"], closed["outcome"]) == (opened["incident"], "back")


@pytest.mark.parametrize(
    ("change", "closed"),
    [
        ({"drift": False}, ["resolved"]),
        ({"alert": {"above": 0.3}}, ["recovered"]),
        ({"drift": False, "alert": None}, ["resolved", "recovered"]),
        ({"half_life": "1h"}, []),
    ],
)
def test_an_incident_is_closed_once_when_its_monitor_is_switched_off(change, closed):
    service = Loopback({"m": RATE | {"alert": {"above": 0.2}}})
    feed(service, (50, 3000), (2, 300))
    service.models["m"] |= change
    for _ in range(2):
        service.restart()
        service.settle()
    opening, closing = alerts(service)[:2], alerts(service)[2:]
    assert [(each["type"], each["outcome"]) for each in closing] == [
        (t, "unwatched") for t in closed
    ]
    left = {each["incident"] for each in opening} - {each["incident"] for each in closing}
    assert {each["incident"] for each in service.posteriors()["a"]["open_incidents"]} == left


@pytest.mark.parametrize("off", [{"drift": False}, {"drift": {"direction": "down"}}])
def test_an_outage_is_reported_once_it_is_wanted_and_never_becomes_the_expected(off):
    service = Loopback({"m": RATE | {"alert": {"above": 0.9}} | off})
    feed(service, (50, 3000), (2, 3000))
    service.models["m"]["drift"] = True
    service.restart()
    feed(service, (2, 300), (50, 3000))
    opened, closed = alerts(service)
    assert (opened["direction"], closed["outcome"]) == ("up", "back")
    assert opened["before"] == pytest.approx(0.02, abs=0.005)


def test_a_silence_is_closed_when_it_is_switched_off():
    service = Loopback({"m": RATE | {"alert": {"silence": True}}})
    service.send("t", [{"k": "a", "v": 0, "ts": START - n} for n in range(100)])
    for seconds in (0, 600):
        service.pass_to(seconds)
        service.settle()
    service.models["m"]["alert"] = None
    service.restart()
    service.settle()
    opened, closed = alerts(service)
    assert (closed["incident"], closed["outcome"]) == (opened["incident"], "unwatched")


def test_the_first_release_hands_on_the_levels_that_its_monitors_had_learned():
    text = (golden.FOLDERS[1] / "export.jsonl").read_bytes()
    text = text.replace(b'"calm_failures":0.0', b'"calm_failures":950.0')
    exported = imports.read(text.splitlines(), golden.tasks_of().models)
    levels = {name: each.tables[0].leaves[STREAM] for name, each in exported.items()}
    kept = {name: rows["calm_failures"].sum() / 950 for name, rows in levels.items()}
    assert kept == {"rate": 2, "mix": 3, "arms": 3, "joined": 2}  # their rates, cells and arms
