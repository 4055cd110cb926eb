"""These kernels measure how much more a stream of outcomes varies than independent trials would.

*Bursts.* Outcomes are cut into short blocks, and those into long ones. At both sizes, neighbouring
blocks differ by the binomial variance times a dispersion φ, which is 1 for independent trials. A
lasting change shows in one or two such pairs, and bursts in all of them. No pair reaches across the
start or the end of an incident.

*Wander.* A busy stream's blocks are over in seconds, so its neighbouring hours are compared too.

Streams that are watched together share a `pool`, from which a young one takes its prior. The pool
also has their *caution*, which multiplies all this excess variance. It rises with each incident and
falls as trials pass, so that noisy streams spend their budget of alarms and no more. Streams with
no excess are not touched by it, however many incidents they have.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.numerics.arrays import Floats

SHORT = 128  # trials in a short block, at least
LONG = 8  # short blocks in a long one

# Successes and failures of the open block and of the one before, then faded sums over the pairs
# of their squared difference and of what independence would make it.
_S, _F, _LAST_S, _LAST_F, _OBSERVED, _EXPECTED = range(6)
FIELDS = [
    ("blocks", "<f4", (12,)),  # six numbers for each of the two sizes
    ("short_pairs", "<i2"),
    ("long_pairs", "<i2"),
    ("phase", "i1"),
    ("waiting", "<f4", (4,)),  # the newest pair of each size
    ("last_hour", "<f4", (2,)),
    ("wander", "<f4", (2,)),  # faded sums of the excess χ² of pairs of hours, and of its weight
]

POOL_FIELDS = (
    "short_seen", "short_due", "short_pairs", "long_seen", "long_due", "long_pairs", "heaviest",
    "log_caution", "rested",
)  # fmt: skip
MAX_WEIGHT, _LOG_CAUTION, _RESTED = 6, 7, 8
"""The pool has the largest weight here. Until blocks show otherwise, it counts as one burst."""

_MEMORY, _POOL_MEMORY = 255, 4096  # pairs
_CAPS = (10.0, 4.0)  # A short or long pair counts for at most this many times the inflation.
# An excess of about √(this / pairs) counts half. A change inflates long pairs before it is found.
_SHRINKAGE = (22.0, 80.0)
_PRIOR_DISPERSION = 3.0  # φ before any data
_PRIOR_RATE_VARIANCE = 0.02  # and the squared relative spread of the rates of large rows
_UNDER_WAY, _PATIENCE = 0.6, 3
_TAIL_FACTOR = 3.3  # Bursts have heavier tails than their variance shows, at one in a million.
_YOUTH = 32  # pairs
_HOUR_CAP, _HOUR_MEMORY = 9.0, 168
_CAUTION_STEP, _CAUTION_RANGE = 0.35, (-3.0, 0.7)
_SPENT = 0.9  # of the budget
_REST = 0.02  # of a run length. Incidents that are closer have one cause, and count once.


class Noise(NamedTuple):
    """A stream's variance beyond the binomial."""

    bursts: float
    """The variance of any count is this many times more."""
    wander: float
    """The variance of the log odds themselves."""
    season_evidence: float
    """The inverse variance of the expected log odds, or 0 where no season is known."""
    tail: float


@kernel
def inflation(noise: Noise, variance: float) -> float:
    """Return the divisor for the log-likelihood ratio of counts with this binomial variance."""
    learned = min(variance / noise.season_evidence, 1.0) if noise.season_evidence else 0.0
    return (1 + noise.bursts) * (1 + 0.7 * learned) + variance * noise.wander


@kernel
def noise_of(
    stream: Any, pool: Floats, run_length: float, comparisons: float, doubt: float
) -> Noise:
    """Return a stream's noise. `doubt` is the variance of its log odds that no data have shown."""
    caution, wander = math.exp(pool[_LOG_CAUTION]), stream["wander"]
    tail = _TAIL_FACTOR * min(math.log(run_length) / math.log(1e6), 1.0) ** 2 * caution
    # Among several young streams, one is likely to have shown too little of its bursts.
    unseen = math.log(comparisons) * (_YOUTH / (stream["short_pairs"] + _YOUTH)) ** 4 / 2
    shown = max(wander[0] / wander[1], 0.0) if wander[1] > 0 else 0.0
    return Noise(
        tail * (_excess(stream, pool) + unseen),
        caution * (shown + doubt),
        float(stream["season_evidence"]),
        tail,
    )


