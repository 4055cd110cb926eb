"""Finds the point at which a rate changed.

A stream keeps its counts since the last alarm, and six windows of its latest outcomes. Each window
has a line above or below the stream's rate, and empties whenever its own rate is not past that
line. So it starts where a CUSUM test would put a change of about twice that size. A window raises
the alarm when the likelihood ratio for "its rate differs from the rate before it", tempered for
bursts, passes a bar. No prior takes part, so a wrong one can't alarm.
"""

import math
from typing import Any

import numpy as np

from priorflow.estimators import bursts
from priorflow.estimators.compiled import kernel
from priorflow.estimators.keyed import Floats, Ints, Rows

STREAM = [
    ("calm_successes", "<f8"),
    ("calm_failures", "<f8"),
    ("windows", "<f4", (12,)),  # successes and failures: three windows for a rise, three for a fall
    *bursts.FIELDS,
]
FIELDS = [("held_successes", "i1"), ("held_failures", "i1"), *STREAM]
"""What a row needs to be watched. It starts as zeros."""

WEIGHED_FIELDS = [("weighed", "<f8", (2,)), ("weighed_events", "<i4"), ("weighed_time", "<i8")]
"""And what it needs for `weigh`."""

FEWEST_TRIALS = 1000
"""The bar is not calibrated for false alarms that are commoner than one in so many trials."""

EVENT, ROW, SCORE, BEFORE, AFTER, SPAN = range(6)
"""The columns of a finding. A score of 1 is an alarm, and the span is the window's trials."""

_ODDS = (1.0, 1.3, 2.5)  # the windows' lines, as odds ratios beyond the least effect
_ROUND = 4  # trials that are gathered before the windows move, which is most of the cost
_SLACK = 4.2  # nats, for trying windows of every length at every event
# Windows of fewer trials have a higher bar still, since a few more nats cost them few events.
_BRIEF, _BREVITY = 250.0, 1.0
_BEYOND = 0.6  # the share of the bar that the change beyond the least effect must reach
_LONGEST = 2.0**23  # steps in a window, past which float32 would stop counting


@kernel
def watch_rates(
    rows: Rows, ids: Ints, successes: Rows, trials: Rows, rarity: Floats, min_effect: float,
    pool: Floats, least: float,
) -> Floats:  # fmt: skip
    """Show outcome `i` to `rows[ids[i]]`, where a false alarm may come every `rarity[i]` trials.

    Gives the findings with a score of at least `least`. `trials` is empty for single events.
    """
    found, size = np.empty((len(ids), 6)), 0
    lowest = lowest_bar(rarity, least)
    for i in range(len(ids)):
        state = rows[ids[i]]
        hits = state["held_successes"] + successes[i]
        misses = state["held_failures"] + (trials[i] if len(trials) else 1) - successes[i]
        if hits + misses < _ROUND:
            state["held_successes"], state["held_failures"] = hits, misses
            continue
        s, f = float(hits), float(misses)
        state["held_successes"] = state["held_failures"] = 0
        if step(state, s, f, min_effect, lowest):
            score, before, after, span = judge(state, rarity[i], 1.0, min_effect, pool, least)
            if score >= least:
                note(found, size, i, ids[i], (score, before, after, span))
                size += 1
            if score >= 1:
                restart(state)
        observe(state, s, f, pool)
    return found[:size]


