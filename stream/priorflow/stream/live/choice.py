"""This is the rule by which an arm is chosen. docs/bandits.md states it for other languages."""

import math
from bisect import bisect
from collections.abc import Mapping
from functools import cached_property
from hashlib import sha256
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from priorflow.estimators.compiled import kernel
from priorflow.stream.columns import Floats


class Choice(NamedTuple):
    arm: str
    propensity: float
    """The arm was chosen with this probability. Log it, for `priorflow evaluate`."""


class Lottery:
    """A lottery draws among arms with the given probabilities, at random or by a unit's hash."""

    def __init__(self, chances: Mapping[str, float]) -> None:
        self._choices = [Choice(*item) for item in sorted(chances.items()) if item[1] > 0]
        self._edges = list(accumulate(chance for _, chance in self._choices[:-1]))

    def __len__(self) -> int:
        return len(self._choices)

    def at(self, uniform: float) -> Choice:
        return self._choices[bisect(self._edges, uniform)]

    def for_unit(self, name: bytes) -> Choice:
        """Each arm runs a race, at its probability's speed, over a distance set by both hashes.

        When the shares change, a unit moves only to an arm that has gained on its own. Cutting
        one hash at the shares' running totals would also move units between arms that stood still.
        """
        return self._choices[_race(sha256(name).digest(), *self._runners)]

    @cached_property
    def _runners(self) -> tuple[NDArray[np.uint64], Floats]:
        digests = b"".join([sha256(arm.encode()).digest()[:8] for arm, _ in self._choices])
        speeds = np.array([chance for _, chance in self._choices])
        return np.frombuffer(digests, ">u8").astype(np.uint64), speeds


@kernel
def _race(digest: bytes, arms: NDArray[np.uint64], speeds: Floats) -> int:
    seed = np.uint64(0)
    for i in range(8):
        seed = seed << np.uint64(8) | np.uint64(digest[i])
    first, soonest = 0, math.inf
    for arm in range(len(arms)):
        z = seed ^ arms[arm]  # then SplitMix64's finaliser
        z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        z ^= z >> np.uint64(31)
        time = -math.log(((z >> np.uint64(12)) + 0.5) / 2.0**52) / speeds[arm]
        if time < soonest:
            first, soonest = arm, time
    return first
