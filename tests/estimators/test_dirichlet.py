import datetime as dt
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from scipy import stats

from priorflow.estimators import UNSEEN, Beta, Dirichlet
from tests.estimators import reference
from tests.estimators.reference import mp


def with_alphas(*alphas, seed=None):
    return Dirichlet(range(len(alphas)), prior=dict(enumerate(alphas)), seed=seed)


def test_moments_and_density_match_scipy():
    mix, peer = with_alphas(0.5, 2, 7), stats.dirichlet([0.5, 2, 7])
    assert list(mix.mean.values()) == approx(peer.mean())
    assert list(mix.variance.values()) == approx(peer.var())
    assert list(mix.predictive_variance.values()) == approx(peer.mean() * (1 - peer.mean()))
    assert [[mix.covariance(i, j) for j in range(3)] for i in range(3)] == approx(peer.cov())
    assert mix.density({2: 0.6, 0: 0.1, 1: 0.3}) == approx(peer.pdf([0.1, 0.3, 0.6]))


@pytest.mark.parametrize(
    "alphas", [(1e-3, 1e-3, 1e-3), (1e-3, 5, 1e12), (1e12, 1e12, 2e12), (250, 250, 500)]
)
def test_normaliser_density_and_evidence_match_mpmath(alphas):
    mix, rates, counts = with_alphas(*alphas), (0.25, 0.25, 0.5), (3, 0, 10**9)
    normaliser = reference.log_beta(*alphas)
    powers = mp.fsum((mp.mpf(a) - 1) * mp.log(p) for a, p in zip(alphas, rates, strict=True))
    assert mix.log_normaliser == approx(float(normaliser), rel=1e-12)
    assert mix.log_density(dict(enumerate(rates))) == approx(float(powers - normaliser), rel=1e-12)
    mix.update_counts(dict(enumerate(counts)))
    assert mix.log_evidence == approx(float(reference.log_evidence(counts, alphas)), rel=1e-11)


def test_a_dominant_category_keeps_the_digits_of_its_variance():
    assert with_alphas(1e12, 1e-3).variance[0] == approx(1e-27, rel=1e-9, abs=0)


def test_a_symmetric_prior_is_sparse_flat_or_even():
    even, sparse = {0: 1 / 3, 1: 1 / 3, 2: 1 / 3}, {0: 0.9, 1: 0.05, 2: 0.05}
    low, flat, high = (Dirichlet(range(3), concentration) for concentration in (0.1, 1, 10))
    assert low.density(sparse) > low.density(even)
    assert [flat.density(sparse), flat.density(even)] == approx([2, 2])
    assert high.density(sparse) < high.density(even)


def test_two_categories_are_a_beta():
    mix, rate = Dirichlet([True, False], prior={True: 2, False: 3}), Beta(2, 3)
    for model in (mix, rate):
        model.update_many([True, False, True, True])
    assert (mix.ml[True], mix.map[True], mix(True)) == approx((rate.ml, rate.map, rate.mean))
    assert mix.log_evidence == approx(rate.log_evidence)


def test_marginals_and_intervals_set_one_category_against_the_rest():
    mix = with_alphas(2, 3, 5)
    assert (mix.marginal(1).alpha, mix.marginal(1).beta) == (3, 7)
    assert mix.interval(0.9)[1] == approx(stats.beta(3, 7).interval(0.9))


def test_a_single_category_is_certain():
    mix = Dirichlet(["a"])
    assert (mix("a"), mix.interval(), mix.sample()) == (1, {"a": (1, 1)}, {"a": 1})
    with pytest.raises(ValueError, match="only category"):
        mix.marginal("a")


def test_samples_follow_the_marginals():
    mix = with_alphas(0.2, 2, 7, seed=3)
    draws = [mix.sample() for _ in range(3000)]
    for x, alpha in mix.alpha.items():
        assert stats.kstest([d[x] for d in draws], stats.beta(alpha, 9.2 - alpha).cdf).pvalue > 1e-3


def test_samples_of_tiny_alphas_are_still_mixes():
    mix = with_alphas(1e-3, 1e-3, 2e-3, seed=3)
    draws = np.array([list(mix.sample().values()) for _ in range(5000)])
    assert draws.sum(axis=1) == approx(1)
    assert draws.mean(axis=0) == approx([0.25, 0.25, 0.5], abs=0.025)


