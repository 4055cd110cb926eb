import csv
import json

import numpy as np
import pytest
from scipy import integrate, stats

from priorflow.stream.cli.table import table
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import parse
from priorflow.stream.embedded.service import Embedded
from priorflow.stream.engine import key_records
from priorflow.stream.engine.checkpoints import ModelCheckpoint
from priorflow.stream.engine.model_shard import ModelShard
from priorflow.stream.engine.room import Room
from priorflow.stream.models import models_of

START = 1_700_000_000


def config(**settings):
    model = {"kind": "bandit", "topic": "t", "key": "k", "arm": "arm", "drift": False}
    outcome = {} if "join" in settings else {"value": "v"}
    return parse({"name": "n", "models": {"m": model | outcome | settings}})


class Experiment:
    def __init__(self, **settings):
        self.service, self.alerts, self.rejected = Embedded(config(**settings), clock=None), [], []
        self.random = np.random.default_rng(0)

    def send(self, events, topic="t"):
        self.service.send(topic, Texts.of([json.dumps({"k": "x"} | e).encode() for e in events]))
        results = self.service.learn()
        self.alerts += [json.loads(alert) for found in results.alerts for alert in found]
        self.rejected += [json.loads(each) for found in results.rejected for each in found]
        return self

    def count(self, **arms):
        return self.send([{"arm": arm, "v": s, "n": n} for arm, (s, n) in arms.items()])

    def pull(self, count, key="x", **rates):
        arms = self.random.choice(list(rates), count).tolist()
        return self.send([{"k": key, "arm": a, "v": self.random.random() < rates[a]} for a in arms])

    def records(self):
        found = [json.loads(each) for records in self.service.posteriors() for each in records]
        return {record["key"]: record for record in found}

    @property
    def record(self):
        return self.records()["x"]

    def restarted(self, **settings):
        """The record that a worker with other settings publishes from the stored state."""
        old = self.service._shard.models["m"]
        live = old.table.live
        new = ModelShard(models_of(config(**settings))["m"], 0)
        new.restore(
            b"", Records(old.table.keys.texts.take(live), key_records.dump(old.table, live))
        )
        new.open(ModelCheckpoint(old.model.state_fingerprint, {"prior": 0}))
        new.learn(Room())
        [(posteriors, _)] = new.commit()
        return json.loads(posteriors.values[0])


def column(record, field):
    return [arm[field] for arm in record["arms"].values()]


def test_two_arms_have_the_posteriors_of_the_textbook():
    events = [{"arm": "a", "v": 1}, {"arm": "b", "v": 0}]
    record = Experiment(prior=[1, 1], floor=0.1).send(events).record
    assert (record["kind"], record["n"], record["winner"]) == ("bandit", 2, None)
    assert record["prior"] == [1, 1]
    # Beta(2, 1) against Beta(1, 2): P = 5/6, and the higher rate averages 7/10.
    assert record["arms"]["a"] | {"interval": None} == pytest.approx(
        {
            "n": 1, "alpha": 2, "beta": 1, "probability": 2 / 3, "variance": 1 / 18,
            "predictive_variance": 2 / 9, "interval": None, "ml": 1, "map": 1, "p_best": 5 / 6,
            "expected_loss": 0.7 - 2 / 3, "share": 0.9 * 5 / 6 + 0.05, "pending": 0,
            "successes": 1, "recent": None,
        }
    )  # fmt: skip
    assert record["arms"]["a"]["interval"] == pytest.approx([0.025**0.5, 0.975**0.5])


def test_the_prior_is_pooled_over_a_keys_own_arms():
    test = Experiment(trials="n", arms=["new"]).count(a=(10, 900), b=(6, 200))
    test.send([{"k": "other", "arm": "a", "v": 90, "n": 100}])
    mean = (0.005 + 10 / 1000 + 6 / 300) / (0.01 + 900 / 1000 + 200 / 300)
    assert test.record["prior"] == pytest.approx([2, 2 / mean - 2])
    new = test.record["arms"]["new"]
    assert (new["n"], new["ml"], new["probability"]) == (0, None, pytest.approx(mean))


