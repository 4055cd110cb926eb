"""These functions give log densities over K components. A Beta or a binomial has K = 2.

The textbook forms subtract log-gammas of the parameters, which at 1e12 leaves two decimals. Here
each is written as its value at the peak less a sum of deviances, so that no large terms cancel
(the saddle-point form).
"""

import math
from collections.abc import Sequence

from priorflow.estimators.distributions.scalar import log_gamma_peak

Vector = Sequence[float]


def rests(values: Vector) -> list[float]:
    """Return, for each value, the sum of the others.

    >>> rests([1e20, 1.0, 2.0])
    [3.0, 1e+20, 1e+20]
    """
    total = math.fsum(values)
    return [total - v if v <= total / 2 else math.fsum([*values, -v]) for v in values]


def exp(log_density: float) -> float:
    """Return the density, or inf next to a pole, where `math.exp` would raise."""
    try:
        return math.exp(log_density)
    except OverflowError:
        return math.inf


def log_normaliser(alphas: Vector) -> float:
    """Return log B(α) = Σ log Γ(αₖ) − log Γ(Σ αₖ).

    >>> round(1 / math.exp(log_normaliser([1, 2, 3])), 9)
    60.0
    """
    return _weighted_log_means(alphas, alphas) - _log_peak(alphas)


def log_dirichlet(rates: Vector, alphas: Vector) -> float:
    """Return log(Π pₖ^(αₖ − 1) / B(α)).

    >>> round(math.exp(log_dirichlet([0.2, 0.3, 0.5], [1, 1, 1])), 9)
    2.0
    """
    pairs = list(zip(rates, alphas, strict=True))
    if min(rates) > 0.0:
        return _log_peak(alphas) - _deviance(alphas, rates) - math.fsum(map(math.log, rates))
    if any(p == 0.0 and alpha > 1.0 for p, alpha in pairs):
        return -math.inf
    if any(p == 0.0 and alpha < 1.0 for p, alpha in pairs):
        return math.inf
    powers = math.fsum((alpha - 1.0) * math.log(p) for p, alpha in pairs if p > 0.0)
    return powers - log_normaliser(alphas)


def log_multinomial(counts: Vector, rates: Vector) -> float:
    """Return log(N! / Π mₖ! · Π pₖ^mₖ).

    >>> round(math.exp(log_multinomial([2, 1], [0.5, 0.5])), 9)
    0.375
    """
    seen = [m for m in counts if m > 0]
    if not seen:
        return 0.0
    factorials = math.log(math.fsum(seen)) - math.fsum(map(math.log, seen))
    return _log_peak(seen) + factorials - _deviance(counts, rates)


def log_evidence(counts: Vector, alphas: Vector) -> float:
    """Return log(B(α + m) / B(α)), the log probability of one sequence with these counts.

    >>> round(1 / math.exp(log_evidence([2, 1], [1, 1])), 9)
    12.0
    """
    if not any(counts):
        return 0.0
    posterior = [alpha + m for alpha, m in zip(alphas, counts, strict=True)]
    return _weighted_log_means(counts, posterior) + _log_occam_factor(alphas, posterior)


def log_dirichlet_multinomial(counts: Vector, alphas: Vector) -> float:
    """Return the log probability of these counts in any order.

    >>> round(math.exp(log_dirichlet_multinomial([2, 1], [1, 1])), 9)
    0.25
    """
    posterior = [alpha + m for alpha, m in zip(alphas, counts, strict=True)]
    return log_multinomial(counts, _means(posterior)) + _log_occam_factor(alphas, posterior)


def _log_occam_factor(prior: Vector, posterior: Vector) -> float:
    """Return the log of prior over posterior density, at the posterior mean.

    Adding the log likelihood at that point gives the log evidence.
    """
    return _log_peak(prior) - _deviance(prior, _means(posterior)) - _log_peak(posterior)


def _means(alphas: Vector) -> list[float]:
    total = math.fsum(alphas)
    return [alpha / total for alpha in alphas]


def _weighted_log_means(weights: Vector, alphas: Vector) -> float:
    """Return Σ wₖ log(αₖ / Σ α), where a mean may be too close to 1 for its own logarithm."""
    parts = zip(weights, alphas, rests(alphas), strict=True)
    return -math.fsum(weight * math.log1p(rest / alpha) for weight, alpha, rest in parts)


def _log_peak(alphas: Vector) -> float:
    """Return log(Π pₖ^αₖ / B(α)) at p = α / Σ α."""
    return math.fsum(map(log_gamma_peak, alphas)) - log_gamma_peak(math.fsum(alphas))


def _deviance(counts: Vector, rates: Vector) -> float:
    """Return Σ mₖ log(mₖ / N pₖ), summed as terms that are each at least 0."""
    total = math.fsum(counts)
    result = 0.0
    for m, p in zip(counts, rates, strict=True):
        gap = total * p - m
        if m == 0:
            result += gap
        elif p == 0.0:
            return math.inf
        elif abs(gap) < m / 2:
            result += gap - m * math.log1p(gap / m)
        else:
            result += gap - m * (math.log(p) + math.log(total / m))
    return result
