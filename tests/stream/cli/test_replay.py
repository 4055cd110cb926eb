import csv
import gzip
import io
import json
import random
import sys

import polars as pl
import pytest

from priorflow.stream.cli import main

BINARY = 'kind = "binary"\ntopic = "t"\nkey = "k"\nvalue = "v"\n'
JOINED = (
    'kind = "binary"\ntopic = "t"\ntime = "ts"\njoin = {topic = "c", id = "id", window = "1m"}\n'
)
START = 1_700_000_000


@pytest.fixture
def replay(tmp_path):
    """Runs the command. Files are lists of events, by their argument's prefix."""

    def run(model, *files, status=0, **bound):
        (tmp_path / "c.toml").write_text(f'name = "x"\n[models.m]\n{model}')
        names = []
        for number, (topic, events) in enumerate([*(("", f) for f in files), *bound.items()]):
            path = events
            if isinstance(events, list):
                path = tmp_path / f"{number}.jsonl"
                lines = (e if isinstance(e, str) else json.dumps(e) for e in events)
                path.write_text("".join(f"{line}\n" for line in lines))
            names.append(f"{topic}={path}" if topic else str(path))
        out = tmp_path / "out"
        assert main(["replay", "-c", str(tmp_path / "c.toml"), *names, "--out", str(out)]) == status
        return {p.stem: list(map(json.loads, p.read_bytes().splitlines())) for p in out.glob("*")}

    return run


def test_a_record_has_every_field(replay):
    events = [{"k": "item-7", "v": n < 3, "ts": "2026-01-01T10:00:00Z"} for n in range(10)]
    out = replay(BINARY + 'time = "ts"', events)
    assert out["alerts"] == out["rejected"] == []
    [record] = out["posteriors"]
    assert record.pop("interval") == pytest.approx([0.1092634, 0.6097426], rel=1e-6)
    assert [record.pop(name) for name in ("recent", "incidents", "open_incidents")] == [
        None,
        [],
        [],
    ]
    assert (record.pop("prior"), record.pop("as_of")) == ([1, 1], "2026-01-01T10:00:00Z")
    assert record == pytest.approx(
        {"model": "m", "key": "item-7", "kind": "binary", "n": 10, "time": "2026-01-01T10:00:00Z"}
        | {"alpha": 4, "beta": 8, "probability": 1 / 3, "variance": 2 / 9 / 13}
        | {"predictive_variance": 2 / 9, "ml": 0.3, "map": 0.3, "successes": 3}
    )


def test_clicks_by_item_in_the_open_bandit_dataset(replay, public_data):
    model = 'kind = "binary"\ntopic = "t"\nkey = "item_id"\nvalue = "click"'
    records = {r["key"]: r for r in replay(model, public_data / "obd_random_men.csv")["posteriors"]}
    assert len(records) == 34
    assert sum(r["n"] for r in records.values()) == 10_000
    assert sum(r["successes"] for r in records.values()) == 46
    assert sum(r["alpha"] - r["prior"][0] for r in records.values()) == pytest.approx(46)
    assert [(records[k]["successes"], records[k]["n"]) for k in "05"] == [(4, 272), (0, 313)]


def test_seattle_weather(replay, public_data):
    model = 'kind = "categorical"\ntopic = "t"\nvalue = "weather"\ntime = "date"'
    [record] = replay(model, public_data / "seattle-weather.csv")["posteriors"]
    counts = {"rain": 641, "sun": 640, "fog": 101, "drizzle": 53, "snow": 26}
    assert {name: c["alpha"] - 1 for name, c in record["categories"].items()} == counts
    assert (record["key"], record["time"]) == (None, "2015-12-31T00:00:00Z")
    assert record["unseen"]["probability"] == pytest.approx(1 / 1467)


def test_keys_are_sorted_by_their_text(replay):
    keys = ["a!", "a", 'a"', "é", "10", "9", "Z"]
    out = replay(BINARY, [{"k": key, "v": 1} for key in keys])
    assert [record["key"] for record in out["posteriors"]] == sorted(keys)


def test_bad_rows_are_set_aside_and_their_neighbours_count(replay, capsys):
    good = {"k": "a", "v": True}
    out = replay(BINARY, [good, "{oops", good, {"k": "a", "v": "maybe"}, good, {"v": 1}, good])
    assert out["posteriors"][0]["n"] == 4
    assert [(r["model"], r["line"]) for r in out["rejected"]] == [(None, 2), ("m", 4), ("m", 6)]
    assert out["rejected"][0]["payload"] == "{oops"
    assert '"v"' in out["rejected"][1]["reason"] and '"k"' in out["rejected"][2]["reason"]
    assert "4 counted, 0 passed over, 3 rejected" in capsys.readouterr().err


