"""Empirical Bayes finds the Beta prior under which many rows of counts are likeliest."""

import math
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from scipy import optimize, special

from priorflow.estimators import columns
from priorflow.estimators.numerics.arrays import Floats

_MIN_STRENGTH = 0.01
_MAX_STRENGTH = 1e12


class FittedPrior(NamedTuple):
    """This holds the prior that `fit_prior` found."""

    alpha: float
    beta: float
    limit: Literal["strongest", "weakest"] | None
    """Which bound holds the strength α + β, where the likelihood has no peak between them."""


def fit_prior(successes: columns.Column, trials: columns.Column) -> FittedPrior:
    """Maximise the Beta-Binomial likelihood of the rows.

    Where the rows differ no more than chance has them, the likelihood rises with the strength for
    ever. So the strength is capped at the number of trials: all that the rows could have taught.

    >>> alpha, beta, limit = fit_prior([10, 10], [100, 100])
    >>> round(alpha), round(beta), limit
    (20, 180, 'strongest')
    """
    won, tried = columns.numbers("successes", successes), columns.numbers("trials", trials)
    if len(won) != len(tried) or (won < 0).any() or (won > tried).any():
        raise ValueError("each row needs a number of trials, and from 0 to that many successes")
    if not tried.any():
        raise ValueError("there are no trials to fit a prior to")
    total, wins = float(tried.sum()), float(won.sum())
    cap = min(max(total, 2.0), _MAX_STRENGTH)
    half = 0.5 * (wins in (0.0, total))  # No Beta has a mean of 0 or 1.
    scale = cap / (total + 2 * half)
    capped = FittedPrior(scale * (wins + half), scale * (total - wins + half), "strongest")
    if half or tried.max() <= 1:  # Single trials say nothing of the spread.
        return capped
    rows = _ProfileLikelihood(won, tried)
    # The likelihood can have several peaks, so look along the whole range.
    grid = np.linspace(math.log(_MIN_STRENGTH), math.log(cap), 48).tolist()
    slopes = [rows.slope(at) for at in grid]
    peaks = [
        optimize.brentq(rows.slope, low, high)
        for (low, rise), (high, fall) in pairwise(zip(grid, slopes, strict=True))
        if rise > 0 >= fall
    ]
    ends = [grid[0]] * (slopes[0] <= 0) + [grid[-1]] * (slopes[-1] > 0)
    best = max([*peaks, *ends], key=rows.value)
    if best == grid[-1]:
        return capped
    return FittedPrior(*rows.prior(best), "weakest" if best == grid[0] else None)


class _LogRisingFactorials:
    """Evaluate Σ log Γ(x + count) − log Γ(x) over a column of counts, and its derivative in x."""

    def __init__(self, counts: Floats) -> None:
        self._values, self._repeats = np.unique(counts[counts > 0], return_counts=True)

    def value(self, x: float) -> float:
        # Less Σ log Γ(count), which is constant. The Beta function keeps its digits at a large x.
        return -float(self._repeats @ special.betaln(x, self._values))

    def slope(self, x: float) -> float:
        if x < 1e4:
            return float(self._repeats @ (special.digamma(x + self._values) - special.digamma(x)))
        # Two digammas would cancel here, so take the difference of their series term by term.
        gap = self._values / (x * (x + self._values))
        series = np.log1p(self._values / x) + gap / 2 + gap * (2 / x - gap) / 12
        return float(self._repeats @ series)


class _ProfileLikelihood:
    """Evaluate the log likelihood as a function of the log strength, with the mean at its best."""

    def __init__(self, successes: Floats, trials: Floats) -> None:
        self._yes, self._no, self._all = map(
            _LogRisingFactorials, (successes, trials - successes, trials)
        )

    def prior(self, log_strength: float) -> tuple[float, float]:
        def split(log_odds: float) -> tuple[float, float]:
            strength = math.exp(log_strength)
            return strength / (1 + math.exp(-log_odds)), strength / (1 + math.exp(log_odds))

        def slope(log_odds: float) -> float:
            alpha, beta = split(log_odds)
            return self._yes.slope(alpha) - self._no.slope(beta)

        return split(optimize.brentq(slope, -80, 80, xtol=1e-14))

    def value(self, log_strength: float) -> float:
        alpha, beta = self.prior(log_strength)
        return self._yes.value(alpha) + self._no.value(beta) - self._all.value(alpha + beta)

    def slope(self, log_strength: float) -> float:
        alpha, beta = self.prior(log_strength)
        own = alpha * self._yes.slope(alpha) + beta * self._no.slope(beta)
        return own - (alpha + beta) * self._all.slope(alpha + beta)
