"""A key's record gives each arm on offer its chance. docs/bandits.md states the rule."""

import math
from collections.abc import Collection, Iterable

import msgspec
import numpy as np

from priorflow.estimators.bandit.comparison import compare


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

    def propensities(self, candidates: list[str]) -> dict[str, float]:
        """An arm that the record lacks gets an even part, and the others compete for the rest."""
        chances = dict.fromkeys(candidates, 1 / len(candidates))
        known = [name for name in candidates if name in self._arms]
        if len(known) > 1:
            shares = self._shares([self._arms[name] for name in known])
            total, part = math.fsum(shares), len(known) / len(candidates)
            if total > 0:
                chances.update(zip(known, [each / total * part for each in shares], strict=True))
        return chances

    def _shares(self, arms: list[_Arm]) -> list[float]:
        """Return the shares that these arms would have if the key had no others.

        The published shares say nothing of how two arms compare when a third beats both.
        """
        if len(arms) == len(self._arms):
            return [arm.share for arm in arms]
        alphas, betas = np.array([[arm.alpha for arm in arms], [arm.beta for arm in arms]])
        best: list[float] = compare(alphas, betas)[0].tolist()
        return [(1 - self._floor) * each + self._floor / len(arms) for each in best]


def warm_up() -> None:
    """Load the kernels that the odds need."""
    compare(np.ones(2), np.ones(2))
