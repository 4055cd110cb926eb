"""These kernels find the point at which a stream's rate changed.

A stream keeps its counts since the last change, and six windows of its latest outcomes. Each window
has a reference value above or below the stream's rate, and empties whenever its own rate is not
past that value. So it starts where a CUSUM test would put a change of about twice that size. A
window's score is the log-likelihood ratio for "its rate differs from the rate before it", divided
by the variance inflation, over a critical value. That value follows from the run length, which is
the average number of trials wanted between false alarms. No prior takes part, so a wrong one can't
alarm.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.monitors import overdispersion
from priorflow.estimators.monitors.overdispersion import Noise

FIELDS = [
    ("calm_successes", "<f8"),
    ("calm_failures", "<f8"),
    ("windows", "<f4", (12,)),  # successes and failures: three windows for a rise, three for a fall
    ("starts", "<i8", (6,)),
]

MIN_RUN_LENGTH = 1000
"""The critical value is not calibrated for false alarms commoner than one in so many trials."""

_ODDS_RATIOS = (1.0, 1.3, 2.5)  # the windows' reference values, beyond the least effect
_SCAN_PENALTY = 4.2  # nats, for trying windows of every length at every event
# Windows of fewer trials must reach more still, since a few more nats cost them few events.
_SHORT_WINDOW, _SHORTEST_TRY = 250.0, 100.0
# That holds for bursty streams, and in part for those of a mix and those whose level is in doubt.
_MIX_BURSTS, _WANDER_BURSTS = 0.9, 3.5
# As the rarer outcome dies out the ratio creeps up, and passes the bar oftener than by leaps.
_FALL_PENALTY = 1.8
_EFFECT_SHARE = 0.6  # of the critical value, for the change beyond the least effect to reach
_MAX_STEPS = 2.0**23  # steps in a window, past which float32 would stop counting


class Bar(NamedTuple):
    """What a change has to reach, in one of so many `comparisons`."""

    run_length: float
    comparisons: float
    min_effect: float


class Change(NamedTuple):
    """A window against what went before it. A `score` of 1 is an alarm."""

    score: float
    before: float
    after: float
    trials: float
    since: int


@kernel
def counts(change: Change) -> tuple[float, float]:
    """Return the successes and the failures in a change's window."""
    return change.after * change.trials, (1 - change.after) * change.trials


@kernel
def advance(stream: Any, s: float, f: float, time: int, min_effect: float, least: float) -> bool:
    """Count outcomes that began at `time`. Tell whether a window's ratio may be above `least`."""
    stream["calm_successes"] += s
    stream["calm_failures"] += f
    all_s, all_f = stream["calm_successes"], stream["calm_failures"]
    if all_s == 0 or all_f == 0:
        return False
    windows, starts = stream["windows"], stream["starts"]
    total, margin = all_s + all_f, min_effect * min(all_s, all_f)
    least, longest = least * all_s * all_f, _MAX_STEPS * max(s + f, 1.0)
    candidate = False
    for k in range(6):
        starts[k] = starts[k] if windows[2 * k] + windows[2 * k + 1] > 0 else time
        ws, wf = windows[2 * k] + s, windows[2 * k + 1] + f
        if k < 3:
            past = ws * (all_f - margin) > wf * (all_s + margin) * _ODDS_RATIOS[k]
        else:
            past = wf * (all_s - margin) > ws * (all_f + margin) * _ODDS_RATIOS[k - 3]
        kept = np.float64(past & (ws + wf < longest))  # A branch here would be mispredicted.
        ws, wf = ws * kept, wf * kept
        windows[2 * k], windows[2 * k + 1] = ws, wf
        # Pearson's χ² is never below the log-likelihood ratio, and takes no logarithm.
        gap = ws * all_f - wf * all_s
        candidate |= gap**2 * total > least * (ws + wf) * (total - ws - wf)
    return candidate


@kernel
def largest_pearson(stream: Any) -> float:
    largest = 0.0
    for k in range(6):
        largest = max(largest, pearson(stream, k))
    return largest


