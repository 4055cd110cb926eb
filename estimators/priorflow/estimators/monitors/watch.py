"""These kernels watch rates and mixes: for drift, and for a line that is crossed.

Events are gathered into rounds, since moving the windows is most of the cost. A mix's round has
about twice as many events as it has categories, so an event costs the same however many there are.
A round that ends goes through these steps:

1. Where a new hour has begun, the old one is learned, and the new one's season looked up.
2. Each stream's windows move. Only where a cheap bound says that one may matter is it scored.
3. An incident opens, goes on or ends. So does one of the line.
4. The outcomes count towards the dispersion: last, so that they can't excuse themselves as a burst.

The constants of this package were chosen on the streams that benchmarks/drift marks as tuned.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from priorflow.estimators.compiled import inner_kernel, kernel
from priorflow.estimators.distributions.keyed import NEVER
from priorflow.estimators.monitors import (
    expectation,
    findings,
    incidents,
    overdispersion,
    recent,
    seasons,
    thresholds,
    windows,
)
from priorflow.estimators.monitors.overdispersion import Noise
from priorflow.estimators.monitors.rows import Sparse, Watches, claim, row, spare
from priorflow.estimators.monitors.windows import Bar, Change
from priorflow.estimators.numerics.arrays import Floats, Ints, Rows

WATCHED = 50
"""A key is watched from so many trials on. With a line, it is from the first."""

_ROUND, _LONGEST_ROUND = 4, 10_000_000  # trials, and microseconds
_STREAMS_PER_TRIAL = 8  # at most, in a round that ends by the time
# So many categories err as often as one rate: they are linked, and scored less often.
_CATEGORIES_PER_TEST = 2.2
_MOVED_SCORE = 0.45  # the score at which a category is named beside the one that raised the alarm
_BALANCING_SCORE = 0.12  # and for the one that best explains where its share came from or went
_SHIFTED_SCORE = 1.5  # Until then, a change within an incident may yet turn out to be clear.
_SPARE_FINDINGS = 64


class Outcomes(NamedTuple):
    """Events, as columns. `ids` are their watches, and `streams` those that they are hits of.

    A stream below 0 is none. The next four may be empty: for 1, 1, 1 and no time.
    """

    ids: Ints
    streams: Ints
    successes: Ints
    trials: Ints
    weights: Floats = np.zeros(0)
    times: Ints = np.zeros(0, np.int64)
    run_lengths: Floats = np.zeros(0)
    """The mean number of trials between false alarms, as of each event."""
    lined: Ints = np.zeros(0, np.int64)
    """Where a mix has a line, the stream that it is for, or −1 if the key lacks it."""


class Terms(NamedTuple):
    drift: bool
    min_effect: float
    direction: int = 0
    """1 or −1 to want only rises or only falls."""
    line: float = 0.0
    """A rate to stay below, or minus one to stay above, or 0."""
    sharers: int = 1
    """The number of pools that share the budget of false alarms."""
    least_score: float = 1.0
    """A watch's `score` is exact from here up."""


class _Round(NamedTuple):
    event: int
    id: int
    began: int
    time: int
    trials: int
    weight: float
    count: int
    """How many streams it has. `members` lists them."""
    bar: Bar


@kernel
def latest(state: Watches, ids: Ints, streams: Ints) -> Floats:
    """Return each stream's recent trials, their weight, its hits among them, and its expected rate.

    `ids` has each stream's watch. The trials are 0 where that is not watched yet.
    """
    out = np.zeros((len(ids), 4))
    for i in range(len(ids)):
        if state.watches.places[ids[i]]:
            watch, stream, open = (
                row(state.watches, ids[i]),
                row(state.streams, streams[i]),
                state.rounds[ids[i]],
            )
            s, f = expectation.level(stream, watch["open"] != 0)
            out[i, 0] = watch["recent_trials"][0] + watch["recent_trials"][1] + open["trials"]
            out[i, 1] = watch["recent_weight"][0] + watch["recent_weight"][1] + open["weight"]
            out[i, 2] = (
                stream["recent_hits"][0] + stream["recent_hits"][1] + state.hits[streams[i]]["hits"]
            )
            out[i, 3] = expectation.seasonal(stream, s / (s + f)) if s > 0 else 0.0
    return out


def detect(state: Callable[[int], Watches], outcomes: Outcomes, terms: Terms) -> Rows:
    """Show the outcomes to their watches, and return the findings.

    `state` returns the watches, with at least as many spare rows as it is given.
    """
    found, done, size, room = np.zeros(0, findings.FINDING), 0, 0, 0
    while done < len(outcomes.ids):
        found = np.append(found, np.zeros(len(found) + room + _SPARE_FINDINGS, found.dtype))
        done, size, room = _detect(state(room), outcomes, terms, found, done, size)
    return found[:size]


