"""A story whose headlines are shown by the published shares, and clicked a little later."""

import time
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from priorflow.stream.columns.texts import Texts
from priorflow.stream.demo.shop import as_json

MODEL, STORY = "headline", "sale"
RATES = {"plain": 0.04, "question": 0.06, "urgent": 0.1}
SETTINGS: dict[str, Any] = {
    "kind": "bandit",
    "topic": "shown",
    "key": "story",
    "arm": "headline",
    "arms": list(RATES),
    "floor": 0.1,
    "time": "ts",
    "join": {"topic": "clicks", "id": "id", "window": "1m"},
}
_LONGEST_DELAY = 0.9  # seconds


class Headlines:
    def __init__(self, seed: int | None = None) -> None:
        self._random = np.random.default_rng(seed)
        self._shares = np.ones(len(RATES))
        self._clicks: list[dict[str, Any]] = []

    def follow(self, records: Iterable[bytes]) -> None:
        """Take up the shares in the story's record, if it is among these."""
        for record in map(msgspec.json.decode, records):
            if record["model"] == MODEL and record.get("arms", {}).keys() >= RATES.keys():
                shares = np.array([record["arms"][arm]["share"] for arm in RATES])
                self._shares = shares if shares.any() else self._shares

    def traffic(self, count: int) -> Iterator[tuple[str, Texts]]:
        """Yield `count` impressions, then the clicks that are due, each with its topic."""
        now, random = time.time(), self._random
        arms = random.choice(list(RATES), count, p=self._shares / self._shares.sum()).tolist()
        shown = [{"id": uuid.uuid4(), "story": STORY, "headline": arm, "ts": now} for arm in arms]
        self._clicks += [
            {"id": each["id"], "ts": now + _LONGEST_DELAY * random.random() ** 2}
            for each in shown
            if random.random() < RATES[each["headline"]]
        ]
        yield "shown", as_json(shown)
        due = [click for click in self._clicks if click["ts"] <= now]
        self._clicks = [click for click in self._clicks if click["ts"] > now]
        if due:
            yield "clicks", as_json(due)
