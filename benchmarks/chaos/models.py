"""The models under test, and an independent count of what they must end up with."""

from collections import Counter
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.workloads import PARTITIONS
from priorflow.estimators.priors import selection
from priorflow.stream.errors import Failure
from priorflow.stream.models.priors.pool import Pool

NAME, EVENTS, REWARDS = "chaos", "events", "rewards"
SHARDS, ITEMS, BRANDS, STATUSES, ARMS = 6, 200, 10, 4, 3
HALF_LIFE_MS, WINDOW_MS = 300_000, 4000
NEITHER = 2
"""A value of `clicked` that is no outcome, so the models that read the field reject the event."""

_JOIN = (
    f'{{{{ topic = "{REWARDS}", id = "id", window = "{WINDOW_MS}ms", retain = "{{retain}}s" }}}}'
)

CONFIG = f"""
name = "{NAME}"

[kafka]
bootstrap_servers = "{{servers}}"
shards = {SHARDS}
max_commit_interval = "200ms"  # so that a backlog takes many commits

[models.rate]
kind = "binary"
topic = "{EVENTS}"
key = "item"
value = "clicked"
weight = "weight"
time = "ts"
half_life = "{HALF_LIFE_MS}ms"

[models.pooled]
kind = "binary"
topic = "{EVENTS}"
key = ["brand", "arm"]
parent = "brand"
value = "shown"
time = "ts"
half_life = "auto"

[models.mix]
kind = "categorical"
topic = "{EVENTS}"
key = "lane"
value = "status"
time = "ts"

[models.joined]
kind = "binary"
topic = "{EVENTS}"
where = {{{{ shown = true }}}}
key = "item"
time = "ts"
join = {_JOIN}

[models.bandit]
kind = "bandit"
topic = "{EVENTS}"
key = "brand"
arm = "arm"
value = "clicked"
time = "ts"
prior = [1, 1]

[models.joined_bandit]
kind = "bandit"
topic = "{EVENTS}"
where = {{{{ shown = true }}}}
key = "brand"
arm = "arm"
time = "ts"
prior = [1, 1]
join = {_JOIN}

# Every brand has events far more often than this, so none may ever be forgotten.
[models.expiring]
kind = "binary"
topic = "{EVENTS}"
key = "brand"
value = "shown"
time = "ts"
expire_after = "1h"
"""

Ints = NDArray[np.int64]
Expected = dict[tuple[str, Any], dict[str, Any]]


class Events(NamedTuple):
    """Each field of some events, as a column. An event's `lane` is its partition."""

    id: Ints
    ts: Ints
    lane: Ints
    item: Ints
    brand: Ints
    arm: Ints
    status: Ints
    weight: Ints
    clicked: Ints
    shown: NDArray[np.bool_]