def test_a_real_test_has_its_known_chances(public_data):
    with (public_data / "upworthy_arms.csv").open() as file:
        arms = [row for row in csv.DictReader(file) if row["test_id"] == "51436061220cb800020001e7"]
    test = Experiment(prior=[1, 1], value="clicks", trials="impressions").send(arms)
    expected = [0.677449, 0.293796, 0.027929, 0.000826]
    assert column(test.record, "p_best") == pytest.approx(expected, abs=1e-6)


def test_a_thousand_arms_are_compared_to_a_millionth():
    random = np.random.default_rng(1)
    trials = random.integers(0, 3000, 1000)
    wins = random.binomial(trials, random.beta(2, 130, 1000))
    counts = {f"a{i}": (int(wins[i]), int(trials[i])) for i in range(1000)}
    record = Experiment(trials="n").count(**counts).record
    alphas, betas, chances = (np.array(column(record, f)) for f in ("alpha", "beta", "p_best"))
    grid = np.linspace(0.02, 0.3, 1501)[:, None]
    below = stats.beta.logcdf(grid, alphas, betas)
    others = np.exp(below.sum(axis=1, keepdims=True) - below)
    expected = integrate.simpson(stats.beta.pdf(grid, alphas, betas) * others, x=grid[:, 0], axis=0)
    assert chances == pytest.approx(expected, abs=1e-6)
    assert sum(column(record, "share")) == pytest.approx(1)


def test_a_retired_arm_keeps_its_evidence_and_gets_no_traffic():
    test = Experiment(trials="n", prior=[1, 1], retired=["old"])
    record = test.count(old=(99, 100), a=(1, 1), b=(0, 1)).record
    assert column(record, "n") == [100, 1, 1]
    assert column(record, "p_best") == pytest.approx([0, 5 / 6, 1 / 6])
    assert column(record, "share") == pytest.approx([0, 0.83, 0.17])
    assert column(test.restarted(trials="n", retired=["old", "a", "b"]), "share") == [0, 0, 0]
    assert test.restarted(trials="n")["arms"]["old"]["share"] > 0.5


def test_an_arm_that_is_listed_later_joins_old_keys():
    record = Experiment().pull(10, a=0.5).restarted(arms=['né"w'])
    assert {name: arm["n"] for name, arm in record["arms"].items()} == {"a": 10, 'né"w': 0}


def test_arms_past_the_cap_are_counted_apart():
    record = Experiment(trials="n", max_arms=2).count(a=(1, 2), b=(1, 3), c=(1, 7)).record
    assert (list(record["arms"]), record["n"], record["uncounted"]) == (["a", "b"], 5, 7)


def test_an_event_with_no_arm_is_rejected():
    test = Experiment().send([{"v": 1}, {"arm": 7, "v": 1}, {"arm": "7", "v": 0}])
    assert [each["reason"] for each in test.rejected] == ['field "arm" is missing or empty']
    assert test.record["arms"]["7"]["n"] == test.record["n"] == 2


@pytest.mark.parametrize("order", [1, -1])
def test_every_arm_fades_to_the_keys_time(order):
    test = Experiment(time="t", half_life="10s", prior=[1, 1])
    for event in [{"arm": "a", "v": 1, "t": START}, {"arm": "b", "v": 1, "t": START + 20}][::order]:
        test.send([event]).records()
    assert {name: arm["alpha"] for name, arm in test.record["arms"].items()} == {"a": 1.25, "b": 2}


def test_the_longest_record_fits_its_bound():
    events = [{"arm": f"{i:01024}", "v": 1, "w": 1e-7 / 3} for i in range(50)]
    settings = {"max_arms": 50, "weight": "w", "prior": [1e-5 / 3, 1e15 / 3]}
    [[record]] = Experiment(**settings).send(events).service.posteriors()
    assert 50 * 1024 < len(record) < models_of(config(**settings))["m"].largest_record


