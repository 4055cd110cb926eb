"""These frequentist estimates of a mean and a variance assume no model and no prior."""

from priorflow.estimators import columns
from priorflow.estimators.numerics.arrays import Floats


def sample_mean(values: columns.Column) -> float:
    """Return Σ xᵢ / N. Of yes-or-no outcomes, this is the maximum-likelihood rate.

    >>> sample_mean([1, 0, 0, 0])
    0.25
    """
    return float(_sample(values, at_least=1).mean())


def sample_variance(values: columns.Column) -> float:
    """Return Σ (xᵢ − mean)² / (N − 1). Dividing by N would be too low on average.

    >>> sample_variance([1, 0, 0, 0])
    0.25
    """
    return float(_sample(values, at_least=2).var(ddof=1))


def _sample(values: columns.Column, at_least: int) -> Floats:
    sample = columns.numbers("values", values)
    if len(sample) < at_least:
        raise ValueError(f"too few values: got {len(sample)}, and need {at_least}")
    return sample
