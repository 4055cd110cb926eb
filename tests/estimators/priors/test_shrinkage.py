import math

import numpy as np
import pytest
from pytest import approx
from sklearn.linear_model import LogisticRegression

from priorflow.estimators import gaussian_map, laplace_map
from tests.estimators.reference import mp

ESTIMATES = [gaussian_map, laplace_map]


def regression(successes, failures, **penalty):
    """With one constant feature, the weight is the log-odds."""
    model = LogisticRegression(fit_intercept=False, tol=1e-10, random_state=0, **penalty)
    model.fit(np.ones((successes + failures, 1)), [1] * successes + [0] * failures)
    return model.predict_proba([[1]])[0, 1]


@pytest.mark.parametrize("counts", [(3, 2), (1, 9), (400, 25)])
@pytest.mark.parametrize("scale", [0.1, 1, 5])
def test_the_priors_are_the_penalties_of_logistic_regression(counts, scale):
    l2 = regression(*counts, C=scale**2)
    l1 = regression(*counts, C=scale, l1_ratio=1, solver="liblinear")
    assert (gaussian_map(*counts, scale), laplace_map(*counts, scale)) == approx((l2, l1), abs=1e-6)


@pytest.mark.parametrize("counts", [(0, 50), (7, 3), (2, 1e12), (0, 1e12)])
@pytest.mark.parametrize(
    ("estimate", "penalty"), [(gaussian_map, lambda z: z**2 / 2), (laplace_map, abs)]
)
def test_the_estimate_is_the_peak_for_any_baseline(counts, estimate, penalty):
    def log_posterior(p):
        z = (mp.log(p / (1 - p)) - mp.log(mp.mpf(0.1) / 0.9)) / 2
        return counts[0] * mp.log(p) + counts[1] * mp.log1p(-p) - penalty(z)

    p = mp.mpf(estimate(*counts, scale=2, baseline=0.1))
    assert log_posterior(p * (1 - 1e-9)) < log_posterior(p) > log_posterior(p * (1 + 1e-9))


def test_weak_evidence_moves_only_the_gaussian_estimate():
    assert laplace_map(1, 20, baseline=0.02) == 0.02
    assert 0.02 < gaussian_map(1, 20, baseline=0.02) < 1 / 21


@pytest.mark.parametrize("estimate", ESTIMATES)
def test_no_evidence_gives_the_baseline(estimate):
    assert estimate(0, 0, baseline=0.02) == approx(0.02)


@pytest.mark.parametrize("estimate", ESTIMATES)
@pytest.mark.parametrize("arguments", [(-1, 1), (1, math.nan), (1, 1, 0), (1, 1, 1, 1)])
def test_bad_arguments_are_refused(estimate, arguments):
    with pytest.raises(ValueError):
        estimate(*arguments)
