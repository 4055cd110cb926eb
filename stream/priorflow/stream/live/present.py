"""A model's present is its newest prior and its time, under which a reader gives every record."""

import math
from datetime import datetime
from functools import cached_property
from typing import Any, cast

import msgspec
import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions import keyed
from priorflow.estimators.priors import hierarchy
from priorflow.estimators.priors.hierarchy import Choice, Rules, Tree
from priorflow.estimators.priors.pooling import pooled_prior
from priorflow.stream.columns import Floats
from priorflow.stream.columns.texts import Texts
from priorflow.stream.live.parameters import PlainKey
from priorflow.stream.models import Model
from priorflow.stream.models.model import NO_KEY
from priorflow.stream.models.priors import evidence, trees
from priorflow.stream.models.priors.pool import Pool
from priorflow.stream.models.priors.rates import ArmPrior, RatePrior
from priorflow.stream.records import render

_CACHED_BYTES = 16 << 20
_ENTRY_BYTES = 2000  # about what a tree takes, and more than a dict's entry does
# Two presents that are near a third differ by 1% in their priors, and a thousandth of a half-life.
_NEAR_PRIOR, _NEAR_TIME = 0.005, 0.0005


class Present:
    """A present brings one model's records up to a pool, which nobody may change afterwards.

    So any number of threads may ask with no lock, and answers can be kept. With no pool, or one
    that has heard from no worker, records stay as they were published.

    `Model.refreshed` works on columns, and takes about as long for one record as for fifty. For one
    record there are shorter ways to the same answer: a binary key takes one kernel, an unseen key
    is like the others of its parent, and the rest are remembered.
    """

    def __init__(self, model: Model, pool: Pool | None = None) -> None:
        self.model, self.pool = model, pool if pool and pool.heard.any() else None
        self.moves = bool(self.pool and model.prior and model.prior.moves)
        """Whether more than `as_of` can differ from what was published."""
        self.as_of = self.pool.standing.as_of if self.pool else keyed.NEVER
        self._stamp: datetime | None = msgspec.json.decode(
            render.time(self.as_of), type=datetime | None
        )
        self._kept: dict[Any, Any] = {}
        self._kept_bytes = 0

    @cached_property
    def description(self) -> dict[str, Any]:
        return self.model.describe(self.pool)

    def records(self, published: Texts) -> Texts:
        return self.model.refreshed(published, self.pool)

    def record(self, published: bytes) -> bytes:
        if not self.pool:
            return published
        if self.moves and type(self.model.prior) is not RatePrior:
            return self._kept.get(published) or self._refresh(published, published)
        if not (record := self.model.recall(published)):
            return published
        faded = render.micros(record.as_of)
        if self.moves:
            self._move_rate(self.pool, record, max(faded, render.micros(record.time)))
        if faded < self.as_of:
            record.as_of = self._stamp
        return msgspec.json.encode(record)

    def unseen(self, key: PlainKey, encoded: bytes) -> bytes:
        """Return the record of a key that has none. It is also given as JSON."""
        sibling = self.model.sibling(key)
        if not (found := self._kept.get(("unseen", sibling))):
            blank = self.model.blank_record.replace(NO_KEY, sibling, 1)
            found = self._refresh(("unseen", sibling), blank)
        return found.replace(b'"key":' + sibling, b'"key":' + encoded, 1)

    def is_near(self, other: Present) -> bool:
        """Tell whether a bandit's shares under another present would do for this one."""
        if not (self.moves and other.moves):
            return self.moves == other.moves
        return self._is_near(other.as_of, self.description["prior"], other.description["prior"])

    def for_choosing(self, published: bytes) -> bytes:
        """Return a bandit's record, and leave it as it is if it was published under a near present.

        The keys that are chosen for most are those that have just been published.
        """
        prior = self.model.prior
        if not (self.moves and (record := self.model.recall(published))):
            return published
        if isinstance(prior, ArmPrior):
            due = (a, b) = record.prior
            if self.model.settings.pooled:
                hits = np.array([max(arm.alpha - a, 0.0) for arm in record.arms.values()])
                misses = np.array([max(arm.beta - b, 0.0) for arm in record.arms.values()])
                due = pooled_prior(hits, misses, self._usual)
            if self._is_near(min(render.micros(record.as_of), self.as_of), due, record.prior):
                return published
        return self.record(published)

    @cached_property
    def _usual(self) -> tuple[float, float]:
        assert self.pool and isinstance(self.model.prior, ArmPrior)
        return self.model.prior.usual(self.pool)

    def _is_near(self, as_of: int, prior: Any, other: Any) -> bool:
        pairs = zip(prior, other, strict=True)
        recent = abs(self.as_of - as_of) <= _NEAR_TIME * self.model.settings.half_life_micros
        return recent and all(math.isclose(*pair, rel_tol=_NEAR_PRIOR) for pair in pairs)

    def _move_rate(self, pool: Pool, record: Any, time: int) -> None:
        sibling, (_, choice, as_of) = self.model.sibling(record.key), pool.standing
        if not (tree := self._kept.get(("tree", sibling))):
            prior = cast(RatePrior, self.model.prior)
            tree = trees.grow(pool, prior.blank(Texts.of([sibling])), self.model.parents)[0]
            self._keep(("tree", sibling), tree, 0)
        discount = record.discount if pool.rules.carries else 1.0
        (
            a, b, discount, record.alpha, record.beta, record.probability, record.variance,
            record.predictive_variance, low, high, record.ml, record.map,
        ) = _moved(
            tree, pool.rules, choice, pool.standing.keys, float(as_of), float(time), record.alpha,
            record.beta, record.prior, math.nan if record.ml is None else record.ml, discount,
        ).tolist()  # fmt: skip
        record.prior, record.interval = (a, b), (low, high)
        if pool.rules.carries:
            record.discount = discount

    def _refresh(self, name: Any, published: bytes) -> bytes:
        record = self.records(Texts.of([published]))[0]
        self._keep(name, record, len(published) + len(record))
        return record

    def _keep(self, name: Any, value: Any, size: int) -> None:
        self._kept_bytes += size + _ENTRY_BYTES
        if self._kept_bytes > _CACHED_BYTES:
            self._kept, self._kept_bytes = {}, 0
        self._kept[name] = value


@kernel
def _moved(
    tree: Tree, rules: Rules, choice: Choice, keys: float, as_of: float, time: float,
    alpha: float, beta: float, prior: tuple[float, float], ml: float, discount: float,
) -> Floats:  # fmt: skip
    """Put a rate in the tree's only leaf. Return its prior, discount and `keyed.FIELDS`."""
    hits, misses, earlier = evidence.of_rate(alpha, beta, prior[0], prior[1], ml)
    hits, misses = hits / discount, misses / discount
    own, leaf, rungs = tree.own.copy(), tree.paths[0, 0, -1], tree.own.shape[1] // 2
    own[leaf, 0], own[leaf, 1 : 1 + rungs], own[leaf, 1 + rungs :] = time, misses, hits
    [found] = hierarchy.estimate(
        Tree(own, tree.others, tree.paths, tree.bounds, tree.flat, tree.known),
        np.full(1, max(time, as_of)), rules, choice, keys, np.full(1, earlier),
    )  # fmt: skip
    summary = keyed.summarise_rates(found[2:3], found[3:4], found[0:1], found[1:2])
    return np.concatenate((found[:2], found[4:], summary[0]))
