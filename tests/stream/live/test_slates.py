import math
from collections import Counter
from hashlib import sha256
from itertools import chain

import numpy as np
import pytest

from tests.stream.live.learned import UNITS, Bandit, among_the_best, assert_true_chances

COUNTS = {
    "a": (200, 1000), "b": (70, 1000), "c": (60, 1000), "d": (3, 50), "e": (10, 1000),
    "old": (500, 1000),
}  # fmt: skip
RATES = {f"arm{n}": 0.01 * (n + 1) for n in range(10)}


@pytest.fixture(scope="module")
def bandit():
    return Bandit(COUNTS, prior=[1, 1], floor=0.1, retired=["old"])


def by_the_guide(record, offered, count, floor=0.1):
    known = {name: arm for name, arm in record["arms"].items() if name in offered}
    places = count * len(known) / len(offered)
    low, high = (among_the_best(known, max(f(places), 1)) for f in (math.floor, math.ceil))
    chances = dict.fromkeys(offered, count / len(offered))
    for name in known:
        top = (low[name] + places % 1 * (high[name] - low[name])) * min(places, 1)
        chances[name] = (1 - floor) * top + floor * places / len(known)
    return chances


def slate_by_the_guide(unit, chances):
    def h(text):
        return int.from_bytes(sha256(text.encode()).digest()[:8], "big")

    def mix(z):
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    seed = h('["headline","x"]' + unit)
    line = sorted(chances, key=lambda arm: mix(seed ^ h(arm)))
    ends = np.cumsum([chances[arm] for arm in line])
    points = (seed >> 16) / 2**48 + np.arange(round(ends[-1]))
    chosen = [line[place] for place in np.searchsorted(ends, points, "right")]
    return sorted(chosen, key=lambda arm: mix(mix(seed ^ h(arm))))


def part_of_the_best_clicks(seed, slates, step):
    """Show three of ten arms, learn after every `step` slates, and compare with the best three."""
    bandit, random, expected = Bandit(seed=seed, arms=list(RATES)), np.random.default_rng(seed), 0
    for _ in range(slates // step):
        shown = Counter(arm for _ in range(step) for arm, _ in bandit.slate(3))
        bandit.learn({arm: (random.binomial(n, RATES[arm]), n) for arm, n in shown.items()})
        expected += sum(n * RATES[arm] for arm, n in shown.items())
    return expected / (slates * sum(sorted(RATES.values())[-3:]))


@pytest.mark.parametrize("units", [UNITS, [None] * len(UNITS)], ids=["unit", "no unit"])
@pytest.mark.parametrize(
    ("count", "offered"),
    [(2, None), (4, None), (2, "bcde"), (3, "abcdxy"), (2, "bcxyz"), (2, "xyz"), (1, "bcd")],
)
def test_propensities_are_the_true_chances_of_being_in_the_list(bandit, count, offered, units):
    slates = [bandit.slate(count, offered and [*offered, "old"], unit) for unit in units]
    assert {(len(slate), len(dict(slate))) for slate in slates} == {(count, count)}
    counts = Counter(chain(*slates))
    assert_true_chances(counts, len(units))
    expected = by_the_guide(bandit.record(), set(offered or "abcde"), count)
    assert dict(list(counts)) == pytest.approx(expected, abs=2e-4)


def test_no_arm_gets_the_better_positions(bandit):
    slates = [bandit.slate(3, unit=unit) for unit in UNITS]
    for position in range(3):
        counts = Counter((slate[position].arm, slate[position].propensity / 3) for slate in slates)
        assert_true_chances(counts, len(slates))


def test_a_unit_gets_the_guides_list_however_the_offer_is_ordered(bandit):
    chances = dict(chain(*(bandit.slate(3, list("abcdex"), unit) for unit in UNITS[:1000])))
    for unit in UNITS[:300]:
        slate = bandit.slate(3, list("xedcbaa"), unit)
        assert [arm for arm, _ in slate] == slate_by_the_guide(unit, chances)
        assert bandit.slate(1, unit=unit) == [bandit.choose(unit=unit)]


def test_a_little_evidence_changes_few_units_lists():
    bandit = Bandit(COUNTS, prior=[1, 1])
    before = [list(dict(bandit.slate(3, unit=unit))) for unit in UNITS]
    bandit.learn({"c": (1, 1)})
    after = [list(dict(bandit.slate(3, unit=unit))) for unit in UNITS]
    assert 0 < np.mean([old != new for old, new in zip(before, after, strict=True)]) < 0.05


@pytest.mark.parametrize("count", [5, 100])
def test_with_too_few_arms_the_list_has_them_all(bandit, count):
    assert sorted(bandit.slate(count)) == [(arm, 1) for arm in "abcde"]


def test_with_no_floor_sure_arms_fill_the_list():
    bandit = Bandit({arm: (10**n, 10**9) for n, arm in enumerate("abcde", 4)}, floor=0)
    for unit in UNITS[:300]:
        assert dict(bandit.slate(3, unit=unit)) == pytest.approx(dict.fromkeys("cde", 1))


@pytest.mark.parametrize(
    "call",
    [
        (0,),
        (101,),
        (True,),
        (2.0,),
        ("2",),
        (None,),
        (2, "ab"),
        (2, []),
        (2, ["old"]),
        (2, None, ""),
    ],
)
def test_a_bad_call_is_refused(bandit, call):
    with pytest.raises(ValueError, match=r"must be|no arm"):
        bandit.slate(*call)


def test_three_of_ten_arms_get_nearly_the_best_slates_clicks():
    assert part_of_the_best_clicks(seed=0, slates=100_000, step=500) >= 0.98
