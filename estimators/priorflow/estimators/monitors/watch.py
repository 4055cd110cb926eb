"""These kernels watch rates and mixes: for drift, and for a line that is crossed.

They gather events into rounds, since moving the windows is most of the cost. A mix's round has
about twice as many events as it has categories, so an event costs the same however many there are.
A slow key's round ends by the time. `rounds` takes it from there.

The constants of this package were chosen on the streams that benchmarks/drift marks as tuned.
"""

import math
from collections.abc import Callable

import numpy as np

from priorflow.estimators.compiled import inner_kernel, kernel
from priorflow.estimators.distributions.keyed import NEVER
from priorflow.estimators.monitors import expectation, findings, rounds, windows
from priorflow.estimators.monitors.overdispersion import MAX_WEIGHT
from priorflow.estimators.monitors.rows import Watches, row, spare
from priorflow.estimators.monitors.terms import Outcomes, Round, Terms
from priorflow.estimators.monitors.windows import Bar
from priorflow.estimators.numerics.arrays import Floats, Ints, Rows

WATCHED = 50
"""A key is watched from so many trials on. With a line, it is from the first."""

_ROUND, _LONGEST_ROUND = 4, 10_000_000  # trials, and microseconds
_STREAMS_PER_TRIAL = 8  # at most, in a round that ends by the time
# So many categories err as often as one rate: they are linked, and scored less often.
_CATEGORIES_PER_TEST = 2.45
_MORE_FINDINGS = 3  # in one round, beyond one for each stream


def detect(state: Callable[[int], Watches], outcomes: Outcomes, terms: Terms) -> Rows:
    """Show the outcomes to their watches, and return the findings.

    `state` returns the watches, with at least as many spare rows as it is given.
    """
    found, done, size, room = np.zeros(16, findings.FINDING), 0, 0, 0
    while True:
        done, size, room = _detect(state(room), outcomes, terms, found, done, size)
        if done == len(outcomes.ids):
            return found[:size]
        found = np.append(found[:size], np.zeros(size + 2 * room + _MORE_FINDINGS, found.dtype))


@kernel
def latest(state: Watches, ids: Ints, streams: Ints) -> Floats:
    """Return each stream's recent trials, their weight, its hits among them, and its expected rate.

    `ids` has each stream's watch. All four are 0 where that is not watched yet.
    """
    out = np.zeros((len(ids), 4))
    for i in range(len(ids)):
        watch, stream = row(state.watches, ids[i]), row(state.streams, streams[i])
        if watch["seen"]:
            trials, weight, hits = (
                watch["recent_trials"],
                watch["recent_weight"],
                stream["recent_hits"],
            )
            s, f = expectation.level(stream, watch["open"] != 0)
            out[i, 0] = trials[0] + trials[1] + state.rounds[ids[i]]["trials"]
            out[i, 1] = weight[0] + weight[1] + state.rounds[ids[i]]["weight"]
            out[i, 2] = hits[0] + hits[1] + state.hits[streams[i]]["hits"]
            out[i, 3] = expectation.seasonal(stream, s / (s + f)) if s > 0 else 0.0
    return out


@kernel
def _detect(
    state: Watches, outcomes: Outcomes, terms: Terms, found: Rows, start: int, size: int
) -> tuple[int, int, int]:
    """Go on from event `start`. Return where it stopped, the findings, and the rows it needs."""
    ids, streams, successes, trials, weights, times, run_lengths, lined = outcomes
    counts = state.chains[0]
    members, shortest, least = np.empty(1, np.int64), math.inf, 0.0
    # Weighted events of one time stay together: they may be one tally, of each outcome in turn.
    tallies = len(weights) > 0
    for i in range(start, len(ids)):
        id, time = ids[i], times[i] if len(times) else NEVER
        sums, count = state.rounds[id], counts[id] if len(counts) else 1
        n, weight = trials[i] if len(trials) else 1, weights[i] if tallies else 1.0
        held = min(sums["trials"], sums["weight"]) if tallies else sums["trials"] + n
        if not (state.watches.places[id] or terms.line):
            due = held >= WATCHED
        elif abs(time - sums["began"]) >= _LONGEST_ROUND:
            due = held > 0 and (sums["trials"] + n) * _STREAMS_PER_TRIAL >= sums["streams"]
        else:
            due = held >= (2 * max(sums["streams"], _ROUND) if len(counts) else _ROUND)
        if tallies:
            state.pool[MAX_WEIGHT] = max(state.pool[MAX_WEIGHT], weight)
            due = due and (time != sums["began"] or time == NEVER)
        if due and min(_spare(state), len(found) - size - _MORE_FINDINGS) < count:
            return i, size, count
        hits = weight * (successes[i] if len(successes) else 1)
        if not tallies:
            _gather(
                state, id, streams[i], hits, n, weight, sums["began"] if sums["trials"] else time
            )
        if due:
            if len(members) < count:
                members = np.empty(2 * count, np.int64)
            count = sums["streams"] = _members(state, id, members)
            if run_lengths[i] < shortest:
                shortest = 0.9 * run_lengths[i]
                least = terms.least_score * windows.critical_value(shortest, math.inf)
            round = Round(
                i, id, sums["began"], sums["began"] if tallies else time, sums["trials"],
                sums["weight"], lined[i] if len(lined) else id,
                Bar(run_lengths[i], max(count / _CATEGORIES_PER_TEST, 1.0), terms.min_effect),
            )  # fmt: skip
            if count:
                size = rounds.end(state, round, members, count, terms, least, found, size)
            sums["trials"], sums["weight"], sums["began"] = 0, 0.0, time
        if tallies:
            _gather(state, id, streams[i], hits, n, weight, time)
    return len(ids), size, 0


@inner_kernel
def _members(state: Watches, id: int, members: Ints) -> int:
    """List a watch's streams, and count them. A category is one once it has had an event."""
    counts, newest, older = state.chains
    if not len(counts):
        members[0] = id
        return 1
    count, stream = 0, newest[id]
    for _ in range(counts[id]):
        if state.streams.places[stream] or state.hits[stream]["hits"]:
            members[count], count = stream, count + 1
        stream = older[stream]
    return count


@inner_kernel
def _spare(state: Watches) -> int:
    return min(spare(state.watches), spare(state.lines), spare(state.streams), spare(state.seasons))


@inner_kernel
def _gather(
    state: Watches, id: int, stream: int, hits: float, trials: int, weight: float, began: int
) -> None:
    sums = state.rounds[id]
    sums["began"] = began
    sums["trials"] += trials
    sums["weight"] += weight * trials
    if stream >= 0:
        state.hits[stream]["hits"] += hits