@kernel
def _detect(
    state: Watches, outcomes: Outcomes, terms: Terms, found: Rows, start: int, size: int
) -> tuple[int, int, int]:
    """Go on from event `start`. Return where it stopped, the findings so far, and the room needed."""
    ids, streams, successes, trials, weights, times, run_lengths, lined = outcomes
    counts, newest, older = state.chains
    members, shortest = np.empty(1, np.int64), math.inf
    for i in range(start, len(ids)):
        shortest = min(shortest, run_lengths[i])
    least = terms.least_score * windows.critical_value(shortest, math.inf)
    for i in range(start, len(ids)):
        id, time = ids[i], times[i] if len(times) else NEVER
        open, count = state.rounds[id], counts[id] if len(counts) else 1
        n, weight = trials[i] if len(trials) else 1, weights[i] if len(weights) else 1.0
        watched = state.watches.places[id] != 0 or terms.line != 0
        full = (max(2 * count, 2 * _ROUND) if len(counts) else _ROUND) if watched else WATCHED
        slow = watched and abs(time - open["began"]) >= _LONGEST_ROUND
        slow = slow and (open["trials"] + n) * _STREAMS_PER_TRIAL >= count
        # Weighted events of one time stay together: they may be one tally, of each outcome in turn.
        tallies = len(weights) > 0
        if tallies:
            state.pool[overdispersion.MAX_WEIGHT] = max(
                state.pool[overdispersion.MAX_WEIGHT], weight
            )
            due = slow or min(open["trials"], open["weight"]) >= full
            due = due and open["weight"] > 0 and (time != open["began"] or time == NEVER)
        else:
            due = (slow or open["trials"] + n >= full) and open["trials"] + n > 0
        if (
            due
            and min(
                spare(state.watches),
                spare(state.streams),
                spare(state.seasons),
                spare(state.lines),
                len(found) - size - 4,
            )
            < count
        ):
            return i, size, count
        hits = weight * (successes[i] if len(successes) else 1)
        if not tallies:
            _gather(state, id, streams[i], hits, n, weight, time, not open["trials"])
        if due:
            if len(members) < count:
                members = np.empty(2 * count, np.int64)
            members[0] = newest[id] if len(counts) else id
            for at in range(1, count):
                members[at] = older[members[at - 1]]
            bar = Bar(run_lengths[i], max(count / _CATEGORIES_PER_TEST, 1.0), terms.min_effect)
            ended = open["began"] if tallies else time
            round = _Round(i, id, open["began"], ended, open["trials"], open["weight"], count, bar)
            size = _end_round(
                state, round, members, lined[i] if len(lined) else id, terms, least, found, size
            )
            open["trials"], open["weight"], open["began"] = 0, 0.0, time
        if tallies:
            _gather(state, id, streams[i], hits, n, weight, time, True)
    return len(ids), size, 0


@inner_kernel
def _gather(
    state: Watches, id: int, stream: int, hits: float, trials: int, weight: float, time: int,
    dating: bool,
) -> None:  # fmt: skip
    open = state.rounds[id]
    open["began"] = time if dating else open["began"]
    open["trials"] += trials
    open["weight"] += weight * trials
    if stream >= 0:
        state.hits[stream]["hits"] += hits


