"""A ranking tells roughly where each of a model's rates stands now, at some nanoseconds for each.

Each key's prior and fading move with no event of its own, so no order can be kept. To compute a
million records again would take seconds. This takes the prior once for each parent, and the ends of
intervals from a table.
"""

import math
from functools import cache
from typing import Any, cast

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions import formulas
from priorflow.estimators.numerics.quantile import interval
from priorflow.estimators.priors import hierarchy
from priorflow.stream.columns import Array, Floats, Ints, grown
from priorflow.stream.columns.index import Index
from priorflow.stream.columns.texts import Texts
from priorflow.stream.live.present import Present
from priorflow.stream.models import Model
from priorflow.stream.models.priors import evidence
from priorflow.stream.models.priors.pool import Pool
from priorflow.stream.models.priors.rates import RatePrior
from priorflow.stream.records import render

_ROW = np.dtype(
    [(name, "<f8") for name in ("hits", "misses", "time")] + [("earlier", "<f4"), ("parent", "<i4")]
)
"""`parent` counts from 1, and is 0 for a record that goes out as it was published."""

_SIDES = {"lower": -1, "probability": 0, "upper": 1}
_LEAST, _STEP, _STEPS = -8.0, 0.125, 256  # The table's rows and columns go by log α and log β.
_LARGEST = 700.0  # log-odds


class Ranking:
    """This keeps each slot's evidence, as it was published."""

    def __init__(self, model: Model, prior: RatePrior) -> None:
        self._model, self._prior = model, prior
        self._rows, self._parents = np.zeros(0, _ROW), Index()
        _log_odds(self._rows, np.zeros(0), np.zeros((0, 0)), 0.0, 1.0, False, False, 0, _table(1))

    def put(self, slots: Ints, records: list[Any], size: int) -> None:
        """Take what `Model.recall` made of these slots' records. There are `size` slots."""
        self._rows = grown(self._rows, size)
        self._rows["parent"][slots] = 0
        slots = slots[np.array([each is not None for each in records], np.bool_)]
        if not (records := [each for each in records if each is not None]):
            return
        rows, given = (
            np.ones(len(slots), _ROW),
            [(r.alpha, r.beta, *r.prior, r.ml) for r in records],
        )
        rows["hits"], rows["misses"], rows["earlier"] = evidence.of_rates(np.array(given, float)).T
        if self._prior.rules.carries:
            discounts = np.array([each.discount for each in records])
            rows["hits"] /= discounts
            rows["misses"] /= discounts
        if self._model.settings.half_life:
            rows["time"] = [max(render.micros(r.time), render.micros(r.as_of)) for r in records]
        keys = (each.key for each in (records if self._model.parents else records[:1]))
        rows["parent"] += self._parents.add(Texts.of(list(map(self._model.sibling, keys))))
        self._rows[slots] = rows

    def renumber(self, live: Ints) -> None:
        """Keep only the `live` slots, and their parents."""
        self._rows, old, self._parents = self._rows[live], self._parents, Index()
        parents = self._rows["parent"]
        parents[parents > 0] = 1 + self._parents.add(old.texts.take(parents[parents > 0] - 1))

    def values(self, present: Present, figure: str, published: Floats) -> Floats:
        """Return about the log-odds of a figure for each slot, given those that were published."""
        pool = cast(Pool, present.pool)
        priors = self._prior.estimates(pool, self._prior.blank(self._parents.texts))
        learned = bool(np.any(priors[:, :2] != self._prior.flat))
        carries = learned and pool.rules.carries and bool(pool.standing.choice.rungs[:-1].any())
        half_life = 1e6 * (present.description["half_lives"][-1] or math.inf)
        return _log_odds(
            self._rows, published, priors, float(present.as_of), half_life, learned, carries,
            _SIDES[figure], _table(_STEPS if _SIDES[figure] else 1),
        )  # fmt: skip


@cache
def _table(steps: int) -> Floats:
    return _lower_ends(steps)


@kernel
def _lower_ends(steps: int) -> Floats:
    """Return the log-odds of the intervals' lower ends, less those of their means."""
    table = np.empty((steps, steps))
    for row in range(steps):
        for column in range(steps):
            alpha, beta = math.exp(_LEAST + _STEP * row), math.exp(_LEAST + _STEP * column)
            table[row, column] = _logit(interval(alpha, beta, 0.95)[0]) - _STEP * (row - column)
    return table


@kernel
def _log_odds(
    rows: Array, published: Floats, priors: Floats, as_of: float, half_life: float, learned: bool,
    carries: bool, side: int, table: Floats,
) -> Floats:  # fmt: skip
    out = np.empty(len(published))
    for i in range(len(out)):
        row = rows[i]
        if not row["parent"]:
            out[i] = _logit(published[i])
            continue
        a, b = priors[row["parent"] - 1, 0], priors[row["parent"] - 1, 1]
        hits, misses, mean = row["hits"], row["misses"], a / (a + b)
        doubt = 0.0
        if half_life != math.inf:
            left = formulas.decay(max(as_of - row["time"], 0.0), half_life)
            hits, misses = hits * left, misses * left
        if carries:
            discount = priors[row["parent"] - 1, hierarchy.DISCOUNT]
            a, b, doubt = a / discount, b / discount, (1 - discount) / (a + b)
            hits, misses = hierarchy.moved(hits, misses, mean, min(row["earlier"], 1 - 1e-7))
        if learned:
            strength = hierarchy.giving_way(a + b, mean, hits, misses)
            a, b = strength * mean, strength * (1 - mean)
        if not side:
            out[i] = math.log((a + hits) / (b + misses))
            continue
        discount = 1 / (1 + (a + b + hits + misses) * doubt)
        x, y = math.log(discount * (a + hits)), math.log(discount * (b + misses))
        out[i] = x - y
        # The upper end of a rate is one less the lower end of its opposite.
        x, y = (_place(x), _place(y)) if side < 0 else (_place(y), _place(x))
        j, k = int(x), int(y)
        near = table[j, k] + (y - k) * (table[j, k + 1] - table[j, k])
        far = table[j + 1, k] + (y - k) * (table[j + 1, k + 1] - table[j + 1, k])
        out[i] -= side * (near + (x - j) * (far - near))
    return out


@kernel
def _place(log: float) -> float:
    place = (log - _LEAST) / _STEP
    return min(place, _STEPS - 1.001) if place > 0 else 0.0


@kernel
def _logit(rate: float) -> float:
    if not 0 < rate < 1:
        return _LARGEST if rate > 0 else -_LARGEST
    return max(math.log(rate / (1 - rate)), -_LARGEST)
