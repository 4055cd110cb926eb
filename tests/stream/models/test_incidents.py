"""How incidents open and close, and what records say of the present."""

import numpy as np
import pytest

from priorflow.stream.errors import UsageError
from tests.stream.models.watched import (
    FAILING,
    MIX,
    START,
    config,
    draws,
    flips,
    run,
    seconds,
    types,
)

HOUR, DAY = 3600, 86400


def paced(rate, span, per_hour, seed=0):
    """Events at an even pace, whose chance of a success is a function of the hours since START."""
    times = np.arange(0, span, HOUR / per_hour)
    hits = np.random.default_rng(seed).random(len(times)) < rate(times / HOUR)
    return [{"v": v, "ts": START + t} for v, t in zip(hits.tolist(), times.tolist(), strict=True)]


def hourly(rate, days, trials=20_000):
    hours = np.arange(24 * days)
    hits = np.random.default_rng(0).binomial(trials, rate(hours)).tolist()
    return [{"v": v, "n": trials, "ts": HOUR * (444_000 + at)} for at, v in enumerate(hits)]


def test_one_alert_opens_an_incident_and_one_closes_it():
    (opened, closed), [record] = run(flips((0.02, 5000), (0.4, 1000), (0.02, 2000)))
    assert (opened["type"], closed["type"], closed["outcome"]) == ("drift", "resolved", "back")
    assert (opened["incident"], opened["since"]) == (closed["incident"], closed["since"])
    assert opened["id"] != closed["id"]
    assert seconds(opened, "since") == pytest.approx(5000, abs=30)
    assert 6000 < seconds(closed) < 6150
    assert closed["peak"] == pytest.approx(0.4, abs=0.05)
    assert (record["incidents"], record["open_incidents"]) == ([], [])


def test_every_incident_and_every_alert_has_an_id_of_its_own():
    spells = [(0.02, 1500), (0.6, 300)] * 3
    pairs = zip(flips(*spells), flips(*spells, k="b"), strict=True)
    events = [event | {"ts": START + at} for at, pair in enumerate(pairs) for event in pair]
    alerts, _ = run(events, alert={"above": 0.2})
    assert len({alert["id"] for alert in alerts}) == len(alerts) == 2 * 2 * 5
    assert len({alert["incident"] for alert in alerts}) == 2 * 2 * 3


@pytest.mark.parametrize("seed", range(40))
def test_a_step_to_yet_another_level_is_never_lost(seed):
    events = flips((0.75, 1500), (0.35, 1500), (0.6, 6000), seed=seed)
    first, *_, last = [each for each in run(events, drift=True)[0] if each["type"] == "drift"]
    assert 1500 < first["n"] < 3000 < last["n"]


