import itertools
import math

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import priorflow.estimators
from priorflow.estimators import (
    Bernoulli,
    BetaBinomial,
    Binomial,
    Categorical,
    DirichletMultinomial,
    Multinomial,
    sample_mean,
    sample_variance,
)
from tests.estimators import reference
from tests.estimators.reference import SCALES, mp

RATES = {"a": 0.2, "b": 0.3, "c": 0.5}


@pytest.mark.parametrize(
    ("law", "peer"),
    [
        *((Binomial(7, p), stats.binom(7, p)) for p in (0, 0.3, 1)),
        *((Bernoulli(p), stats.bernoulli(p)) for p in (0, 0.3, 1)),
        (Binomial(0, 0.3), stats.binom(0, 0.3)),
        (BetaBinomial(7, 0.5, 3), stats.betabinom(7, 0.5, 3)),
    ],
)
def test_counts_of_successes_match_scipy(law, peer):
    values = range(2 if isinstance(law, Bernoulli) else 9)
    assert [law(m) for m in values] == approx(peer.pmf(values))
    assert (law.mean, law.variance) == approx((peer.mean(), peer.var()))
    assert law.log_likelihood(np.array([1, 0, 1])) == approx(peer.logpmf([1, 0, 1]).sum())


@pytest.mark.parametrize(
    ("law", "peer"),
    [
        (Multinomial(4, RATES), stats.multinomial(4, list(RATES.values()))),
        (DirichletMultinomial(4, RATES), stats.dirichlet_multinomial(list(RATES.values()), 4)),
    ],
)
def test_counts_of_categories_match_scipy(law, peer):
    for counts in itertools.product(range(5), repeat=3):
        expected = peer.pmf(counts) if sum(counts) == 4 else 0
        assert law(dict(zip("abc", counts, strict=True))) == approx(expected)
    assert law({"a": 3, "z": 1}) == law({"a": 4, "z": 1}) == 0
    assert list(law.mean.values()) == approx(peer.mean())
    assert list(law.variance.values()) == approx(np.diag(peer.cov()))


def test_multinomial_covariance_matches_scipy():
    table = [[Multinomial(4, RATES).covariance(i, j) for j in RATES] for i in RATES]
    assert table == approx(stats.multinomial(4, list(RATES.values())).cov())


def test_a_categorical_is_a_multinomial_of_one_draw():
    die, one = Categorical(RATES), Multinomial(1, RATES)
    assert (die.mean, die.variance) == (one.mean, one.variance)
    assert die.log_likelihood(["a", "c"]) == approx(math.log(0.1))
    assert one.log_likelihood([{"a": 1}, {"c": 1}]) == approx(math.log(0.1))


@pytest.mark.parametrize(("m", "p"), [(3 * 10**11 + 10**6, 0.3), (2, 1e-12), (0, 1e-12)])
def test_a_trillion_trials_match_mpmath(m, p):
    counts = m, 10**12 - m
    expected = reference.log_orderings(counts) + m * mp.log(p) + counts[1] * mp.log1p(-p)
    assert Binomial(10**12, p).log_probability(m) == approx(float(expected), abs=1e-8)


@pytest.mark.parametrize("counts", [(1, 0), (3, 7), (5 * 10**11, 5 * 10**11), (2, 10**12)])
def test_the_beta_binomial_matches_mpmath_at_every_scale(counts):
    for prior in itertools.product(SCALES, SCALES):
        expected = float(reference.log_orderings(counts) + reference.log_evidence(counts, prior))
        law = BetaBinomial(sum(counts), *prior)
        assert law.log_probability(counts[0]) == approx(expected, rel=1e-10, abs=1e-10)


def test_fitting_gives_the_shares_in_the_data():
    assert Bernoulli.fit(["yes", 0, 0, 0]) == Bernoulli(0.25)
    assert Binomial.fit(10, np.array([1, 2, 6])) == Binomial(10, 0.3)
    assert Categorical.fit(list("aabbbccccc")) == Categorical(RATES)
    assert Multinomial.fit([{"a": 2, "b": 3}, {"c": 5}]) == Multinomial(5, RATES)


def test_no_other_rate_is_likelier_than_the_fitted_one():
    data = [1, 2, 6]
    most = Binomial.fit(10, data).log_likelihood(data)
    assert all(Binomial(10, p).log_likelihood(data) < most for p in (0, 0.299, 0.301, 1))


def test_the_sample_mean_and_variance_are_unbiased():
    coin, samples = Bernoulli(0.3), list(itertools.product([0, 1], repeat=4))
    chances = np.exp([coin.log_likelihood(sample) for sample in samples])
    assert chances @ [sample_mean(sample) for sample in samples] == approx(0.3)
    assert chances @ [sample_variance(sample) for sample in samples] == approx(0.21)


@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        (Bernoulli, (1.5,)),
        (Bernoulli.fit, ([],)),
        (Bernoulli(0.5), (2,)),
        (Binomial, (2.5, 0.5)),
        (Binomial(3, 0.5), (-1,)),
        (Binomial.fit, (3, [4])),
        (Categorical, ({"a": 0.5},)),
        (Categorical, ([0.5, 0.5],)),
        (Multinomial.fit, ([{"a": 1}, {"a": 2}],)),
        (Multinomial.fit, ([],)),
        (BetaBinomial, (3, 0, 1)),
        (DirichletMultinomial, (3, {})),
        (sample_mean, ([],)),
        (sample_mean, ([1, math.nan],)),
        (sample_variance, ([1],)),
    ],
)
def test_bad_arguments_are_refused(call, arguments):
    with pytest.raises(ValueError):
        call(*arguments)


def test_every_public_name_loads_and_no_other():
    package = priorflow.estimators
    assert all(getattr(package, name) and name in dir(package) for name in package.__all__)
    assert not hasattr(package, "Gamma")
