"""These kernels turn the evidence of a bandit's arms into their shares of the traffic."""

import numpy as np
from numpy.typing import NDArray

from priorflow.estimators.bandit.comparison import compare
from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions.formulas import mean
from priorflow.estimators.numerics.arrays import Floats, Ints
from priorflow.estimators.priors.pooling import pooled_prior


@kernel
def pooled_priors(
    successes: Floats, failures: Floats, bounds: Ints, usual: tuple[float, float]
) -> Floats:
    """Return a row of alpha and beta for each bandit. Bandit `k` has the arms from `bounds[k]`."""
    priors = np.empty((len(bounds) - 1, 2))
    for k in range(len(priors)):
        start, end = bounds[k], bounds[k + 1]
        priors[k, 0], priors[k, 1] = pooled_prior(successes[start:end], failures[start:end], usual)
    return priors


@kernel
def allocate(
    alphas: Floats, betas: Floats, active: NDArray[np.bool_], bounds: Ints, floor: float
) -> Floats:
    """Return a row of P(best), expected loss and share for each arm.

    Only active arms compete. They split `floor` evenly, and the rest of the traffic in proportion
    to P(best), as Thompson sampling would. Any other arm has only an expected loss, against the
    best active one.
    """
    out = np.zeros((len(alphas), 3))
    for k in range(len(bounds) - 1):
        arms = bounds[k] + np.flatnonzero(active[bounds[k] : bounds[k + 1]])
        if not len(arms):
            continue
        best, loss = compare(alphas[arms], betas[arms])
        leader = np.argmin(loss)
        highest = loss[leader] + mean(alphas[arms[leader]], betas[arms[leader]])
        for arm in range(bounds[k], bounds[k + 1]):
            out[arm, 1] = max(highest - mean(alphas[arm], betas[arm]), 0.0)
        for i in range(len(arms)):
            out[arms[i], 0], out[arms[i], 1] = best[i], loss[i]
            out[arms[i], 2] = (1.0 - floor) * best[i] + floor / len(arms)
    return out
