"""These kernels measure how much more a stream of outcomes varies than independent trials would.

Outcomes are cut into short blocks, and those into long ones. At both sizes, neighbouring blocks
differ by the binomial variance times a dispersion φ, which is 1 for independent trials. A lasting
change shows in one or two such pairs, and bursts in all of them.

Streams that are watched together share a `pool`, from which a young one takes its prior.

The constants were tuned together with those of `rate_drift`, on the same streams.
"""

import math
from typing import Any

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.numerics.arrays import Floats

SHORT = 128  # trials in a short block, at least
LONG = 8  # short blocks in a long one

# Successes and failures of the open block and of the one before, then faded sums over the pairs
# of their squared difference and of what independence would make it.
_S, _F, _LAST_S, _LAST_F, _OBSERVED, _EXPECTED = range(6)
FIELDS = [("blocks", "<f4", (12,)), ("short_pairs", "<i2"), ("long_pairs", "<i2"), ("phase", "i1")]
"""A stream stores these fields. `blocks` has six numbers for each of the two sizes."""

POOL_FIELDS = (
    "short_seen", "short_due", "short_pairs", "long_seen", "long_due", "long_pairs", "heaviest",
)  # fmt: skip
MAX_WEIGHT = POOL_FIELDS.index("heaviest")
"""The pool has the largest weight here. Until blocks show otherwise, it counts as one burst."""

_MEMORY, _POOL_MEMORY = 255, 4096  # pairs
_CAPS = (10.0, 4.0)  # A short or long pair counts for at most this many times the inflation.
# A calm stream has the benefit of the doubt, lower caps, while a change stands out this far.
_CALM, _UNDER_WAY, _LOW_CAPS = 2.5, 12.0, (3.0, 4.0)
# An excess of about √(this / pairs) counts half. A change inflates long pairs before it is found.
_SHRINKAGE = (16.0, 80.0)
_PRIOR_DISPERSION = 3.0  # φ before any data
_PRIOR_RATE_VARIANCE = 0.02  # and the squared relative spread of the rates of large rows
_TAIL_FACTOR = 3.0  # Bursts have heavier tails than their variance shows.


@kernel
def add_to_block(state: Any, successes: float, failures: float) -> bool:
    """Add outcomes to the open block, and tell whether it is to be closed."""
    blocks = state["blocks"]
    blocks[_S] += successes
    blocks[_F] += failures
    return bool(blocks[_S] + blocks[_F] >= SHORT)


@kernel
def drop_long_blocks(state: Any) -> None:
    """Compare no long blocks across a change that raised an alarm, or the next would be missed."""
    for at in range(6 + _S, 6 + _OBSERVED):
        state["blocks"][at] = 0
    state["phase"] = 0


@kernel
def variance_inflation(state: Any, pool: Floats) -> float:
    """Return the divisor that makes a log-likelihood ratio mean what it would without bursts.

    The dispersion is estimated at both sizes of block, each from the stream's own pairs and a prior
    that comes from the pool. The larger excess over 1 sets the result.
    """
    blocks = state["blocks"]
    rarer = min(blocks[_LAST_S], blocks[_LAST_F])
    prior = _PRIOR_DISPERSION * max(pool[MAX_WEIGHT], 1.0) + _PRIOR_RATE_VARIANCE * rarer
    prior = _estimate_dispersion(pool[0], pool[1], pool[2], prior)
    pairs = float(state["short_pairs"])
    short = _estimate_dispersion(blocks[_OBSERVED], blocks[_EXPECTED], pairs, prior)
    prior = max(short, _estimate_dispersion(pool[3], pool[4], pool[5], short))
    long_pairs = float(state["long_pairs"])
    long = _estimate_dispersion(blocks[6 + _OBSERVED], blocks[6 + _EXPECTED], long_pairs, prior)
    return 1 + _TAIL_FACTOR * max(
        _shrunk_excess(short, pairs, _SHRINKAGE[0]), _shrunk_excess(long, long_pairs, _SHRINKAGE[1])
    )


@kernel
def max_evidence_per_outcome(inflation: float) -> float:
    """Return the most evidence, in nats, in one more outcome, which may just prolong a burst.

    Bursts of geometric length with dispersion φ go on with a chance of (φ − 1) / (φ + 1).
    """
    return math.log1p(2 * _TAIL_FACTOR / (inflation - 1)) if inflation > 1 else math.inf


@kernel
def _estimate_dispersion(observed: float, expected: float, pairs: float, prior: float) -> float:
    """Return φ. The prior starts as two pairs and fades, since it can be wrong by any factor."""
    if expected <= 0:
        return prior
    weight = 2 / (1 + (pairs / 8) ** 2)
    return (pairs * observed / expected + weight * prior) / (pairs + weight)


@kernel
def _shrunk_excess(dispersion: float, pairs: float, shrinkage: float) -> float:
    """Return φ − 1, shrunk where chance could explain it."""
    excess = max(dispersion - 1, 0.0)
    return excess**5 / (excess**4 + (shrinkage / (pairs + 12)) ** 2)


@kernel
def close_block(state: Any, pool: Floats, chi_squared: float) -> None:
    """Compare the open block with the one before, and add the pair to the stream and the pool.

    `chi_squared` is that of a change that may be under way, and must not pass for a burst.
    """
    blocks, inflation = state["blocks"], variance_inflation(state, pool)
    caps = _LOW_CAPS if inflation < _CALM and chi_squared > _UNDER_WAY * inflation else _CAPS
    blocks[6 + _S] += blocks[_S]
    blocks[6 + _F] += blocks[_F]
    state["phase"] = (state["phase"] + 1) % LONG
    for size in range(1 if state["phase"] else 2):
        at = 6 * size
        s, f = np.float64(blocks[at + _S]), np.float64(blocks[at + _F])
        last_s, last_f = np.float64(blocks[at + _LAST_S]), np.float64(blocks[at + _LAST_F])
        blocks[at + _LAST_S], blocks[at + _LAST_F], blocks[at + _S], blocks[at + _F] = s, f, 0, 0
        n, last_n = s + f, last_s + last_f
        expected = (s + last_s) * (f + last_f) / (n + last_n) ** 2
        if not (last_n > 0 and n > 0 and 0 < expected < math.inf):
            continue  # Blocks that don't vary say nothing about bursts.
        observed = min(
            (s / n - last_s / last_n) ** 2 / (1 / n + 1 / last_n), caps[size] * inflation * expected
        )
        blocks[at + _OBSERVED] += observed - blocks[at + _OBSERVED] / _MEMORY
        blocks[at + _EXPECTED] += expected - blocks[at + _EXPECTED] / _MEMORY
        pool[3 * size] += observed - pool[3 * size] / _POOL_MEMORY
        pool[3 * size + 1] += expected - pool[3 * size + 1] / _POOL_MEMORY
        pool[3 * size + 2] += 1 - pool[3 * size + 2] / _POOL_MEMORY
        if size:
            state["long_pairs"] = min(state["long_pairs"] + 1, _MEMORY)
        else:
            state["short_pairs"] = min(state["short_pairs"] + 1, _MEMORY)