def test_rejecting_most_rows_fails_but_writes_the_results(replay, capsys):
    out = replay(BINARY, [{"k": "a", "v": value} for value in (1, 2, 3)], status=1)
    assert (len(out["posteriors"]), len(out["rejected"])) == (1, 2)
    assert 'rejected most rows: field "v"' in capsys.readouterr().err


def test_wrong_calls_name_their_cause_and_keep_earlier_results(replay, tmp_path, capsys):
    before = replay(BINARY, [{"k": "a", "v": 1}])
    (tmp_path / "e.csv").write_text("k,vv\na,1\n")
    for model, file, cause in [
        (BINARY, tmp_path / "none.csv", "none.csv"),
        (BINARY, tmp_path / "e.csv", "vv"),
        (BINARY + 'half_life = "1d"', [], "half_life but no time"),
        (BINARY + 'halflife = "1d"', [], "did you mean 'half_life'"),
        (JOINED, [], "c=FILE"),
    ]:
        assert replay(model, file, status=2) == before
        assert cause in capsys.readouterr().err


def test_a_key_stays_text_on_the_terminal(replay, capsys):
    replay(BINARY, [{"k": "\x1b[2J[red]\n", "v": 1}])
    assert r"\x1b[2J[red]\n" in capsys.readouterr().out


def test_trials_weights_and_fading(replay):
    model = BINARY + 'trials = "n"\nweight = "w"\ntime = "ts"\nhalf_life = "1h"\nprior = [2, 3]'
    rows = [(2, 10, 0.5, 7200), (8, 8, 3, 0), (0, 4, 1, 3600), (5, 4, 1, 0), (0.5, 4, 1, 0)]
    events = [{"k": 1, "v": v, "n": n, "w": w, "ts": START + t} for v, n, w, t in rows]
    out = replay(model, events)
    [record] = out["posteriors"]
    assert (record["n"], record["alpha"], record["beta"]) == (22, 2 + 1 + 6, 3 + 4 + 2)
    assert len(out["rejected"]) == 2


def test_a_closed_list_rejects_others_and_shows_all_its_own(replay):
    model = 'kind = "categorical"\ntopic = "t"\nvalue = "v"\ncategories = [200, "x", "y"]\n'
    out = replay(
        model + "concentration = 0.5\nprior = {x = 3}", [{"v": v} for v in (200.0, "200", 7)]
    )
    [record] = out["posteriors"]
    assert {n: c["alpha"] for n, c in record["categories"].items()} == {
        "200": 2.5,
        "x": 3,
        "y": 0.5,
    }
    assert [c["map"] for c in record["categories"].values()] == pytest.approx([3 / 7, 4 / 7, 0])
    assert "unseen" not in record and len(out["rejected"]) == 1


def test_values_past_the_cap_count_as_unseen(replay):
    model = 'kind = "categorical"\ntopic = "t"\nkey = ["a", "b"]\nvalue = "v"\nmax_categories = 2'
    [record] = replay(model, [{"a": 1, "b": True, "v": v} for v in "pqrsp"])["posteriors"]
    parts = {**record["categories"], "": record["unseen"]}
    assert {name: part["alpha"] for name, part in parts.items()} == {"p": 3, "q": 2, "": 3}
    assert sum(part["probability"] for part in parts.values()) == pytest.approx(1)
    assert (record["key"], record["n"]) == (["1", "true"], 5)


def test_idle_keys_are_forgotten_by_event_time(replay):
    times = {"gone": [0], "steady": [0, 3000, 6000, 9000], "back": [0, 10, 8000, 9000]}
    events = [{"k": k, "v": 1, "ts": START + t} for k, each in times.items() for t in each]
    out = replay(BINARY + 'time = "ts"\nexpire_after = "1h"', events)
    assert {r["key"]: r["n"] for r in out["posteriors"]} == {"back": 2, "steady": 4}


