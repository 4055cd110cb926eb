"""These distributions predict the next N observations, with the unknown rates integrated out."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from priorflow.estimators import arguments
from priorflow.estimators.distributions import scalar
from priorflow.estimators.likelihoods import DiscreteDistribution, align, split
from priorflow.estimators.numerics import densities


@dataclass
class BetaBinomial(DiscreteDistribution):
    """Model the number of successes in `n` trials whose one rate comes from Beta(alpha, beta).

    Under a flat prior every count is as likely as any other:

    >>> successes = BetaBinomial(4, 1, 1)
    >>> [round(successes(m), 9) for m in range(5)], successes.mean, round(successes.variance, 9)
    ([0.2, 0.2, 0.2, 0.2, 0.2], 2.0, 2.0)
    """

    n: int
    alpha: float
    beta: float

    def __post_init__(self) -> None:
        self.n = arguments.count("n", self.n)
        self.alpha = arguments.positive("alpha", self.alpha)
        self.beta = arguments.positive("beta", self.beta)

    def log_probability(self, x: int) -> float:
        if (counts := split(x, self.n)) is None:
            return -math.inf
        return densities.log_dirichlet_multinomial(counts, (self.alpha, self.beta))

    @property
    def mean(self) -> float:
        return self.n * scalar.mean(self.alpha, self.beta)

    @property
    def variance(self) -> float:
        return _variance(self.n, self.alpha, self.beta)


@dataclass
class DirichletMultinomial(DiscreteDistribution):
    """Model each category's count in `n` draws whose one mix comes from Dirichlet(alphas).

    >>> draws = DirichletMultinomial(2, {"a": 1, "b": 1, "c": 2})
    >>> round(draws({"a": 1, "c": 1}), 9), draws.mean
    (0.2, {'a': 0.5, 'b': 0.5, 'c': 1.0})
    """

    n: int
    alphas: Mapping[Any, float]

    def __post_init__(self) -> None:
        self.n = arguments.count("n", self.n)
        given = arguments.mapping("alphas", self.alphas)
        if not given:
            raise ValueError("alphas must name at least one category")
        self.alphas = {x: arguments.positive(f"the alpha of {x!r}", a) for x, a in given.items()}

    def log_probability(self, x: Mapping[Any, int]) -> float:
        """Return the log probability of the counts. UNSEEN, if present, takes all unlisted ones."""
        counts = arguments.counts(x)
        if arguments.UNSEEN in self.alphas:
            others = sum(counts.pop(key) for key in counts.keys() - self.alphas.keys())
            counts[arguments.UNSEEN] = counts.get(arguments.UNSEEN, 0) + others
        if (aligned := align(counts, self.n, self.alphas)) is None:
            return -math.inf
        return densities.log_dirichlet_multinomial(aligned, list(self.alphas.values()))

    @property
    def mean(self) -> dict[Hashable, float]:
        return {x: self.n * scalar.mean(*pair) for x, pair in marginals(self.alphas).items()}

    @property
    def variance(self) -> dict[Hashable, float]:
        return {x: _variance(self.n, *pair) for x, pair in marginals(self.alphas).items()}


def marginals(alphas: Mapping[Any, float]) -> dict[Hashable, tuple[float, float]]:
    """Return the two parameters of each category's Beta against all the others."""
    values = list(alphas.values())
    return dict(zip(alphas, zip(values, densities.rests(values), strict=True), strict=True))


def _variance(n: int, alpha: float, rest: float) -> float:
    """Return the binomial's variance, plus what pairs of trials share through the unknown rate."""
    return n * scalar.predictive_variance(alpha, rest) + n * (n - 1) * scalar.variance(alpha, rest)
