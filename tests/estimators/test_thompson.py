import math
import pickle
from collections import Counter

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from priorflow.estimators import ThompsonSampling


def taught(evidence, **settings):
    policy = ThompsonSampling(seed=1, **settings)
    for arm, (successes, failures) in evidence.items():
        policy.update(arm, True, successes)
        policy.update(arm, False, failures)
    return policy


def pulls(policy, arms, times):
    return Counter(policy.pull(arms) for _ in range(times))


@pytest.mark.parametrize("prior", ["pooled", (1, 1), (0.5, 4), (1e-3, 1e-3)])
def test_each_arm_is_pulled_with_its_chance_of_being_best(prior):
    policy = taught({"a": (6, 4), "b": (55, 45), "c": (0, 0), "d": (0, 0)}, prior=prior)
    counts, chances = pulls(policy, list("abcd"), 10_000), policy.prob_best()
    expected = [10_000 * chance for chance in chances.values()]
    assert stats.chisquare([counts[arm] for arm in chances], expected).pvalue > 1e-3


def test_the_pooled_prior_centres_on_the_typical_arm():
    policy = taught({"a": (10, 890), "b": (2, 98), "new": (0, 0)})
    typical = (0.005 + 10 / 1000 + 2 / 200) / (0.01 + 900 / 1000 + 100 / 200)
    new, a = policy.posteriors["new"], policy.posteriors["a"]
    assert (new.alpha, new.mean) == approx((2, typical))
    assert (a.alpha, a.beta) == approx((new.alpha + 10, new.beta + 890))


@pytest.mark.parametrize(("counts", "prior"), [((0, 10), (2, 22)), ((10, 0), (22, 2))])
def test_the_pooled_prior_claims_no_more_trials_than_there_were(counts, prior):
    new = taught({"a": counts, "b": counts, "new": (0, 0)}).posteriors["new"]
    assert (new.alpha, new.beta) == prior


def test_before_any_data_the_prior_is_flat():
    policy = ThompsonSampling()
    assert (policy.prob_best(), policy.ranking) == ({}, [])
    policy.pull(["a", "b"])
    assert (policy.posteriors["a"].alpha, policy.posteriors["a"].beta) == (1, 1)
    assert policy.expected_loss() == approx({"a": 1 / 6, "b": 1 / 6})


def test_pooling_keeps_a_new_arm_from_taking_all_the_traffic():
    known, arms = dict.fromkeys(range(5), (100, 9900)), range(6)
    assert pulls(taught(known, prior=(1, 1)), arms, 1000)[5] > 950
    assert pulls(taught(known), arms, 1000)[5] < 500


def test_only_arms_on_offer_are_pulled_though_the_list_changes_in_place():
    policy = taught({arm: (1e6 * arm, 1e7) for arm in range(40)})
    arms = list(range(40))
    while arms:
        assert policy.pull(arms) == arms.pop()
    assert [policy.pull(offer) for offer in ((3, 1), {7, 2}, np.array([9, 4]))] == [3, 7, 9]


def test_burn_in_tries_every_arm_first():
    policy, order = ThompsonSampling(burn_in=2), []
    for _ in range(4):
        order.append(policy.pull(["a", "b"]))
        policy.update(order[-1], order[-1] == "a")
    assert (order, policy.ranking) == (["a", "a", "b", "b"], ["a", "b"])
    assert "Beta(" in repr(policy)


def test_a_pickle_goes_on_and_a_clone_starts_again():
    policy = taught({"a": (3, 4), "b": (4, 4)}, prior=(2, 3))
    policy.pull(["a", "b"])
    twins = [
        (pickle.loads(pickle.dumps(policy)), policy),
        (policy.clone(), ThompsonSampling(seed=1, prior=(2, 3))),
    ]
    for one, other in twins:
        assert [one.pull("ab") for _ in range(50)] == [other.pull("ab") for _ in range(50)]


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("update", ("a", 0.5)),
        ("update", ("a", math.nan)),
        ("update", ("a", 1, -1)),
        ("update", (None, 1)),
        ("pull", ([],)),
        ("pull", (["a", []],)),
    ],
)
def test_a_bad_call_changes_nothing(method, arguments):
    policy = ThompsonSampling()
    with pytest.raises(ValueError):
        getattr(policy, method)(*arguments)
    assert policy.posteriors == {}


@pytest.mark.parametrize(
    "settings", [{"prior": "flat"}, {"prior": (0, 1)}, {"prior": 1}, {"burn_in": -1}, {"seed": "x"}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError):
        ThompsonSampling(**settings)
