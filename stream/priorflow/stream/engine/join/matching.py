"""The kernels of a join, over a log that holds an entry for each id.

The last entry of an id says all that is known of it, so the log can be stored as it grows and
dropped from the front. `table` finds that entry by open addressing. It holds positions plus 1.
"""

import math

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.delays import BUCKETS, bucket_of
from priorflow.estimators.distributions import formulas
from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns import Array, Floats, Ints
from priorflow.stream.engine.join.curve import LONE_REWARD, STATUS_OF, UNREWARDED, Curve, weigh

ENTRY = np.dtype(
    [("id", "i8"), ("id2", "i8"), ("time", "i8"), ("pair", "i4"), ("status", "u1"), ("flags", "u1")]
)
CLOSED, SUPERSEDED = 1, 2

CHANGE = np.dtype(
    [("time", "i8"), ("weight", "f8"), ("waiting", "f8"), ("doubt", "f8"), ("pair", "i4")]
    + [(name, "i1") for name in ("successes", "trials", "pending", "closed")]
    + [("pace", "u1")]
)
REPEATS, STRAYS = 0, 1


@kernel
def _place(log: Array, table: Array, one: int, two: int) -> int:
    """Return the position in `table` that has this id, or else the free one where it would go.

    The id's second half is the hash, since the first half chose the shard.
    """
    mask = len(table) - 1
    place = two & mask
    while table[place] and (
        log[table[place] - 1]["id2"] != two or log[table[place] - 1]["id"] != one
    ):
        place = (place + 1) & mask
    return place


@kernel
def enter(log: Array, table: Array, first: int, stop: int) -> None:
    """Put entries that are in the log into the table."""
    for at in range(first, stop):
        place = _place(log, table, log[at]["id"], log[at]["id2"])
        if table[place]:
            log[table[place] - 1]["flags"] |= SUPERSEDED
        table[place] = at + 1


@kernel
def match(
    log: Array, weights: Floats, table: Array, first: int, size: int, count: int, window: int,
    curve: Curve, out: Array, tally: Ints,
) -> tuple[int, int]:  # fmt: skip
    """Match the `count` new entries after `size`, and keep those that tell something new.

    Entries before `first` have been dropped. Returns the log's size, and that of `out`.
    """
    changes = 0
    for at in range(size, size + count):
        log[size] = log[at]
        entry, weight = log[size], weights[at] if len(weights) else 1.0
        place = _place(log, table, entry["id"], entry["id2"])
        known = table[place] - 1
        is_reward, pending, trials, reward = entry["status"] == LONE_REWARD, 1, 1, NEVER
        if known >= first:
            old = log[known]
            if old["status"] == LONE_REWARD and not is_reward:
                reward, pending = old["time"], 0
                if reward > entry["time"] + window:
                    reward, pending = NEVER, 1
                    tally[STRAYS] += 1
            elif old["status"] == UNREWARDED and is_reward:
                if entry["time"] > old["time"] + window:
                    tally[STRAYS] += 1
                    continue
                reward, weight = entry["time"], weights[known] if len(weights) else 1.0
                pending, trials = (0, 0) if old["flags"] & CLOSED else (-1, 1)
                log[size] = old
            else:
                tally[REPEATS] += 1
                # Of two rewards that wait for their impression, the earlier may be the one in time.
                if not (is_reward and old["status"] == LONE_REWARD and entry["time"] < old["time"]):
                    continue
            old["flags"] |= SUPERSEDED
        if entry["status"] != LONE_REWARD:
            if reward != NEVER:
                delay = max(reward - entry["time"], 0) / window
                entry["status"] = STATUS_OF[bucket_of(delay)]
            change = out[changes]
            changes += 1
            change["time"], change["pair"], change["weight"] = entry["time"], entry["pair"], weight
            change["successes"], change["trials"] = reward != NEVER, trials * (reward != NEVER)
            change["pending"] = pending
            waiting, doubt = weigh(curve, entry["time"])
            change["waiting"] = pending * weight * waiting
            change["doubt"] = pending * weight * doubt
        if len(weights):
            weights[size] = weight
        size += 1
        table[place] = size
    return size, changes


@kernel
def close(
    log: Array, weights: Floats, start: int, stop: int, before: int,
    curve: Curve, out: Array, delays: Floats,
) -> tuple[int, int]:  # fmt: skip
    """Close the windows of impressions from before a time.

    Returns the size of `out`, and the time of the oldest impression that stays open. In place
    of its pace, a change has its status.
    """
    changes, oldest = 0, -NEVER
    for at in range(start, stop):
        entry = log[at]
        if entry["flags"] or entry["status"] == LONE_REWARD:
            continue
        if entry["time"] >= before:
            oldest = min(oldest, entry["time"])
            continue
        entry["flags"] = CLOSED
        change, weight = out[changes], weights[at] if len(weights) else 1.0
        changes += 1
        change["time"], change["pair"], change["weight"] = entry["time"], entry["pair"], weight
        if entry["status"] == UNREWARDED:
            change["trials"], change["pending"], change["closed"] = 1, -1, 1
            waiting, doubt = weigh(curve, entry["time"])
            change["waiting"], change["doubt"] = -weight * waiting, -weight * doubt
        else:
            change["closed"], change["pace"] = 2, entry["status"]
            delays[entry["status"]] += 1
    return changes, oldest


@kernel
def survey(log: Array, start: int, stop: int, now: int, window: int, outlived: Floats) -> int:
    """Count the rewards of open windows by status, and by the buckets that they have outlived.

    Returns the time of the oldest open impression.
    """
    oldest = -NEVER
    for at in range(start, stop):
        entry = log[at]
        if entry["flags"] or entry["status"] == LONE_REWARD:
            continue
        oldest = min(oldest, entry["time"])
        if entry["status"] != UNREWARDED:
            age = max(now - entry["time"], 0) / window
            outlived[entry["status"], bucket_of(age) if age < 1 else BUCKETS] += 1
    return oldest


@kernel
def age(
    log: Array, weights: Floats, start: int, stop: int, half_life: float, old: Curve, new: Curve,
    out: Array,
) -> None:  # fmt: skip
    """Sum what the open impressions have gained in weight, in a row of `out` for each pair."""
    for at in range(start, stop):
        entry = log[at]
        if entry["flags"] or entry["status"] != UNREWARDED:
            continue
        time, change = entry["time"], out[entry["pair"]]
        before, after = weigh(old, time), weigh(new, time)
        weight, kept = weights[at] if len(weights) else 1.0, 1.0
        newest = max(change["time"], time)
        if half_life != math.inf:
            kept = formulas.decay(newest - change["time"], half_life)
            weight *= formulas.decay(newest - time, half_life)
        change["time"] = newest
        change["waiting"] = change["waiting"] * kept + weight * (after[0] - before[0])
        change["doubt"] = change["doubt"] * kept + weight * (after[1] - before[1])


@kernel
def announce(log: Array, weights: Floats, start: int, curve: Curve, out: Array) -> int:
    """Report the waiting impressions among `len(out)` entries anew. Returns how many there are."""
    changes = 0
    for at in range(start, start + len(out)):
        entry = log[at]
        if not entry["flags"] and entry["status"] == UNREWARDED:
            change, weight = out[changes], weights[at] if len(weights) else 1.0
            changes += 1
            waiting, doubt = weigh(curve, entry["time"])
            change["time"], change["pair"], change["pending"] = entry["time"], entry["pair"], 1
            change["waiting"], change["doubt"] = weight * waiting, weight * doubt
    return changes