def test_a_clear_step_closes_one_incident_and_opens_the_next():
    alerts, _ = run(flips((0.01, 5000), (0.1, 2000), (0.6, 1000), (0.01, 1000)))
    told = [(alert["type"], alert.get("outcome"), alert["n"] // 1000) for alert in alerts]
    assert told == [
        ("drift", None, 5), ("resolved", "new_level", 7),
        ("drift", None, 7), ("resolved", "back", 8),
    ]  # fmt: skip
    assert alerts[2]["before"] == pytest.approx(0.01, abs=0.005)


def test_a_lasting_change_becomes_the_expected():
    events = paced(lambda hours: np.where(hours < 30, 0.02, 0.2), 5 * DAY, 200)
    (opened, closed), [record] = run(events, drift=True)
    assert closed["outcome"] == "new_level"
    assert seconds(closed) - seconds(opened) == pytest.approx(50 * HOUR, abs=5 * HOUR)
    assert record["recent"]["expected"] == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize(("direction", "wanted"), [("up", [6]), ("down", [3]), ("both", [3, 6])])
def test_direction_picks_the_incidents(direction, wanted):
    events = flips((0.3, 3000), (0.05, 1500), (0.3, 1500), (0.7, 1000), (0.3, 1000))
    alerts, _ = run(events, drift={"direction": direction})
    assert types(alerts) == ["drift", "resolved"] * len(wanted)
    assert [alert["n"] // 1000 for alert in alerts[::2]] == wanted


def test_a_strong_daily_habit_is_learned_and_its_absence_is_news():
    def rate(hours):  # A job fails at 3:00 each night, but for the last.
        return np.where((hours % 24 == 3) & (hours < 24 * 19), 0.2, 0.02)

    alerts, _ = run(hourly(rate, 20), trials="n", drift=True)
    opened = [alert for alert in alerts if alert["type"] == "drift"]
    days = [alert["n"] // 20_000 // 24 for alert in opened]
    assert max(days[:-1]) <= 3
    assert (days[-1], opened[-1]["direction"]) == (19, "down")
    assert opened[-1]["before"] == pytest.approx(0.2, rel=0.25)


def test_a_weekend_is_expected_and_the_same_rate_on_a_weekday_is_not():
    def rate(hours):
        return np.where((hours // 24 % 7 >= 5) | (hours // 24 == 23), 0.03, 0.02)

    alerts, _ = run(hourly(rate, 25), trials="n", drift=True)
    told = [(alert["type"], alert["n"] // 20_000 // 24) for alert in alerts]
    assert [each for each in told if each[1] > 14] == [("drift", 23), ("resolved", 24)]


def test_an_outage_leaves_no_echo_a_day_or_a_week_later():
    alerts, _ = run(hourly(lambda hours: np.where(abs(hours - 60) < 4, 0.9, 0.02), 20), trials="n")
    assert types(alerts) == ["drift", "resolved"]


def test_one_fast_clock_changes_no_incident():
    events = flips((0.02, 5000), (0.4, 1000), (0.02, 1000))
    events[5500] |= {"ts": START + 5500 + 3 * DAY}
    alerts, _ = run(events, 500)
    assert [alert.get("outcome") for alert in alerts] == [None, "back"]


@pytest.mark.parametrize("every", [200, 4000])
def test_late_events_neither_close_an_incident_nor_date_an_alert(every):
    events = flips((0.02, 15_000), (0.3, 10_000), (0.02, 2000))
    for at in range(every, len(events), every):
        events[at] |= {"ts": START + at - 3 * HOUR}
    opened, closed = run(events, 50)[0]
    assert 14_900 < seconds(opened, "since") <= seconds(opened) < 15_200
    assert 25_000 < seconds(closed) < 25_300


def test_a_weekend_with_no_events_does_not_make_an_outage_the_new_level():
    events = paced(lambda hours: np.where(abs(hours - 103) < 32, 0.3, 0.02), 140 * HOUR, 200)
    events = [each for each in events if abs(each["ts"] - START - 103 * HOUR) > 31 * HOUR]
    assert [alert.get("outcome") for alert in run(events)[0]] == [None, "back"]


def test_an_incident_in_a_life_that_expires_is_found_in_one_batch_too():
    events = [*flips((0.02, 3000), (0.6, 300)), *flips((0.02, 200), ts=START + DAY)]
    alerts, [record] = run(events, expire_after="1h")
    assert (types(alerts), record["n"]) == (["drift", "resolved"], 200)
    assert seconds(alerts[1]) == 3299 + HOUR
    assert run(events, 100, expire_after="1h")[0] == alerts


def test_the_category_of_a_line_finds_room_in_a_full_key():
    events = [{"v": f"c{n % 9}"} for n in range(500)] + [{"v": "500"}] * 50
    line = {"above": 0.1, "category": "500"}
    alerts, _ = run(events, kind="categorical", max_categories=4, alert=line, drift=False)
    assert types(alerts) == ["threshold"]


def test_a_line_alone_keeps_an_outage_out_of_the_expected():
    _, [record] = run(flips((0.02, 3000), (0.4, 3000)), drift=False, alert={"above": 0.1})
    assert record["recent"]["expected"] == pytest.approx(0.02, abs=0.01)


def test_recent_shows_the_present_and_nothing_from_before_the_incident():
    events = flips((0.01, 20_000), (0.4, 150))
    [alert], [record] = run(events)
    recent, [incident] = record["recent"], record["open_incidents"]
    assert 0 < recent["n"] <= 150
    assert recent["probability"] == np.mean([event["v"] for event in events[-recent["n"] :]])
    assert recent["expected"] == pytest.approx(0.01, abs=0.003)
    assert record["probability"] < 0.02
    assert record["incidents"] == ["drift"]
    assert (incident["incident"], incident["since"]) == (alert["incident"], alert["since"])


@pytest.mark.parametrize("kind", ["binary", "categorical"])
def test_recent_is_null_while_a_key_has_too_few_events(kind):
    assert run(flips((0.5, 20)), kind=kind)[1][0]["recent"] is None
    assert run(flips((0.5, 200)), kind=kind)[1][0]["recent"]["n"] == 200
    assert run(flips((0.5, 200)), kind=kind, drift=False)[1][0]["recent"] is None


def test_recent_of_a_mix_has_each_category():
    events = draws((MIX, 10_000), (FAILING, 1000))
    _, [record] = run(events, kind="categorical")
    recent = record["recent"]
    latest = [event["v"] for event in events[-recent["n"] :]]
    assert recent["probabilities"] == {name: latest.count(name) / len(latest) for name in MIX}
    assert recent["expected"] == pytest.approx(MIX, abs=0.02)


def test_recent_of_a_wide_mix_has_the_twenty_largest():
    values = [name for name in range(1, 41) for _ in range(name)] * 2
    _, [record] = run(
        [{"v": v, "ts": START} for v in np.random.default_rng(0).permutation(values).tolist()],
        kind="categorical",
    )
    assert set(record["recent"]["probabilities"]) <= set(map(str, range(18, 41)))
    assert len(record["recent"]["expected"]) == 20


def test_each_arm_has_its_own_incidents_and_recent_events():
    steady, failing = flips((0.3, 3000), arm="a", seed=1), flips((0.3, 2000), (0.0, 1000), arm="b")
    events = [event for pair in zip(steady, failing, strict=True) for event in pair]
    alerts, [record] = run(events, kind="bandit", arm="arm", alert={"below": 0.1})
    assert {(a["type"], a["arm"]) for a in alerts if "incident" in a} == {
        ("drift", "b"),
        ("threshold", "b"),
    }
    assert record["incidents"] == ["drift", "threshold"]
    assert record["arms"]["b"]["recent"]["probability"] == 0
    assert record["arms"]["a"]["recent"]["probability"] == pytest.approx(0.3, abs=0.12)
    assert record["recent"]["n"] == sum(arm["recent"]["n"] for arm in record["arms"].values())


@pytest.mark.parametrize("settings", [{}, {"half_life": "5m"}], ids=["lasting", "fading"])
@pytest.mark.parametrize("per_minute", [2, 5, 50])
def test_every_outage_crosses_the_line_and_recovers(per_minute, settings):
    def rate(hours):  # a quarter of an hour in every three hours
        return np.where(hours % 3 > 2, hours % 3 < 2.25, 0.01)

    events = paced(rate, 10 * HOUR, 60 * per_minute)
    alerts, _ = run(events, alert={"above": 0.05}, drift=True, **settings)
    lined = [alert for alert in alerts if "line" in alert]
    assert types(lined) == ["threshold", "recovered"] * 3
    assert [seconds(alert) // 900 for alert in lined[::2]] == [8, 20, 32]
    assert all(alert["peak"] > 0.7 for alert in lined[1::2])


def test_a_key_that_is_down_from_its_first_event_crosses_its_line():
    [alert], [record] = run([{"v": True}] * 20, alert={"above": 0.05})
    assert (alert["type"], record["recent"]["probability"]) == ("threshold", 1)


@pytest.mark.parametrize(("rate", "expected"), [(0.04, []), (0.07, ["threshold"])])
def test_a_rate_near_its_line_stays_on_its_side(rate, expected):
    assert types(run(flips((rate, 100_000)), alert={"above": 0.05}, drift=False)[0]) == expected


def test_a_category_has_a_line_even_before_it_is_seen():
    events = draws(({"200": 1.0}, 2000), (FAILING, 1000), ({"200": 1.0}, 1000))
    alerts, _ = run(events, kind="categorical", drift=False, alert={"above": 0.03, "category": 500})
    told = [(alert["type"], alert["category"], alert["n"] // 1000) for alert in alerts]
    assert told == [("threshold", "500", 2), ("recovered", "500", 3)]


def test_a_key_that_expires_closes_its_incidents():
    events = [*flips((0.02, 3000), (0.6, 300)), *flips((0.1, 200), k="b", ts=START + DAY)]
    alerts, records = run(events, alert={"above": 0.2}, expire_after="1h")
    assert [record["key"] for record in records] == ["b"]
    assert [alert.get("outcome") for alert in alerts] == [None, None, "unwatched", "unwatched"]
    assert {alert["incident"] for alert in alerts[:2]} == {
        alert["incident"] for alert in alerts[2:]
    }


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alert": {}}, "above = rate"),
        ({"alert": {"above": 0.1, "below": 0.05}}, "above = rate"),
        ({"alert": {"above": 0.1, "category": "x"}}, "only a categorical"),
        ({"kind": "categorical", "alert": {"above": 0.1}}, "needs category"),
        ({"kind": "categorical", "alert": {"silence": True, "category": "x"}}, "needs a line"),
        (
            {"kind": "categorical", "categories": ["a"], "alert": {"above": 0.1, "category": "x"}},
            "not one of",
        ),
        ({"kind": "categorical", "drift": {"direction": "up"}}, "leave drift.direction out"),
        ({"drift": {"direction": "left"}}, "'up', 'down' or 'both'"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(UsageError, match=message):
        config(**settings)
