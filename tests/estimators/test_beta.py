import itertools
import math

import pytest
from pytest import approx
from scipy import stats

from priorflow.estimators import Beta
from tests.estimators import reference
from tests.estimators.reference import SCALES, mp

PAIRS = list(itertools.product(SCALES, SCALES))


def test_densities_whose_normaliser_underflows():
    assert Beta(535, 535)(0.5) == approx(26.0934, abs=5e-5)
    assert Beta(200, 9800)(0.02) == approx(284.84, abs=5e-3)


@pytest.mark.parametrize(("a", "b"), PAIRS)
def test_normaliser_density_and_cdf_match_mpmath(a, b):
    rate = Beta(a, b)
    assert rate.log_normaliser == approx(float(reference.log_beta(a, b)), rel=1e-12, abs=1e-13)
    for x in (rate.mean, rate.mean - min(rate.mean / 2, math.sqrt(rate.variance))):
        assert rate(x) == approx(float(mp.exp(reference.log_density(x, a, b))), rel=1e-8, abs=0)
        assert rate.cdf(x) == approx(float(reference.cdf(x, a, b)), rel=1e-8, abs=0)


@pytest.mark.parametrize(("a", "b"), PAIRS)
def test_moments_match_ratios_of_normalisers(a, b):
    rate = Beta(a, b)
    first, second = (mp.exp(reference.log_evidence((k, 0), (a, b))) for k in (1, 2))
    expected = [float(value) for value in (first, second - first**2, first * (1 - first))]
    assert [rate.mean, rate.variance, rate.predictive_variance] == approx(expected, 1e-13, 0)


@pytest.mark.parametrize("counts", [(0, 0), (1, 0), (3, 7), (10**12, 1), (10**9, 10**11)])
def test_evidence_matches_mpmath(counts):
    for prior in PAIRS:
        rate = Beta(*prior)
        rate.update_counts(*counts)
        expected = float(reference.log_evidence(counts, prior))
        assert rate.log_evidence == approx(expected, rel=1e-11, abs=1e-11)


def test_the_normaliser_of_whole_numbers_is_a_ratio_of_factorials():
    expected = math.factorial(4) * math.factorial(8) / math.factorial(13)
    assert math.exp(Beta(5, 9).log_normaliser) == approx(expected, rel=1e-13)


def test_density_and_cdf_at_and_past_the_edges():
    assert [Beta(a, 3)(0) for a in (0.5, 1, 2)] == approx([math.inf, 3, 0])
    assert [Beta(3, b)(1) for b in (0.5, 1, 2)] == approx([math.inf, 3, 0])
    assert (Beta()(-0.1), Beta()(1.1), Beta().cdf(-1), Beta().cdf(2)) == (0, 0, 0, 1)
    assert Beta(1e-3, 1)(5e-324) == math.inf


@pytest.mark.parametrize(
    ("a", "b", "peak", "mode"),
    [(4, 8, 0.3, 0.3), (1, 1, None, 0.5), (0.25, 0.75, None, 0.25), (3, 0.5, 1, 1), (1, 2, 0, 0)],
)
def test_the_mode_is_the_map_or_else_the_mean(a, b, peak, mode):
    assert (Beta(a, b).map, Beta(a, b).mode) == (peak, mode)


def test_one_failure_moves_a_jeffreys_mode_to_zero():
    rate = Beta(0.5, 0.5)
    assert rate.ml is None
    rate.update(False)
    assert (rate.mode, rate.ml) == (0, 0)


@pytest.mark.parametrize(("a", "b"), [(0.05, 2), (1, 1), (4, 8), (2, 1e12), (1e12, 1e12)])
def test_samples_follow_the_distribution(a, b):
    rate = Beta(a, b, seed=1)
    assert stats.kstest([rate.sample() for _ in range(3000)], stats.beta(a, b).cdf).pvalue > 1e-3


def test_samples_of_tiny_parameters_split_by_the_mean():
    rate = Beta(1e-3, 3e-3, seed=1)
    assert sum(rate.sample() for _ in range(10_000)) / 10_000 == approx(0.25, abs=0.015)


@pytest.mark.parametrize("bad", [-1, 0, math.nan, math.inf, "1", None])
def test_a_bad_prior_is_refused(bad):
    with pytest.raises(ValueError, match="alpha"):
        Beta(bad, 1)
    with pytest.raises(ValueError, match="beta"):
        Beta(1, bad)


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("update", (True, -1)),
        ("update", (True, math.nan)),
        ("update_many", ([1, 0], [1])),
        ("update_many", ([1, 0], [1, -1])),
        ("update_many", ([1, 0], [1, None])),
        ("update_counts", (3, -1)),
        ("update_counts", (3, 0.5)),
        ("revert", (False,)),
        ("revert", (True, 2)),
        ("merge", (3,)),
        ("fade", (-1, 1)),
        ("fade", (1, 0)),
        ("interval", (95,)),
        ("cdf", (math.nan,)),
        ("__call__", ("0.5",)),
        ("predictive", (-1,)),
    ],
)
def test_a_bad_call_changes_nothing(method, arguments):
    rate = Beta(5, 5)
    rate.update(True)
    with pytest.raises(ValueError):
        getattr(rate, method)(*arguments)
    assert (rate.alpha, rate.beta, rate.n_samples) == (6, 5, 1)
