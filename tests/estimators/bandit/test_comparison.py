import math

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, stats

from priorflow.estimators import expected_loss, prob_best
from priorflow.estimators.bandit.comparison import prob_top
from tests.estimators.reference import SCALES, log_beta, mp


def beats(a, b, c, d):
    """P(Beta(a, b) > Beta(c, d)): for a whole number a, a finite sum."""
    b, c, d = map(mp.mpf, (b, c, d))
    logs = (log_beta(c + i, b + d) - mp.log(b + i) - log_beta(1 + i, b) for i in range(a))
    return mp.fsum(mp.exp(log - log_beta(c, d)) for log in logs)


@pytest.mark.parametrize("first", [(1, 1), (2, 1e-3), (4, 8), (30, 900), (3, 1e12)])
def test_two_arms_match_the_closed_form(first):
    a, b = first
    for c in SCALES:
        for d in SCALES:
            assert prob_best([a, c], [b, d])[0] == approx(float(beats(a, b, c, d)), abs=1e-7)
            # E[X; X > Y] is E[X] times the chance of winning with one more success.
            highest = a / (a + b) * beats(a + 1, b, c, d)
            highest += c / (c + d) * (1 - beats(a, b, mp.mpf(c) + 1, d))
            loss = expected_loss([a, c], [b, d])[0]
            assert loss == approx(float(highest) - a / (a + b), abs=1e-7)


@pytest.mark.parametrize("arms", [1, 3, 1000])
@pytest.mark.parametrize("exponents", [(-3, -2), (-3, 1), (0, 0.01), (-3, 12)])
def test_arms_without_failures_win_in_proportion_to_alpha(arms, exponents):
    """Their distribution functions are x^α, so the highest rate is Beta(Σ α, 1)."""
    alphas = 10 ** np.random.default_rng(0).uniform(*exponents, arms)
    total = alphas.sum()
    assert prob_best(alphas, np.ones(arms)) == approx(alphas / total, abs=1e-7)
    loss = total / (total + 1) - alphas / (alphas + 1)
    assert expected_loss(alphas, np.ones(arms)) == approx(loss, abs=1e-7)


def test_a_thousand_arms_of_unequal_evidence_match_adaptive_quadrature():
    rng = np.random.default_rng(0)
    trials = (10 ** rng.uniform(1, 5, 1000)).astype(int)
    successes = rng.binomial(trials, rng.beta(2, 100, 1000))
    a, b = successes + 2.0, trials - successes + 100.0
    arms = stats.beta(a, b)

    def integrand(x):
        below = np.maximum(arms.cdf(x), 1e-300)
        return np.append(arms.pdf(x) * below.prod() / below, 1 - below.prod())

    found, _ = integrate.quad_vec(integrand, 0, 1, epsabs=1e-9, points=np.linspace(0.05, 0.2, 16))
    assert prob_best(a, b) == approx(found[:-1], abs=1e-7)
    assert expected_loss(a, b) == approx(found[-1] - arms.mean(), abs=1e-7)


def test_a_trillion_trials_are_normal():
    a, b = np.array([1e12 + 1e6, 1e12]), np.array([1e12 - 1e6, 1e12])
    spread = math.sqrt(stats.beta(a, b).var().sum())
    assert prob_best(a, b)[0] == approx(stats.norm.cdf(5e-7 / spread), abs=1e-7)


def test_extreme_arms_still_give_probabilities():
    for a, b in 10 ** np.random.default_rng(0).uniform(-30, 30, (200, 2, 3)):
        chances, loss = prob_best(a, b), expected_loss(a, b)
        assert chances.sum() == approx(1)
        assert chances.min() >= 0
        assert 0 <= loss.min() <= loss.max() <= 1 + 1e-9


@pytest.mark.parametrize(
    "arms", [([], []), ([1, 2], [1]), ([0], [1]), ([1], [-1]), ([math.nan], [1]), (1, 1)]
)
def test_bad_arms_are_refused(arms):
    for call in (prob_best, expected_loss):
        with pytest.raises(ValueError):
            call(*arms)


@pytest.mark.parametrize("seed", range(12))
def test_the_best_few_fill_their_places_at_any_scale(seed):
    random = np.random.default_rng(seed)
    trials, rates = 10 ** random.uniform(-1, seed, 12), 10 ** random.uniform(-1.5, -0.1, 12)
    alphas, betas = trials * rates, trials * (1 - rates)
    tops = np.array([prob_top(alphas, betas, places) for places in range(13)])
    assert tops.sum(axis=1) == pytest.approx(range(13), abs=1e-6)
    assert tops[1] == pytest.approx(prob_best(alphas, betas), abs=1e-6)
    # An arm is among the best few unless it is among the worst rest.
    assert tops[4] == pytest.approx(1 - prob_top(betas, alphas, 8), abs=1e-6)
