"""A prior on the log-odds shrinks a rate, as in a logistic regression with one weight."""

import math

from scipy import optimize, special

from priorflow.estimators import arguments
from priorflow.estimators.distributions import scalar


def gaussian_map(
    successes: float, failures: float, scale: float = 1.0, baseline: float = 0.5
) -> float:
    """Return the rate whose log-odds is the MAP under a Gaussian prior, which is L2 shrinkage.

    The prior is centred on the log-odds of `baseline`, with the standard deviation `scale`.

    >>> round(gaussian_map(3, 0), 4)
    0.7068
    """
    successes, failures, scale, baseline = _checked(successes, failures, scale, baseline)
    centre = float(special.logit(baseline))

    def slope(t: float) -> float:
        return successes * scalar.rate(-t) - failures * scalar.rate(t) - (t - centre) / scale**2

    # At these log-odds the rate has rounded to 0 and 1, so the slope's signs are certain.
    return scalar.rate(optimize.brentq(slope, -800.0, 800.0, xtol=1e-14, maxiter=500))


def laplace_map(
    successes: float, failures: float, scale: float = 1.0, baseline: float = 0.5
) -> float:
    """Return the rate whose log-odds is the MAP under a Laplace prior, which is L1 shrinkage.

    The prior takes 1 / `scale` off the surplus of successes or failures over what `baseline`
    expects. With a smaller surplus than that, the estimate is exactly the baseline.

    >>> laplace_map(3, 2), laplace_map(9, 1)
    (0.5, 0.8)
    """
    successes, failures, scale, baseline = _checked(successes, failures, scale, baseline)
    surplus = successes * (1.0 - baseline) - failures * baseline
    if abs(surplus) <= 1.0 / scale:
        return baseline
    return (successes - math.copysign(1.0 / scale, surplus)) / (successes + failures)


def _checked(
    successes: float, failures: float, scale: float, baseline: float
) -> tuple[float, float, float, float]:
    if not 0.0 < arguments.number("baseline", baseline) < 1.0:
        raise ValueError(f"baseline must be a rate above 0 and below 1, not {baseline!r}")
    return (
        arguments.amount("successes", successes),
        arguments.amount("failures", failures),
        arguments.positive("scale", scale),
        float(baseline),
    )
