"""The pooled prior, parents, fading at reading and automatic half-lives, on made-up streams."""

import csv
import json
import math

import numpy as np
import pytest
from scipy import optimize, special, stats

from priorflow.stream.config import parse
from priorflow.stream.embedded.predictions import PredictingReplay
from priorflow.stream.embedded.replay import Replay
from priorflow.stream.engine.summaries import Summaries
from priorflow.stream.errors import UsageError
from tests.stream.engine.golden import records_of
from tests.stream.engine.loopback import START, Loopback

RATE = {"kind": "binary", "topic": "t", "key": "k", "value": "v", "drift": False}
MIX = RATE | {"kind": "categorical"}
FLAT = {"prior": [1, 1]}


class Run:
    def __init__(self, path, settings, predictions, **topics):
        config, self.predictions = parse({"name": "x", "models": {"m": settings}}), []
        files = [str(path), *(f"{topic}={file}" for topic, file in topics.items())]
        with (PredictingReplay if predictions else Replay)(config, files) as replay:
            for _ in replay.run():
                made = replay.take() if predictions else ()
                self.predictions += [json.loads(each) for texts in made for each in texts]
            found = [json.loads(each) for texts in replay.posteriors() for each in texts]
            [self.model] = replay.models()
        self.records = {str(record["key"]): record for record in found}
        self.loss = self.model["score"] and self.model["score"]["log_loss"]


@pytest.fixture
def run(tmp_path):
    def write(name, columns):
        with (tmp_path / name).open("w", newline="") as file:
            rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
            csv.writer(file).writerows([columns, *rows])
        return tmp_path / name

    def replay(settings, predictions=False, rewards=None, **columns):
        more = {"r": write("rewards.csv", rewards)} if rewards else {}
        return Run(write("events.csv", columns), settings, predictions, **more)

    return replay


def long_tail(random, rates, events):
    """Return the keys and outcomes of events that go to the keys by Zipf's law."""
    shares = 1 / np.arange(1, len(rates) + 1)
    keys = random.choice(len(rates), events, p=shares / shares.sum())
    return {"k": keys, "v": (random.random(events) < rates[keys]).astype(int)}


@pytest.mark.parametrize(
    "draw",
    [
        lambda random, n: random.beta(2, 40, n),
        lambda random, n: random.beta(30, 90, n),
        lambda random, n: random.beta(0.8, 1.5, n),
        lambda random, n: 1 / (1 + np.exp(random.normal(3.5, 0.6, n))),
    ],
    ids=["rare", "alike", "wide", "logit-normal"],
)
def test_intervals_hold_the_true_rate_for_95_percent_of_a_long_tail(run, draw):
    held = []
    for random in map(np.random.default_rng, range(3)):
        rates = draw(random, 3000)
        for key, record in run(RATE, **long_tail(random, rates, 150_000)).records.items():
            held.append(record["interval"][0] <= rates[int(key)] <= record["interval"][1])
    assert 0.93 <= np.mean(held) <= 0.97


@pytest.mark.parametrize("extra", [{}, {"half_life": "5m"}, {"half_life": "1d"}])
def test_intervals_hold_the_true_rate_where_keys_are_few_and_alike(run, extra):
    held, settings = [], RATE | {"time": "ts"} | extra
    for random in map(np.random.default_rng, range(16)):
        rates, keys = random.uniform(0.01, 0.04, 200), random.integers(200, size=40_000)
        outcomes, times = (random.random(40_000) < rates[keys]).astype(int), np.arange(40_000)
        for key, record in run(settings, k=keys, v=outcomes, ts=START + times).records.items():
            held.append(record["interval"][0] <= rates[int(key)] <= record["interval"][1])
    assert 0.93 <= np.mean(held) <= 0.98


@pytest.mark.parametrize(("keys", "trials"), [(8, 1), (5, 1000), (30, 1000)])
def test_auto_chooses_never_for_few_steady_keys(run, keys, trials):
    settings, rows = RATE | {"time": "ts", "trials": "n", "half_life": "auto"}, np.arange(3000)
    for random in map(np.random.default_rng, range(3)):
        successes = random.binomial(trials, random.beta(20, 2000, keys)[rows % keys])
        found = run(settings, k=rows % keys, v=successes, n=0 * rows + trials, ts=START + 60 * rows)
        assert found.model["half_life"] is None


