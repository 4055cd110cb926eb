"""The evidence in a published record is its posterior less its prior, but for rounding."""

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.stream.columns import Floats, Ints

_ROUNDING = 2.0**-52
_FAINT = 1e-6  # of the posterior, below which the difference has lost too many digits
_EDGE = 1e-12


@kernel
def of_rate(alpha: float, beta: float, a: float, b: float, ml: float) -> tuple[float, float, float]:
    """Return a rate's successes and failures, and the mean of its prior Beta(a, b).

    Evidence that has all but faded keeps its proportions from `ml`, which is NaN for none.

    >>> of_rate(0.1 + 3, 0.7 + 4, 0.1, 0.7, 3 / 7)[:2]
    (3.0, 4.0)
    """
    hits, misses = _less(alpha, a), _less(beta, b)
    if hits + misses < _FAINT * (alpha + beta) and ml >= 0:
        total = max(hits + misses, _ROUNDING**2 * min(a, b))
        hits, misses = ml * total, (1 - ml) * total
    return hits, misses, min(max(a / (a + b), _EDGE), 1 - _EDGE)


@kernel
def of_rates(rows: Floats) -> Floats:
    """Return a row of what `of_rate` returns for each row of what it takes."""
    out = np.empty((len(rows), 3))
    for i in range(len(rows)):
        out[i, 0], out[i, 1], out[i, 2] = of_rate(
            rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3], rows[i, 4]
        )
    return out


@kernel
def of_mixes(rows: Floats, owners: Ints, keys: int) -> Floats:
    """Return each category's evidence, from its row of `alpha`, `prior` and `ml`, and its key."""
    hits, totals, sizes = np.empty(len(rows)), np.zeros(keys), np.zeros(keys)
    for i in range(len(rows)):
        hits[i] = _less(rows[i, 0], rows[i, 1])
        totals[owners[i]] += hits[i]
        sizes[owners[i]] += rows[i, 0]
    for i in range(len(rows)):
        total, size = totals[owners[i]], sizes[owners[i]]
        if total < _FAINT * size and rows[i, 2] >= 0:
            hits[i] = rows[i, 2] * max(total, _ROUNDING**2 * size)
    return hits


@kernel
def _less(posterior: float, prior: float) -> float:
    """Subtract, so that a whole count comes back whole. Keys with equal counts then tie."""
    found = max(posterior - prior, 0.0)
    whole = np.rint(found)
    return whole if prior + whole == posterior else found
