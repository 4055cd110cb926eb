"""These formulas summarise one component of a Beta or Dirichlet, for classes and kernels alike.

`alpha` is the component's parameter and `rest` the sum of the others. Passing the rest, and not
the total, keeps 1 − p exact where p is close to 1.
"""

import math

from priorflow.estimators.compiled import kernel


@kernel
def mean(alpha: float, rest: float) -> float:
    """Return the posterior mean, which is also the probability of this outcome next.

    >>> mean(3.0, 9.0)
    0.25
    """
    return alpha / (alpha + rest)


@kernel
def variance(alpha: float, rest: float) -> float:
    """Return the posterior variance of the rate, p(1 − p) / (total + 1).

    >>> variance(1.0, 1.0) == 1 / 12
    True
    """
    total = alpha + rest
    return (alpha / total) * (rest / total) / (total + 1.0)


@kernel
def predictive_variance(alpha: float, rest: float) -> float:
    """Return the variance of the next outcome, p(1 − p).

    >>> predictive_variance(3.0, 9.0)
    0.1875
    """
    total = alpha + rest
    return (alpha / total) * (rest / total)


@kernel
def excess(alpha: float) -> float:
    """Return the component's weight in the mode. Up to 1, the density peaks at a rate of 0.

    >>> excess(4.0), excess(0.5)
    (3.0, 0.0)
    """
    return max(alpha - 1.0, 0.0)


@kernel
def share(part: float, whole: float) -> float:
    """Return `part / whole`, or NaN of nothing: ML from the evidence, and MAP from the excesses.

    >>> share(3.0, 10.0), share(0.0, 0.0)
    (0.3, nan)
    """
    return part / whole if whole != 0.0 else math.nan


@kernel
def decay(age: float, half_life: float) -> float:
    """Return what evidence of this age still weighs.

    >>> decay(14.0, 7.0)
    0.25
    """
    return math.pow(2.0, -age / half_life)