@pytest.mark.parametrize("extra", [{}, {"concentration": 1}, {"max_categories": 8}])
def test_no_mix_scores_better_than_its_baseline_on_noise(run, extra):
    random = np.random.default_rng(0)
    found = run(MIX | extra, k=random.integers(300, size=3000), v=random.integers(20, size=3000))
    assert found.loss > found.model["score"]["baseline"] - 0.01


def test_a_mix_borrows_only_the_twenty_likeliest_categories(run):
    labels = np.repeat(np.arange(60), np.arange(60, 0, -1))
    keys = np.append(np.arange(len(labels)) % 12, 99)
    found = run(MIX, k=keys, v=np.append(np.random.default_rng(0).permutation(labels), 59))
    assert set(found.records["99"]["categories"]) == {*map(str, range(20)), "59"}


def test_intervals_hold_the_present_rate_where_parents_move(run):
    settings = RATE | {"key": ["g", "k"], "parent": "g", "time": "ts", "half_life": "auto"}
    held, seconds = [], 2 * np.arange(40_000)
    for random in map(np.random.default_rng, range(12)):
        # Each parent's log-odds take a random walk, and its keys stand at fixed distances from it.
        walks = np.cumsum(random.normal(0, 0.006, (len(seconds), 6)), axis=0) - 2
        offsets, keys = random.normal(0, 0.4, 300), long_tail(random, np.zeros(300), 40_000)["k"]
        truth = special.expit(walks[np.arange(len(keys)), keys % 6] + offsets[keys])
        outcomes = (random.random(len(keys)) < truth).astype(int)
        for record in run(
            settings, g=keys % 6, k=keys, v=outcomes, ts=START + seconds
        ).records.values():
            group, key = map(int, record["key"])
            low, high = record["interval"]
            held.append(low <= special.expit(walks[-1, group] + offsets[key]) <= high)
            evidence = record["alpha"] + record["beta"] - sum(record["prior"])
            assert evidence / record["discount"] <= record["n"] + 1e-6
    assert 0.93 <= np.mean(held) <= 0.97


def test_the_prior_is_near_the_one_of_greatest_likelihood(run):
    random = np.random.default_rng(1)
    trials = random.integers(20, 400, 2000)
    successes = random.binomial(trials, random.beta(3, 27, 2000))

    def cost(logs):
        return -stats.betabinom.logpmf(successes, trials, *np.exp(logs)).sum()

    best = np.exp(optimize.minimize(cost, [0, 2], method="Nelder-Mead").x)
    found = run(RATE | {"trials": "n"}, k=np.arange(2000), v=successes, n=trials)
    assert found.model["prior"] == pytest.approx(best, rel=0.06)
    record = found.records["7"]
    assert record["prior"] == found.model["prior"]
    assert record["alpha"] == pytest.approx(record["prior"][0] + successes[7])


@pytest.mark.parametrize("case", ["huge first", "huge among", "two groups", "one stands out"])
@pytest.mark.parametrize("extra", [{}, {"time": "ts", "half_life": "auto"}])
def test_odd_keys_leave_the_pooled_prior_no_worse_than_a_flat_one(run, case, extra):
    random = np.random.default_rng(2)
    keys, rates = random.integers(1, 300, 3000), random.random(300)
    if case.startswith("huge"):
        keys, rates[0] = np.append(np.zeros(60_000, int), keys), 0.002
        keys = random.permutation(keys) if case == "huge among" else keys
    elif case == "two groups":
        rates = np.where(rates < 0.5, 0.01, 0.95)
    else:
        keys, rates = (
            np.append(np.tile(keys, 20), np.zeros(2000, int)),
            np.append(0.6, [0.02] * 299),
        )
    events = {"k": keys, "v": (random.random(len(keys)) < rates[keys]).astype(int)}
    events["ts"] = START + np.arange(len(keys))
    assert run(RATE | extra, **events).loss <= 1.02 * run(RATE | FLAT, **events).loss


def test_a_key_unlike_all_the_others_is_seen_to_be(run):
    keys = np.append(np.tile(np.arange(200), 500), [999] * 100)
    outcomes = np.append(np.random.default_rng(3).random(100_000) < 0.01, [True, False] * 50)
    found = run(RATE, k=keys, v=outcomes.astype(int))
    assert sum(found.model["prior"]) > 300  # which would hold it at 13%
    assert found.records["999"]["probability"] > 0.4


