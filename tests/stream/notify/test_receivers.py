"""Webhooks and Apprise send to a mock on loopback."""

import json
import logging
import socket
from datetime import datetime
from types import SimpleNamespace

import pytest
import requests

from priorflow.stream.notify.outbox import MESSAGE_ALERTS
from priorflow.stream.notify.receivers import endpoint
from tests.stream.notify.desk import Desk
from tests.stream.notify.mock_hook import SECRET
from tests.stream.notify.samples import alert, drift, resolved

HOSTILE = "<!channel> <b>x</b> @here [a](b)\n"


def table(to, address):
    return {"to": to, "url": f"{'json' if to == 'apprise' else 'http'}://{address}/{SECRET}"}


def test_a_webhook_gets_the_alerts_as_they_are_and_may_ask_for_a_password(hook):
    desk = Desk({"url": f"http://ann:pass@{hook.address}/hook?a=b"}, real=True)
    desk.publish(*(sent := [drift(key=HOSTILE), drift("a2", key=None)]))
    desk.wait()
    assert hook.bodies == [{"alerts": sent}]
    [(path, headers)] = hook.requests
    assert (path, headers["Authorization"]) == ("/hook?a=b", "Basic YW5uOnBhc3M=")
    assert headers["Content-Type"] == "application/json"


@pytest.mark.parametrize("to", ["webhook", "alertmanager", "apprise"])
@pytest.mark.parametrize("status", [404, 429, 500])
def test_a_refusal_loses_nothing_and_no_log_shows_the_url(hook, caplog, to, status):
    caplog.set_level(1)
    desk, hook.status = Desk(table(to, hook.address), real=True), status
    desk.publish(drift())
    desk.wait(31)
    assert (desk.stats[0].failures, desk.stats[0].waiting) == (1, 1)
    hook.status = 200
    desk.wait(5)
    assert (len(hook.bodies), desk.stats[0].waiting) == (1, 0)
    logging.getLogger("urllib3").info("others still log")
    assert all(words in caplog.text for words in ("cannot deliver", "others still log"))
    for secret in SECRET, hook.address:
        assert secret not in f"{caplog.text}{desk.records}{desk.receiver!r}"


@pytest.mark.parametrize(
    ("status", "passes"), [(400, True), (413, True), (422, True), (401, False)]
)
def test_only_a_status_that_may_blame_the_alert_lets_others_pass(hook, status, passes):
    desk, hook.status = Desk({"url": hook.url, "group_for": "1s"}, real=True), status
    desk.publish(*(sent := [drift(), drift("a2", key="us")]))
    while len(hook.requests) < 2:
        desk.wait(1)
    hook.status = 200
    desk.wait()
    assert hook.alerts == (sent[::-1] if passes else sent)


def firing(body, now):
    return [
        (each["labels"]["incident"], datetime.fromisoformat(each["endsAt"]).timestamp() > now)
        for each in body
    ]


def test_alertmanager_gets_a_closing_a_minute_after_its_opening_even_over_a_restart(hook):
    settings = table("alertmanager", hook.address) | {"group_for": "1s"}
    desk, hook.status = Desk(settings, real=True), 503
    before = set(desk.records)
    desk.publish(drift(), resolved(), drift("a2"), resolved("a2"))
    desk.wait(100)
    hook.status = 200
    desk.restart(settings)
    desk.wait(40)
    desk.restart(settings)
    desk.publish(drift("a3"), resolved("a3"))
    desk.wait(15)
    openings = [[("a1", True), ("a2", True)], [("a3", True)]]
    assert [firing(body, desk.now) for body in hook.bodies] == openings
    desk.wait(10)
    assert [firing(body, desk.now) for body in hook.bodies[2:]] == [[("a1", False), ("a2", False)]]
    desk.wait(60)
    assert (len(hook.bodies), set(desk.records)) == (4, before)


def test_an_incident_that_is_learned_again_does_not_pass_its_held_closing(hook):
    desk = Desk(table("alertmanager", hook.address), real=True)
    desk.publish(drift(), resolved(), drift())
    desk.wait(100)
    assert firing(hook.bodies[-1], desk.now) == [("a1", False), ("a1", True)]


