"""A payment provider whose error rate changes."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from priorflow.stream.columns.texts import Texts
from priorflow.stream.demo.shop import as_json

MODEL = "errors"
SETTINGS: dict[str, Any] = {
    "kind": "binary",
    "topic": "payments",
    "key": "provider",
    "value": "failed",
    "drift": {"reset": True},
}
_RATES = (0.02, 0.15)
_OUTCOMES = {"back": "is back to what is expected", "new_level": "has settled at a new level"}


class Payments:
    """Makes payments whose error rate switches after every `spell` calls of `traffic`."""

    def __init__(self, spell: int, seed: int | None = None) -> None:
        self._spell, self._calls, self._random = spell, 0, np.random.default_rng(seed)
        self.rate = _RATES[0]

    def traffic(self, count: int) -> Iterator[tuple[str, Texts]]:
        self.rate = _RATES[self._calls // self._spell % 2]
        self._calls += 1
        failures = (self._random.random(count) < self.rate).tolist()
        yield "payments", as_json([{"provider": "cards", "failed": each} for each in failures])


def describe(alerts: Iterable[bytes]) -> str:
    """Return a line for each of these alerts that opens or closes a drift of a rate."""
    return "".join(
        f"\nalert: {alert['model']} {alert['key']} {change}, found at n = {alert['n']:,}"
        for alert in map(msgspec.json.decode, alerts)
        if (change := _change(alert))
    )


def _change(alert: dict[str, Any]) -> str | None:
    match alert:
        case {"type": "drift", "direction": direction, "before": before, "after": after}:
            return f"went {direction} from {before:.4f} to {after:.4f}"
        case {"type": "resolved", "closes": "drift", "outcome": outcome} if "category" not in alert:
            return _OUTCOMES.get(outcome)
    return None