@kernel
def max_evidence_per_outcome(noise: Noise) -> float:
    """Return the most evidence, in nats, in one more outcome, which may just prolong a burst.

    Bursts of geometric length with dispersion φ go on with a chance of (φ − 1) / (φ + 1).
    """
    tail = math.sqrt(noise.tail * max(noise.tail, _TAIL_FACTOR))
    return math.log1p(2 * tail / noise.bursts) if noise.bursts else math.inf


@kernel
def relax(pool: Floats, run_lengths: float) -> None:
    """Lower the caution, as so many run lengths have passed."""
    pool[_RESTED] += run_lengths
    pool[_LOG_CAUTION] = max(pool[_LOG_CAUTION] - _CAUTION_STEP * run_lengths, _CAUTION_RANGE[0])


@kernel
def alarmed(pool: Floats) -> None:
    """Raise the caution, as an incident has opened."""
    step = _CAUTION_STEP / _SPENT * min(pool[_RESTED] / _REST, 1.0)
    pool[_LOG_CAUTION], pool[_RESTED] = min(pool[_LOG_CAUTION] + step, _CAUTION_RANGE[1]), 0.0


@kernel
def add_to_block(stream: Any, successes: float, failures: float, score: float) -> bool:
    """Add outcomes to the open block, and tell whether it is to be closed.

    It stays open for longer while a change has a high `score`, so that the change is found first.
    """
    blocks = stream["blocks"]
    blocks[_S] += successes
    blocks[_F] += failures
    return bool(blocks[_S] + blocks[_F] >= SHORT * (_PATIENCE if score >= _UNDER_WAY else 1))


@kernel
def drop_blocks(stream: Any) -> None:
    """Compare nothing across a change, or the next would be missed."""
    for at in range(_OBSERVED):
        stream["blocks"][at] = stream["blocks"][6 + at] = 0
    stream["waiting"][:] = 0
    stream["phase"] = stream["last_hour"][0] = stream["last_hour"][1] = 0


@kernel
def compare_hours(stream: Any, s: float, f: float) -> None:
    """Compare an hour's adjusted counts with those of the hour before."""
    last, wander = stream["last_hour"], stream["wander"]
    last_s, last_f, last[0], last[1] = np.float64(last[0]), np.float64(last[1]), s, f
    observed, expected = _differ(s, f, last_s, last_f)
    if min(s + f, last_s + last_f) >= 2 * SHORT * LONG and expected > 0:
        bursts = long_dispersion(stream)
        weight = 2 * expected / (1 / (s + f) + 1 / (last_s + last_f))
        usual = bursts + (weight * max(wander[0], 0.0) / wander[1] if wander[1] > 0 else 0.0)
        excess = min(observed / expected, _HOUR_CAP * usual) - bursts
        wander[0] += excess - wander[0] / _HOUR_MEMORY
        wander[1] += weight - wander[1] / _HOUR_MEMORY


@kernel
def long_dispersion(stream: Any) -> float:
    """Return φ as the stream's own long blocks have shown it."""
    blocks = stream["blocks"]
    return float(max(blocks[6 + _OBSERVED] / max(blocks[6 + _EXPECTED], 1e-30), 1.0))


@kernel
def _differ(s: float, f: float, last_s: float, last_f: float) -> tuple[float, float]:
    """Return the scaled squared difference of two rates, and what independence would make it."""
    n, last_n = s + f, last_s + last_f
    if not (n > 0 and last_n > 0):
        return 0.0, 0.0
    expected = (s + last_s) * (f + last_f) / (n + last_n) ** 2
    return (s / n - last_s / last_n) ** 2 / (1 / n + 1 / last_n), expected


