"""A key's record gives each arm on offer its chance. docs/bandits.md states the rule."""

import math
from collections.abc import Collection, Iterable

import msgspec
import numpy as np

from priorflow.estimators.bandit.comparison import compare, prob_top


class _Arm(msgspec.Struct):
    alpha: float
    beta: float
    share: float


class _Record(msgspec.Struct):
    arms: dict[str, _Arm]


_RECORD = msgspec.json.Decoder(_Record)


class Odds:
    """The odds say how Thompson sampling treats any set of one key's arms."""

    def __init__(self, record: bytes, retired: Collection[str], floor: float) -> None:
        self._arms, self._retired, self._floor = _RECORD.decode(record).arms, retired, floor
        for name in retired:
            self._arms.pop(name, None)

    def candidates(self, offered: Iterable[str] | None) -> list[str]:
        """Return the arms that may be chosen. Their order is the same in every process."""
        return sorted({*(self._arms if offered is None else offered)}.difference(self._retired))

    def propensities(self, candidates: list[str], count: int = 1) -> dict[str, float]:
        """Return each candidate's chance of being among the `count` that are chosen.

        An arm that the record lacks gets an even part, and the others compete for the rest.
        """
        chances = dict.fromkeys(candidates, min(count / len(candidates), 1.0))
        known = [name for name in candidates if name in self._arms]
        if len(known) > 1 and count < len(candidates):
            places = count * len(known) / len(candidates)
            shares = self._shares([self._arms[name] for name in known], places)
            if (total := math.fsum(shares)) > 0:
                scaled = [min(each / total * places, 1.0) for each in shares]
                chances.update(zip(known, scaled, strict=True))
        return chances

    def _shares(self, arms: list[_Arm], places: float) -> list[float]:
        """Return the proportions in which these arms would fill the places if there were no others.

        The published shares say nothing of how two arms compare when a third beats both.
        """
        if places <= 1 and len(arms) == len(self._arms):
            return [arm.share for arm in arms]
        alphas, betas = np.array([[arm.alpha for arm in arms], [arm.beta for arm in arms]])
        if places <= 1:
            top, places = compare(alphas, betas)[0], 1
        else:
            top = prob_top(alphas, betas, int(places))
            if fraction := places % 1:
                top += fraction * (prob_top(alphas, betas, int(places) + 1) - top)
        even = self._floor * places / len(arms)
        return [(1 - self._floor) * each + even for each in top.tolist()]


def warm_up() -> None:
    """Load the kernels that the odds need."""
    compare(np.ones(2), np.ones(2))
    prob_top(np.ones(2), np.ones(2), 1)