@inner_kernel
def _end_round(
    state: Watches, round: _Round, members: Ints, lined: int, terms: Terms, least: float,
    found: Rows, size: int,
) -> int:  # fmt: skip
    """Take a round through its steps, and return the new number of findings."""
    new = not state.watches.places[round.id]
    watch, first = claim(state.watches, round.id), size
    # One event with a fast clock must move nothing, so two have to agree.
    time = round.time if new else min(round.time, watch["clock"])
    watch["clock"], hour = round.time, min(round.began, round.time) // seasons.HOUR
    if new or not state.streams.places[members[0]]:
        _enlist(state.streams, members[: round.count], new)
        watch["hour"], watch["recent_began"] = (
            (hour, time) if new else (watch["hour"], watch["recent_began"])
        )
    if not watch["hour"] - 1 <= hour <= watch["hour"]:
        _turn_hour(state.streams, state.seasons, watch, members[: round.count], hour)
    watch["seen"] = (watch["seen"] + round.trials) % 2**61
    watch["hour_weight"][0] += round.weight
    watch["hour_weight"][1] += round.weight * watch["open"]
    turned, in_incident, candidate = recent.make_way(watch, time), watch["open"] != 0, False
    watch["recent_trials"][0] += round.trials
    watch["recent_weight"][0] += round.weight
    for at in range(round.count):
        stream, s = (
            row(state.streams, members[at]),
            min(state.hits[members[at]]["hits"], round.weight),
        )
        latest, f = stream["recent_hits"], round.weight - s
        latest[0], latest[1] = (s, latest[0]) if turned else (latest[0] + s, latest[1])
        stream["this_hour"][0] += s
        stream["this_hour"][1] += f
        if in_incident and stream["leading"]:
            findings.note_peak(watch, s, f, watch["rising"] != 0)
        s, f = expectation.adjusted(stream, s, f, in_incident)
        if in_incident and stream["leading"]:
            incidents.extend(watch, stream, s, f)
        candidate |= windows.advance(stream, s, f, round.began, terms.min_effect, least)
    watch["score"] = 0
    if terms.drift:
        overdispersion.relax(state.pool, round.trials * terms.sharers / round.bar.run_length)
        if candidate or in_incident:
            size = _judge(
                state.streams,
                state.seasons,
                state.pool,
                watch,
                round,
                members[: round.count],
                time,
                terms,
                found,
                size,
            )
    changed = size > first
    if terms.line != 0:
        line, s = (
            claim(state.lines, round.id),
            min(state.hits[lined]["hits"], round.weight) if lined >= 0 else 0.0,
        )
        window = thresholds.advance(
            line, s, round.weight - s, round.began, terms.line, round.bar.run_length
        )
        if window >= 0:
            findings.write(found[size], findings.CROSSED, round.event, lined, line)
            thresholds.cross(line, window, terms.line, _number(watch), found[size])
            size += 1
    if size > first:
        recent.restart(watch, round.trials, round.weight, time)
    for at in range(round.count):
        stream, s = (
            row(state.streams, members[at]),
            min(state.hits[members[at]]["hits"], round.weight),
        )
        state.hits[members[at]]["hits"] = 0
        if size > first:
            stream["recent_hits"][0], stream["recent_hits"][1] = s, 0.0
        s, f = expectation.adjusted(stream, s, round.weight - s, watch["open"] != 0)
        if not changed and overdispersion.add_to_block(stream, s, f):
            overdispersion.close_block(stream, state.pool, windows.largest_pearson(stream))
    return size


@kernel
def _number(watch: Any) -> int:
    """Return a number that no other incident of this key has, even after the key has expired."""
    return int(watch["seen"] * 1_000_003 ^ watch["clock"]) >> 2


@kernel
def _enlist(streams: Sparse, members: Ints, new: bool) -> None:
    """Give each stream a row. A new category has failed in all that the others have had."""
    calm = usual = hour = 0.0
    for member in members:
        stream = row(streams, member)
        calm = max(calm, stream["calm_successes"] + stream["calm_failures"])
        usual = max(usual, stream["usual"][0] + stream["usual"][1])
        hour = max(hour, stream["this_hour"][0] + stream["this_hour"][1])
    for member in members:
        if not streams.places[member]:
            stream = claim(streams, member)
            stream["calm_failures"], stream["usual"][1], stream["this_hour"][1] = calm, usual, hour
        elif new:  # An earlier release has left it, with windows that have no start.
            stream = row(streams, member)
            windows.restart(stream, stream["calm_successes"], stream["calm_failures"])


@kernel
def _turn_hour(streams: Sparse, tables: Sparse, watch: Any, members: Ints, hour: int) -> None:
    passed, weights = min(max(hour - watch["hour"], 0), 24), watch["hour_weight"]
    age = hour - watch["opened"] // seasons.HOUR
    for member in members:
        stream = row(streams, member)
        rarer = min(expectation.level(stream, watch["open"] != 0))
        if tables.places[member] or rarer >= expectation.SEASONAL:
            table = claim(tables, member)
            expectation.learn_hour(stream, table, watch["hour"], weights[1] / weights[0], age)
            expectation.begin_hour(stream, table, hour, passed)
        stream["this_hour"][0] = stream["this_hour"][1] = 0
    watch["hour"], watch["hours"], weights[0], weights[1] = hour, watch["hours"] + passed, 0, 0


@kernel
def _noise(watch: Any, stream: Any, pool: Floats, bar: Bar) -> Noise:
    doubt = expectation.doubt(stream, watch["hours"])
    return overdispersion.noise_of(stream, pool, bar.run_length, doubt)


@kernel
def _strongest(watch: Any, stream: Any, pool: Floats, bar: Bar, min_score: float) -> Change:
    change = windows.strongest(stream, bar, _noise(watch, stream, pool, bar), min_score, NEVER)
    if expectation.doubt(stream, watch["hours"]) <= expectation.NEARBY_DOUBT:
        return change
    noise = overdispersion.noise_of(stream, pool, bar.run_length, expectation.NEARBY_DOUBT)
    abrupt = expectation.abrupt(stream, watch["hour"], bar, noise, min_score)
    return abrupt if abrupt.score > change.score else change


