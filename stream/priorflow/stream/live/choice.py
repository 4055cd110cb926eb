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
from priorflow.stream.columns import Floats, Ints

_TICKETS = 1 << 48  # An arm that is sure of its place in a slate holds this many.


class Choice(NamedTuple):
    arm: str
    propensity: float
    """This is the chance that the arm had of being chosen. Log it, for `priorflow evaluate`."""


class Lottery:
    """A lottery draws among arms with the given probabilities, at random or by a unit's hash.

    Probabilities that sum to 1 draw an arm, and those that sum to a larger count draw a slate.
    """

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

    def slate(self, digest: bytes) -> list[Choice]:
        """Draw several arms by 8 random bytes, so that each is among them with its probability."""
        places = _slate(digest, self._runners[0], self._tickets)
        return [self._choices[place] for place in places.tolist()]

    @cached_property
    def _tickets(self) -> Ints:
        """Whole tickets fill a slate exactly, where rounding could drop an arm or repeat one."""
        chances = self._runners[1]
        tickets = np.rint(chances * _TICKETS).astype(np.int64)
        short = round(chances.sum()) * _TICKETS - int(tickets.sum())
        for arm in np.argsort(-tickets, kind="stable").tolist():
            if not short:
                break
            change = max(min(short, _TICKETS - int(tickets[arm])), -int(tickets[arm]))
            tickets[arm] += change
            short -= change
        return tickets

    @cached_property
    def _runners(self) -> tuple[NDArray[np.uint64], Floats]:
        digests = b"".join([sha256(arm.encode()).digest()[:8] for arm, _ in self._choices])
        speeds = np.array([chance for _, chance in self._choices])
        return np.frombuffer(digests, ">u8").astype(np.uint64), speeds


@kernel
def _race(digest: bytes, arms: NDArray[np.uint64], speeds: Floats) -> int:
    seed, first, soonest = _seed(digest), 0, math.inf
    for arm in range(len(arms)):
        time = -math.log(((_mix(seed ^ arms[arm]) >> np.uint64(12)) + 0.5) / 2.0**52) / speeds[arm]
        if time < soonest:
            first, soonest = arm, time
    return first


@kernel
def _slate(digest: bytes, arms: NDArray[np.uint64], tickets: Ints) -> Ints:
    """Draw by Madow's systematic sampling, over the arms in a shuffled order.

    The arms' tickets lie end to end, and every `_TICKETS`th is drawn. The slate is then shuffled
    anew, so that no arm gets the better positions.
    """
    seed, hashes = _seed(digest), np.empty_like(arms)
    for arm in range(len(arms)):
        hashes[arm] = _mix(seed ^ arms[arm])
    ahead, chosen, count = np.int64(seed >> np.uint64(16)), np.empty_like(tickets), 0
    for arm in np.argsort(hashes):
        ahead -= tickets[arm]
        if ahead < 0:
            place = count
            while place and _mix(hashes[chosen[place - 1]]) > _mix(hashes[arm]):
                chosen[place] = chosen[place - 1]
                place -= 1
            chosen[place] = arm
            ahead, count = ahead + _TICKETS, count + 1
    return chosen[:count]


@kernel
def _seed(digest: bytes) -> np.uint64:
    seed = np.uint64(0)
    for i in range(8):
        seed = seed << np.uint64(8) | np.uint64(digest[i])
    return seed


@kernel
def _mix(z: np.uint64) -> np.uint64:
    """Apply SplitMix64's finaliser."""
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(31)
