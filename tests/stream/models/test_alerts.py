import csv

import numpy as np
import pytest

from priorflow.stream import limits
from priorflow.stream.columns.texts import Texts
from priorflow.stream.engine import exports, imports, key_records
from priorflow.stream.events.labels import Labels
from priorflow.stream.models import models_of
from priorflow.stream.models.events import Events
from tests.stream.models.watched import (
    FAILING,
    JOIN,
    MILLION,
    MIX,
    START,
    config,
    draws,
    flips,
    run,
    seconds,
    types,
)


@pytest.mark.parametrize(("before", "after", "way"), [(0.05, 0.15, "up"), (0.6, 0.4, "down")])
def test_a_change_gives_one_alert_that_describes_it(before, after, way):
    [alert], _ = run(flips((before, 10_000), (after, 10_000)))
    n = alert.pop("n")
    assert 10_000 < n < 10_600
    assert seconds(alert, "since") == pytest.approx(10_000, abs=150)
    rest = alert.keys() - {"id", "incident", "since", "backfill"}
    assert {name: alert[name] for name in rest} == {
        "model": "m", "key": "a", "type": "drift", "direction": way,
        "time": f"{np.datetime64(START + n - 1, 's')}Z",
        "before": pytest.approx(before, abs=0.015), "after": pytest.approx(after, abs=0.08),
    }  # fmt: skip


