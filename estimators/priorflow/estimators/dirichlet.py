"""A Dirichlet posterior learns a mix of categories."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from river import proba

from priorflow.estimators import arguments, columns
from priorflow.estimators.arguments import UNSEEN
from priorflow.estimators.beta import Beta
from priorflow.estimators.distributions import scalar
from priorflow.estimators.distributions.posterior import Posterior
from priorflow.estimators.numerics import densities, quantile
from priorflow.estimators.predictive import DirichletMultinomial, marginals
from priorflow.estimators.tally import Tally

ByCategory = dict[Hashable, float]


class Dirichlet(Posterior, proba.base.DiscreteDistribution):
    """Learn a mix: each category's alpha is its prior plus its count.

    The object keeps a `Tally` of evidence for each category, apart from the prior. It also keeps
    the running sum of the alphas, so an update or a prediction costs the same however many
    categories there are. Most summaries treat one category against all the others, which is a Beta.

    Parameters
    ----------
    categories
        A closed list. Left out, the vocabulary is open: it holds the categories seen, and one
        more component, `UNSEEN`, for all the others.
    concentration
        The prior's alpha for each category: 1 is flat, more favours even mixes, less sparse ones.
    seed
        Makes `sample` repeatable.
    prior
        The prior's alpha for single categories, in place of `concentration`.

    Examples
    --------
    >>> mix = Dirichlet(["a", "b", "c"])
    >>> mix.update_many(["a", "a", "a", "a", "b"])
    >>> mix("c"), mix.mode, mix.map
    (0.125, 'a', {'a': 0.8, 'b': 0.2, 'c': 0.0})

    >>> words = Dirichlet()
    >>> words.update_counts({"to": 2})
    >>> words.mean, words("be")
    ({'to': 0.75, UNSEEN: 0.25}, 0.25)
    >>> words.variance["to"], words.predictive(8).mean["to"], round(words.interval()["to"][0], 4)
    (0.0375, 6.0, 0.2924)
    """

    _total: float
    _highest: float

    def __init__(
        self,
        categories: Iterable[Hashable] | None = None,
        concentration: float = 1,
        seed: int | None = None,
        prior: Mapping[Any, float] | Iterable[tuple[Any, float]] | None = None,
    ) -> None:
        super().__init__(seed)
        self.concentration = arguments.positive("concentration", concentration)
        self.categories = None if categories is None else _closed_list(categories)
        self._prior = dict.fromkeys(self.categories or (), self.concentration)
        self._singles = _single_alphas(prior)
        self._prior |= {self._checked_category(x): alpha for x, alpha in self._singles.items()}
        self._evidence = {x: Tally() for x in self._prior}
        self._recount()

    def update(self, x: Hashable, weight: float = 1) -> None:
        """Observe a category, worth `weight` observations."""
        if type(weight) is int and weight == 1:
            self._tally(self._checked_category(x)).units += 1
        else:
            weight = arguments.amount("weight", weight)
            self._tally(self._checked_category(x)).add(1, weight)
        self._total += weight

    def revert(self, x: Hashable, weight: float = 1) -> None:
        """Take back an observation. An open vocabulary drops a category with none left."""
        weight = arguments.amount("weight", weight)
        tally = self._evidence.get(self._checked_category(x), Tally())
        tally.remove(x, weight)
        self._highest = max(self._highest, self._total)
        self._total -= weight
        if not tally.count and x not in self._prior:
            del self._evidence[x]
            self._total -= self.concentration
        if self._total < 1e-3 * self._highest:  # Little is left but the rounding of larger sums.
            self._recount()

    def update_many(self, xs: columns.Column, weights: columns.Column | None = None) -> None:
        """Observe a list, array or column. If any value is bad, none is counted."""
        if weights is None:
            self.update_counts(columns.categories(xs))
            return
        column = columns.items(xs)
        batch: defaultdict[Hashable, Tally] = defaultdict(Tally)
        for x, weight in zip(column, columns.weights(weights, len(column)).tolist(), strict=True):
            batch[arguments.category(x)].add(1, weight)
        self._add_tallies(batch.items())

    def update_counts(self, counts: Mapping[Any, int]) -> None:
        """Observe totals by category, which are all that the posterior depends on."""
        self._add_tallies((x, Tally(units=n)) for x, n in arguments.counts(counts).items())

    def fade(self, age: float, half_life: float) -> None:
        """Let `age` pass: the evidence halves with each `half_life`, and the prior stays."""
        super().fade(age, half_life)
        self._recount()

    @property
    def alpha(self) -> ByCategory:
        """Return the posterior's parameter for each category."""
        prior, evidence = self._prior_and_evidence()
        return {x: alpha + evidence[x] for x, alpha in prior.items()}

    def __call__(self, x: Hashable) -> float:
        """Return the probability that `x` is next. It is 0 only outside a closed list."""
        tally = self._evidence.get(x if x is UNSEEN else arguments.category(x))
        if tally is None and self.categories is not None:
            return 0.0
        alpha = self._prior.get(x, self.concentration) + (tally.weight if tally else 0.0)
        return scalar.mean(alpha, max(self._total - alpha, 0.0))

    @property
    def mean(self) -> ByCategory:
        """Return the posterior means, which are each category's probability of being next."""
        return self._each(scalar.mean)

    @property
    def variance(self) -> ByCategory:
        """Return the variance of each category's rate."""
        return self._each(scalar.variance)

    @property
    def predictive_variance(self) -> ByCategory:
        """Return, for each category, the variance of whether it is next."""
        return self._each(scalar.predictive_variance)

    def covariance(self, first: Hashable, second: Hashable) -> float:
        """Return the covariance of two categories' rates.

        >>> round(1 / Dirichlet(["a", "b", "c"]).covariance("a", "b"), 9)
        -36.0
        """
        (a, rest), (b, _) = self._pair(first), self._pair(second)
        if first == second:
            return scalar.variance(a, rest)
        total = a + rest
        return -(a / total) * (b / total) / (total + 1.0)

    @property
    def ml(self) -> ByCategory | None:
        """Return the maximum-likelihood mix, which ignores the prior, or None without evidence."""
        return _shares(self._prior_and_evidence()[1])

    @property
    def map(self) -> ByCategory | None:
        """Return the mix of highest density, or None where no alpha is above 1."""
        return _shares({x: scalar.excess(alpha) for x, alpha in self.alpha.items()})

    @property
    def mode(self) -> Hashable:
        """Return the likeliest category, as river does, or None for an empty vocabulary."""
        return max(self._evidence, key=self.alpha.__getitem__, default=None)

    @property
    def log_normaliser(self) -> float:
        """Return log B(alpha)."""
        return densities.log_normaliser(list(self.alpha.values()))

    @property
    def log_evidence(self) -> float:
        """Return the log probability of the ordered observations, given the present vocabulary."""
        prior, evidence = self._prior_and_evidence()
        return densities.log_evidence(list(evidence.values()), list(prior.values()))

    def log_density(self, rates: Mapping[Any, float]) -> float:
        """Return the log density at a mix, which must give a rate for every component."""
        alpha, mix = self.alpha, arguments.rates(rates)
        if mix.keys() != alpha.keys():
            raise ValueError(f"rates must have just these keys: {list(alpha)}")
        return densities.log_dirichlet([mix[x] for x in alpha], list(alpha.values()))

    def density(self, rates: Mapping[Any, float]) -> float:
        """Return the density at a mix.

        >>> round(Dirichlet(["a", "b"], concentration=2).density({"a": 0.5, "b": 0.5}), 9)
        1.5
        """
        return densities.exp(self.log_density(rates))

    def marginal(self, x: Hashable) -> Beta:
        """Return the rate of one category against all the others, as a new Beta's prior.

        >>> Dirichlet(["a", "b", "c"], prior={"a": 5}).marginal("a")
        Beta(alpha=5, beta=2)
        """
        alpha, rest = self._pair(x)
        if not rest:
            raise ValueError(f"{x!r} is the only category, so its rate is exactly 1")
        return Beta(alpha, rest, self.seed)

    def interval(self, mass: float = 0.95) -> dict[Hashable, tuple[float, float]]:
        """Return each category's central credible interval, which holds `mass` of its marginal."""
        mass = arguments.probability("mass", mass)
        return {x: quantile.interval(*pair, mass) for x, pair in marginals(self.alpha).items()}

    def sample(self) -> ByCategory:
        """Draw a mix from the posterior.

        >>> round(sum(Dirichlet(["a", "b"], seed=1).sample().values()), 9)
        1.0
        """
        logs = {x: self._sample_log_gamma(alpha) for x, alpha in self.alpha.items()}
        top = max(logs.values())
        total = math.fsum(math.exp(log - top) for log in logs.values())
        return {x: math.exp(log - top) / total for x, log in logs.items()}

    def predictive(self, n: int = 1) -> DirichletMultinomial:
        """Return the distribution of the counts in the next `n` observations."""
        return DirichletMultinomial(n, self.alpha)

    def __repr__(self) -> str:
        alphas = ", ".join(f"{x!r}: {alpha:.12g}" for x, alpha in self.alpha.items())
        return f"{type(self).__name__}({{{alphas}}})"

    __str__ = __repr__

    def _checked_category(self, value: object) -> Hashable:
        x = arguments.category(value)
        if self.categories is not None and x not in self._prior:
            raise ValueError(f"{x!r} is not one of the categories; leave them out to accept any")
        return x

    def _tally(self, x: Hashable) -> Tally:
        if x not in self._evidence:
            self._evidence[x] = Tally()
            self._total += self.concentration
        return self._evidence[x]

    def _recount(self) -> None:
        """Sum the alphas afresh. The sum is kept so that a prediction needn't visit them all."""
        self._total = self._highest = math.fsum(self.alpha.values())

    def _prior_and_evidence(self) -> tuple[ByCategory, ByCategory]:
        evidence = {x: tally.weight for x, tally in self._evidence.items()}
        if self.categories is None:
            evidence[UNSEEN] = 0.0
        return {x: self._prior.get(x, self.concentration) for x in evidence}, evidence

    def _pair(self, x: Hashable) -> tuple[float, float]:
        pairs = marginals(self.alpha)
        if arguments.is_missing(x) or x not in pairs:
            raise ValueError(f"{x!r} is not one of the categories")
        return pairs[x]

    def _each(self, formula: Callable[[float, float], float]) -> ByCategory:
        return {x: formula(*pair) for x, pair in marginals(self.alpha).items()}

    def _tallies(self) -> Iterable[tuple[Hashable, Tally]]:
        return self._evidence.items()

    def _add_tallies(self, tallies: Iterable[tuple[Any, Tally]]) -> None:
        for x, tally in [(self._checked_category(x), tally) for x, tally in tallies if tally.count]:
            own = self._tally(x)
            self._total += tally.weight
            own.merge(tally)

    def _get_params(self) -> dict[str, Any]:
        return {
            "categories": self.categories,
            "concentration": self.concentration,
            "seed": self.seed,
            "prior": list(self._singles.items()),  # Pairs, as JSON would turn keys into text.
        }


def _closed_list(categories: Iterable[Hashable]) -> list[Hashable]:
    listed = [arguments.category(x) for x in columns.items(categories)]
    if not listed or len(set(listed)) != len(listed):
        raise ValueError("categories must list at least one category, and each only once")
    return listed


def _single_alphas(prior: Any) -> ByCategory:
    try:
        given = {} if prior is None else dict(prior)
    except TypeError, ValueError:
        raise ValueError(f"prior must map categories to their alphas, not {prior!r}") from None
    return {
        arguments.category(x): arguments.positive(f"the prior of {x!r}", alpha)
        for x, alpha in given.items()
    }


def _shares(parts: ByCategory) -> ByCategory | None:
    whole = math.fsum(parts.values())
    shares = {x: scalar.share(part, whole) for x, part in parts.items()}
    return {x: share for x, share in shares.items() if share is not None} or None
