"""How long rewards take, learned while most windows are still open.

Of the rewards that came by the end of a bucket of ages, some share came in that bucket. Every
impression that has outlived the bucket tells that share without bias, whatever its rate of rewards
and whatever is yet to come. Multiplying down from the window's end gives the share that has come by
each age. This is the hazard in reverse time, which actuaries call the chain ladder.

Ages and delays are fractions of the window.
"""

import math

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.numerics.arrays import Floats

STEPS, FINE = 32, 28
"""A bucket is one of STEPS equal steps, but the first two are FINE buckets that grow by √2."""
EDGES = np.concatenate(
    [[0], 2 / STEPS * 2 ** (np.arange(1 - FINE, 0) / 2), np.arange(2, STEPS + 1) / STEPS]
)
BUCKETS = len(EDGES) - 1

_PRIOR_REWARDS = 1.0  # the weight that a bucket gives to the trend of those before it
_MEMORY = 0.3  # That trend looks back about this far, in the logarithm of the age.
_TAILING = 0.3  # The likely slope falls as this power of the age.
_STEEPEST = 2.0  # A burst of rewards at one age says no more than this of the ages after it.
_QUIET = 3.0  # Rewards have stopped if none came where an even spread would bring this many.
_UNEVEN = 0.15  # of a step in the buckets' shares, for not knowing where in a bucket rewards come


@kernel
def bucket_of(age: float) -> int:
    """Return the bucket of an age from 0 to 1."""
    if age >= 2 / STEPS:
        return min(int(age * STEPS) + FINE - 2, BUCKETS - 1)
    if age < EDGES[1]:
        return 0
    return min(int(FINE + 2 * math.log2(age * STEPS / 2)), FINE - 1)


def arrivals(came: Floats, come_by: Floats, samples: int) -> tuple[Floats, Floats]:
    """Return the share of rewards that has come by each edge, and the part of it that is in doubt.

    Among the impressions that have outlived a bucket, `came` counts the rewards in that bucket and
    `come_by` those up to its end. The caller averages over `samples` such estimates, which evens
    out their noise but not their guess at the ages that no impression has reached.
    """
    if not come_by.any():
        return np.ones(BUCKETS + 1), np.ones(BUCKETS + 1)
    likely, variance = _ladder(came, come_by, _TAILING)
    slow = _ladder(came, come_by, 0.0)[0]
    spread = np.sqrt((likely - slow) ** 2 + variance / samples)
    shares = np.exp(likely)
    shares[0] = 0
    doubt = -shares * np.expm1(-spread)
    density, widths = np.diff(shares) / np.diff(EDGES), np.diff(EDGES)
    doubt[1:-1] += _UNEVEN * np.abs(np.diff(density)) * widths[:-1]
    return shares, np.minimum(doubt, shares)


@kernel
def _ladder(came: Floats, come_by: Floats, tailing: float) -> tuple[Floats, Floats]:
    """Return the logarithm of the share that has come by each edge, and its sampling variance.

    A bucket's prior carries on the slope of log share against log age from the bucket before. That
    slope is 1 where rewards are spread evenly, and 0 once they have stopped.
    """
    logs, variances, slope, seen = np.zeros(BUCKETS + 1), np.zeros(BUCKETS + 1), 1.0, 0.0
    quiet = 0.0
    for k in range(1, BUCKETS):
        width = math.log(EDGES[k + 1] / EDGES[k])
        if seen:
            slope *= math.exp(-tailing * width)
        total = come_by[k] + _PRIOR_REWARDS
        hazard = (came[k] - _PRIOR_REWARDS * math.expm1(-min(slope, 1.0) * width)) / total
        logs[k], variances[k] = math.log1p(-hazard), hazard / (1 - hazard) / (total + 1)
        if seen or come_by[k]:
            seen = seen * math.exp(-width / _MEMORY) + total * width
            slope += (min(-logs[k] / width, _STEEPEST) - slope) * total * width / seen
        quiet = 0.0 if came[k] else quiet + come_by[k] * width
        slope = min(slope, 1 / quiet) if quiet > _QUIET else slope
    for k in range(BUCKETS - 1, -1, -1):
        logs[k] += logs[k + 1]
        variances[k] += variances[k + 1]
    return logs, variances


@kernel
def credence(successes: float, error: float) -> float:
    """Return the factor on some evidence whose count of trials has this relative error.

    A rate's relative variance is 1 / successes. The factor adds the error's square to that.
    """
    return 1 / (1 + error * error * max(successes, 1.0))