@kernel
def strongest(stream: Any, bar: Bar, noise: Noise, min_score: float, since: int) -> Change:
    """Return the best score of the windows that began at `since` or later.

    The other fields are those of the window, in that direction, at which the change most likely
    began. A score under `min_score` may be given as 0.
    """
    all_s, all_f, windows = stream["calm_successes"], stream["calm_failures"], stream["windows"]
    best = Change(0.0, 0.0, 0.0, 0.0, 0)
    least = min_score * critical_value(bar.run_length, math.inf)
    for side in (0, 3):
        top, likeliest, at = 0.0, 0.0, side
        for k in range(side, side + 3):
            if stream["starts"][k] >= since and pearson(stream, k) > least:
                s, f = np.float64(windows[2 * k]), np.float64(windows[2 * k + 1])
                old_s, old_f = max(all_s - s, 0.0), max(all_f - f, 0.0)
                top = max(top, score(s, f, old_s, old_f, bar, noise))
                ratio = _evidence(s, f, old_s, old_f, noise)
                likeliest, at = (ratio, k) if ratio > likeliest else (likeliest, at)
        if top > best.score:
            s, f = np.float64(windows[2 * at]), np.float64(windows[2 * at + 1])
            old_s, old_f = max(all_s - s, 0.0), max(all_f - f, 0.0)
            best = Change(top, old_s / (old_s + old_f), s / (s + f), s + f, stream["starts"][at])
    return best


@kernel
def _evidence(s: float, f: float, old_s: float, old_f: float, noise: Noise) -> float:
    """Return the log-likelihood ratio for two rates in place of one, over the inflation."""
    n, old_n = s + f, old_s + old_f
    p, q = (s + old_s) / (n + old_n), (f + old_f) / (n + old_n)
    ratio = log_likelihood_ratio(s, f, p, q) + log_likelihood_ratio(old_s, old_f, p, q)
    return ratio / overdispersion.inflation(noise, p * q * n * old_n / (n + old_n))


@kernel
def score(s: float, f: float, old_s: float, old_f: float, bar: Bar, noise: Noise) -> float:
    """Return the evidence that some counts differ from older ones, over its critical value."""
    n, old_n = s + f, old_s + old_f
    if not (n > 0 and old_n > 0) or s * old_n == old_s * n:
        return 0.0
    before, after = old_s / old_n, s / n
    beyond = max(1 - bar.min_effect * min(before, 1 - before) / abs(after - before), 0.0)
    cap = abs(after - before) * n * overdispersion.max_evidence_per_outcome(noise)
    bursty = noise.bursts + _MIX_BURSTS * (bar.comparisons > 1) + _WANDER_BURSTS * noise.wander**0.5
    critical = critical_value(bar.run_length, n, min(bursty, 1.0)) + math.log(bar.comparisons)
    fall = 1 - after / before if before < 0.5 else 1 - (1 - after) / (1 - before)
    critical += _FALL_PENALTY * fall**2 if fall > 0 else 0.0
    evidence = min(_evidence(s, f, old_s, old_f, noise), cap)
    return evidence * min(1.0, beyond**2 / _EFFECT_SHARE) / critical


@kernel
def pearson(stream: Any, window: int) -> float:
    """Return Pearson's χ² for a window against the outcomes before it."""
    all_s, all_f, windows = stream["calm_successes"], stream["calm_failures"], stream["windows"]
    s, f = np.float64(windows[2 * window]), np.float64(windows[2 * window + 1])
    n, total = s + f, all_s + all_f
    if n < 1 or total - n < 1:
        return 0.0
    return float((s * all_f - f * all_s) ** 2 * total / (all_s * all_f * n * (total - n)))


@kernel
def log_likelihood_ratio(s: float, f: float, p: float, q: float) -> float:
    """Return the log-likelihood ratio of counts under their own rate, against `p` = 1 − `q`."""
    n = s + f
    return (s * math.log(s / (n * p)) if s > 0 else 0.0) + (
        f * math.log(f / (n * q)) if f > 0 else 0.0
    )


@kernel
def critical_value(run_length: float, span: float, bursty: float = 1.0) -> float:
    """Return the log-likelihood ratio at which a window of `span` trials raises the alarm.

    A ratio passes h by chance about once in exp(h) tries, and `span` trials are one try.
    """
    tries = run_length / min(max(span, _SHORTEST_TRY), math.sqrt(run_length))
    shortness = math.log(max(_SHORT_WINDOW / span, 1.0) * max(_SHORTEST_TRY / span, 1.0))
    return _SCAN_PENALTY + math.log(tries) + bursty * shortness


@kernel
def restart(stream: Any, successes: float, failures: float) -> None:
    """Empty the windows, and go on from these counts. What is known about bursts stays."""
    stream["calm_successes"], stream["calm_failures"] = successes, failures
    for k in range(12):
        stream["windows"][k] = 0
    overdispersion.drop_blocks(stream)


@kernel
def drop_older(stream: Any, time: int) -> None:
    """Empty the windows that began before this time."""
    for k in range(6):
        if stream["starts"][k] < time:
            stream["windows"][2 * k] = stream["windows"][2 * k + 1] = 0


@kernel
def fade(stream: Any, share: float) -> None:
    """Keep this share of the counts and of the windows."""
    stream["calm_successes"] *= share
    stream["calm_failures"] *= share
    for k in range(12):
        stream["windows"][k] *= share