def test_an_open_vocabulary_keeps_room_for_the_unseen():
    mix = Dirichlet(concentration=0.5, prior={"named": 2})
    mix.update_many(["a", "a", "a", "b", "b"])
    assert mix.alpha == {"named": 2, "a": 3.5, "b": 2.5, UNSEEN: 0.5}
    assert mix("never") == mix(UNSEEN) == mix.mean[UNSEEN] == 0.5 / 8.5
    assert mix.ml == {"named": 0, "a": 0.6, "b": 0.4, UNSEEN: 0}
    assert mix.map == approx({"named": 0.2, "a": 0.5, "b": 0.3, UNSEEN: 0})
    assert mix.predictive(1)({"never": 1}) == approx(0.5 / 8.5)
    assert mix.mode == "a"


def test_before_any_data():
    mix = Dirichlet()
    assert (mix.mode, mix.ml, mix.map, mix.mean, mix.log_evidence) == (None,) * 3 + ({UNSEEN: 1}, 0)


def test_a_closed_list_refuses_others_by_every_way_in():
    mix, other = Dirichlet(["a", "b"]), Dirichlet()
    other.update_many(["a", "z"])
    for call, argument in [
        (mix.update, "z"),
        (mix.update_many, ["a", "z"]),
        (mix.update_counts, {"a": 1, "z": 1}),
        (mix.merge, other),
        (mix.marginal, "z"),
    ]:
        with pytest.raises(ValueError, match="'z' is not one of"):
            call(argument)
    assert (mix.alpha, mix("b"), mix("z")) == ({"a": 1, "b": 1}, 0.5, 0)


@pytest.mark.parametrize("value", [None, math.nan, "", pd.NA, pd.NaT, ["a"], {}, UNSEEN], ids=repr)
def test_a_missing_value_is_no_category(value):
    mix = Dirichlet()
    for call in (
        mix.update,
        mix.revert,
        lambda x: mix.update_many(["a", x]),
        lambda x: mix.update_many(["a", x], [1, 1]),
        lambda x: mix.update_many(pd.Series(["a", x])),
    ):
        with pytest.raises(ValueError, match="category"):
            call(value)
    assert mix.alpha == {UNSEEN: 1}


def test_a_bad_weight_or_revert_adds_no_category():
    mix = Dirichlet()
    for call, weight in [(mix.update, -1), (mix.revert, 1)]:
        with pytest.raises(ValueError):
            call("a", weight)
    assert (mix.alpha, mix("a")) == ({UNSEEN: 1}, 1)


@pytest.mark.parametrize(
    "container",
    [list, iter, np.array, pd.Series, pl.Series, lambda v: pd.Series(v, dtype="category")],
)
@pytest.mark.parametrize(("x", "y"), [("a", "b"), (404, 200), (0.5, 1.5), (True, False)])
def test_batches_come_in_any_container_and_give_plain_categories(container, x, y):
    mix = Dirichlet()
    mix.update_many(container([x, y, x]))
    mix.update_many(container([y]), weights=np.array([0.5]))
    assert mix.alpha == {x: 3, y: 2.5, UNSEEN: 1}
    assert {type(key) for key in mix.alpha if key is not UNSEEN} == {type(x)}


def test_a_null_in_a_polars_column_is_refused():
    with pytest.raises(ValueError, match="category"):
        Dirichlet().update_many(pl.Series(["a", None]))


def test_json_keeps_the_types_of_categories():
    mix = Dirichlet(prior={7: 2, ("eu", 1): 3})
    mix.update_many([7, "7", ("eu", 1), 0.5])
    assert Dirichlet.from_json(mix.to_json()).alpha == mix.alpha
    mix.update(dt.date(2027, 1, 1))
    with pytest.raises(ValueError, match="pickle"):
        mix.to_json()


@pytest.mark.parametrize(
    "settings",
    [
        {"categories": []},
        {"categories": "abc"},
        {"categories": ["a", "a"]},
        {"categories": ["a"], "prior": {"b": 1}},
        {"concentration": 0},
        {"prior": {"a": -1}},
        {"prior": [1, 2]},
        {"seed": 0.5},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError):
        Dirichlet(**settings)