@kernel
def weigh(
    rows: Rows, ids: Ints, successes: Ints, trials: Ints, weights: Floats, times: Ints, pool: Floats
) -> tuple[Floats, Floats]:
    """Weighted outcomes as rows of counts for `watch_rates`, most of them empty.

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
        pool[bursts.HEAVIEST] = max(pool[bursts.HEAVIEST], weights[i])
    return hits, sizes


@kernel
def step(state: Any, s: float, f: float, min_effect: float, lowest: float) -> bool:
    """Count outcomes. Gives whether some window's ratio may be above `lowest`."""
    state["calm_successes"] += s
    state["calm_failures"] += f
    all_s, all_f = state["calm_successes"], state["calm_failures"]
    if all_s == 0 or all_f == 0:
        return False
    windows, total, margin = state["windows"], all_s + all_f, min_effect * min(all_s, all_f)
    lowest, longest = lowest * all_s * all_f, _LONGEST * max(s + f, 1.0)
    suspect = False
    for k in range(6):
        ws, wf = windows[2 * k] + s, windows[2 * k + 1] + f
        if k < 3:
            past = ws * (all_f - margin) > wf * (all_s + margin) * _ODDS[k]
        else:
            past = wf * (all_s - margin) > ws * (all_f + margin) * _ODDS[k - 3]
        kept = np.float64(past & (ws + wf < longest))  # A branch here would be mispredicted.
        ws, wf = ws * kept, wf * kept
        windows[2 * k], windows[2 * k + 1] = ws, wf
        # Pearson's χ² is never below the log-likelihood ratio, and takes no logarithm.
        suspect |= (ws * all_f - wf * all_s) ** 2 * total > lowest * (ws + wf) * (total - ws - wf)
    return suspect


@kernel
def observe(state: Any, s: float, f: float, pool: Floats) -> None:
    """Learn about bursts from outcomes that have been judged."""
    if bursts.fill(state, s, f):
        strongest = 0.0
        for k in range(6):
            strongest = max(strongest, _pearson(state, k))
        bursts.close(state, pool, strongest)


@kernel
def _pearson(state: Any, window: int) -> float:
    all_s, all_f, windows = state["calm_successes"], state["calm_failures"], state["windows"]
    s, f = np.float64(windows[2 * window]), np.float64(windows[2 * window + 1])
    n, total = s + f, all_s + all_f
    if n < 1 or total - n < 1:
        return 0.0
    return float((s * all_f - f * all_s) ** 2 * total / (all_s * all_f * n * (total - n)))


@kernel
def judge(
    state: Any, rarity: float, rivals: float, min_effect: float, pool: Floats, least: float
) -> tuple[float, float, float, float]:
    """The strongest window's score, the rates before it and in it, and its trials.

    So many `rivals` share the false alarms. Scores under `least` may be given as 0.
    """
    all_s, all_f, windows = state["calm_successes"], state["calm_failures"], state["windows"]
    total, heat = all_s + all_f, bursts.temperature(state, pool)
    best = (0.0, 0.0, 0.0, 0.0)
    lowest = least * heat * _bar(rarity, math.inf)
    for k in range(6):
        if not _pearson(state, k) > lowest:
            continue
        s, f = np.float64(windows[2 * k]), np.float64(windows[2 * k + 1])
        old_s, old_f = max(all_s - s, 0.0), max(all_f - f, 0.0)
        n, old_n = s + f, old_s + old_f
        before, after = old_s / old_n, s / n
        beyond = max(1 - min_effect * min(before, 1 - before) / abs(after - before), 0.0)
        p, q = all_s / total, all_f / total
        ratio = (surprise(s, f, p, q) + surprise(old_s, old_f, p, q)) / heat
        ratio = min(ratio, abs(after - before) * n * bursts.most_per_outcome(heat))
        score = ratio * min(1.0, beyond**2 / _BEYOND) / (_bar(rarity, n) + math.log(rivals))
        if score > best[0]:
            best = (score, before, after, n)
    return best


@kernel
def surprise(s: float, f: float, p: float, q: float) -> float:
    """The log-likelihood ratio of these counts under their own rate, against `p` = 1 − `q`."""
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
    bursts.interrupt(state)


@kernel
def note(
    found: Floats, at: int, event: int, row: int, verdict: tuple[float, float, float, float]
) -> None:
    found[at, EVENT], found[at, ROW] = event, row
    found[at, SCORE], found[at, BEFORE], found[at, AFTER], found[at, SPAN] = verdict


@kernel
def lowest_bar(rarity: Floats, least: float) -> float:
    """The ratio below which no window of these events scores `least`."""
    commonest = math.inf
    for each in rarity:
        commonest = min(commonest, each)
    return least * _bar(commonest, math.inf)


@kernel
def _bar(rarity: float, span: float) -> float:
    """A ratio passes h by chance about once in exp(h) tries, and `span` trials are one try."""
    tries = rarity / min(span, math.sqrt(rarity))
    return _SLACK + math.log(tries) + _BREVITY * math.log(max(_BRIEF / span, 1.0))
