"""These distributions say how data come from a known rate or mix."""

import abc
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from priorflow.estimators import arguments, columns
from priorflow.estimators.numerics import densities
from priorflow.estimators.outcomes import outcome


class DiscreteDistribution(abc.ABC):
    """A subclass has fixed parameters, and calling it gives the probability of an observation."""

    @abc.abstractmethod
    def log_probability(self, x: Any) -> float:
        """Return the log probability of one observation, which is −inf if it can't happen."""

    def __call__(self, x: Any) -> float:
        return math.exp(self.log_probability(x))

    def log_likelihood(self, data: columns.Column) -> float:
        """Return the log probability of these independent observations, in this order."""
        return math.fsum(map(self.log_probability, columns.items(data)))


def split(successes: object, n: int) -> tuple[int, int] | None:
    """Return the successes and failures in `n` trials, or None where there are too few trials."""
    m = arguments.count("successes", successes)
    return (m, n - m) if m <= n else None


def align(counts: object, n: int, categories: Iterable[Hashable]) -> list[int] | None:
    """Return a count for each category, or None where `n` draws from these can't give them."""
    given = arguments.counts(counts)
    aligned = [given.get(category, 0) for category in categories]
    return aligned if sum(aligned) == sum(given.values()) == n else None


def _ml(counts: Mapping[Any, int]) -> dict[Any, float]:
    if not (total := sum(counts.values())):
        raise ValueError("maximum likelihood needs at least one observation")
    return {category: m / total for category, m in counts.items()}


def _log(p: float) -> float:
    return math.log(p) if p else -math.inf


@dataclass
class Bernoulli(DiscreteDistribution):
    """Model one outcome that is yes with probability `p`.

    >>> coin = Bernoulli.fit([1, 0, 0, 0])
    >>> coin, coin(False), coin.mean, coin.variance
    (Bernoulli(p=0.25), 0.75, 0.25, 0.1875)
    >>> round(coin.log_likelihood([1, 0]), 4)
    -1.674
    """

    p: float

    def __post_init__(self) -> None:
        self.p = arguments.probability("p", self.p)

    @classmethod
    def fit(cls, data: columns.Column) -> Self:
        """Fit by maximum likelihood, which gives the share of successes."""
        yes = columns.outcomes(data)
        return cls(_ml({True: int(yes.sum()), False: int((~yes).sum())})[True])

    def log_probability(self, x: object) -> float:
        if outcome(x):
            return _log(self.p)
        return math.log1p(-self.p) if self.p < 1.0 else -math.inf

    @property
    def mean(self) -> float:
        return self.p

    @property
    def variance(self) -> float:
        return self.p * (1.0 - self.p)


@dataclass
class Binomial(DiscreteDistribution):
    """Model the number of successes in `n` trials of rate `p`.

    >>> heads = Binomial.fit(4, [1, 2, 3])
    >>> heads, round(heads(2), 9), heads.mean, heads.variance
    (Binomial(n=4, p=0.5), 0.375, 2.0, 1.0)
    """

    n: int
    p: float

    def __post_init__(self) -> None:
        self.n = arguments.count("n", self.n)
        self.p = arguments.probability("p", self.p)

    @classmethod
    def fit(cls, n: int, data: columns.Column) -> Self:
        """Fit by maximum likelihood to the successes in several runs of `n` trials."""
        n = arguments.count("n", n)
        totals: Counter[bool] = Counter()
        for successes in columns.items(data):
            if (counts := split(successes, n)) is None:
                raise ValueError(f"{successes} successes can't come from {n} trials")
            totals.update({True: counts[0], False: counts[1]})
        return cls(n, _ml(totals)[True])

    def log_probability(self, x: int) -> float:
        if (counts := split(x, self.n)) is None:
            return -math.inf
        return densities.log_multinomial(counts, (self.p, 1.0 - self.p))

    @property
    def mean(self) -> float:
        return self.n * self.p

    @property
    def variance(self) -> float:
        return self.n * Bernoulli(self.p).variance


@dataclass
class Categorical(DiscreteDistribution):
    """Model one draw from categories with these `rates`. The moments are of their indicators.

    >>> die = Categorical.fit(["a", "b", "a", "a"])
    >>> die.mean, die.variance, die("c")
    ({'a': 0.75, 'b': 0.25}, {'a': 0.1875, 'b': 0.1875}, 0.0)
    """

    rates: Mapping[Any, float]

    def __post_init__(self) -> None:
        self.rates = arguments.rates(self.rates)

    @classmethod
    def fit(cls, data: columns.Column) -> Self:
        """Fit by maximum likelihood, which gives each category's share of the draws."""
        return cls(_ml(columns.categories(data)))

    def log_probability(self, x: Hashable) -> float:
        return _log(self.rates.get(arguments.category(x), 0.0))

    @property
    def mean(self) -> dict[Hashable, float]:
        return dict(self.rates)

    @property
    def variance(self) -> dict[Hashable, float]:
        return {category: Bernoulli(p).variance for category, p in self.rates.items()}


@dataclass
class Multinomial(DiscreteDistribution):
    """Model the count of each category in `n` draws. An observation is a dict of counts.

    >>> dice = Multinomial.fit([{"a": 2, "b": 1, "c": 1}, {"a": 2, "b": 1, "c": 1}])
    >>> dice.mean, round(dice({"a": 3, "c": 1}), 9), dice.covariance("a", "b")
    ({'a': 2.0, 'b': 1.0, 'c': 1.0}, 0.125, -0.5)
    """

    n: int
    rates: Mapping[Any, float]

    def __post_init__(self) -> None:
        self.n = arguments.count("n", self.n)
        self.rates = arguments.rates(self.rates)

    @classmethod
    def fit(cls, data: Iterable[Mapping[Any, int]]) -> Self:
        """Fit by maximum likelihood to the counts in several runs of one length."""
        runs = [arguments.counts(run) for run in columns.items(data)]
        totals: Counter[Hashable] = Counter()
        for run in runs:
            totals.update(run)
        rates = _ml(totals)
        lengths = {sum(run.values()) for run in runs}
        if len(lengths) > 1:
            raise ValueError(f"the runs must be of one length, not {sorted(lengths)}")
        return cls(lengths.pop(), rates)

    def log_probability(self, x: Mapping[Any, int]) -> float:
        if (counts := align(x, self.n, self.rates)) is None:
            return -math.inf
        return densities.log_multinomial(counts, list(self.rates.values()))

    @property
    def mean(self) -> dict[Hashable, float]:
        return {category: self.n * p for category, p in self.rates.items()}

    @property
    def variance(self) -> dict[Hashable, float]:
        return {category: Binomial(self.n, p).variance for category, p in self.rates.items()}

    def covariance(self, first: Hashable, second: Hashable) -> float:
        """Return the covariance of two categories' counts, which is −n p q where they differ."""
        p, q = (self.rates.get(arguments.category(x), 0.0) for x in (first, second))
        return self.n * p * ((first == second) - q)
