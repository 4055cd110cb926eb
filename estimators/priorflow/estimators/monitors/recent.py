"""These kernels keep a watch's latest events, as two stretches of which the older gives way."""

from typing import Any

from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions.keyed import NEVER

_LEAST_TRIALS, _SPAN = 100, 150_000_000  # A stretch has both, unless it has the most trials.
_MOST_TRIALS, _UNDATED_TRIALS = 10_000, 250


@kernel
def make_way(watch: Any, time: int) -> bool:
    """Begin a new stretch if the newest is full, and tell whether the streams must follow."""
    trials, weight = watch["recent_trials"], watch["recent_weight"]
    lasted = abs(time - watch["recent_began"]) >= _SPAN
    most = _UNDATED_TRIALS if time == NEVER else _LEAST_TRIALS if lasted else _MOST_TRIALS
    if trials[0] < most:
        return False
    trials[0], trials[1], weight[0], weight[1] = 0, trials[0], 0.0, weight[0]
    watch["recent_began"] = time
    return True


@kernel
def restart(watch: Any, trials: int, weight: float, time: int) -> None:
    """Keep only one round, since an incident has begun or ended."""
    watch["recent_trials"][0], watch["recent_trials"][1] = trials, 0
    watch["recent_weight"][0], watch["recent_weight"][1] = weight, 0.0
    watch["recent_began"] = time
