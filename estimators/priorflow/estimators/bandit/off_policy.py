"""Inverse propensity weights estimate what another policy would have earned on a log."""

from typing import NamedTuple

import numpy as np
from scipy import special

from priorflow.estimators import arguments, columns
from priorflow.estimators.numerics.arrays import Floats

MIN_PROPENSITY = 1e-100  # so that squared weights stay finite
_TAIL = 0.025


class Evaluation(NamedTuple):
    """This holds the estimates of a policy's mean reward, and how far to trust them."""

    ips: float
    """Σ w·reward / rows, where w is the policy's share over the logged propensity. Unbiased."""
    snips: float
    """Σ w·reward / Σ w. Slightly biased, and steadier."""
    interval: tuple[float, float]
    """A 95% interval for the policy's rate, or its mean amount."""
    effective_sample_size: float
    """(Σ w)² / Σ w²: how many rows of the policy's own would be as informative."""


def evaluate_policy(
    rewards: columns.Column, propensities: columns.Column, shares: columns.Column
) -> Evaluation:
    """Estimate a policy's rate of reward from logged choices.

    Each row has a reward of 0 or 1, and its arm's probability as logged and under the policy.

    >>> evaluate_policy([1, 0, 0, 1], [0.5, 0.5, 0.5, 0.5], [1, 1, 0, 0])[:2]
    (0.5, 0.5)
    """
    reward = columns.numbers("rewards", rewards)
    if ((reward != 0) & (reward != 1)).any():
        raise ValueError("a reward must be 0 or 1")
    weights, heaviest = _weights(len(reward), propensities, shares)
    yes, no = weights[reward == 1], weights[reward == 0]
    ips = heaviest * float(yes.sum()) / len(reward)
    # The two estimates part where the weights don't average 1, and then neither can be ruled out.
    low, high = min(_lower_bound(yes, no), ips), max(1.0 - _lower_bound(no, yes), min(ips, 1.0))
    return Evaluation(ips, float(yes.sum() / weights.sum()), (low, high), _size(weights))


def evaluate_amounts(
    amounts: columns.Column, propensities: columns.Column, shares: columns.Column
) -> Evaluation:
    """Estimate what a policy would earn for each trial, from logged choices and their amounts.

    The interval takes it that no amount is far above the largest in the log.

    >>> evaluate_amounts([30, 0, 0, 8], [0.5, 0.5, 0.5, 0.5], [1, 1, 0, 0])[:2]
    (15.0, 15.0)
    """
    amount = columns.numbers("amounts", amounts)
    if not ((amount >= 0) & (amount <= arguments.LARGEST)).all():
        raise ValueError("an amount must be a number from 0 to 1e100")
    weights, heaviest = _weights(len(amount), propensities, shares)
    earned, largest = float(weights @ amount), float(amount.max())
    ips, parts = heaviest * earned / len(amount), amount / (largest or 1.0)
    low = min(largest * _least_mean(parts, weights), ips)
    high = max(largest * (1.0 - _least_mean(1.0 - parts, weights)), min(ips, largest))
    return Evaluation(ips, earned / float(weights.sum()), (low, high), _size(weights))


def _weights(
    rows: int, propensities: columns.Column, shares: columns.Column
) -> tuple[Floats, float]:
    """Return each row's weight as a part of the heaviest, and that one."""
    logged = columns.numbers("propensities", propensities)
    target = columns.numbers("shares", shares)
    if not rows == len(logged) == len(target):
        raise ValueError("each row needs a reward, a propensity and a share")
    if ((logged < MIN_PROPENSITY) | (logged > 1) | (target < 0) | (target > 1)).any():
        raise ValueError("a propensity must be above 0, a share at least 0, and both at most 1")
    if not target.any():
        raise ValueError("the policy would have chosen none of the logged arms")
    weights = target / logged
    heaviest = float(weights.max())
    return weights / heaviest, heaviest


def _size(weights: Floats) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def _least_mean(parts: Floats, weights: Floats) -> float:
    """Return a lower confidence bound of the weighted mean of numbers from 0 to 1.

    One more row of the heaviest weight, 1, earns nothing. The bound is a quantile of the Beta that
    has the mean and variance of the estimate then. For zeros and ones with equal weights, this too
    is Clopper and Pearson's.
    """
    total = weights.sum() + 1.0
    mean = weights @ parts / total
    variance = (np.square(weights * (parts - mean)).sum() + mean**2) / total**2
    if not variance:
        return 0.0
    size = mean * (1.0 - mean) / variance
    return float(special.betaincinv(mean * size, (1.0 - mean) * size, _TAIL))


def _lower_bound(yes: Floats, no: Floats) -> float:
    """Return a lower confidence bound of Σ yes / (Σ yes + Σ no), for weights of at most 1.

    With rare rewards the variance of the sample says little: the heavy row that would have raised
    it has just not come. So each sum is taken as a gamma variate with its mean and variance, and
    the other side is granted one more row of the heaviest weight. With equal weights, this is
    Clopper and Pearson's exact bound.
    """
    if not yes @ yes:
        return 0.0
    mine, other = yes.sum(), no.sum() + 1.0
    my_scale, other_scale = yes @ yes / mine, (no @ no + 1.0) / other
    part = special.betaincinv(mine / my_scale, other / other_scale, _TAIL)
    return float(my_scale * part / (my_scale * part + other_scale * (1.0 - part)))
