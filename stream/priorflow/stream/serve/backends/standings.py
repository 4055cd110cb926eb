"""Standings tell how far and how fast each model reads its input."""

import time
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

_RATE_SECONDS = 5


class Standing(NamedTuple):
    """A model has `read` so many messages, and has `lag` more to read, where that is known."""

    read: int
    lag: int | None
    paused: str | None = None
    """This says why workers cannot go on with the model."""
    problem: str | None = None
    """This says why this server cannot tell its lag, or whether it is paused."""


class Standings:
    """This holds the last few seconds' standings. One thread adds, and any number ask."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, Mapping[str, Standing]]] = deque()

    def add(self, standings: Mapping[str, Standing]) -> None:
        now = time.monotonic()
        self._recent.append((now, standings))
        while len(self._recent) > 2 and self._recent[1][0] < now - _RATE_SECONDS:
            self._recent.popleft()

    @property
    def newest(self) -> Mapping[str, Standing]:
        """Each model has one here, once they are known."""
        return self._recent[-1][1] if self._recent else {}

    def rate(self, model: str) -> float | None:
        """Return the messages that the model reads in a second."""
        if len(recent := self._recent.copy()) < 2:
            return None
        (began, first), (ended, last) = recent[0], recent[-1]
        return max(last[model].read - first[model].read, 0) / (ended - began)