@kernel
def _judge(
    streams: Sparse, tables: Sparse, pool: Floats, watch: Any, round: _Round, members: Ints,
    time: int, terms: Terms, found: Rows, size: int,
) -> int:  # fmt: skip
    """Open, step or close the watch's incident, and return the new number of findings."""
    bar, waiting, leader = round.bar, False, members[0]
    if watch["open"]:
        for member in members:
            leader = member if row(streams, member)["leading"] else leader
        stream = row(streams, leader)
        noise = _noise(watch, stream, pool, bar)
        what, change = incidents.verdict(watch, stream, time, bar, noise)
        if what != incidents.GOES_ON:
            _report_end(found[size], what, round.event, leader, watch, stream)
            found[size]["change"] = change
            incidents.count_as_burst(watch, stream, pool, bar)
            _close(streams, tables, watch, members, what)
            return size + 1
        waiting = incidents.returning(watch, stream, bar, noise)
    top, mover = Change(0.0, 0.0, 0.0, 0.0, 0), members[0]
    least = terms.least_score * windows.critical_value(bar.run_length, math.inf)
    for member in members:
        stream = row(streams, member)
        if not waiting and windows.largest_pearson(stream) > least:
            change = _strongest(watch, stream, pool, bar, terms.least_score)
            if change.score > top.score:
                top, mover = change, member
    watch["score"] = min(top.score, 0.999)
    if top.score < 1:
        return size
    stream, stepping = row(streams, mover), watch["open"] != 0
    if stepping:
        noise, clear = _noise(watch, stream, pool, bar), incidents.is_clear(top)
        early, top = top.score < _SHIFTED_SCORE, incidents.from_usual(stream, top, bar, noise)
        if top.score < 1 or (early and not clear):
            return size
        if not clear:
            findings.write(found[size], findings.SHIFTED, round.event, mover, watch)
            incidents.describe(found[size], stream, top)
            found[size]["change"] = True
            for member in members:
                windows.restart(row(streams, member), 0.0, 0.0)
            return size + 1
        _report_end(found[size], findings.SETTLED, round.event, leader, watch, row(streams, leader))
        incidents.count_as_burst(watch, row(streams, leader), pool, bar)
        size += 1
    incidents.begin(watch, top, _number(watch), time, terms.direction)
    overdispersion.alarmed(pool)
    watch["score"], watch["hour_weight"][1] = (
        0,
        min(watch["hour_weight"][1] + top.trials, watch["hour_weight"][0]),
    )
    findings.write(found[size], findings.OPENED, round.event, mover, watch)
    incidents.describe(found[size], stream, top)
    found[size]["wanted"], found[size]["change"] = watch["wanted"], True
    size, partner, opposite = size + 1, -1, Change(_BALANCING_SCORE, 0.0, 0.0, 0.0, 0)
    for member in members:
        stream = row(streams, member)
        noise, change = _noise(watch, stream, pool, bar), _strongest(watch, stream, pool, bar, 0.0)
        # A window of a far other length tells of something else.
        if not top.trials / 4 <= change.trials <= top.trials * 4:
            change = Change(0.0, 0.0, 0.0, 0.0, 0)
        if not stepping:
            incidents.set_aside(stream, change)
        elif change.score:
            change = incidents.from_usual(stream, change, bar, noise)
        windows.restart(stream, 0.0, 0.0)
        stream["leading"] = member == mover
        if member != mover and change.score >= _MOVED_SCORE:
            findings.write(found[size], findings.MOVED, round.event, member, watch)
            incidents.describe(found[size], stream, change)
            size += 1
        balance = (change.before - change.after) / (top.after - top.before)
        if member != mover and change.score > opposite.score and balance > 1 / 3:
            partner, opposite = member, change
    if partner >= 0 and opposite.score < _MOVED_SCORE:
        findings.write(found[size], findings.MOVED, round.event, partner, watch)
        incidents.describe(found[size], row(streams, partner), opposite)
        size += 1
    return size


@kernel
def _report_end(found: Any, what: int, event: int, leaf: int, watch: Any, leader: Any) -> None:
    findings.write(found, what, event, leaf, watch)
    found["wanted"], found["peak"] = watch["wanted"], incidents.peak(watch, leader)
    run = watch["run"]
    found["expected"] = expectation.seasonal(leader, incidents.rate_so_far(watch))
    found["seen"] = expectation.seasonal(leader, run[0] / max(run[0] + run[1], 1e-300))


@kernel
def _close(streams: Sparse, tables: Sparse, watch: Any, members: Ints, what: int) -> None:
    watch["open"] = False
    for member in members:
        stream = row(streams, member)
        if what == findings.BACK:
            windows.restart(stream, stream["usual"][0], stream["usual"][1])
        elif tables.places[member]:
            seasons.shift(row(tables, member), incidents.new_odds(stream))
            stream["lately"][:] = 0
