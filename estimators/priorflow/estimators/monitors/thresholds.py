"""These kernels tell when a rate is almost surely past a threshold, and when it is back."""

from typing import Any

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions import keyed
from priorflow.estimators.monitors.rate_drift import log_likelihood_ratio
from priorflow.estimators.numerics.arrays import Floats, Ints, Rows
from priorflow.estimators.numerics.quantile import interval

FIELDS = [("past_line", "i1")]

# The gap between these keeps a rate that sits on the threshold from alerting over and over.
_CROSSED_MASS, _RECOVERED_MASS = 0.998, 0.95  # central intervals
_MIN_LOG_RATIO = float(np.log(1000))  # The prior alone may be past, so the data must be too.


@kernel
def update_rates(
    rows: Rows, sides: Rows, slots: Ints, successes: Ints, trials: Ints, weights: Floats,
    times: Ints, half_life: float, prior: tuple[float, float], threshold: float, above: bool,
) -> Floats:  # fmt: skip
    """Do as `keyed.update_rates`, and return the crossings: event, whether past, and mean.

    The posterior is tested after every event, so a crossing does not depend on how events are
    batched. `sides` has FIELDS for each row, and only a move to the other side is a crossing.
    """
    crossings, size = np.empty((len(slots), 3)), 0
    for i in range(len(slots)):
        row, side = rows[slots[i]], sides[slots[i]]
        keyed.add_outcome(
            row, successes[i], trials[i] if len(trials) else 1, weights[i] if len(weights) else 1.0,
            times[i] if len(times) else keyed.NEVER, half_life,
        )  # fmt: skip
        alpha, beta = prior[0] + row["successes"], prior[1] + max(row["failures"], 0.0)
        if _crossed(row, alpha, beta, threshold, above, side["past_line"] != 0):
            side["past_line"] = side["past_line"] == 0
            crossings[size, 0], crossings[size, 1] = i, side["past_line"]
            crossings[size, 2] = alpha / (alpha + beta)
            size += 1
    return crossings[:size]


@kernel
def _crossed(
    row: Any, alpha: float, beta: float, threshold: float, above: bool, past: bool
) -> bool:
    """Tell whether both the posterior and the data alone are beyond the threshold."""
    upward = above != past
    s, f, sign = row["successes"], max(row["failures"], 0.0), 1.0 if upward else -1.0
    gap = sign * (s * (1 - threshold) - f * threshold)
    # Cheap tests first. χ² is never below the log-likelihood ratio.
    if gap <= 0 or sign * (alpha * (1 - threshold) - beta * threshold) <= 0:
        return False
    needed = 1.0 if past else _MIN_LOG_RATIO
    if (
        gap**2 < needed * (s + f) * threshold * (1 - threshold)
        or log_likelihood_ratio(s, f, threshold, 1 - threshold) < needed
    ):
        return False
    low, high = interval(alpha, beta, _RECOVERED_MASS if past else _CROSSED_MASS)
    return low > threshold if upward else high < threshold
