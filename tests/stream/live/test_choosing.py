import json
import math
import random
import re
from collections import Counter
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from priorflow.stream.columns.texts import Records
from priorflow.stream.config import parse
from priorflow.stream.live.model_view import ModelView
from priorflow.stream.models import models_of

GUIDE = Path(__file__).parents[3] / "docs" / "bandits.md"
SHARES = {"a": 0.5, "b": 0.3, "c": 0.2}
UNITS = [f"user-{n}" for n in range(10_000)]


class Chooser:
    def __init__(self, shares=None, **settings):
        model = {"kind": "bandit", "topic": "t", "key": "k", "arm": "a", "value": "v"} | settings
        config = parse({"name": "t", "models": {"headline": model}})
        self.model_view, self.random = ModelView(models_of(config)["headline"]), random.Random(0)
        if shares:
            self.publish(shares)

    def publish(self, shares, key="x"):
        record = shares and json.dumps(
            {"arms": {a: {"alpha": 1, "beta": 1, "share": s} for a, s in shares.items()}}
        )
        self.model_view.store.put(Records.of(message_key(key), record and record.encode()))
        return self

    def __call__(self, key="x", arms=None, unit=None):
        return self.model_view.choose(key, arms, unit, self.random)

    def chances(self, key="x", arms=None):
        return dict(self(key, arms) for _ in range(300))

    def assigned(self, key="x"):
        return np.array([self(key, unit=unit).arm for unit in UNITS])


def message_key(key):
    return json.dumps(["headline", key], ensure_ascii=False, separators=(",", ":")).encode()


def by_the_guide(key, unit, chances):
    def h(data):
        return int.from_bytes(sha256(data).digest()[:8], "big")

    def time(arm):
        z = h(message_key(key) + unit.encode()) ^ h(arm.encode())
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return -math.log((((z ^ z >> 31) >> 12) + 0.5) / 2**52) / chances[arm]

    return min(chances, key=time), [time(arm) for arm in chances]


@pytest.mark.parametrize("units", [UNITS, [None] * len(UNITS), range(len(UNITS))])
def test_arms_come_as_often_as_their_propensities_say(units):
    choose = Chooser(SHARES)
    counts = Counter(choose(unit=unit) for unit in units)
    assert set(counts) == set(SHARES.items())
    assert stats.chisquare(list(counts.values()), [p * len(units) for _, p in counts]).pvalue > 1e-3


def test_a_unit_gets_the_arm_that_the_guide_gives():
    choose = Chooser().publish(SHARES, "é\n")
    for unit in UNITS[:300]:
        assert choose("é\n", unit=unit).arm == by_the_guide("é\n", unit, SHARES)[0]


def test_the_guides_vectors_hold():
    pattern = r"^\| `(\S+)` \| `(\S+)` \| ([\d.]+), ([\d.]+), ([\d.]+) \| `(\w)` \|$"
    vectors = re.findall(pattern, GUIDE.read_text("utf-8"), re.MULTILINE)
    assert len(vectors) >= 4
    for key, unit, *times, arm in vectors:
        assert Chooser().publish(SHARES, key)(key, unit=unit).arm == arm
        assert by_the_guide(key, unit, SHARES)[1] == pytest.approx(
            list(map(float, times)), abs=1e-6
        )


def test_a_small_change_moves_few_units_and_only_to_the_arm_that_gained():
    even = {f"arm{n:02}": 0.02 for n in range(50)}
    before = Chooser(even).assigned()
    after = Chooser(dict.fromkeys(even, 0.0198) | {"arm00": 0.0298}).assigned()
    assert set(after[before != after]) == {"arm00"}
    assert np.mean(before != after) == pytest.approx(0.0098, abs=0.003)


def test_units_are_dealt_afresh_for_each_key_whatever_the_order_of_the_arms():
    choose = Chooser(SHARES).publish(SHARES, "y")
    assert (choose.assigned() == Chooser(dict(reversed(SHARES.items()))).assigned()).all()
    assert np.mean(choose.assigned() == choose.assigned("y")) == pytest.approx(0.38, abs=0.02)


def test_a_choice_can_be_limited_and_can_bring_in_new_arms():
    choose = Chooser(SHARES | {"old": 0}, retired=["old"])
    assert choose.chances(arms=["a", "b", "c", "c", "old"]) == pytest.approx(SHARES)
    assert choose.chances(arms=[*SHARES, 7]) == pytest.approx(
        {"a": 0.375, "b": 0.225, "c": 0.15, "7": 0.25}
    )
    assert choose.chances(arms=["c", "old"]) == {"c": 1}


def test_a_key_not_yet_seen_has_the_prior_and_even_chances():
    choose = Chooser(arms=["[]", "b", "old"], retired=["old"], prior=[2, 8])
    assert choose.chances() == pytest.approx({"[]": 0.5, "b": 0.5})
    record = json.loads(choose.model_view.record("é"))
    assert (record["key"], record["n"], record["arms"]["[]"]["probability"]) == ("é", 0, 0.2)
    assert Chooser().chances(arms=["p", "q"]) == {"p": 0.5, "q": 0.5}


def test_choices_follow_each_new_record():
    choose = Chooser(arms=["z"])
    assert choose() == ("z", 1)
    assert choose.publish({"a": 1})() == choose.publish({"b": 1}, "other")() == ("a", 1)
    assert choose.publish({"b": 1})() == ("b", 1)
    assert choose.publish(None)() == ("z", 1)


def test_keys_are_read_as_those_of_events_are():
    choose = Chooser().publish({"one": 1}, "1").publish({"yes": 1}, "true")
    keys = ["1", 1, True, 1.0, np.int64(1)]
    assert [choose(key).arm for key in keys] == ["one", "one", "yes", "one", "one"]
    pairs = Chooser(key=["a", "b"]).publish({"pair": 1}, ["eu", "7"])
    assert pairs(["eu", 7]) == pairs(("eu", "7")) == ("pair", 1)


@pytest.mark.parametrize(
    "call",
    [
        {"key": None}, {"key": ""}, {"key": ["x"]}, {"key": {}}, {"key": math.nan},
        {"key": "unseen"}, {"key": "\ud800"}, {"arms": []}, {"arms": "ab"}, {"arms": ["old"]},
        {"arms": [None]}, {"arms": [[]]}, {"arms": ["a" * 1025]}, {"unit": ""}, {"unit": []},
    ],
)  # fmt: skip
def test_a_bad_call_is_refused(call):
    choose = Chooser(SHARES, retired=["old"])
    choose()
    with pytest.raises(ValueError, match=r"must be|no arm|surrogates"):
        choose(**call)
