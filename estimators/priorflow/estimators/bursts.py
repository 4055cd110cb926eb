"""How much more a stream of outcomes varies than independent trials would.

Outcomes are cut into short blocks, and those into long ones. At both sizes, neighbouring blocks
differ by the binomial variance times a dispersion φ, which is 1 for independent trials. A lasting
change shows in one or two such pairs, and bursts in all of them.

Streams that are watched together share a `pool`, from which a young one takes its first guess.
"""

import math
from typing import Any

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.keyed import Floats

SHORT = 128  # trials in a short block, at least
LONG = 8  # short blocks in a long one

# Successes and failures of the open block and of the one before, then faded sums over the pairs
# of their squared difference and of what independence would make it.
_S, _F, _LAST_S, _LAST_F, _SEEN, _DUE = range(6)
FIELDS = [("blocks", "<f4", (12,)), ("short_pairs", "<i2"), ("long_pairs", "<i2"), ("phase", "i1")]
"""A stream's part of the state. `blocks` has six numbers for each of the two sizes."""

POOL = (
    "short_seen", "short_due", "short_pairs", "long_seen", "long_due", "long_pairs", "heaviest",
)  # fmt: skip
HEAVIEST = POOL.index("heaviest")
"""The largest weight. Until blocks show otherwise, such an event is taken for one burst."""

_MEMORY, _POOL_MEMORY = 255, 4096  # pairs
_CAPS = (10.0, 4.0)  # A short or long pair counts for at most this many times the temperature.
# A calm stream has the benefit of the doubt, lower caps, while a change stands out this far.
_CALM, _UNDER_WAY, _LOW_CAPS = 2.5, 12.0, (3.0, 4.0)
# An excess of about √(this / pairs) counts half. A change inflates long pairs before it is found.
_DOUBTS = (16.0, 80.0)
_GUESS = 3.0  # φ before any data
_WOBBLE = 0.02  # and the squared relative spread of the rates of large rows
_GAIN = 3.0  # Bursts have heavier tails than their variance shows.


@kernel
def fill(state: Any, successes: float, failures: float) -> bool:
    """Add outcomes to the open block. Gives whether it is to be closed."""
    blocks = state["blocks"]
    blocks[_S] += successes
    blocks[_F] += failures
    return bool(blocks[_S] + blocks[_F] >= SHORT)


@kernel
def interrupt(state: Any) -> None:
    """Compare no long blocks across a change that raised an alarm, or the next would be missed."""
    for at in range(6 + _S, 6 + _SEEN):
        state["blocks"][at] = 0
    state["phase"] = 0


@kernel
def temperature(state: Any, pool: Floats) -> float:
    """What a log-likelihood ratio must be divided by, to mean as much as for independent trials."""
    blocks = state["blocks"]
    rarer = min(blocks[_LAST_S], blocks[_LAST_F])
    guess = _GUESS * max(pool[HEAVIEST], 1.0) + _WOBBLE * rarer
    guess = _blend(pool[0], pool[1], pool[2], guess)
    pairs = float(state["short_pairs"])
    short = _blend(blocks[_SEEN], blocks[_DUE], pairs, guess)
    guess = max(short, _blend(pool[3], pool[4], pool[5], short))
    long_pairs = float(state["long_pairs"])
    long = _blend(blocks[6 + _SEEN], blocks[6 + _DUE], long_pairs, guess)
    return 1 + _GAIN * max(_excess(short, pairs, _DOUBTS[0]), _excess(long, long_pairs, _DOUBTS[1]))


@kernel
def most_per_outcome(heat: float) -> float:
    """The most evidence, in nats, that one more outcome can be: it may just prolong a burst.

    Bursts of geometric length with dispersion φ go on with a chance of (φ − 1) / (φ + 1).
    """
    return math.log1p(2 * _GAIN / (heat - 1)) if heat > 1 else math.inf


@kernel
def _blend(seen: float, due: float, pairs: float, guess: float) -> float:
    """The guess starts as two pairs and then fades, since it can be wrong by any factor."""
    if due <= 0:
        return guess
    weight = 2 / (1 + (pairs / 8) ** 2)
    return (pairs * seen / due + weight * guess) / (pairs + weight)


@kernel
def _excess(dispersion: float, pairs: float, doubt: float) -> float:
    """φ − 1, shrunk where chance could explain it."""
    excess = max(dispersion - 1, 0.0)
    return excess**5 / (excess**4 + (doubt / (pairs + 12)) ** 2)


@kernel
def close(state: Any, pool: Floats, change: float) -> None:
    """`change` is the χ² of a change that may be under way, and must not pass for a burst."""
    blocks, heat = state["blocks"], temperature(state, pool)
    caps = _LOW_CAPS if heat < _CALM and change > _UNDER_WAY * heat else _CAPS
    blocks[6 + _S] += blocks[_S]
    blocks[6 + _F] += blocks[_F]
    state["phase"] = (state["phase"] + 1) % LONG
    for size in range(1 if state["phase"] else 2):
        at = 6 * size
        s, f = np.float64(blocks[at + _S]), np.float64(blocks[at + _F])
        last_s, last_f = np.float64(blocks[at + _LAST_S]), np.float64(blocks[at + _LAST_F])
        blocks[at + _LAST_S], blocks[at + _LAST_F], blocks[at + _S], blocks[at + _F] = s, f, 0, 0
        n, last_n = s + f, last_s + last_f
        due = (s + last_s) * (f + last_f) / (n + last_n) ** 2
        if not (last_n > 0 and n > 0 and 0 < due < math.inf):
            continue  # Blocks that don't vary say nothing about bursts.
        seen = min((s / n - last_s / last_n) ** 2 / (1 / n + 1 / last_n), caps[size] * heat * due)
        blocks[at + _SEEN] += seen - blocks[at + _SEEN] / _MEMORY
        blocks[at + _DUE] += due - blocks[at + _DUE] / _MEMORY
        pool[3 * size] += seen - pool[3 * size] / _POOL_MEMORY
        pool[3 * size + 1] += due - pool[3 * size + 1] / _POOL_MEMORY
        pool[3 * size + 2] += 1 - pool[3 * size + 2] / _POOL_MEMORY
        if size:
            state["long_pairs"] = min(state["long_pairs"] + 1, _MEMORY)
        else:
            state["short_pairs"] = min(state["short_pairs"] + 1, _MEMORY)
