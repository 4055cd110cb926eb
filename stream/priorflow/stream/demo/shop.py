"""A shop's impressions and requests."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from priorflow.stream.columns.texts import Texts

MODELS: dict[str, Any] = {
    "ctr": {"kind": "binary", "topic": "impressions", "key": "item.id", "value": "clicked"},
    "status": {"kind": "categorical", "topic": "requests", "key": "service", "value": "status"},
}

POPULAR = {"boots": 0.02, "jacket": 0.05, "scarf": 0.12, "umbrella": 0.3}
_TAIL = {f"item-{rank}": 0.03 + rank * 37 % 61 / 1000 for rank in range(1, 301)}
CLICK_RATES = POPULAR | _TAIL
# The long tail has a fifth of the views, by Zipf's law.
_ZIPF = 1 / np.arange(1, len(_TAIL) + 1)
_VIEWS = np.append([0.2] * len(POPULAR), 0.2 * _ZIPF / _ZIPF.sum())
_LISTED = {*POPULAR, "item-10", "item-100", "item-300"}
STATUS_RATES = {
    "checkout": {"200": 0.9, "404": 0.02, "500": 0.08},
    "search": {"200": 0.75, "404": 0.24, "500": 0.01},
}


def true_rate(model: str, key: str, part: str | None) -> float | None:
    return CLICK_RATES.get(key) if model == "ctr" else STATUS_RATES.get(key, {}).get(part or "")


def is_listed(record: bytes) -> bool:
    """Tell whether the demo's table shows a record. Of the long tail it shows three items."""
    found = msgspec.json.decode(record)
    return bool(found["model"] != "ctr" or found["key"] in _LISTED)


class Shop:
    def __init__(self, seed: int | None = None) -> None:
        self._random = np.random.default_rng(seed)

    def traffic(self, count: int) -> Iterator[tuple[str, Texts]]:
        """Yield each topic with about `count` new events for it."""
        items = self._random.choice(list(CLICK_RATES), count, p=_VIEWS).tolist()
        clicks = (self._random.random(count) < [CLICK_RATES[item] for item in items]).tolist()
        pairs = zip(items, clicks, strict=True)
        yield "impressions", as_json([{"item": {"id": item}, "clicked": c} for item, c in pairs])
        requests = [
            {"service": service, "status": int(status)}
            for service, rates in STATUS_RATES.items()
            for status in self._random.choice(list(rates), count // 2, p=list(rates.values()))
        ]
        yield "requests", as_json(requests)


def as_json(events: list[Any]) -> Texts:
    return Texts.split(msgspec.json.Encoder().encode_lines(events))