@pytest.mark.parametrize("settings", [RATE, MIX])
@pytest.mark.parametrize("keys", [9, 10])
def test_the_prior_is_flat_until_ten_keys_and_claims_no_more_than_was_seen(run, settings, keys):
    prior = run(settings, k=np.arange(3 * keys) % keys, v=[0] * 3 * keys).model["prior"]
    alphas = list(prior.values()) if settings is MIX else prior
    assert (alphas in ([1, 1], [])) == (keys == 9)
    assert sum(alphas) <= 3 * keys


def test_a_new_key_starts_from_its_parent(run):
    random = np.random.default_rng(4)
    groups, items = random.integers(20, size=40_000), random.integers(50, size=40_000)
    rates = np.linspace(0.02, 0.6, 20)
    outcomes = (random.random(40_000) < rates[groups]).astype(int)
    events = {"g": [*groups, 0, 19, 77], "k": [*items, 99, 99, 99], "v": [*outcomes, 0, 0, 0]}
    expected = pytest.approx([0.02, 0.6, 0.31], abs=0.03)
    made = run(RATE | {"key": ["g", "k"], "parent": "g"}, True, **events).predictions[-3:]
    assert [each["probability"] for each in made] == expected
    made = run(MIX | {"key": ["g", "k"], "parent": "g"}, True, **events).predictions[-3:]
    assert [each["probabilities"]["1"] for each in made] == expected


def test_quiet_and_silent_keys_fade_to_the_usual_rate(run):
    random = np.random.default_rng(5)
    events = long_tail(random, random.uniform(0.01, 0.04, 200), 100_000)
    events["k"][:500], events["v"][:500] = 777, 1
    events["ts"] = START + np.arange(100_000)
    records = run(RATE | {"time": "ts", "half_life": "5m"}, **events).records
    assert max(record["probability"] for record in records.values()) < 0.08
    silent = records["777"]
    assert (silent["successes"], silent["alpha"]) == (500, silent["prior"][0])
    assert (silent["time"], silent["as_of"]) == ("2023-11-14T22:21:39Z", "2023-11-16T01:59:59Z")


def test_with_no_key_a_quiet_rate_fades_to_its_own_past_and_still_follows_an_outage(run):
    settings = {name: value for name, value in RATE.items() if name != "key"}
    settings |= {"time": "ts", "half_life": "5m"}
    past, times = [1, *[0] * 49] * 100, START + np.arange(5000)
    [quiet] = run(
        settings, v=[*past, *[0] * 20], ts=[*times, *times[-1] + 3600 * np.arange(1, 21)]
    ).records.values()
    assert quiet["probability"] == pytest.approx(0.02, abs=0.005)
    [down] = run(settings, v=[*past, *[1] * 600], ts=START + np.arange(5600)).records.values()
    assert down["probability"] > 0.6


@pytest.mark.parametrize("place", [0, 500, 1000])
def test_one_stray_clock_fades_no_other_key(run, place):
    times = np.insert(START + np.arange(1000), place, START + 10**7)
    keys = np.insert(np.zeros(1000, int), place, 1)
    found = run(RATE | FLAT | {"time": "ts", "half_life": "1h"}, k=keys, v=[1] * 1001, ts=times)
    assert found.records["0"]["as_of"] == found.records["0"]["time"]
    assert found.records["0"]["alpha"] == pytest.approx(1 + sum(0.5 ** (np.arange(1000) / 3600)))


@pytest.mark.parametrize("settings", [RATE, MIX])
def test_auto_chooses_never_on_steady_data_and_follows_a_rate_that_moves(run, settings):
    random, times = np.random.default_rng(6), START + 10 * np.arange(30_000)
    auto, rates = settings | {"time": "ts", "half_life": "auto"}, random.beta(4, 16, 50)
    steady = long_tail(random, rates, 30_000)
    found = run(auto, **steady, ts=times)
    assert found.model["half_life"] is None
    assert found.loss == pytest.approx(run(settings, **steady).loss, rel=0.002)

    truth = rates[steady["k"]] * (1 + 0.9 * np.sin(times / 86400 * 2 * math.pi))
    moving = {"k": steady["k"], "v": (random.random(30_000) < truth).astype(int)}
    best, found = stats.bernoulli(truth).entropy().mean(), run(auto, **moving, ts=times)
    assert 60 < found.model["half_life"] < 6 * 3600
    assert found.loss - best < (run(settings, **moving).loss - best) / 2


