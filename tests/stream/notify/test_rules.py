"""These tests show which alerts a receiver gets, and when."""

from concurrent.futures import Future

import pytest

from priorflow.stream.notify import ledger
from priorflow.stream.notify.alert import Alert, read
from priorflow.stream.notify.outbox import MESSAGE_ALERTS, MESSAGE_BYTES
from priorflow.stream.notify.receivers.base import Undelivered
from tests.stream.notify.desk import Desk
from tests.stream.notify.samples import alert, drift, old_style, resolved, threshold


@pytest.fixture
def desk():
    return Desk()


def outcomes(receiver):
    return [(each["type"], each.get("incident"), each.get("outcome")) for each in receiver.alerts]


def test_a_models_alerts_of_thirty_seconds_go_as_one_message(desk):
    first, second, other, late = drift(), drift("a2", key="us"), drift(model="other"), resolved()
    desk.publish(first, other)
    desk.wait(29)
    desk.publish(second)
    assert desk.receiver.messages == []
    desk.wait(2)
    desk.publish(late)
    desk.wait(29)
    assert desk.receiver.messages == [[first, second], [other]]
    desk.wait(2)
    assert desk.receiver.messages[2:] == [[late]]
    assert desk.stats[0].delivered == 4


@pytest.mark.parametrize(
    ("count", "width", "sizes"),
    [(MESSAGE_ALERTS + 5, 1, [MESSAGE_ALERTS, 5]), (5, MESSAGE_BYTES // 3, [2, 2, 1])],
)
def test_a_message_has_a_size_limit(desk, count, width, sizes):
    desk.publish(*(drift(f"{n:x}", key=str(n).ljust(width)) for n in range(count)))
    desk.wait()
    assert list(map(len, desk.receiver.messages)) == sizes


def test_models_and_types_choose_but_an_incident_that_was_sent_is_closed():
    desk = Desk({"models": ["rate"], "types": ["drift"]}, {"url": "b", "types": ["resolved"]})
    sent = [drift(), resolved()]
    desk.publish(threshold(), alert("recovered", incident="b1"), drift(model="other"), *sent)
    desk.wait()
    assert [each.alerts for each in desk.receivers] == [sent, sent[1:]]


def test_an_incident_that_was_not_sent_is_not_closed(desk):
    desk.publish(resolved("00"), opening := drift(), resolved("00"))
    desk.wait()
    assert desk.receiver.alerts == [opening]


def test_an_incident_is_closed_after_a_restart_with_other_choices_even_by_a_backfill(desk):
    desk.publish(drift(arm="a"), drift("a2", arm="b"))
    desk.wait()
    desk.restart({"models": ["other"], "types": ["winner"]})
    desk.publish(closing := resolved(arm="a", backfill=True))
    desk.wait()
    assert desk.receiver.alerts == [closing]


def test_nothing_is_stored_of_what_is_over(desk):
    before = set(desk.records)
    desk.publish(drift(), resolved(), drift("a2", backfill=True), resolved("a2"))
    desk.wait()
    assert set(desk.records) == before


def test_alerts_of_the_last_release_are_delivered_and_its_threshold_is_closed():
    desk = Desk({"types": ["drift", "threshold"]})
    sent = [old_style("drift"), old_style("drift", n=200), old_style("threshold")]
    sent += [old_style("recovered"), old_style("threshold"), alert("recovered", incident="b1")]
    desk.publish(*sent)
    desk.wait()
    assert desk.receiver.alerts == sent


@pytest.mark.parametrize(
    "message", [b"", b"\xff", b"[]", b'{"model": "rate"}', b"[" * 100_000, b'{"model": 1}']
)
def test_a_foreign_message_is_no_alert(message):
    assert read(message) is None


def test_a_new_incident_closes_one_whose_closing_alert_was_lost(desk):
    desk.publish(drift(), drift(), drift("a2"))
    desk.wait()
    expected = [("drift", "a1", None), ("resolved", "a1", "unwatched"), ("drift", "a2", None)]
    assert outcomes(desk.receiver) == expected


def test_of_a_backfill_only_what_stands_at_its_end_is_sent(desk):
    old = {"backfill": True}
    standing = [drift("a3", **old), alert("winner", arm="b", **old)]
    desk.publish(drift(**old), resolved(**old), alert("new_category", category="x", **old))
    desk.publish(alert("winner", arm="a", **old), alert("winner_withdrawn", **old))
    desk.publish(drift("a2", **old), live := drift("c1", key="us"))
    desk.wait(500)
    assert (desk.receiver.alerts, desk.stats[0].held) == ([live], 1)
    desk.restart()
    desk.publish(resolved("a2"), *standing)
    desk.wait(ledger.QUIET_SECONDS)
    desk.catch_up("other")
    assert desk.receiver.alerts == []
    desk.catch_up()
    assert desk.receiver.messages == [standing]


def test_a_backfills_withdrawal_of_a_winner_that_was_sent_keeps_its_place(desk):
    sent = [alert("winner", arm="a"), alert("winner_withdrawn", backfill=True)]
    desk.publish(*sent, last := alert("winner", arm="b"))
    desk.wait()
    assert desk.receiver.alerts == [*sent, last]


def test_history_that_is_still_being_loaded_is_waited_for(desk):
    desk.publish(opening := drift(backfill=True))
    desk.wait(ledger.QUIET_SECONDS)
    desk.catch_up(flowing=True)
    assert desk.receiver.alerts == []
    desk.catch_up(flowing=True)
    assert desk.receiver.alerts == [opening]


def test_events_that_always_come_late_still_page(desk):
    desk.publish(opening := drift(backfill=True))
    desk.wait(ledger.LATE_SECONDS)
    desk.publish(drift("a2", key="us", backfill=True))
    desk.catch_up(flowing=True)
    assert desk.receiver.alerts == [opening]


def test_alerts_that_nobody_took_for_days_are_a_backfill(desk):
    desk.publish(drift(), resolved(), old_style("drift"), age=2 * ledger.STALE_SECONDS)
    desk.ledger.finish(desk.now)
    desk.wait()
    assert desk.receiver.alerts == []


def test_a_reset_closes_the_incidents_of_a_key_or_a_model(desk):
    desk.publish(drift(key=["a", "b"]), threshold(key=["a", "c"]), drift("c1", model="other"))
    desk.publish(drift("a2", backfill=True))
    desk.wait()
    desk.restart()
    desk.ledger.forget("rate", desk.now, [("a", "b")])
    desk.wait()
    assert outcomes(desk.receiver) == [("resolved", "a1", "unwatched")]
    desk.ledger.forget("rate", desk.now)
    desk.catch_up()
    assert outcomes(desk.receiver)[1:] == [("recovered", "b1", "unwatched")]


def test_a_run_that_finishes_closes_the_incidents_of_a_model_that_left_the_config(desk):
    desk.publish(drift(), drift("c1", model="other"))
    desk.wait()
    desk.restart(models=["other"])
    desk.ledger.finish(desk.now)
    desk.wait()
    assert outcomes(desk.receiver) == [("resolved", "a1", "unwatched")]


@pytest.mark.parametrize("known", [["rate"], ["rate", "new"]])
def test_a_worker_with_an_old_config_gives_a_new_model_time_from_its_terms_start(desk, known):
    desk.restart(models=known)
    desk.publish(drift(model="new"))
    desk.wait()
    desk.now += 2 * ledger.STRANGER_SECONDS
    desk.restart()
    desk.wait(ledger.STRANGER_SECONDS)
    assert desk.receiver.alerts == []
    desk.wait()
    assert outcomes(desk.receiver) == [("resolved", "a1", "unwatched")]


def test_the_upkeep_of_each_second_looks_at_no_alert(desk, monkeypatch):
    desk.publish(drift(), drift("a2", key="us", backfill=True))
    monkeypatch.delattr(Alert, "model")
    monkeypatch.delattr(Alert, "subject")
    desk.ledger.sweep(desk.now + 2 * ledger.STRANGER_SECONDS)
    assert desk.ledger.backfilling == {"rate"}


def test_a_receiver_that_is_down_loses_nothing_and_holds_up_no_other(caplog):
    desk = Desk({}, {"url": "b"})
    desk.receiver.refuse = lambda _: OSError("http://host/secret")
    desk.publish(*(sent := [drift(), resolved()]))
    desk.wait(300)
    assert [each.alerts for each in desk.receivers] == [[], sent]
    assert [at - desk.receiver.tries[0] for at in desk.receiver.tries[:4]] == [0, 2, 5, 10]
    assert desk.stats[0].failures == len(desk.receiver.tries)
    assert (desk.stats[0].waiting, desk.stats[0].waited(desk.now)) == (2, 300)
    assert len(caplog.records) == 1
    assert "secret" not in caplog.text
    desk.restart({}, {"url": "b"})
    desk.wait()
    assert [each.alerts for each in desk.receivers] == [sent, []]
    assert desk.stats[0].waited(desk.now) == 0


def test_a_request_that_got_no_answer_is_made_again_after_a_restart(desk):
    requests = []
    desk.restart(launch=lambda errand: requests.append(errand) or Future())
    desk.publish(opening := drift())
    desk.wait(100)
    assert len(requests) == 1
    desk.restart()
    assert desk.receiver.alerts == [opening]


def test_retry_after_is_obeyed(desk):
    desk.receiver.refuse = lambda _: Undelivered("it answered 429", retry_after=120)
    desk.publish(drift())
    desk.wait(200)
    first, second = desk.receiver.tries
    assert 120 <= second - first <= 121


def test_a_message_that_is_too_large_is_halved(desk):
    desk.receiver.refuse = lambda sent: len(sent.entries) > 3 and Undelivered("", refused=True)
    desk.publish(*(sent := [drift(f"{n}", key=f"{n}") for n in range(10)]))
    desk.wait(60)
    assert desk.receiver.alerts == sent


def refuse_key(key):
    def refuse(message):
        bad = any(entry.alert.subject.key == key for entry in message.entries)
        return bad and Undelivered("it answered 400", refused=True)

    return refuse


def test_an_alert_that_is_always_refused_holds_up_only_its_own_closing(desk, caplog):
    desk.receiver.refuse = refuse_key("bad")
    kept = [drift("b1", key="bad"), resolved("b1", key="bad")]
    desk.publish(opening := drift(), *kept, closing := resolved())
    desk.wait(600)
    assert (desk.receiver.alerts, desk.stats[0].waiting) == ([opening, closing], 2)
    assert len(desk.receiver.tries) < 35
    assert caplog.text.count(kept[0]["id"]) == 1
    desk.publish(*(later := [drift(f"{n}", key=f"{n}") for n in range(5)]))
    desk.wait(65)
    assert desk.receiver.messages[-1] == later
    desk.receiver.refuse = lambda _: None
    desk.wait()
    assert (desk.receiver.alerts[-2:], desk.stats[0].waiting) == (kept, 0)


def test_a_withdrawal_does_not_pass_a_winner_that_is_refused(desk):
    desk.receiver.refuse = lambda message: (
        message.entries[0].alert.type == "winner" and Undelivered("", refused=True)
    )
    desk.publish(alert("winner", arm="a"), alert("winner_withdrawn"), other := drift())
    desk.wait(100)
    assert desk.receiver.alerts == [other]


def test_a_wrong_token_that_looks_like_a_refusal_loses_nothing(desk):
    desk.receiver.refuse = refuse_key("eu")
    desk.publish(*(sent := [drift(), threshold(), resolved()]))
    desk.wait(100)
    desk.now += 10 * ledger.STALE_SECONDS
    desk.wait(100)
    desk.restart({"url": "corrected"})
    assert desk.receiver.messages == [sent]


def test_a_message_that_is_refused_holds_up_no_other_model(desk):
    desk.receiver.refuse = lambda message: message.model == "rate" and Undelivered("400")
    desk.publish(drift(), other := drift(model="other"))
    desk.wait()
    assert desk.receiver.alerts == [other]


@pytest.mark.parametrize(
    ("tables", "heirs"),
    [
        ([{"url": "b"}, {"url": "a"}], ["us", "eu"]),
        ([{"url": "new"}, {"url": "b"}], ["eu", "us"]),
        ([{"url": "new"}, {"url": "a"}, {"url": "b"}], [None, "eu", "us"]),
        ([{"url": "x", "models": ["other"]}, {"url": "y", "models": ["rate"]}], ["us", "eu"]),
        ([{"url": "b"}], ["us"]),
        ([{"url": "a", "to": "apprise"}], [None]),
    ],
)
def test_each_receiver_finds_its_outbox_after_a_change_of_config(tables, heirs):
    desk = Desk({"url": "a", "models": ["rate"]}, {"url": "b", "models": ["other"]})
    desk.publish(drift(key="eu"), drift(key="us", model="other"))
    desk.restart(*tables)
    desk.wait()
    got = [[alert["key"] for alert in each.alerts] for each in desk.receivers]
    assert got == [[key] if key else [] for key in heirs]


def test_a_receiver_that_left_the_config_misses_nothing_for_a_day():
    desk = Desk({}, {"url": "b"})
    desk.restart({})
    desk.publish(opening := drift())
    desk.restart({}, {"url": "b"})
    desk.wait()
    assert desk.receivers[1].alerts == [opening]
    desk.restart({})
    desk.publish(resolved())
    desk.now += ledger.ABSENCE_SECONDS
    desk.wait()
    assert len(desk.records) == 1