def test_each_key_names_its_winner_once():
    test = Experiment()
    for _ in range(3):
        test.pull(500, a=0.1, b=0.5, c=0.2).pull(500, "y", a=0.6, b=0.1).pull(500, "z", a=0, b=0)
    assert [record["winner"] for record in test.records().values()] == ["b", "a", None]
    named = sorted((alert["key"], alert["type"], alert["arm"]) for alert in test.alerts)
    assert named == [("x", "winner", "b"), ("y", "winner", "a")]
    assert "winner 99.3%" in table(next(test.service.posteriors()))


def test_the_alert_does_not_depend_on_the_commits():
    random = np.random.default_rng(2)
    events = [
        {"k": f"k{i % 3}", "arm": arm, "v": random.random() < 0.2 + 0.3 * arm, "t": START + i}
        for i, arm in enumerate(random.integers(2, size=3000).tolist())
    ]
    whole, pieces = Experiment(time="t").send(events), Experiment(time="t")
    for start in range(0, len(events), 70):
        pieces.send(events[start : start + 70])
    assert pieces.alerts == whole.alerts
    assert len(whole.alerts) == 3
    first = np.datetime64(
        START + 3 * (whole.alerts[0]["n"] - 1) + int(whole.alerts[0]["key"][1]), "s"
    )
    assert whole.alerts[0]["time"] == f"{first}Z"


def test_a_newcomer_has_to_be_beaten_too():
    test = Experiment().pull(1000, a=0.5, b=0.1)
    assert test.record["winner"] == "a"
    assert test.pull(1, c=1).record["winner"] is None
    assert test.pull(1000, a=0.5, c=0.9).record["winner"] == "c"
    assert [alert["arm"] for alert in test.alerts] == ["a", "c"]


def test_a_winner_outlives_a_restart_and_its_losers_but_not_its_own_retirement():
    test = Experiment().pull(2000, a=0.8, b=0.1, c=0.3)
    assert test.restarted()["winner"] == test.restarted(retired=["b", "c"])["winner"] == "a"
    assert test.restarted(retired=["a"])["winner"] is None


def test_retiring_a_rival_crowns_nobody():
    test = Experiment().pull(2000, a=0.5, b=0.5, c=0.05)
    assert test.record["winner"] is test.restarted(retired=["b"])["winner"] is None


def test_weights_that_turn_the_order_round_leave_no_winner():
    def events(weight):
        once = [("a", 1, 1), ("b", 0, 1)] * 4 + [("a", 0, weight), ("b", 1, weight)]
        return [{"arm": arm, "v": v, "w": w} for arm, v, w in once * 100]

    assert Experiment(weight="w").send(events(1)).record["winner"] == "a"
    turned = Experiment(weight="w").send(events(100))
    assert (turned.record["winner"], turned.alerts) == (None, [])


def test_a_join_counts_rewards_and_holds_open_impressions_apart():
    test = Experiment(time="t", prior=[1, 1], join={"topic": "c", "id": "id", "window": "100s"})
    shown = [{"id": i, "arm": "ab"[i % 2], "t": START + i / 100} for i in range(1000)]
    test.send(shown).send([{"id": i, "t": START + 10} for i in range(0, 1000, 4)], "c")
    assert (column(test.record, "n"), column(test.record, "pending")) == ([250, 0], [250, 500])
    assert test.record["winner"] is None
    late = [{"k": "clock", "id": "late", "arm": "a", "t": START + 500}]
    record = test.send(late).send(late, "c").record
    assert (column(record, "alpha"), column(record, "beta")) == ([251, 1], [251, 501])
    assert (record["n"], column(record, "pending"), record["winner"]) == (1000, [0, 0], "a")