def test_each_of_several_changes_gives_one_alert():
    alerts, _ = run(flips(*[(0.05, 6000), (0.2, 6000)] * 3))
    assert [alert["n"] // 1000 for alert in alerts] == [6, 12, 18, 24, 30]
    assert types(alerts) == ["drift", "resolved"] * 2 + ["drift"]


def test_only_the_key_that_changed_alerts():
    pairs = zip(flips((0.1, 8000), k="b", seed=1), flips((0.1, 4000), (0.3, 4000)), strict=True)
    [alert], _ = run([event for pair in pairs for event in pair])
    assert (alert["key"], alert["n"] // 500) == ("a", 8)


@pytest.mark.parametrize(
    ("events", "settings"),
    [
        (flips((0.05, 3000), (0.3, 2000), (0.05, 3000)), {"alert": {"above": 0.1}}),
        (draws((MIX, 4000), (FAILING, 3000), (MIX | {"new": 0.01, "500": 0}, 3000)),
         {"kind": "categorical"}),
    ],
)  # fmt: skip
def test_batches_change_nothing(events, settings):
    settings |= {"drift": {"reset": True}}
    whole = run(events, **settings)
    assert {"drift", "resolved"} <= set(types(whole[0]))
    assert run(events, 137, **settings) == whole


def test_drift_can_be_turned_off():
    assert run(flips((0.05, 3000), (0.5, 3000)), drift=False)[0] == []


def test_a_prior_far_from_the_data_raises_nothing():
    assert run(flips((0.02, 5000)), prior=[900, 100], alert={"above": 0.5})[0] == []


@pytest.mark.parametrize("kind", ["binary", "categorical"])
def test_a_value_that_never_varies_raises_nothing(kind):
    assert run([{"v": 0}] * 20_000, kind=kind, drift={"false_alarm_every": 1000})[0] == []


def test_rows_of_counts_alert_for_the_rate_and_not_for_the_volume():
    trials = np.repeat([100, 100_000, 30, 5000, 5000], 50)
    hits = np.random.default_rng(0).binomial(trials, np.repeat([0.05, 0.08], [200, 50]))
    events = [{"v": v, "n": n} for v, n in zip(hits.tolist(), trials.tolist(), strict=True)]
    [alert], _ = run(events, trials="n")
    assert alert["n"] == trials[:201].sum()
    assert alert["after"] == hits[200] / 5000


def test_a_change_under_the_least_effect_is_ignored():
    hits = np.random.default_rng(0).binomial(10**5, np.repeat([0.2, 0.206], 100))
    events = [{"v": v, "n": 10**5} for v in hits.tolist()]
    assert run(events, trials="n")[0] == []
    assert types(run(events, trials="n", drift=MILLION | {"min_effect": 0})[0]) == ["drift"]


@pytest.mark.parametrize("kind", ["binary", "categorical"])
def test_tallies_with_a_weighted_event_for_each_value_are_rows_of_counts(kind):
    hits = np.random.default_rng(0).binomial(1000, np.repeat([0.05, 0.1], [600, 100])).tolist()
    events = [
        {"v": value, "w": count, "ts": START + 60 * minute}
        for minute, hit in enumerate(hits)
        for value, count in ((0, 1000 - hit), (1, hit))
    ]
    [alert], _ = run(events, kind=kind, weight="w")
    assert 1200 < alert["n"] < 1230
    assert alert.get("categories", {"1": alert})["1"]["before"] == pytest.approx(0.05, abs=0.002)


@pytest.mark.parametrize("kind", ["binary", "categorical"])
def test_a_sample_with_heavy_weights_raises_nothing(kind):
    events = [event | {"w": 1 if event["v"] else 500} for event in flips((0.5, 20_000))]
    assert run(events, kind=kind, weight="w")[0] == []


def test_a_duration_is_stricter_where_traffic_is_denser():
    def delay(seconds_apart, drift):
        events = flips((0.1, 5000), (0.2, 5000))
        events = [event | {"ts": START + at * seconds_apart} for at, event in enumerate(events)]
        return run(events, drift=drift)[0][-1]["n"]

    # Seven days are the default. All of these streams are over before a cycle could matter.
    assert 5000 < delay(0.5, True) < delay(0.0001, True)
    assert delay(0.5, True) == delay(0.5, {"false_alarm_every": 7 * 86400 * 2})
    assert delay(0.5, {"false_alarm_every": "1h"}) < delay(0.5, True)


def test_a_mix_alert_names_the_categories_that_moved():
    [alert], _ = run(draws((MIX, 10_000), (FAILING, 10_000)), kind="categorical")
    assert 10_000 < alert["n"] < 10_300
    assert alert["categories"]["500"]["before"] == pytest.approx(0.01, abs=0.004)
    assert alert["categories"]["500"]["after"] > 0.06
    assert "404" not in alert["categories"]


def test_a_newcomer_is_news_only_after_a_history_and_only_once():
    events = draws((MIX, 3000))
    events[20] = {"v": "early"}
    events[2500] = events[2900] = {"v": "late"}
    [alert], _ = run(events, kind="categorical")
    assert (alert["type"], alert["category"], alert["n"]) == ("new_category", "late", 2501)
    assert run(events, kind="categorical", categories=[*MIX, "early", "late"])[0] == []


def test_newcomers_are_no_news_in_a_long_tail():
    values = np.random.default_rng(0).zipf(1.5, 20_000).tolist()
    assert run([{"v": v} for v in values], kind="categorical", max_categories=4096)[0] == []


@pytest.mark.parametrize(
    ("line", "rates"), [({"above": 0.1}, (0.02, 0.3)), ({"below": 0.9}, (0.98, 0.7))]
)
def test_a_rate_past_its_line_alerts_once_and_again_when_back(line, rates):
    events = flips((rates[0], 2000), (rates[1], 2000), (rates[0], 4000))
    alerts, _ = run(events, alert=line, half_life="300s", drift=False)
    assert [(a["type"], a["n"] // 2000) for a in alerts] == [("threshold", 1), ("recovered", 2)]
    assert [alert["line"] for alert in alerts] == [*line.values()] * 2
    window = [event["v"] for event in events[int(seconds(alerts[0], "since")) : alerts[0]["n"]]]
    assert alerts[0]["probability"] == pytest.approx(np.mean(window))
    assert alerts[1]["peak"] == pytest.approx(rates[1], abs=0.1)


def test_a_rate_on_its_line_does_not_flap():
    assert len(run(flips((0.1, 30_000)), alert={"above": 0.1}, half_life="1000s")[0]) <= 2


def test_a_reset_drops_the_evidence_from_before_the_alarm():
    events = flips((0.05, 5000), (0.4, 2000))
    [alert], [record] = run(events, drift={"reset": True})
    kept = [event["v"] for event in events[alert["n"] - 1 :]]
    assert (record["alpha"], record["beta"]) == (1 + sum(kept), 1 + len(kept) - sum(kept))
    assert record["n"] == 7000


def test_a_reset_drops_the_evidence_of_every_category():
    events = draws((MIX, 5000), (FAILING, 2000))
    [alert], [record] = run(events, kind="categorical", drift={"reset": True})
    kept = [event["v"] for event in events[alert["n"] - 1 :]]
    assert {name: each["alpha"] - 1 for name, each in record["categories"].items()} == {
        name: kept.count(name) for name in MIX
    }


def test_a_surge_of_joined_traffic_raises_nothing():
    times = np.cumsum(np.repeat([1, 0.05, 1], [4000, 6000, 2000])).tolist()
    events = [e | {"ts": START + t} for e, t in zip(flips((0.1, 12_000)), times, strict=True)]
    assert run(events, 500, **JOIN, alert={"above": 0.15})[0] == []


def test_a_joined_reset_keeps_the_successes_of_open_windows():
    events = [*flips((0.05, 4000), (0.4, 1500)), {"v": True, "k": "clock", "ts": START + 9000}]
    alerts, records = run(events, 100, **JOIN, drift={"reset": True}, alert={"above": 0.2})
    assert sorted(types(alerts)) == ["drift", "threshold"]
    at = int(seconds(alerts[types(alerts).index("drift")]))
    kept = [event["v"] for event in events[at:-1]]
    assert (records[0]["alpha"], records[0]["beta"]) == (1 + sum(kept), 1 + len(kept) - sum(kept))


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize("outcome", [{}, JOIN], ids=["value", "join"])
def test_an_arm_that_changes_alerts_and_loses_its_win(outcome, reset):
    steady, falling = flips((0.2, 5000), arm="b", seed=1), flips((0.5, 3000), (0.2, 2000), arm="a")
    events = [event for pair in zip(steady, falling, strict=True) for event in pair]
    settings = {"kind": "bandit", "arm": "arm", "drift": MILLION | {"reset": reset}, **outcome}
    (won, fell), [record] = run(events, 2000, **settings)
    assert (won["type"], won["arm"]) == ("winner", "a")
    assert (fell["type"], fell["arm"], fell["direction"]) == ("drift", "a", "down")
    assert 6000 < fell["n"] < 7000
    assert record["winner"] is None
    assert record["arms"]["a"]["ml"] == pytest.approx(0.2 if reset else 0.39, abs=0.06)
    other = record["arms"]["b"]
    assert other["alpha"] - record["prior"][0] == pytest.approx(sum(e["v"] for e in steady))


def test_a_mix_alert_names_both_categories_of_a_swap_and_seldom_another():
    mix = {"a": 0.44, "b": 0.3, "c": 0.2, "d": 0.05, "e": 0.01}
    spells = [(mix, 5000), (mix | {"b": 0.2, "c": 0.3}, 5000)] * 6
    alerts, _ = run(draws(*spells), kind="categorical")
    assert types(alerts) == ["drift", "resolved"] * 5 + ["drift"]
    assert sum(set(alert["categories"]) == {"b", "c"} for alert in alerts[::2]) >= 5


@pytest.mark.parametrize("kind", ["binary", "categorical"])
def test_the_largest_amounts_leave_state_that_can_be_exported(kind):
    settings = {"weight": "w"} | ({"trials": "n"} if kind == "binary" else {})
    models = models_of(config(kind=kind, **settings))
    model, random = models["m"], np.random.default_rng(0)
    table, which = model.table(), random.integers(0, 2, 5000)
    labels = {"key": Labels(Texts.of([b'"a"']), np.zeros(5000, np.int64))}
    numbers = {"weight": random.choice([0, 1e-300, 1, 1e12], 5000)}
    if kind == "binary":
        numbers |= {"trials": np.full(5000, 10**12), "successes": which * 10**12}
    else:
        labels["category"] = Labels(Texts.of([b'"x"', b'"y"']), which)
    model.apply(table, Events(labels, numbers))
    lines = exports.header(model, exports.Control()) + exports.entries(model, table, table.live)
    [copy] = imports.read((lines + exports.END).splitlines(), models)["m"].tables
    assert list(key_records.dump(copy, copy.live)) == list(key_records.dump(table, table.live))


def test_coal_mining_disasters_become_rarer_after_1890(public_data):
    with (public_data / "coal_disasters_monthly.csv").open() as file:
        months = list(csv.DictReader(file))
    events = [{"v": month["disaster"], "ts": month["month"]} for month in months]
    alerts, _ = run(events, drift={"false_alarm_every": 1000})
    assert alerts[0]["direction"] == "down"
    assert "1890" < alerts[0]["time"] < "1920"


def test_an_alert_lists_only_the_largest_moves(monkeypatch):
    names = [str(number).ljust(900, "x") for number in range(1200)]
    events = [{"v": name, "ts": START} for name in names * 120 + names[:600] * 120]

    def drifts():
        alerts, _ = run(events, kind="categorical", max_categories=2000)
        return [list(alert["categories"].items()) for alert in alerts if alert["type"] == "drift"]

    short = drifts()
    monkeypatch.setattr(limits, "ALERT_CATEGORIES", limits.CATEGORIES)
    whole = drifts()
    assert max(map(len, whole)) > 20
    assert short == [moves[:20] for moves in whole]