class Count:
    """Adds events up with numpy, in a way that their order cannot change.

    The last axis of a table of outcomes holds failures, and then successes.
    """

    def __init__(self, origin: int) -> None:
        self.rejections: Counter[tuple[str, int]] = Counter()
        """The model and the event's id, for each rejection that is due."""
        self._origin = origin
        self._trials = np.zeros(ITEMS, np.int64)
        self._newest = np.zeros(ITEMS, np.int64)
        self._evidence = np.zeros((ITEMS, 2))  # as of the origin, so later events weigh more
        self._mix = np.zeros((PARTITIONS, STATUSES), np.int64)
        self._joined = np.zeros((ITEMS, 2), np.int64)
        self._bandit = np.zeros((BRANDS, ARMS, 2), np.int64)
        self._joined_bandit = np.zeros((BRANDS, ARMS, 2), np.int64)
        self._expiring = np.zeros((BRANDS, 2), np.int64)
        self._pooled = np.zeros((BRANDS, ARMS, 2), np.int64)

    def add(self, events: Events, rewarded: Ints) -> None:
        """`rewarded` has a 1 or a 0 for each event that was shown."""
        bad = events.clicked == NEITHER
        good = Events._make(column[~bad] for column in events)
        shown = Events._make(column[events.shown] for column in events)
        for model in ("rate", "bandit"):
            self.rejections.update((model, id) for id in events.id[bad].tolist())
        np.add.at(self._trials, good.item, 1)
        np.maximum.at(self._newest, good.item, good.ts)
        worth = good.weight * 2 ** ((good.ts - self._origin) / HALF_LIFE_MS)
        np.add.at(self._evidence, (good.item, good.clicked), worth)
        np.add.at(self._mix, (events.lane, events.status), 1)
        np.add.at(self._joined, (shown.item, rewarded), 1)
        np.add.at(self._bandit, (good.brand, good.arm, good.clicked), 1)
        np.add.at(self._joined_bandit, (shown.brand, shown.arm, rewarded), 1)
        np.add.at(self._expiring, (events.brand, events.shown.astype(np.int64)), 1)
        np.add.at(self._pooled, (events.brand, events.arm, events.shown.astype(np.int64)), 1)

    def expected(self) -> Expected:
        """Return the fields of the last record of each model and key. Each has a prior of 1."""
        records: Expected = {}
        for item in np.flatnonzero(self._trials).tolist():
            fading = 0.5 ** ((self._newest[item] - self._origin) / HALF_LIFE_MS)
            beta, alpha = 1 + self._evidence[item] * fading
            records["rate", str(item)] = {"n": self._trials[item], "alpha": alpha, "beta": beta}
        for lane, counts in _seen(self._mix).items():
            categories = {status: {"n": n, "alpha": 1 + n} for status, n in _seen(counts).items()}
            records["mix", lane] = {"n": counts.sum(), "categories": categories}
        for item, outcomes in _seen(self._joined).items():
            records["joined", item] = _rate(outcomes) | {"pending": 0}
        for model, table in (("bandit", self._bandit), ("joined_bandit", self._joined_bandit)):
            for brand, counts in _seen(table).items():
                arms = {arm: _rate(each) | {"pending": 0} for arm, each in _seen(counts).items()}
                records[model, brand] = {"n": counts.sum(), "uncounted": 0, "arms": arms}
        for brand, outcomes in _seen(self._expiring).items():
            records["expiring", brand] = _rate(outcomes)
        for brand, counts in _seen(self._pooled).items():
            for arm, outcomes in _seen(counts).items():
                records["pooled", (brand, arm)] = {"n": outcomes.sum(), "successes": outcomes[1]}
        return records

    def check_summaries(self, pool: Pool) -> None:
        """Raise unless the shards' summaries of the pooled model hold each event once."""
        ladder, due = pool.total(0), self._pooled.sum(axis=(0, 1)).tolist()
        if (found := [ladder[1], ladder[1 + len(ladder) // 2]]) != due:
            raise Failure(f"the summaries have {found} failures and successes, and not {due}")
        if (events := pool.standing.scores[selection.EVENTS]) != sum(due):
            raise Failure(f"the scores have had {events:,.0f} events, and not {sum(due):,}")


def as_if_flat(record: dict[str, Any]) -> dict[str, Any]:
    """Give a rate or a mix a flat prior, and undo any fading past its own newest event."""
    for category in record.get("categories", {}).values():
        category["alpha"] = 1 + round(category["alpha"] - category["prior"], 4)
    if record["kind"] != "binary":
        return record
    own, as_of = (datetime.fromisoformat(record[name]) for name in ("time", "as_of"))
    age = max((as_of - own).total_seconds(), 0) * 1000 / HALF_LIFE_MS
    for name, prior in zip(("alpha", "beta"), record["prior"], strict=True):
        evidence = record[name] - prior
        record[name] = 1 + (evidence * 2**age if record["model"] == "rate" else round(evidence, 4))
    return record


def _seen(table: Ints) -> dict[str, Any]:
    """Return the rows that have counted anything, by their numbers as text."""
    return {str(number): row for number, row in enumerate(table) if row.any()}


def _rate(outcomes: Ints) -> dict[str, Any]:
    failures, successes = outcomes
    return {"n": failures + successes, "alpha": 1 + successes, "beta": 1 + failures}