@kernel
def _excess(stream: Any, pool: Floats) -> float:
    """Return φ − 1.

    The dispersion is estimated at both sizes of block, each from the stream's own pairs and a prior
    that comes from the pool. The larger excess over 1 is the result.
    """
    blocks = stream["blocks"]
    rarer = min(blocks[_LAST_S], blocks[_LAST_F])
    prior = _PRIOR_DISPERSION * max(pool[MAX_WEIGHT], 1.0) + _PRIOR_RATE_VARIANCE * rarer
    prior = _estimate_dispersion(pool[0], pool[1], pool[2], prior)
    pairs = float(stream["short_pairs"])
    short = _estimate_dispersion(blocks[_OBSERVED], blocks[_EXPECTED], pairs, prior)
    prior = max(short, _estimate_dispersion(pool[3], pool[4], pool[5], short))
    long_pairs = float(stream["long_pairs"])
    long = _estimate_dispersion(blocks[6 + _OBSERVED], blocks[6 + _EXPECTED], long_pairs, prior)
    return max(
        _shrunk_excess(short, pairs, _SHRINKAGE[0]), _shrunk_excess(long, long_pairs, _SHRINKAGE[1])
    )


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
    return excess**5 / (excess**4 + (shrinkage / (pairs + 6)) ** 2)


@kernel
def close_block(stream: Any, pool: Floats) -> None:
    """Compare the open block with the one before.

    The pair counts only once the next block has closed too. If it holds the start of a change, that
    is found meanwhile, and does not pass for a burst.
    """
    blocks, waiting = stream["blocks"], stream["waiting"]
    inflated = 1 + _TAIL_FACTOR * _excess(stream, pool)
    blocks[6 + _S] += blocks[_S]
    blocks[6 + _F] += blocks[_F]
    stream["phase"] = (stream["phase"] + 1) % LONG
    for size in range(1 if stream["phase"] else 2):
        at = 6 * size
        s, f = np.float64(blocks[at + _S]), np.float64(blocks[at + _F])
        last_s, last_f = np.float64(blocks[at + _LAST_S]), np.float64(blocks[at + _LAST_F])
        blocks[at + _LAST_S], blocks[at + _LAST_F], blocks[at + _S], blocks[at + _F] = s, f, 0, 0
        observed, expected = float(waiting[2 * size]), float(waiting[2 * size + 1])
        _add_pair(stream, pool, size, min(observed, _CAPS[size] * inflated * expected), expected)
        waiting[2 * size], waiting[2 * size + 1] = _differ(s, f, last_s, last_f)


@kernel
def add_burst(stream: Any, pool: Floats, s: float, f: float, p: float) -> None:
    """Count outcomes that stood out from the rate `p`, as the two pairs at their edges would."""
    inflated = 1 + _TAIL_FACTOR * _excess(stream, pool)
    for size in range(2):
        n = max(s + f, SHORT * LONG**size)
        mean = p + (s - p * (s + f)) / n / 2
        observed, expected = (s - p * (s + f)) ** 2 / n / 2, mean * (1 - mean)
        for _ in range(2):
            _add_pair(
                stream, pool, size, min(observed, _CAPS[size] * inflated * expected), expected
            )


@kernel
def _add_pair(stream: Any, pool: Floats, size: int, observed: float, expected: float) -> None:
    if not 0 < expected < math.inf:
        return  # Blocks that don't vary say nothing about bursts.
    blocks, at = stream["blocks"], 6 * size
    blocks[at + _OBSERVED] += observed - blocks[at + _OBSERVED] / _MEMORY
    blocks[at + _EXPECTED] += expected - blocks[at + _EXPECTED] / _MEMORY
    pool[3 * size] += observed - pool[3 * size] / _POOL_MEMORY
    pool[3 * size + 1] += expected - pool[3 * size + 1] / _POOL_MEMORY
    pool[3 * size + 2] += 1 - pool[3 * size + 2] / _POOL_MEMORY
    if size:
        stream["long_pairs"] = min(stream["long_pairs"] + 1, _MEMORY)
    else:
        stream["short_pairs"] = min(stream["short_pairs"] + 1, _MEMORY)
