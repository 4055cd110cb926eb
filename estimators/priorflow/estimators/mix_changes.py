"""Finds changes in a mix, by watching each category's rate against all the others.

The categories of a key are stepped together, once in a round of about twice as many events as
there are categories, so an event costs the same however many there are.
"""

from typing import Any

import numpy as np

from priorflow.estimators import bursts, changes
from priorflow.estimators.compiled import kernel
from priorflow.estimators.keyed import Floats, Ints, Rows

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
CATEGORY_FIELDS = [("in_round", "<f8"), ("met", "i1"), *changes.STREAM]

NEWCOMER = -1.0
"""The score of a finding that is a surprising first sight of a category."""

_ROUND = 8  # events, at least
_OVERLAP = 2.2  # categories that err as often as one rate: they are linked, and judged less often
_RARE = 500  # A newcomer is surprising where fewer than one in this many events should bring one.
_FLOOD = 10  # categories met only once, past which newcomers in a row are not surprising
_MOVED = 0.45  # the score at which a category is named beside the one that raised the alarm
_BALANCING = 0.12  # and for the one that best explains where its share came from or went


def largest_first(found: Floats) -> Floats:
    """Findings, by how far their categories moved."""
    moves = abs(found[:, changes.AFTER] - found[:, changes.BEFORE])
    return found[np.argsort(-moves, kind="stable")]


@kernel
def watch_mixes(
    rows: Rows, slots: Ints, categories: Rows, cells: Ints, chains: tuple[Ints, Ints, Ints],
    weights: Floats, times: Ints, rarity: Floats, min_effect: float, pool: Floats, least: float,
) -> Floats:  # fmt: skip
    """Like `changes.watch_rates`, for event `i` of `rows[slots[i]]` in `categories[cells[i]]`.

    A cell below 0 is none of the categories. `chains` has each key's count of cells, its newest
    cell, and each cell's next older one. An alarm has a finding for each category that moved,
    all with its score.
    """
    counts, newest, older = chains
    # A round has fewer findings than events, but the first of each key may have begun earlier.
    found, size = np.empty((2 * len(slots) + len(categories), 6)), 0
    lowest = changes.lowest_bar(rarity, least)
    for i in range(len(slots)):
        row, weight, apart = rows[slots[i]], 1.0, True
        if len(weights):
            weight = weights[i]
            pool[bursts.HEAVIEST] = max(pool[bursts.HEAVIEST], weight)
            if len(times):  # Events of one time stay together: they may be one tally.
                apart, row["round_time"] = times[i] != row["round_time"], times[i]
        if apart and min(row["round"], row["round_weight"]) >= max(_ROUND, 2 * row["kinds"]):
            size = _end_round(
                row, categories, counts[slots[i]], newest[slots[i]], older, rarity[i], min_effect,
                pool, least, lowest, found, size, i,
            )  # fmt: skip
        if cells[i] >= 0:
            category = categories[cells[i]]
            category["in_round"] += weight
            if category["met"] < 2 and _meet(row, category):
                changes.note(found, size, i, cells[i], (NEWCOMER, 0.0, 0.0, 0.0))
                size += 1
        row["since_new"] = min(row["since_new"] + 1, _RARE)
        row["watched"] += weight
        row["round_weight"] += weight
        row["round"] += 1
    return found[:size]


@kernel
def _end_round(
    row: Any, categories: Rows, count: int, newest: int, older: Ints, rarity: float,
    min_effect: float, pool: Floats, least: float, lowest: float, found: Floats, size: int,
    event: int,
) -> int:  # fmt: skip
    """Step a key's categories and note what moved. Gives the new size of `found`."""
    total, rivals = row["round_weight"], max(row["kinds"] / _OVERLAP, 1.0)
    row["calm"], row["round"], row["round_weight"] = row["calm"] + total, 0, 0.0
    cell, leader, top = newest, -1, (0.0, 0.0, 0.0, 0.0)
    for _ in range(count):
        state = categories[cell]
        if state["met"]:
            s, state["in_round"] = min(state["in_round"], total), 0.0
            if changes.step(state, s, total - s, min_effect, lowest):
                verdict = changes.judge(state, rarity, rivals, min_effect, pool, least)
                if verdict[0] > top[0]:
                    leader, top = cell, verdict
            changes.observe(state, s, total - s, pool)
        cell = older[cell]
    if top[0] < least:
        return size
    changes.note(found, size, event, leader, top)
    cell, size, partner, opposite = newest, size + 1, -1, (_BALANCING, 0.0, 0.0, 0.0)
    for _ in range(count):
        verdict = changes.judge(categories[cell], rarity, rivals, min_effect, pool, 0.0)
        score, before, after, span = verdict
        # A window of a far other length tells of something else.
        if cell != leader and top[3] / 4 <= span <= top[3] * 4:
            if score >= _MOVED:
                changes.note(found, size, event, cell, (top[0], before, after, span))
                size += 1
            if score > opposite[0] and (before - after) / (top[2] - top[1]) > 1 / 3:
                partner, opposite = cell, verdict
        if top[0] >= 1:
            changes.restart(categories[cell])
            row["calm"] = 0.0
        cell = older[cell]
    if partner >= 0 and opposite[0] < _MOVED:
        changes.note(found, size, event, partner, (top[0], opposite[1], opposite[2], opposite[3]))
        size += 1
    return size


@kernel
def _meet(row: Any, category: Any) -> bool:
    """Count a first or second sight. Gives whether it is a first one, and surprising."""
    category["met"] += 1
    if category["met"] == 2:
        row["singles"] = max(np.int64(row["singles"]) - 1, 0)
        return False
    # Good and Turing: newcomers are about as common as the categories that were met once.
    rare = (row["singles"] + 1) * _RARE <= row["watched"]
    alone = row["singles"] < _FLOOD or row["since_new"] >= _RARE
    category["calm_failures"] = row["calm"]
    row["kinds"], row["singles"], row["since_new"] = row["kinds"] + 1, row["singles"] + 1, 0
    return bool(rare and alone)
