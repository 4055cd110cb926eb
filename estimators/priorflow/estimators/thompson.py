"""Thompson sampling chooses among arms with yes-or-no rewards, as a river bandit policy."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from river import bandit, utils
from river.bandit.base import ArmID

from priorflow.estimators import arguments
from priorflow.estimators.bandit import comparison
from priorflow.estimators.beta import Beta
from priorflow.estimators.compiled import kernel
from priorflow.estimators.numerics.arrays import Floats
from priorflow.estimators.outcomes import outcome
from priorflow.estimators.priors.pooling import pooled_prior


class ThompsonSampling(bandit.base.Policy):
    """Pull each arm with the probability that it is the best.

    Each arm has a column in one array of successes and failures. A pull is one compiled call, which
    works out the prior, draws once from each offered arm's Beta posterior, and returns the arm with
    the highest draw.

    Parameters
    ----------
    seed
        Makes the pulls repeatable.
    prior
        "pooled" learns one prior from all the arms. Or give every arm `(alpha, beta)`.
    burn_in
        How many rewards each arm gets before sampling starts.

    Examples
    --------
    >>> policy = ThompsonSampling(seed=1)
    >>> for _ in range(200):
    ...     arm = policy.pull(["dull", "catchy"])
    ...     policy.update(arm, arm == "catchy")
    >>> policy.ranking, policy.prob_best()["catchy"] > 0.95
    (['catchy', 'dull'], True)
    """

    def __init__(
        self,
        seed: int | None = None,
        prior: tuple[float, float] | Literal["pooled"] = "pooled",
        burn_in: int = 0,
    ) -> None:
        super().__init__(reward_obj=Beta(), burn_in=arguments.count("burn_in", burn_in))
        self.seed = arguments.seed(seed)
        self.prior = prior
        self._given = _given_prior(prior)
        self._rng = np.random.default_rng(None if self.seed is None else abs(self.seed))
        # The evidence is in arrays, so that one compiled call can sample every arm.
        self._slots: dict[ArmID, int] = {}
        self._evidence = np.zeros((2, 16))  # Successes, then failures.
        self._offered: Sequence[ArmID] = []
        self._offered_slots = np.zeros(0, np.intp)

    def update(self, arm_id: ArmID, reward: object, weight: float = 1) -> None:
        """Observe whether a pull of this arm succeeded, worth `weight` observations."""
        row, weight = 0 if outcome(reward) else 1, arguments.amount("weight", weight)
        slot = self._slot(arm_id)
        self._evidence[row, slot] += weight
        self._counts[arm_id] += 1
        self._n += 1

    @property
    def posteriors(self) -> dict[ArmID, Beta]:
        """Return a snapshot of each arm's posterior, as a new Beta's prior."""
        return {arm: Beta(a, b) for arm, a, b in zip(self._slots, *self._posterior(), strict=True)}

    @property
    def ranking(self) -> list[ArmID]:
        """Return the arms by their posterior mean, highest first."""
        posteriors = self.posteriors
        return sorted(posteriors, key=lambda arm: posteriors[arm].mean, reverse=True)

    def prob_best(self) -> dict[ArmID, float]:
        """Return each known arm's chance of being the best, and so of being pulled among all."""
        return self._comparison(0)

    def expected_loss(self) -> dict[ArmID, float]:
        """Return the rate that settling on each known arm is expected to give up."""
        return self._comparison(1)

    def __repr__(self) -> str:
        posteriors, arms = self.posteriors, self.ranking
        return utils.pretty.print_table(
            headers=["Arm ID", "Posterior", "Pulls"],
            columns=[
                [str(arm) for arm in arms],
                [f"Beta({posteriors[arm].alpha:.6g}, {posteriors[arm].beta:.6g})" for arm in arms],
                [f"{self._counts[arm]:,d}" for arm in arms],
            ],
        )

    def _pull(self, arm_ids: Sequence[ArmID]) -> ArmID:
        # Most callers offer the same arms each time, and comparing is quicker than looking up.
        offered = arm_ids if isinstance(arm_ids, list | tuple | range) else list(arm_ids)
        if not offered:
            raise ValueError("there must be at least one arm to pull")
        if offered != self._offered:
            self._offered_slots = self._look_up(offered)
            self._offered = offered[:]
        return offered[_draw(self._rng, self._evidence, self._offered_slots, *self._given)]

    def _look_up(self, arms: Sequence[ArmID]) -> NDArray[np.intp]:
        try:
            return np.fromiter(map(self._slots.__getitem__, arms), np.intp, len(arms))
        except KeyError, TypeError:
            for arm in arms:
                arguments.category(arm, "an arm")  # All of them, before any is added.
            return np.fromiter(map(self._slot, arms), np.intp, len(arms))

    def _slot(self, arm: ArmID) -> int:
        arguments.category(arm, "an arm")
        slot = self._slots.setdefault(arm, len(self._slots))
        if slot == self._evidence.shape[1]:
            self._evidence = np.hstack([self._evidence, np.zeros_like(self._evidence)])
        return slot

    def _posterior(self) -> tuple[Floats, Floats]:
        alpha, beta = _prior(self._evidence, *self._given)
        successes, failures = self._evidence[:, : len(self._slots)]
        return alpha + successes, beta + failures

    def _comparison(self, which: int) -> dict[ArmID, float]:
        if not self._slots:
            return {}
        return dict(
            zip(self._slots, comparison.compare(*self._posterior())[which].tolist(), strict=True)
        )


def _given_prior(prior: Any) -> tuple[float, float]:
    """Check the prior and return it for the kernels, to which zeros mean pooled."""
    if isinstance(prior, str) and prior == "pooled":
        return 0.0, 0.0
    if not isinstance(prior, tuple | list) or len(prior) != 2:
        raise ValueError(f'prior must be "pooled" or (alpha, beta), not {prior!r}')
    return arguments.positive("alpha", prior[0]), arguments.positive("beta", prior[1])


@kernel
def _prior(evidence: Floats, alpha: float, beta: float) -> tuple[float, float]:
    return (alpha, beta) if alpha else pooled_prior(evidence[0], evidence[1])


@kernel
def _draw(
    rng: np.random.Generator, evidence: Floats, slots: NDArray[np.intp], alpha: float, beta: float
) -> int:
    """Sample every arm's odds, a ratio of gamma variates, and give the position of the highest."""
    alpha, beta = _prior(evidence, alpha, beta)
    winner, highest = 0, -math.inf
    for position in range(len(slots)):
        a, b = alpha + evidence[0, slots[position]], beta + evidence[1, slots[position]]
        if min(alpha, beta) >= 1.0:
            score = rng.standard_gamma(a) / rng.standard_gamma(b)
        else:
            # Variates of a tiny shape round to 0 and would tie, so compare their logarithms.
            score = math.log(rng.standard_gamma(a + 1.0) / rng.standard_gamma(b + 1.0))
            score += rng.standard_exponential() / b - rng.standard_exponential() / a
        if score > highest:
            winner, highest = position, score
    return winner
