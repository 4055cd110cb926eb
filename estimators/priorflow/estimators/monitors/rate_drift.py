"""These kernels find the point at which a rate changed.

A stream keeps its counts since the last alarm, and six windows of its latest outcomes. Each window
has a reference value above or below the stream's rate, and empties whenever its own rate is not
past that value. So it starts where a CUSUM test would put a change of about twice that size. A
window raises the alarm when the log-likelihood ratio for "its rate differs from the rate before
it", divided by the variance inflation of bursts, passes a critical value. That value follows from
the run length, which is the average number of trials wanted between false alarms. No prior takes
part, so a wrong one can't alarm.

The constants were tuned on the streams `TUNED`, `CHANGES` and `MIX_CHANGES` of
benchmarks/drift/streams.py, with seeds below 2000, and on runs of 1,000. docs/drift.md has what
they give there and on other streams.
"""

import math
from typing import Any

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.monitors import overdispersion
from priorflow.estimators.numerics.arrays import Floats, Ints, Rows

STREAM_FIELDS = [
    ("calm_successes", "<f8"),
    ("calm_failures", "<f8"),
    ("windows", "<f4", (12,)),  # successes and failures: three windows for a rise, three for a fall
    *overdispersion.FIELDS,
]
FIELDS = [("held_successes", "i1"), ("held_failures", "i1"), *STREAM_FIELDS]
"""A watched row stores these fields, which start as zeros."""

WEIGHTED_FIELDS = [("weighed", "<f8", (2,)), ("weighed_events", "<i4"), ("weighed_time", "<i8")]
"""A stream of weighted outcomes stores these too, for `aggregate_weighted`."""

MIN_RUN_LENGTH = 1000
"""The critical value is not calibrated for false alarms commoner than one in so many trials."""

EVENT, ROW, SCORE, BEFORE, AFTER, SPAN = range(6)
"""A finding has these columns. A score of 1 is an alarm, and the span is the window's trials."""

_ODDS_RATIOS = (1.0, 1.3, 2.5)  # the windows' reference values, beyond the least effect
_ROUND = 4  # trials that are gathered before the windows move, which is most of the cost
_SCAN_PENALTY = 4.2  # nats, for trying windows of every length at every event
# Windows of fewer trials must reach more still, since a few more nats cost them few events.
_SHORT_WINDOW, _SHORT_PENALTY = 250.0, 1.0
_EFFECT_SHARE = 0.6  # of the critical value, for the change beyond the least effect to reach
_MAX_STEPS = 2.0**23  # steps in a window, past which float32 would stop counting


@kernel
def detect(
    rows: Rows, ids: Ints, successes: Rows, trials: Rows, run_length: Floats, min_effect: float,
    pool: Floats, min_score: float,
) -> Floats:  # fmt: skip
    """Show outcome `i` to `rows[ids[i]]`, and return the findings that score `min_score` or more.

    A row holds outcomes back until it has a few trials, and then moves its windows. Only where a
    cheap bound says that a window may matter is the exact score computed. A score of 1 restarts the
    row. Outcomes count towards the dispersion last, so that they can't excuse themselves as a
    burst.

    A false alarm may come every `run_length[i]` trials. `trials` is empty for single events. `pool`
    has `overdispersion.POOL_FIELDS`, and is updated in place.
    """
    findings, size = np.empty((len(ids), 6)), 0
    min_ratio = lowest_critical_value(run_length, min_score)
    for i in range(len(ids)):
        state = rows[ids[i]]
        hits = state["held_successes"] + successes[i]
        misses = state["held_failures"] + (trials[i] if len(trials) else 1) - successes[i]
        if hits + misses < _ROUND:
            state["held_successes"], state["held_failures"] = hits, misses
            continue
        s, f = float(hits), float(misses)
        state["held_successes"] = state["held_failures"] = 0
        if update_windows(state, s, f, min_effect, min_ratio):
            score, before, after, span = score_windows(
                state, run_length[i], 1.0, min_effect, pool, min_score
            )
            if score >= min_score:
                write_finding(findings, size, i, ids[i], (score, before, after, span))
                size += 1
            if score >= 1:
                restart(state)
        update_dispersion(state, s, f, pool)
    return findings[:size]


@kernel
def aggregate_weighted(
    rows: Rows, ids: Ints, successes: Ints, trials: Ints, weights: Floats, times: Ints, pool: Floats
) -> tuple[Floats, Floats]:
    """Turn weighted outcomes into rows of counts for `detect`, most of them empty.

    Events of one time stay together. They may be one tally, with successes and failures apart.
    """
    hits, sizes = np.zeros(len(ids)), np.zeros(len(ids))
    for i in range(len(ids)):
        state, time = rows[ids[i]], times[i] if len(times) else 0
        held = state["weighed"]
        apart = time != state["weighed_time"] or not len(times)
        if apart and min(state["weighed_events"], held[1]) >= _ROUND:
            hits[i], sizes[i] = held[0], held[1]
            held[0] = held[1] = state["weighed_events"] = 0
        held[0] += weights[i] * successes[i]
        held[1] += weights[i] * (trials[i] if len(trials) else 1)
        state["weighed_events"], state["weighed_time"] = state["weighed_events"] + 1, time
        pool[overdispersion.MAX_WEIGHT] = max(pool[overdispersion.MAX_WEIGHT], weights[i])
    return hits, sizes


