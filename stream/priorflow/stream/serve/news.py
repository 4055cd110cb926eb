"""What has happened lately: alerts, rejections, and how fast each model reads."""

import time
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import NamedTuple

import msgspec

from priorflow.stream.events.reasons import general

KEPT = 10_000
"""The newest alerts that are held, and as many rejections."""

_RATE_SECONDS = 5


class _Alert(msgspec.Struct):
    model: str
    key: str | tuple[str, ...] | None


class _Rejection(msgspec.Struct, frozen=True):
    """Without the payload, which goes nowhere but its topic."""

    model: str | None
    source: str
    reason: str


class Standing(NamedTuple):
    """A model's way through its input."""

    read: int
    lag: int


class News:
    """One thread adds, and any number ask."""

    def __init__(self) -> None:
        self._alerts: deque[tuple[_Alert, bytes]] = deque(maxlen=KEPT)
        self._rejections: deque[_Rejection] = deque(maxlen=KEPT)
        self._tally: Counter[_Rejection] = Counter()
        self._standings: deque[tuple[float, Mapping[str, Standing]]] = deque()

    def add_alerts(self, records: Iterable[bytes]) -> None:
        decode = msgspec.json.Decoder(_Alert).decode
        self._alerts.extend([(decode(record), record) for record in records])

    def add_rejections(self, records: Iterable[bytes]) -> None:
        if new := list(map(msgspec.json.Decoder(_Rejection).decode, records)):
            self._rejections.extend(new)
            self._tally = Counter(self._rejections)

    def add_standings(self, standings: Mapping[str, Standing]) -> None:
        now = time.monotonic()
        self._standings.append((now, standings))
        while len(self._standings) > 2 and self._standings[1][0] < now - _RATE_SECONDS:
            self._standings.popleft()

    def alerts(
        self, model: str | None = None, key: str | tuple[str, ...] | None = None, limit: int = KEPT
    ) -> list[bytes]:
        """Newest first."""
        found = (
            record
            for alert, record in reversed(self._alerts.copy())
            if model in (None, alert.model) and key in (None, alert.key)
        )
        return list(islice(found, limit))

    def reasons(self, model: str, topics: Iterable[str]) -> Counter[str]:
        """A payload that no model can read counts for every model of its topic."""
        reasons = Counter[str]()
        for each, count in self._tally.items():
            if each.model == model or (each.model is None and each.source in topics):
                reasons[general(each.reason)] += count
        return reasons

    def lags(self) -> dict[str, int]:
        """Each model's unread messages. Empty until they are known."""
        newest = self._standings[-1][1] if self._standings else {}
        return {model: standing.lag for model, standing in newest.items()}

    def rate(self, model: str) -> float | None:
        """Messages read in a second."""
        if len(recent := self._standings.copy()) < 2:
            return None
        (began, first), (ended, last) = recent[0], recent[-1]
        return max(last[model].read - first[model].read, 0) / (ended - began)
