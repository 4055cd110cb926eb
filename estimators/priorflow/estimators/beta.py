"""A Beta posterior learns a rate from yes-or-no outcomes."""

from collections.abc import Iterable
from typing import Any, Final

import numpy as np
from river import proba
from scipy import special

from priorflow.estimators import arguments, columns
from priorflow.estimators.distributions import scalar
from priorflow.estimators.distributions.posterior import Posterior
from priorflow.estimators.numerics import densities, quantile
from priorflow.estimators.outcomes import outcome
from priorflow.estimators.predictive import BetaBinomial
from priorflow.estimators.tally import Tally

_ZERO: Final = 0
_ONE: Final = 1
_NUMPY_FALSE: Final = np.False_
_NUMPY_TRUE: Final = np.True_


class Beta(Posterior, proba.base.ContinuousDistribution):
    """Learn a rate: after m successes and l failures, it follows Beta(alpha + m, beta + l).

    The object keeps the prior as it was given, and a `Tally` of evidence for each outcome. An
    update only adds to a tally, and every summary is computed from prior plus evidence when it is
    asked for. So fading, merging and reverting never touch the prior.

    It goes wherever `river.proba.Beta` goes.

    Parameters
    ----------
    alpha, beta
        The prior, as successes and failures imagined before any data.
    seed
        Makes `sample` repeatable.

    Examples
    --------
    >>> rate = Beta(1, 1)
    >>> rate.update(True)
    >>> rate.update_many([1, 0, 0, 0])
    >>> rate.update_counts(successes=1, failures=4)
    >>> rate, rate.n_samples
    (Beta(alpha=4, beta=8), 10)
    >>> rate.ml, rate.map, round(rate.mean, 6), round(rate.variance, 6)
    (0.3, 0.3, 0.333333, 0.017094)
    >>> rate.fade(age=7, half_life=7)
    >>> Beta.from_json(rate.to_json()), rate.clone()
    (Beta(alpha=2.5, beta=4.5), Beta(alpha=1, beta=1))
    """

    def __init__(self, alpha: float = 1, beta: float = 1, seed: int | None = None) -> None:
        super().__init__(seed)
        self._prior = arguments.positive("alpha", alpha), arguments.positive("beta", beta)
        self._yes = Tally()
        self._no = Tally()

    def update(self, x: object, weight: float = _ONE) -> None:
        """Observe a yes or a no, worth `weight` observations."""
        # The usual values are settled here, since a call of `outcome` would double the cost.
        if weight is not _ONE:
            self._tally(x).add(1, arguments.amount("weight", weight))
        elif x is False or x is _ZERO:
            self._no.units += 1
        elif x is True or x is _ONE:
            self._yes.units += 1
        elif (type(x) is float and x == 0.0) or x is _NUMPY_FALSE:
            self._no.units += 1
        elif (type(x) is float and x == 1.0) or x is _NUMPY_TRUE:
            self._yes.units += 1
        else:
            self._tally(x).units += 1

    def revert(self, x: object, weight: float = 1) -> None:
        """Take back an observation, at the weight that it has now.

        >>> rate = Beta()
        >>> rate.update_many([True, False], weights=[2.5, 1])
        >>> rate.revert(True, weight=2.5)
        >>> rate
        Beta(alpha=1, beta=2)
        """
        self._tally(x).remove(x, arguments.amount("weight", weight))

    def update_many(self, xs: columns.Column, weights: columns.Column | None = None) -> None:
        """Observe a list, array or column. If any value is bad, none is counted."""
        yes = columns.outcomes(xs)
        successes = int(np.count_nonzero(yes))
        failures = len(yes) - successes
        if weights is None:
            self.update_counts(successes, failures)
        else:
            worth = columns.weights(weights, len(yes))
            self._yes.add(successes, float(worth[yes].sum()))
            self._no.add(failures, float(worth[~yes].sum()))

    def update_counts(self, successes: int, failures: int) -> None:
        """Observe totals, which are all that the posterior depends on."""
        successes = arguments.count("successes", successes)
        failures = arguments.count("failures", failures)
        self._yes.units += successes
        self._no.units += failures

    @property
    def alpha(self) -> float:
        """Return the prior's alpha plus the weight of the successes."""
        return self._prior[0] + self._yes.weight

    @property
    def beta(self) -> float:
        """Return the prior's beta plus the weight of the failures."""
        return self._prior[1] + self._no.weight

    @property
    def mean(self) -> float:
        """Return the posterior mean, which is the probability that a success is next."""
        return scalar.mean(self.alpha, self.beta)

    @property
    def variance(self) -> float:
        """Return the variance of the rate, which shrinks to 0 as evidence grows."""
        return scalar.variance(self.alpha, self.beta)

    @property
    def predictive_variance(self) -> float:
        """Return the variance of the next outcome, which no amount of evidence removes."""
        return scalar.predictive_variance(self.alpha, self.beta)

    @property
    def ml(self) -> float | None:
        """Return the maximum-likelihood rate, which ignores the prior, or None without evidence."""
        return scalar.share(self._yes.weight, self._yes.weight + self._no.weight)

    @property
    def map(self) -> float | None:
        """Return the rate of highest density, or None where the density has no single peak."""
        excess = scalar.excess(self.alpha)
        return scalar.share(excess, excess + scalar.excess(self.beta))

    @property
    def mode(self) -> float:
        """Return `map`, or else the mean, since river ranks distributions by this."""
        peak = self.map
        return self.mean if peak is None else peak

    @property
    def log_normaliser(self) -> float:
        """Return log B(alpha, beta)."""
        return densities.log_normaliser((self.alpha, self.beta))

    @property
    def log_evidence(self) -> float:
        """Return the log probability that the prior gave to the observations, in their order.

        >>> rate = Beta()
        >>> rate.update_many([1, 1, 0])
        >>> round(float(np.exp(-rate.log_evidence)), 9)  # 1/2 · 2/3 · 1/4
        12.0
        """
        return densities.log_evidence((self._yes.weight, self._no.weight), self._prior)

    def log_density(self, p: float) -> float:
        """Return the log density at the rate `p`, which is −inf outside 0 to 1."""
        p = arguments.number("the rate", p)
        if not 0.0 <= p <= 1.0:
            return -np.inf
        return densities.log_dirichlet((p, 1.0 - p), (self.alpha, self.beta))

    def __call__(self, p: float) -> float:
        """Return the density at the rate `p`.

        >>> round(Beta(535, 535)(0.5), 4)
        26.0934
        """
        return densities.exp(self.log_density(p))

    def cdf(self, x: float) -> float:
        """Return the probability that the rate is at most `x`.

        >>> Beta(2, 1).cdf(0.5)
        0.25
        """
        x = min(max(arguments.number("the rate", x), 0.0), 1.0)
        if self.alpha == self.beta and x > 0.25:
            # betainc's shortcut for equal parameters keeps only four digits at 1e12.
            return float(special.betaincc(self.beta, self.alpha, 1.0 - x))
        return float(special.betainc(self.alpha, self.beta, x))

    def interval(self, mass: float = 0.95) -> tuple[float, float]:
        """Return the central credible interval that holds `mass` of the posterior.

        >>> [round(end, 5) for end in Beta(4, 8).interval(0.95)]
        [0.10926, 0.60974]
        """
        return quantile.interval(self.alpha, self.beta, arguments.probability("mass", mass))

    def sample(self) -> float:
        """Draw a rate from the posterior.

        >>> 0.49 < Beta(1e6, 1e6, seed=1).sample() < 0.51
        True
        """
        return scalar.rate(self._sample_log_gamma(self.alpha) - self._sample_log_gamma(self.beta))

    def predictive(self, n: int = 1) -> BetaBinomial:
        """Return the distribution of the number of successes in the next `n` trials.

        >>> Beta(4, 8).predictive(30).mean
        10.0
        """
        return BetaBinomial(n, self.alpha, self.beta)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(alpha={self.alpha:.12g}, beta={self.beta:.12g})"

    __str__ = __repr__

    def _tally(self, x: object) -> Tally:
        return self._yes if outcome(x) else self._no

    def _tallies(self) -> Iterable[tuple[bool, Tally]]:
        return (True, self._yes), (False, self._no)

    def _add_tallies(self, tallies: Iterable[tuple[Any, Tally]]) -> None:
        for own, other in [(self._tally(x), tally) for x, tally in tallies]:
            own.merge(other)

    def _get_params(self) -> dict[str, Any]:
        return {"alpha": self._prior[0], "beta": self._prior[1], "seed": self.seed}
