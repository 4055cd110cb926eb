import numpy as np
import pytest
from scipy import optimize, stats

from priorflow.estimators import fit_prior


@pytest.mark.parametrize(
    ("alpha", "beta", "most"), [(2, 130, 5000), (0.3, 0.4, 20), (900, 3, 10**5), (4e4, 9e5, 10**7)]
)
def test_it_finds_scipys_maximum(alpha, beta, most):
    random = np.random.default_rng(most)
    trials = random.integers(0, most, 300)
    successes = random.binomial(trials, random.beta(alpha, beta, 300))

    def cost(logs):
        return -stats.betabinom.logpmf(successes, trials, *np.exp(logs)).sum()

    options = {"xatol": 1e-7, "fatol": 1e-5}
    best = optimize.minimize(cost, np.log([alpha, beta]), method="Nelder-Mead", options=options)
    fitted = fit_prior(successes, trials)
    assert fitted.limit is None
    assert fitted[:2] == pytest.approx(np.exp(best.x), rel=2e-3)
    assert cost(np.log(fitted[:2])) < best.fun + 1e-5


@pytest.mark.parametrize(
    ("successes", "trials", "mean"),
    [
        ([30], [100], 0.3),
        ([1, 0, 0, 0], [1, 1, 1, 1], 0.25),
        ([10**9] * 50, [10**10] * 50, 0.1),
        ([0, 0], [49, 50], 0.005),
        ([49, 50], [49, 50], 0.995),
    ],
)
def test_rows_with_no_spread_get_the_strength_of_their_trials(successes, trials, mean):
    alpha, beta, limit = fit_prior(successes, trials)
    assert limit == "strongest"
    assert (alpha + beta, alpha / (alpha + beta)) == pytest.approx((sum(trials), mean))


def test_rows_of_all_or_nothing_get_the_weakest_prior():
    assert fit_prior([0, 10], [10, 10]) == (pytest.approx(0.005), pytest.approx(0.005), "weakest")


@pytest.mark.parametrize(
    "rows", [([], []), ([0], [0]), ([2], [1]), ([-1], [1]), ([1], [2, 2]), ([np.nan], [1])]
)
def test_bad_rows_are_refused(rows):
    with pytest.raises(ValueError, match=r"trials|successes"):
        fit_prior(*rows)