def test_a_join_needs_no_order_in_its_files_and_ends_at_the_newest_time(replay, tmp_path):
    count, rng = 400_000, random.Random(0)  # several batches
    shown = [(n, START + n) for n in range(count)]
    clicks = [(n, START + n + 30) for n in range(0, count - 100, 10)]
    for name, rows in (("shown", shown), ("clicks", clicks)):
        with (tmp_path / f"{name}.csv").open("w") as file:
            csv.writer(file).writerows([("id", "ts"), *rng.sample(rows, len(rows))])
    [record] = replay(JOINED, tmp_path / "shown.csv", c=tmp_path / "clicks.csv")["posteriors"]
    assert (record["n"], record["pending"], record["alpha"]) == (count - 61, 61, 1 + len(clicks))


def test_the_demo_ends_with_estimates_that_match_the_true_rates(capsys):
    assert main(["demo", "--seconds", "0.5"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    rows = [row for row in rows if row[:1] in (["ctr"], ["status"]) and len(row) == 9]
    rows = [row for row in rows if not row[1].startswith("item-")]
    assert len(rows) == 10
    for _, _, _, n, estimate, _, _, _, truth in rows:
        rate, n = float(truth), int(n.replace(",", ""))
        assert float(estimate) == pytest.approx(rate, abs=6 * (rate * (1 - rate) / n) ** 0.5)


def test_a_bare_file_never_feeds_a_topic_of_rewards(replay):
    also = '[models.kinds]\nkind = "categorical"\ntopic = "c"\nvalue = "id"'
    shown = [{"id": n, "ts": START} for n in range(10)]
    out = replay(JOINED + also, shown, c=[{"id": 3, "ts": START}])
    assert [(record["model"], record["n"]) for record in out["posteriors"]] == [
        ("kinds", 1),
        ("m", 1),
    ]


def test_a_bare_file_that_could_feed_no_topic_is_a_wrong_call(replay, capsys):
    back = JOINED.replace('topic = "c"', 'topic = "t"').replace('topic = "t"', 'topic = "c"', 1)
    replay(f"{JOINED}[models.back]\n{back}", [{"id": 1, "ts": START}], status=2)
    assert "TOPIC=FILE" in capsys.readouterr().err


def test_time_passes_with_the_rows_that_are_passed_over(replay):
    shown = [{"id": 1, "ts": START, "x": 1}, {"id": 2, "ts": START + 500, "x": 2}]
    [record] = replay(JOINED + "where = {x = 1}", shown, c=[])["posteriors"]
    assert (record["n"], record["pending"]) == (1, 0)


@pytest.mark.parametrize("spelling", ["%Y-%m-%d %H:%m:%S", "%Q", "%s", "%"])
def test_a_time_format_that_reads_nothing_is_a_config_error(replay, capsys, spelling):
    replay(BINARY + f'time = "ts"\ntime_format = "{spelling}"', [], status=2)
    assert "time_format" in capsys.readouterr().err


@pytest.mark.parametrize("disorder", ["a fast clock", "a clock past the end", "two logs"])
def test_no_disorder_in_a_long_file_expires_a_busy_key(replay, tmp_path, disorder):
    count, day = 600_000, 86400  # several rounds of learning
    rows = [(f"k{n % 3}", 1, START + n * 3 * day // count) for n in range(count)]
    if disorder == "two logs":
        rows = sorted(rows, key=lambda row: row[0] == "k0")
    else:
        rows[9] = ("k0", 1, START + int(day * (2.9 if disorder == "a fast clock" else 30)))
    rows[3:3], rows[-3:-3] = [("back", 1, START)] * 5, [("back", 1, START + 3 * day - 9)] * 2
    with (tmp_path / "long.csv").open("w") as file:
        csv.writer(file).writerows([("k", "v", "ts"), *rows])
    out = replay(BINARY + 'time = "ts"\nexpire_after = "1d"', tmp_path / "long.csv")
    found = {record["key"]: record["n"] for record in out["posteriors"]}
    assert found == {f"k{n}": count // 3 for n in range(3)} | {"back": 2}


@pytest.mark.parametrize("form", ["csv", "gzip", "parquet"])
def test_a_pipe_is_read_twice_where_keys_expire(replay, monkeypatch, form):
    table = pl.DataFrame({"k": ["a", "b", "b"], "v": 1, "ts": [START, START + 7000, START + 7200]})
    data = io.BytesIO()
    table.write_parquet(data) if form == "parquet" else table.write_csv(data)
    piped = gzip.compress(data.getvalue()) if form == "gzip" else data.getvalue()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped)))
    out = replay(BINARY + 'time = "ts"\nexpire_after = "1h"', "-")
    assert {record["key"]: record["n"] for record in out["posteriors"]} == {"b": 2}
