"""These kernels update many posteriors at once, with a row for each key and columns of events.

Rows hold evidence and no prior, so fading never touches the prior and a new prior applies to old
evidence. Evidence stands as of the row's `time`. A late event is faded on arrival, so that every
order of the same events gives the same posterior.

An optional column (`trials`, `weights`, `times`) is empty where it is not used.
"""

import math
from typing import Any

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions import formulas
from priorflow.estimators.numerics.arrays import Floats, Ints, Rows
from priorflow.estimators.numerics.quantile import interval

NEVER = -(2**62)
"""A row has this time until it sees a dated event."""

RATE = np.dtype([("n", "<i8"), ("time", "<i8"), ("successes", "<f8"), ("failures", "<f8")])
MIX = np.dtype([("n", "<i8"), ("time", "<i8"), ("unseen", "<f8")])
CATEGORY = np.dtype([("time", "<i8"), ("evidence", "<f8")])

FIELDS = (
    "alpha", "beta", "probability", "variance", "predictive_variance", "low", "high", "ml", "map",
)  # fmt: skip
"""A summary has these columns. For a category, `beta` is the sum over the other categories."""

_WIDTH = len(FIELDS)
_MAX_COUNT = 2**62  # n stops here, short of overflow


@kernel
def advance(row: Any, time: int, half_life: float) -> tuple[float, float]:
    """Move a row up to `time`. Return the weights of its old evidence and of an event at `time`."""
    age = time - row["time"]
    fresh = row["time"] == NEVER
    row["time"] = max(row["time"], time)
    if fresh or age == 0 or half_life == math.inf:
        return 1.0, 1.0
    factor = formulas.decay(abs(age), half_life)
    return (factor, 1.0) if age > 0 else (1.0, factor)


@kernel
def update_rates(
    rows: Rows, slots: Ints, successes: Ints, trials: Ints, weights: Floats, times: Ints,
    half_life: float,
) -> None:  # fmt: skip
    """Add event `i` to `rows[slots[i]]`, which are of the type RATE."""
    for i in range(len(slots)):
        add_outcome(
            rows[slots[i]], successes[i], trials[i] if len(trials) else 1,
            weights[i] if len(weights) else 1.0, times[i] if len(times) else NEVER, half_life,
        )  # fmt: skip


@kernel
def add_outcome(
    row: Any, successes: int, trials: int, weight: float, time: int, half_life: float
) -> None:
    """Fade a RATE row and add one event to it. An event with no time has NEVER."""
    old, new = advance(row, time, half_life) if time != NEVER else (1.0, 1.0)
    new *= weight
    row["n"] = min(row["n"] + trials, _MAX_COUNT)
    row["successes"] = row["successes"] * old + successes * new
    row["failures"] = row["failures"] * old + (trials - successes) * new


@kernel
def update_mixes(
    rows: Rows, slots: Ints, categories: Rows, cells: Ints, weights: Floats, times: Ints,
    half_life: float,
) -> None:  # fmt: skip
    """Add event `i` to `rows[slots[i]]` and `categories[cells[i]]`; to `unseen` for a cell below 0.

    A category keeps a time of its own, so that an event costs the same however many there are.
    """
    for i in range(len(slots)):
        row = rows[slots[i]]
        weight = weights[i] if len(weights) else 1.0
        old, new = advance(row, times[i], half_life) if len(times) else (1.0, 1.0)
        row["n"] += 1
        row["unseen"] = row["unseen"] * old + (weight * new if cells[i] < 0 else 0.0)
        if cells[i] >= 0:
            category = categories[cells[i]]
            old, new = advance(category, times[i], half_life) if len(times) else (1.0, 1.0)
            category["evidence"] = category["evidence"] * old + weight * new


@kernel
def fade_categories(categories: Rows, cells: Ints, times: Ints, half_life: float) -> None:
    """Bring categories up to their keys' times."""
    for i in range(len(cells)):
        category = categories[cells[i]]
        category["evidence"] *= advance(category, times[i], half_life)[0]


@kernel
def summarise_rates(successes: Floats, failures: Floats, alpha: Floats, beta: Floats) -> Floats:
    """Return a row of FIELDS for each rate, under its prior Beta(alpha, beta)."""
    out = np.empty((len(successes), _WIDTH))
    for i in range(len(out)):
        a, b = alpha[i] + successes[i], beta[i] + failures[i]
        excess = formulas.excess(a) + formulas.excess(b)
        _summarise(out, i, a, b, successes[i], successes[i] + failures[i], excess)
    return out


@kernel
def summarise_mixes(evidence: Floats, prior: Floats, bounds: Ints) -> Floats:
    """Return a row of FIELDS for each category. Mix `k` has those from `bounds[k]` to the next."""
    out, rests = np.empty((len(evidence), _WIDTH)), np.empty(len(evidence))
    for k in range(len(bounds) - 1):
        # The rest is summed from both sides: total − alpha would cancel where one dominates.
        before = after = seen = excess = 0.0
        for i in range(bounds[k], bounds[k + 1]):
            rests[i] = before
            before += prior[i] + evidence[i]
            seen += evidence[i]
            excess += formulas.excess(prior[i] + evidence[i])
        for i in range(bounds[k + 1] - 1, bounds[k] - 1, -1):
            _summarise(out, i, prior[i] + evidence[i], rests[i] + after, evidence[i], seen, excess)
            after += prior[i] + evidence[i]
    return out


@kernel
def _summarise(
    out: Floats, i: int, alpha: float, rest: float, evidence: float, seen: float, excess: float
) -> None:
    out[i, 0], out[i, 1] = alpha, rest
    out[i, 2] = formulas.mean(alpha, rest)
    out[i, 3] = formulas.variance(alpha, rest)
    out[i, 4] = formulas.predictive_variance(alpha, rest)
    out[i, 5], out[i, 6] = interval(alpha, rest, 0.95)
    out[i, 7] = formulas.share(evidence, seen)
    out[i, 8] = formulas.share(formulas.excess(alpha), excess)