def test_retry_after_is_read(hook):
    desk = Desk({"url": hook.url}, real=True)
    hook.status, hook.headers = 429, {"Retry-After": "100"}
    desk.publish(drift())
    desk.wait(129)
    assert len(hook.requests) == 1
    desk.wait(3)
    assert len(hook.requests) == 2


def test_a_redirect_is_a_failure(hook):
    desk = Desk({"url": hook.url}, real=True)
    hook.status, hook.headers = 302, {"Location": "/elsewhere"}
    desk.publish(drift())
    desk.wait(31)
    assert (desk.couriers[0].trouble, len(hook.requests)) == ("it answered 302", 1)


def test_silence_and_a_closed_port_are_told_apart(hook, monkeypatch):
    monkeypatch.setattr(endpoint, "ANSWER_SECONDS", 0.05)
    hook.answering.clear()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        desk = Desk({"url": hook.url}, table("webhook", address), real=True)
        desk.publish(drift())
        desk.wait(31)
    troubles = [courier.trouble for courier in desk.couriers]
    assert troubles == ["it did not answer in time", "the connection failed (Connection refused)"]


def test_apprise_gets_sentences_and_success_once_all_is_closed(hook):
    desk = Desk(table("apprise", hook.address), real=True)
    for alerts in [drift(), drift("a2", key="us")], [resolved()], [resolved("a2", key="us")]:
        desk.publish(*alerts)
        desk.wait()
    assert [body["type"] for body in hook.bodies] == ["failure", "info", "success"]
    assert {body["title"] for body in hook.bodies} == {"shop: rate"}
    first, second = hook.bodies[0]["message"].splitlines()
    assert first.startswith("rate “eu”: the rate rose to 50%")
    assert second.startswith("rate “us”")


@pytest.fixture
def posted(monkeypatch):
    """This keeps the body of each request, so that nothing leaves the process."""
    bodies = []

    def send(_, request, **options):
        bodies.append(json.loads(request.body))
        return SimpleNamespace(status_code=200, content=b"ok", text="ok", headers={})

    monkeypatch.setattr(requests.Session, "send", send)
    return bodies


LONE = alert("new_category", category="x")


@pytest.mark.parametrize(
    ("groups", "actions"),
    [
        ([[drift(), resolved()]], "trigger resolve"),
        ([[drift(), resolved(), drift("a2"), resolved("a2")]], "trigger resolve"),
        ([[drift()], [resolved(), LONE]], "trigger resolve trigger"),
        ([[drift()], [LONE, resolved()]], "trigger trigger resolve"),
        ([[drift()], [resolved(), drift("a2")]], "trigger trigger"),
        ([[drift()], [resolved(), *[LONE] * MESSAGE_ALERTS]], "trigger resolve trigger"),
    ],
)
def test_pagerduty_resolves_once_a_model_has_no_incident(posted, groups, actions):
    desk = Desk({"to": "apprise", "url": "pagerduty://a@b?action=map"}, real=True)
    for group in groups:
        desk.publish(*group)
        desk.wait()
    assert [each["event_action"] for each in posted] == actions.split()
    assert len({each["dedup_key"] for each in posted}) == 1
    assert desk.stats[0].delivered == sum(map(len, groups))


@pytest.mark.parametrize(
    "url", ["slack://T1/B2/c3", "discord://" + "1" * 24 + "/" + "t" * 64, "pagerduty://a@b"]
)
def test_a_service_gets_no_markup_and_no_more_than_it_takes(url, posted):
    desk = Desk({"to": "apprise", "url": url}, real=True)
    desk.publish(*(drift(f"{n}", key=f"{HOSTILE}{n}") for n in range(500)))
    desk.wait()
    [message] = (json.dumps(each, ensure_ascii=False) for each in posted)
    assert desk.stats[0].delivered == 500
    assert "more, of which 0 close" in message
    assert not any(markup in message for markup in ("<!", "<b", "@here", "]("))
