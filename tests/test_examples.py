"""Each example finds the truth that was planted in its data."""

import json
import runpy
from pathlib import Path

import pytest

from priorflow.stream.cli import main

EXAMPLES = Path(__file__).parents[1] / "examples"
PLANTED = runpy.run_path(str(EXAMPLES / "make_data.py"))


@pytest.fixture
def replay(tmp_path, monkeypatch):
    """Gives the posteriors by model and key, and the alerts."""
    monkeypatch.chdir(EXAMPLES)

    def read(name):
        return list(map(json.loads, (tmp_path / f"{name}.jsonl").read_text().splitlines()))

    def replay(config, *files):
        assert main(["replay", "-c", config, *files, "--out", str(tmp_path)]) == 0
        assert not read("rejected")
        return {(r["model"], key_of(r)): r for r in read("posteriors")}, read("alerts")

    return replay


def key_of(record):
    return tuple(key) if isinstance(key := record["key"], list) else key


def covers(record, rate):
    low, high = record["interval"]
    return low < rate < high


def minute(alert):
    return alert["time"][11:16]


def test_the_data_is_what_its_script_makes(tmp_path):
    PLANTED["main"](tmp_path)
    made = {path.relative_to(tmp_path): path.read_text() for path in tmp_path.glob("*/*")}
    kept = {path.relative_to(EXAMPLES): path.read_text() for path in EXAMPLES.glob("*/*.csv")}
    assert made and made == kept


def test_the_first_try_counts_its_clicks(replay):
    records, _ = replay("shop.toml", "impressions=clicks.csv")
    counts = {key: (r["alpha"] - 1, r["n"]) for (_, key), r in records.items()}
    assert counts == {"boots": (1, 4), "scarf": (1, 2), "umbrella": (2, 2)}


def test_even_items_with_few_views_follow_the_rain(replay):
    records, _ = replay("rate/items.toml", "rate/views.csv")
    rates = {
        (category, item): appeal * PLANTED["CATEGORIES"][category][1]
        for item, (category, _, appeal) in PLANTED["ITEMS"].items()
    }
    held = [covers(record, rates[key]) for (_, key), record in records.items()]
    assert sum(held) > 0.85 * len(held) > 250
    rare = [r for (_, key), r in records.items() if key[0] == "rain" and r["n"] < 10]
    assert len(rare) > 30 and all(0.2 < record["probability"] < 0.45 for record in rare)


def test_the_best_headline_wins_and_gets_the_traffic(replay):
    records, alerts = replay(
        "bandit/news.toml", "bandit/shown.csv", "news-clicks=bandit/clicks.csv"
    )
    record = records["headline", "budget"]
    for headline, (_, rate) in PLANTED["HEADLINES"].items():
        assert covers(record["arms"][headline], rate)
    assert record["winner"] == "urgent"
    assert record["arms"]["urgent"]["share"] == pytest.approx(0.9 + 0.1 / 3, abs=1e-3)
    assert [(alert["type"], alert["arm"]) for alert in alerts] == [("winner", "urgent")]


@pytest.mark.parametrize("headline", PLANTED["HEADLINES"])
def test_the_log_tells_what_one_headline_would_have_earned(headline, capsys, monkeypatch):
    monkeypatch.chdir(EXAMPLES / "bandit")
    call = "evaluate shown.csv --rewards clicks.csv --id id --arm headline --propensity propensity"
    assert main([*call.split(), "--policy", f"arm:{headline}", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    for other, (_, rate) in PLANTED["HEADLINES"].items():
        assert covers(result, rate) == (other == headline)


def test_the_outage_raises_alerts_at_both_ends_and_nowhere_else(replay):
    records, alerts = replay("drift/monitor.toml", "drift/responses.csv")
    assert records["errors", "api"]["recent"]["expected"] == pytest.approx(
        PLANTED["CALM"][500], abs=0.005
    )

    def between(start, end):
        found = (alert for alert in alerts if start <= minute(alert) < end)
        return {(a["model"], a["type"], a.get("direction", a.get("category"))) for a in found}

    mix = ("status", "drift", None)
    began = {("errors", "drift", "up"), ("errors", "threshold", "up"), mix}
    assert between("10:30", "10:40") == began | {("status", "new_category", "503")}
    ended = {("errors", "resolved"), ("errors", "recovered"), ("status", "resolved")}
    assert {each[:2] for each in between("11:00", "11:15")} == ended
    assert len(alerts) == 7

    page = (EXAMPLES.parent / "docs" / "drift.md").read_text("utf-8")
    for alert in alerts:
        assert f"| {alert['time'][11:19]} | `{alert['model']}` | `{alert['type']}` |" in page
