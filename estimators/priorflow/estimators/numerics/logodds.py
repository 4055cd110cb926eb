"""These kernels treat a Beta on the log-odds t = log(x / (1 − x)), where it is well conditioned.

There the density is x^α (1 − x)^β / B(α, β): smooth and log-concave for all α and β, with its
peak at t = log(α / β). Rates close to 0 and close to 1 both keep their digits.
"""

import math

from priorflow.estimators.compiled import kernel


@kernel
def rate(t: float) -> float:
    """Return the rate whose log-odds is `t`, which is the logistic function.

    >>> rate(0.0), rate(-1000.0)
    (0.5, 0.0)
    """
    small = math.exp(-abs(t))
    return (1.0 if t >= 0.0 else small) / (1.0 + small)


@kernel
def log_rate(t: float) -> float:
    """Return log(rate(t)), also where the rate itself rounds to 0 or 1."""
    return min(t, 0.0) - math.log1p(math.exp(-abs(t)))


@kernel
def log_gamma_peak(a: float) -> float:
    """Return log(a^a e^−a / Γ(a)), which is what log Γ leaves once its huge terms are out."""
    if a < 15.0:
        return a * math.log(a) - a - math.lgamma(a)
    s = 1.0 / a / a
    stirling = (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s / 1188)))) / a
    return 0.5 * math.log(a / math.tau) - stirling


@kernel
def log_peak(alpha: float, beta: float) -> float:
    """Return the log of the density of the log-odds at its peak."""
    return log_gamma_peak(alpha) + log_gamma_peak(beta) - log_gamma_peak(alpha + beta)


@kernel
def log_beta(alpha: float, beta: float) -> float:
    """Return log B(α, β). Three calls of lgamma would cancel to nothing where one is huge.

    >>> round(1 / math.exp(log_beta(2.0, 3.0)), 9)
    12.0
    """
    small, large = min(alpha, beta), max(alpha, beta)
    at_peak = small * (math.log(small) - math.log(large))
    return at_peak - (small + large) * math.log1p(small / large) - log_peak(alpha, beta)
