import re
from collections import Counter

import numpy as np
import pytest

from tests.stream.live.learned import UNITS, Bandit, among_the_best, assert_true_chances
from tests.stream.live.test_choosing import GUIDE, by_the_guide

COUNTS = {"a": (199, 998), "b": (69, 998), "c": (59, 998), "e": (3, 50), "old": (500, 998)}
OFFERS = [None, list("abce"), list("bc"), ["e", "c", "b", "old"], list("bcd"), list("cd"), ["d"]]


@pytest.fixture(scope="module")
def bandit():
    return Bandit(COUNTS, prior=[1, 1], floor=0.1, retired=["old"])


def from_the_record(record, offered):
    """Follow the guide's recipe, with no look at the config."""
    active = {name: arm for name, arm in record["arms"].items() if arm["share"]}
    candidates = set(offered or active) - (record["arms"].keys() - active.keys())
    known = {name: arm for name, arm in active.items() if name in candidates}
    last = min(active.values(), key=lambda arm: arm["p_best"])
    floor = (last["share"] - last["p_best"]) / (1 / len(active) - last["p_best"])
    if known == active:
        shares = {name: arm["share"] for name, arm in known.items()}
    else:
        shares = {a: (1 - floor) * q + floor / len(known) for a, q in among_the_best(known).items()}
    even = dict.fromkeys(candidates, 1 / len(candidates))
    return even | {name: share * len(known) / len(candidates) for name, share in shares.items()}


@pytest.mark.parametrize("floor", [0, 0.01])
def test_the_better_of_two_losing_arms_gets_the_traffic(floor):
    bandit = Bandit({"a": (1000, 10_000), "b": (700, 10_000), "c": (100, 10_000)}, floor=floor)
    chances = {"c": 0} | dict(bandit.choose(["b", "c"]) for _ in range(5000))
    assert chances == pytest.approx({"b": 1 - floor / 2, "c": floor / 2}, abs=1e-6)


@pytest.mark.parametrize("units", [UNITS, [None] * len(UNITS)], ids=["unit", "no unit"])
@pytest.mark.parametrize("offered", OFFERS, ids=str)
def test_propensities_are_the_true_chances_and_follow_from_the_record(bandit, offered, units):
    counts = Counter(bandit.choose(offered, unit) for unit in units)
    assert_true_chances(counts, len(units))
    assert dict(list(counts)) == pytest.approx(from_the_record(bandit.record(), offered), abs=1e-4)


def test_the_guides_example_holds(bandit):
    rows = re.findall(r"^\| `(\w)` \|.*\| (0\.\d{6}) \|$", GUIDE.read_text("utf-8"), re.MULTILINE)
    chances = dict(bandit.choose(list("bcd")) for _ in range(300))
    assert chances == pytest.approx({arm: float(p) for arm, p in rows}, abs=1e-6)


def test_a_unit_gets_the_guides_arm_however_the_offer_is_ordered(bandit):
    chances = from_the_record(bandit.record(), list("bcde"))
    for unit in UNITS[:300]:
        choice = bandit.choose(list("bcde"), unit)
        assert choice == bandit.choose(list("edcbb"), unit)
        assert choice.arm == by_the_guide("x", unit, chances)[0]


def test_new_evidence_moves_few_units_and_only_to_the_arm_that_gained():
    bandit = Bandit(COUNTS, prior=[1, 1])

    def assigned():
        return np.array([bandit.choose(["b", "c"], unit).arm for unit in UNITS])

    before = assigned()
    bandit.learn({"a": (50, 100)})
    assert (assigned() == before).all()
    bandit.learn({"c": (1, 1)})
    after = assigned()
    assert set(after[before != after]) == {"c"}
    assert np.mean(before != after) < 0.03
