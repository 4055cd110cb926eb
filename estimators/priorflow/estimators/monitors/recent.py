"""These kernels keep a watch's latest events, as two stretches of which the older gives way."""

from typing import Any

from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions.keyed import NEVER
from priorflow.estimators.monitors.terms import Round

_LEAST_TRIALS, _SPAN = 100, 150_000_000  # A stretch has both, unless it has the most trials.
_MOST_TRIALS, _UNDATED_TRIALS = 10_000, 250


@kernel
def add(watch: Any, round: Round, time: int) -> bool:
    """Count a round, and tell whether it has begun a new stretch."""
    trials, weight = watch["recent_trials"], watch["recent_weight"]
    lasted = abs(time - watch["recent_began"]) >= _SPAN
    full = trials[0] >= (
        _UNDATED_TRIALS if time == NEVER else _LEAST_TRIALS if lasted else _MOST_TRIALS
    )
    if full:
        trials[0], trials[1], weight[0], weight[1] = 0, trials[0], 0.0, weight[0]
        watch["recent_began"] = time
    trials[0], weight[0] = trials[0] + round.trials, weight[0] + round.weight
    return bool(full)


@kernel
def add_hits(stream: Any, hits: float, new_stretch: bool) -> None:
    own = stream["recent_hits"]
    own[0], own[1] = (hits, own[0]) if new_stretch else (own[0] + hits, own[1])


@kernel
def restart(watch: Any, round: Round, time: int) -> None:
    """Keep only this round, since an incident has begun or ended."""
    trials, weight = watch["recent_trials"], watch["recent_weight"]
    trials[0], trials[1], weight[0], weight[1] = round.trials, 0, round.weight, 0.0
    watch["recent_began"] = time


@kernel
def restart_hits(stream: Any, hits: float) -> None:
    stream["recent_hits"][0], stream["recent_hits"][1] = hits, 0.0