@pytest.mark.parametrize(
    "settings",
    [
        RATE | {"parent": "g", "half_life": "auto"},
        RATE | {"half_life": "10m", "drift": {"reset": True}, "expire_after": "1h"},
        MIX | {"parent": "g", "half_life": "auto"},
    ],
)
def test_no_prediction_depends_on_its_own_or_a_later_event(run, settings):
    random, settings = np.random.default_rng(7), settings | {"key": ["g", "k"], "time": "ts"}
    times = START + random.integers(2000, size=3000) * 30  # out of order, and with ties
    events = {"g": random.integers(3, size=3000), "k": random.integers(9, size=3000), "ts": times}
    outcomes, order = (times > START + 30_000).astype(int), np.argsort(times, kind="stable")
    first = run(settings, True, **events, v=outcomes).predictions
    assert [each["line"] for each in first] == (order + 2).tolist()
    outcomes[order[2000:]] = 0
    second = run(settings, True, **events, v=outcomes).predictions
    assert second[:2001] == first[:2001] != second[2001:]
    assert second[-1] != first[-1]


def test_a_full_keys_predictions_do_not_depend_on_the_categories_that_come_later(run):
    random, settings = np.random.default_rng(7), MIX | {"max_categories": 4}
    keys, labels = random.integers(90, size=700), random.choice([*"aaaabbbcdef"], 700)
    labels[400:] = random.choice([*"uvwxyz"], 300)
    early = run(settings, True, k=keys[:400], v=labels[:400]).predictions
    for first, second in zip(
        early, run(settings, True, k=keys, v=labels).predictions, strict=False
    ):
        assert second["probabilities"] == pytest.approx(first["probabilities"])


def test_predictions_and_the_score_under_a_flat_prior_are_laplaces_rule(run):
    found = run(RATE | FLAT, True, k=[*"aaba"], v=[1, 0, 1, 1])
    assert [(each["n"], each["probability"]) for each in found.predictions] == [
        (0, 1 / 2), (1, 2 / 3), (0, 1 / 2), (2, 1 / 2),
    ]  # fmt: skip
    assert found.predictions[1]["variance"] == pytest.approx(stats.beta(2, 1).var())
    assert found.model["score"] == pytest.approx(
        {"log_loss": math.log(24) / 4, "predicted": 13 / 24, "observed": 3 / 4}
        | {"baseline": -math.log(1 / 2 * 1 / 4 * 1 / 2 * 5 / 8) / 4}
    )
    mix = run(MIX | {"concentration": 1}, True, k=[*"aaa"], v=[*"xxy"]).predictions
    assert [(each["probabilities"], each["unseen"]) for each in mix] == [
        ({}, 1), ({"x": 2 / 3}, 1 / 3), ({"x": 3 / 4}, 1 / 4),
    ]  # fmt: skip


def test_a_join_is_predicted_from_the_rewards_that_had_come(run):
    random, times = np.random.default_rng(8), START + np.arange(4000)
    won = np.flatnonzero(random.random(4000) < 0.2)
    settings = {name: value for name, value in RATE.items() if name != "value"} | {"time": "ts"}
    settings["join"] = {"topic": "r", "id": "id", "window": "5m"}
    shown = {"k": random.integers(20, size=4000), "id": np.arange(4000), "ts": times}

    def predicted(rewarded):
        return run(settings, True, {"id": rewarded, "ts": times[rewarded] + 3}, **shown).predictions

    made = predicted(won)
    assert [each["line"] for each in made] == list(range(2, 4002))
    assert np.mean([each["probability"] for each in made[200:]]) == pytest.approx(0.2, abs=0.03)
    assert predicted(won[won < 3000])[:3003] == made[:3003]


def test_a_mix_lists_what_other_keys_have_had_and_counts_its_own(run):
    random = np.random.default_rng(9)
    values = random.choice([*"abc"], 3000, p=[0.7, 0.2, 0.1])
    record = run(MIX, k=[*random.integers(30, size=3000), 99], v=[*values, "a"]).records["99"]
    cells = record["categories"]
    assert {name: cell["n"] for name, cell in cells.items()} == {"a": 1, "b": 0, "c": 0}
    assert [cells[name]["probability"] for name in "abc"] == pytest.approx(
        [0.7, 0.2, 0.1], abs=0.03
    )
    assert sum(
        each["probability"] for each in [*cells.values(), record["unseen"]]
    ) == pytest.approx(1)
    assert cells["a"]["alpha"] == pytest.approx(cells["a"]["prior"] + 1)


