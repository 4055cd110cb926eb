"""Each level's half-life and strength are chosen by how well they have predicted.

All that the choice rests on is one vector of sums, the *scores*, so shards can add theirs up. It
has the totals named below, then the negative log-likelihood of the keys' all-time counts under each
strength in `FINE`, and then a table of log losses: for each level and rung, of each strength in
`COARSE`, and last of that rung's own choice.
"""

import math

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.numerics.arrays import Floats
from priorflow.estimators.priors.hierarchy import FEWEST_KEYS, Choice, Rules

KEYS, EVENTS, HITS, MISSES, SCORED, LOSS, BASELINE, PREDICTED, OBSERVED = range(9)
FIT = 9
"""The likelihoods of `FINE` begin here."""

FINE: Floats = np.exp2(np.arange(-2.0, 22.0))
COARSE = FINE[::2].copy()

_LOSSES, _COUNT = FIT + len(FINE), len(COARSE)
_FIXED = 1e18  # The model's all-time rate has nothing above it to be shrunk to.
# These were set on the New York flights, the Open Bandit clicks and steady made-up streams.
_FOR_NEVER = 7.0  # nats by which a half-life must beat never; chance gives that once in 1,000
_GRUDGE = 50.0  # the most nats that a rung can fall behind in a shard, so that it can come back
_MEMORY = 1 - 1 / 4096  # what is left of a fading rung's losses after each `settle`
_SPREAD = 2.0  # the standard deviation of log κ before any evidence
_BULK = 0.05  # the share of all trials at which a key's events weigh half in a fading node
_SHARP = 3.0  # the second difference of the costs from which a grid is too coarse for a mean
_HINT = 10.0  # the most nats that the all-time counts say about a key's fading rungs


def blank(rules: Rules) -> Floats:
    return np.zeros(_LOSSES + rules.allowed.size * (_COUNT + 1))


def score(scores: Floats, rules: Rules) -> dict[str, float | None] | None:
    """Return the means of the scored events' totals, or None if there has been no such event."""
    if not (trials := float(scores[SCORED])):
        return None
    loss, baseline, *means = (scores[LOSS:FIT] / trials).tolist()
    predicted, observed = means if rules.binary else (None, None)
    return {"log_loss": loss, "baseline": baseline, "predicted": predicted, "observed": observed}


@kernel
def losses(scores: Floats, rules: Rules) -> Floats:
    """Return the table of log losses, as a view."""
    return scores[_LOSSES:].reshape((len(rules.allowed), rules.allowed.shape[1], _COUNT + 1))


@kernel
def choose(scores: Floats, rules: Rules) -> Choice:
    (levels, rungs), table, fit = rules.allowed.shape, losses(scores, rules), scores[FIT:_LOSSES]
    bulk = max(_BULK * (scores[HITS] + scores[MISSES]), 1.0)
    choice = Choice(np.zeros(levels, np.int64), np.full((levels, rungs), _FIXED), bulk)
    # Before any evidence, a prior is worth five of the rarer outcome.
    rarer = (min(scores[HITS], scores[MISSES]) + 0.5) / (scores[HITS] + scores[MISSES] + 1)
    usual = 5 / rarer if rules.binary else 20.0
    hint = np.minimum(fit[::2] - fit.min(), _HINT)
    for level in range(levels):
        least, is_key = math.inf, level == levels - 1
        for rung in range(rungs):
            if is_key and not rung:
                choice.strengths[level, rung] = _likeliest(fit, FINE, usual)
            elif level or rung:
                own = table[level, rung, :-1] + hint * is_key
                strength = _likeliest(own, COARSE, usual)
                # Faded evidence hardly tells keys apart, but all-time counts show how they differ.
                most = choice.strengths[level, 0] if is_key else _FIXED
                choice.strengths[level, rung] = min(strength, most)
            loss = table[level, rung, -1] + _FOR_NEVER * (rung > 0)
            # With few keys, a prior that forgets would only repeat their own evidence.
            may = rules.allowed[level, rung] and (is_key or not rung or scores[KEYS] >= FEWEST_KEYS)
            if may and loss < least:
                choice.rungs[level], least = rung, loss
    return choice


@kernel
def settle(scores: Floats, rules: Rules) -> None:
    """Let one shard's old losses count for less."""
    table = losses(scores, rules)
    for level in range(len(table)):
        least = math.inf
        for rung in range(table.shape[1]):
            least = min(least, table[level, rung, -1]) if rules.allowed[level, rung] else least
            best = table[level, rung, :-1].min()
            for k in range(_COUNT):
                table[level, rung, k] = (table[level, rung, k] - best) * (_MEMORY if rung else 1.0)
        for rung in range(table.shape[1]):
            table[level, rung, -1] = min(max(table[level, rung, -1] - least, 0.0), _GRUDGE)


@kernel
def _likeliest(losses: Floats, grid: Floats, usual: float) -> float:
    """Return the posterior's geometric mean of κ.

    Where the posterior is sharper than the grid, that is the vertex of a parabola through its peak.
    """
    first, step = math.log(grid[0] / usual), math.log(grid[1] / grid[0])
    costs = losses + 0.5 * ((first + step * np.arange(len(grid))) / _SPREAD) ** 2
    best = int(np.argmin(costs))
    near = min(max(best, 1), len(grid) - 2)
    curvature = costs[near - 1] + costs[near + 1] - 2 * costs[near]
    total = place = 0.0
    for k in range(len(grid)):
        weight = math.exp(-min(costs[k] - costs[best], 50.0))
        total, place = total + weight, place + k * weight
    place /= total
    if curvature > _SHARP and near == best:
        place = best + (costs[best - 1] - costs[best + 1]) / (2 * curvature)
    return grid[0] * math.exp(step * place)  # type: ignore[no-any-return]
