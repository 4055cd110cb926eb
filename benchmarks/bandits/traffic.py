"""Pulls by the published shares, which stand for one commit at a time."""

import numpy as np

from priorflow.estimators.bandit.allocation import allocate, pooled_priors
from priorflow.estimators.compiled import kernel
from priorflow.estimators.numerics.arrays import Floats

FLOOR = 0.01
PULLS = 1_000_000
BATCH = 1000
RATES = (2.07, 129.7)  # the Beta that fits the Upworthy archive's click rates


@kernel
def shares_of(successes: Floats, failures: Floats, pooled: bool, floor: float) -> Floats:
    """What a bandit model publishes. The evidence has a row of arms for each run."""
    runs, arms = successes.shape
    bounds, priors = np.arange(runs + 1) * arms, np.ones((runs, 2))
    if pooled:
        priors = pooled_priors(successes.ravel(), failures.ravel(), bounds, (0.0, 0.0))
    alphas, betas = (successes + priors[:, :1]).ravel(), (failures + priors[:, 1:]).ravel()
    allotted = allocate(alphas, betas, np.ones(runs * arms, np.bool_), bounds, floor)
    return allotted[:, 2].copy().reshape(runs, arms)


def lost(rates: Floats, shares: Floats) -> Floats:
    """For each run, the successes that one pull by these shares is expected to give up."""
    return np.asarray(rates.max(axis=1) - (shares * rates).sum(axis=1))


def mean_and_error(values: Floats, digits: int = 0) -> str:
    """The mean, and its standard error."""
    error = values.std(ddof=1) / np.sqrt(len(values))
    return f"{values.mean():,.{digits}f} ± {error:,.{digits}f}"


def ratio_and_error(ours: Floats, theirs: Floats) -> str:
    """The ratio of two paired means, and its standard error by the delta method."""
    ratio = ours.mean() / theirs.mean()
    return mean_and_error(ratio + (ours - ratio * theirs) / theirs.mean(), 3)
