"""These are the shared formulas for one number at a time, with no compiled code to load or call."""

import math

from priorflow.estimators.compiled import plain
from priorflow.estimators.distributions import formulas
from priorflow.estimators.numerics import logodds

mean = plain(formulas.mean)
variance = plain(formulas.variance)
predictive_variance = plain(formulas.predictive_variance)
excess = plain(formulas.excess)
decay = plain(formulas.decay)
rate = plain(logodds.rate)
log_gamma_peak = plain(logodds.log_gamma_peak)
_share = plain(formulas.share)


def share(part: float, whole: float) -> float | None:
    """Return `part / whole`, or None where `formulas.share` gives NaN."""
    result = _share(part, whole)
    return None if math.isnan(result) else result