@kernel
def update_windows(state: Any, s: float, f: float, min_effect: float, min_ratio: float) -> bool:
    """Count outcomes, and tell whether some window's ratio may be above `min_ratio`."""
    state["calm_successes"] += s
    state["calm_failures"] += f
    all_s, all_f = state["calm_successes"], state["calm_failures"]
    if all_s == 0 or all_f == 0:
        return False
    windows, total, margin = state["windows"], all_s + all_f, min_effect * min(all_s, all_f)
    min_ratio, longest = min_ratio * all_s * all_f, _MAX_STEPS * max(s + f, 1.0)
    candidate = False
    for k in range(6):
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
        candidate |= gap**2 * total > min_ratio * (ws + wf) * (total - ws - wf)
    return candidate


@kernel
def update_dispersion(state: Any, s: float, f: float, pool: Floats) -> None:
    """Learn about bursts from outcomes that have been scored."""
    if overdispersion.add_to_block(state, s, f):
        strongest = 0.0
        for k in range(6):
            strongest = max(strongest, _pearson(state, k))
        overdispersion.close_block(state, pool, strongest)


@kernel
def _pearson(state: Any, window: int) -> float:
    """Return Pearson's χ² for a window against the outcomes before it."""
    all_s, all_f, windows = state["calm_successes"], state["calm_failures"], state["windows"]
    s, f = np.float64(windows[2 * window]), np.float64(windows[2 * window + 1])
    n, total = s + f, all_s + all_f
    if n < 1 or total - n < 1:
        return 0.0
    return float((s * all_f - f * all_s) ** 2 * total / (all_s * all_f * n * (total - n)))


@kernel
def score_windows(
    state: Any,
    run_length: float,
    comparisons: float,
    min_effect: float,
    pool: Floats,
    min_score: float,
) -> tuple[float, float, float, float]:
    """Return the strongest window's score, the rates before it and in it, and its trials.

    The score is the discounted log-likelihood ratio over its critical value, which has a Bonferroni
    correction for so many `comparisons`. Scores under `min_score` may be given as 0.
    """
    all_s, all_f, windows = state["calm_successes"], state["calm_failures"], state["windows"]
    total, inflation = all_s + all_f, overdispersion.variance_inflation(state, pool)
    best = (0.0, 0.0, 0.0, 0.0)
    min_ratio = min_score * inflation * _critical_value(run_length, math.inf)
    for k in range(6):
        if not _pearson(state, k) > min_ratio:
            continue
        s, f = np.float64(windows[2 * k]), np.float64(windows[2 * k + 1])
        old_s, old_f = max(all_s - s, 0.0), max(all_f - f, 0.0)
        n, old_n = s + f, old_s + old_f
        before, after = old_s / old_n, s / n
        beyond = max(1 - min_effect * min(before, 1 - before) / abs(after - before), 0.0)
        p, q = all_s / total, all_f / total
        ratio = log_likelihood_ratio(s, f, p, q) + log_likelihood_ratio(old_s, old_f, p, q)
        cap = abs(after - before) * n * overdispersion.max_evidence_per_outcome(inflation)
        critical = _critical_value(run_length, n) + math.log(comparisons)
        score = min(ratio / inflation, cap) * min(1.0, beyond**2 / _EFFECT_SHARE) / critical
        if score > best[0]:
            best = (score, before, after, n)
    return best


@kernel
def log_likelihood_ratio(s: float, f: float, p: float, q: float) -> float:
    """Return the log-likelihood ratio of counts under their own rate, against `p` = 1 − `q`."""
    n = s + f
    return (s * math.log(s / (n * p)) if s > 0 else 0.0) + (
        f * math.log(f / (n * q)) if f > 0 else 0.0
    )


@kernel
def restart(state: Any) -> None:
    """Learn the rate afresh. What is known about bursts stays."""
    state["calm_successes"] = state["calm_failures"] = 0.0
    for k in range(12):
        state["windows"][k] = 0
    overdispersion.drop_long_blocks(state)


@kernel
def write_finding(
    findings: Floats, at: int, event: int, row: int, result: tuple[float, float, float, float]
) -> None:
    """Fill row `at` of `findings`, with a `result` of `score_windows`."""
    findings[at, EVENT], findings[at, ROW] = event, row
    findings[at, SCORE], findings[at, BEFORE], findings[at, AFTER], findings[at, SPAN] = result


@kernel
def lowest_critical_value(run_length: Floats, min_score: float) -> float:
    """Return the ratio below which no window of these events scores `min_score`."""
    shortest = math.inf
    for each in run_length:
        shortest = min(shortest, each)
    return min_score * _critical_value(shortest, math.inf)


@kernel
def _critical_value(run_length: float, span: float) -> float:
    """Return the log-likelihood ratio at which a window of `span` trials raises the alarm.

    A ratio passes h by chance about once in exp(h) tries, and `span` trials are one try.
    """
    tries = run_length / min(span, math.sqrt(run_length))
    shortness = math.log(max(_SHORT_WINDOW / span, 1.0))
    return _SCAN_PENALTY + math.log(tries) + _SHORT_PENALTY * shortness