def test_events_of_a_category_that_left_the_list_on_their_way_stop_nothing():
    service = Loopback({"m": MIX | {"categories": ["a", "b", "c"]}})
    service.send("t", [{"k": n % 20, "v": "abc"[n % 3]} for n in range(60)])
    service.commit()
    service.models["m"]["categories"] = ["a", "b"]
    service.restart()
    service.settle()
    counts = {name: each["n"] for name, each in service.posteriors()["7"]["categories"].items()}
    assert counts == {"a": 1, "b": 1}


def test_a_bandits_new_key_starts_from_the_other_keys(run):
    settings = RATE | {"kind": "bandit", "arm": "a", "trials": "n"}
    found = run(settings, k=[*range(12), 99], a=["x"] * 13, v=[*[20] * 12, 0], n=[*[1000] * 12, 0])
    alpha, beta = found.records["99"]["prior"]
    assert alpha / (alpha + beta) == pytest.approx(0.02, abs=0.006)


def many_keys(count=3000, keys=60):
    random = np.random.default_rng(10)
    events = long_tail(random, random.beta(3, 12, keys), count)
    return [{"k": str(k), "v": int(v), "ts": START} for k, v in zip(*events.values(), strict=True)]


def heard(service):
    summaries = Summaries(service.tasks.models.values())
    summaries.read(records_of(service.logs["x.priors", 0]))
    return service.tasks.models["m"].describe(summaries.pools["m"])


def test_shards_add_up_to_one_prior_that_outlasts_a_restart():
    one, many = Loopback({"m": RATE}, shards=1), Loopback({"m": RATE}, shards=6)
    for service in (one, many):
        for start in range(0, 3000, 500):
            service.send("t", many_keys()[start : start + 500])
            service.settle()
    assert heard(many)["prior"] == pytest.approx(heard(one)["prior"], rel=0.2)
    before = heard(many)
    many.restart()
    many.settle()
    assert heard(many)["score"] == before["score"]
    assert heard(many)["prior"] == pytest.approx(before["prior"], rel=0.2)


def test_idle_keys_are_published_again_at_a_bounded_rate_and_then_left_alone():
    service = Loopback({"m": RATE | FLAT | {"time": "ts", "half_life": "1m"}}, shards=1)
    service.send("t", [{"k": str(key), "v": 1, "ts": START - 3600} for key in range(1000)])
    service.settle()
    service.send("t", [{"k": "busy", "v": 0, "ts": START}] * 100)
    service.settle()
    published = []
    for _ in range(7):
        service.tasks.tick()
        published.append(sum(len(commit["posteriors"]) for commit in service.settle()))
    assert published == [256, 256, 256, 232, 0, 0, 0]
    assert {record["alpha"] for record in service.posteriors().values()} == {1}


def test_expired_keys_and_dropped_parents_leave_the_priors_topic():
    service = Loopback({"m": RATE | {"key": ["v", "k"], "parent": "v", "expire_after": "1h"}})

    def nodes():
        kept = (
            json.loads(key)[2:] for key, value in dict(service.logs["x.priors", 0]).items() if value
        )
        return {str(node) for node in kept if node}

    service.send("t", many_keys())
    service.settle()
    assert nodes() == {"[None]", "[[]]", "[['0']]", "[['1']]"}
    del service.models["m"]["parent"]
    service.restart()
    service.settle()
    assert nodes() == {"[None]", "[[]]"}
    service.pass_to(7200)
    service.settle()
    assert (nodes(), heard(service)["prior"]) == (set(), [1, 1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"parent": "k"}, "some of key's paths"),
        ({"key": ["a", "b"], "parent": "c"}, "some of key's paths"),
        ({"key": ["a", "b"], "parent": "a", **FLAT}, "needs the pooled prior"),
        ({"half_life": "Auto"}, 'or "auto"'),
        ({"kind": "categorical", "prior": "flat"}, '"pooled"'),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        parse({"name": "x", "models": {"m": RATE | settings}})
