"""These kernels find changes in a mix, by watching each category's rate against all the others.

The categories of a key are stepped together, once in a round of about twice as many events as
there are categories, so an event costs the same however many there are.

The constants that set the false alarms were tuned with those of `rate_drift`, on the same streams.
"""

from typing import Any

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.monitors import overdispersion, rate_drift
from priorflow.estimators.numerics.arrays import Floats, Ints, Rows

KEY_FIELDS = [
    ("watched", "<f8"),  # the weight of all events
    ("calm", "<f8"),  # and of those in the finished rounds since the last alarm
    ("round_weight", "<f8"),  # and in the open round
    ("round_time", "<i8"),
    ("round", "<i4"),  # events in the open round
    ("kinds", "<i4"),  # categories met
    ("singles", "<i4"),  # categories met only once
    ("since_new", "<i4"),  # events since a category was first met, up to _RARE
]
CATEGORY_FIELDS = [("in_round", "<f8"), ("met", "i1"), *rate_drift.STREAM_FIELDS]

NEW_CATEGORY = -1.0
"""A finding has this score if it is a surprising first sight of a category."""

_ROUND = 8  # events, at least
# So many categories err as often as one rate: they are linked, and scored less often.
_CATEGORIES_PER_TEST = 2.2
_RARE = 500  # A newcomer is surprising where fewer than one in this many events should bring one.
_MAX_SINGLETONS = 10  # categories met only once, past which newcomers in a row are not surprising
_MOVED_SCORE = 0.45  # the score at which a category is named beside the one that raised the alarm
_BALANCING_SCORE = 0.12  # and for the one that best explains where its share came from or went


def largest_first(findings: Floats) -> Floats:
    """Sort findings by how far their categories moved."""
    moves = abs(findings[:, rate_drift.AFTER] - findings[:, rate_drift.BEFORE])
    return findings[np.argsort(-moves, kind="stable")]


@kernel
def detect(
    rows: Rows, slots: Ints, categories: Rows, cells: Ints, chains: tuple[Ints, Ints, Ints],
    weights: Floats, times: Ints, run_length: Floats, min_effect: float, pool: Floats,
    min_score: float,
) -> Floats:  # fmt: skip
    """Do as `rate_drift.detect`, for event `i` of `rows[slots[i]]` in `categories[cells[i]]`.

    A cell below 0 is none of the categories. `chains` has each key's count of cells, its newest
    cell, and each cell's next older one. An alarm has a finding for each category that moved,
    all with its score.
    """
    counts, newest, older = chains
    # A round has fewer findings than events, but the first of each key may have begun earlier.
    findings, size = np.empty((2 * len(slots) + len(categories), 6)), 0
    min_ratio = rate_drift.lowest_critical_value(run_length, min_score)
    for i in range(len(slots)):
        row, weight, apart = rows[slots[i]], 1.0, True
        if len(weights):
            weight = weights[i]
            pool[overdispersion.MAX_WEIGHT] = max(pool[overdispersion.MAX_WEIGHT], weight)
            if len(times):  # Events of one time stay together: they may be one tally.
                apart, row["round_time"] = times[i] != row["round_time"], times[i]
        if apart and min(row["round"], row["round_weight"]) >= max(_ROUND, 2 * row["kinds"]):
            size = _end_round(
                row, categories, counts[slots[i]], newest[slots[i]], older, run_length[i],
                min_effect, pool, min_score, min_ratio, findings, size, i,
            )  # fmt: skip
        if cells[i] >= 0:
            category = categories[cells[i]]
            category["in_round"] += weight
            if category["met"] < 2 and _count_sighting(row, category):
                rate_drift.write_finding(findings, size, i, cells[i], (NEW_CATEGORY, 0.0, 0.0, 0.0))
                size += 1
        row["since_new"] = min(row["since_new"] + 1, _RARE)
        row["watched"] += weight
        row["round_weight"] += weight
        row["round"] += 1
    return findings[:size]


@kernel
def _end_round(
    row: Any, categories: Rows, count: int, newest: int, older: Ints, run_length: float,
    min_effect: float, pool: Floats, min_score: float, min_ratio: float, findings: Floats,
    size: int, event: int,
) -> int:  # fmt: skip
    """Move the windows of a key's categories, and return the new size of `findings`.

    The category with the highest score leads. Others are named beside it if they moved over a
    similar span, and so is the one that best balances it. An alarm restarts them all.
    """
    total, comparisons = row["round_weight"], max(row["kinds"] / _CATEGORIES_PER_TEST, 1.0)
    row["calm"], row["round"], row["round_weight"] = row["calm"] + total, 0, 0.0
    cell, leader, top = newest, -1, (0.0, 0.0, 0.0, 0.0)
    for _ in range(count):
        state = categories[cell]
        if state["met"]:
            s, state["in_round"] = min(state["in_round"], total), 0.0
            if rate_drift.update_windows(state, s, total - s, min_effect, min_ratio):
                result = rate_drift.score_windows(
                    state, run_length, comparisons, min_effect, pool, min_score
                )
                if result[0] > top[0]:
                    leader, top = cell, result
            rate_drift.update_dispersion(state, s, total - s, pool)
        cell = older[cell]
    if top[0] < min_score:
        return size
    rate_drift.write_finding(findings, size, event, leader, top)
    cell, size, partner, opposite = newest, size + 1, -1, (_BALANCING_SCORE, 0.0, 0.0, 0.0)
    for _ in range(count):
        result = rate_drift.score_windows(
            categories[cell], run_length, comparisons, min_effect, pool, 0.0
        )
        score, before, after, span = result
        # A window of a far other length tells of something else.
        if cell != leader and top[3] / 4 <= span <= top[3] * 4:
            if score >= _MOVED_SCORE:
                rate_drift.write_finding(findings, size, event, cell, (top[0], before, after, span))
                size += 1
            if score > opposite[0] and (before - after) / (top[2] - top[1]) > 1 / 3:
                partner, opposite = cell, result
        if top[0] >= 1:
            rate_drift.restart(categories[cell])
            row["calm"] = 0.0
        cell = older[cell]
    if partner >= 0 and opposite[0] < _MOVED_SCORE:
        rate_drift.write_finding(
            findings, size, event, partner, (top[0], opposite[1], opposite[2], opposite[3])
        )
        size += 1
    return size


@kernel
def _count_sighting(row: Any, category: Any) -> bool:
    """Count a first or second sight, and tell whether it is a first one and surprising."""
    category["met"] += 1
    if category["met"] == 2:
        row["singles"] = max(np.int64(row["singles"]) - 1, 0)
        return False
    # Good and Turing: newcomers are about as common as the categories that were met once.
    rare = (row["singles"] + 1) * _RARE <= row["watched"]
    alone = row["singles"] < _MAX_SINGLETONS or row["since_new"] >= _RARE
    category["calm_failures"] = row["calm"]
    row["kinds"], row["singles"], row["since_new"] = row["kinds"] + 1, row["singles"] + 1, 0
    return bool(rare and alone)
