"""These kernels take a watch's round through its steps, once it has ended.

1. Where a new hour has begun, the old one is learned, and the new one's season looked up.
2. Each stream's windows move. Only where a cheap bound says that one may matter is it scored.
3. An incident of drift opens, goes on or ends. So does one of the line.
4. The outcomes count towards the dispersion: last, so that they can't excuse themselves as a burst.
"""

from typing import Any

from priorflow.estimators.compiled import inner_kernel, kernel
from priorflow.estimators.monitors import (
    clock,
    expectation,
    findings,
    incidents,
    judging,
    overdispersion,
    recent,
    seasons,
    thresholds,
    windows,
)
from priorflow.estimators.monitors.judging import Case
from priorflow.estimators.monitors.rows import Sparse, Watches, claim, row
from priorflow.estimators.monitors.terms import Round, Terms
from priorflow.estimators.numerics.arrays import Ints, Rows


@inner_kernel
def end(
    state: Watches, round: Round, members: Ints, count: int, terms: Terms, least: float,
    found: Rows, size: int,
) -> int:  # fmt: skip
    """Judge a round, and return the new number of findings.

    The first `count` of `members` are its streams. No window matters whose ratio is under `least`.
    """
    watch, first = claim(state.watches, round.id), size
    new = not watch["seen"]
    round = clock.advance(watch, round, new)
    hour, time = round.began // seasons.HOUR, watch["now"]
    if new:
        watch["hour"], watch["learned"], watch["recent_began"] = hour, hour, time
    for at in range(count):
        if new or not state.streams.places[members[at]]:
            _enlist(state.streams, members[:count], new)
            break
    if not (watch["late_rounds"] or watch["hour"] - 1 <= hour <= watch["hour"]):
        _turn_hour(state.streams, state.seasons, watch, members[:count], hour)
    watch["seen"] = (watch["seen"] + round.trials) % 2**61
    watch["hour_weight"][0] += round.weight
    watch["hour_weight"][1] += round.weight * watch["open"]
    turned, candidate, watch["score"] = recent.add(watch, round, time), False, 0
    for at in range(count):
        stream, hits = row(state.streams, members[at]), _hits(state, members[at], round)
        recent.add_hits(stream, hits, turned)
        s, f = _note(watch, stream, hits, round.weight - hits)
        candidate |= windows.advance(stream, s, f, round.began, terms.min_effect, least)
    overdispersion.relax(state.pool, round.trials * terms.sharers / round.bar.run_length)
    if candidate or watch["open"]:
        case = Case(state.streams, state.seasons, state.pool, members[:count], round, time)
        size = judging.judge(case, watch, terms, found, size)
    changed = size > first
    if terms.line:
        line, hits = claim(state.lines, round.id), _hits(state, round.lined, round)
        size += thresholds.follow(line, hits, round, terms, findings.number(watch), found[size])
    for at in range(first, size):
        found[at]["time"] = round.ended
    if size > first:
        recent.restart(watch, round, time)
    for at in range(count):
        stream, hits = row(state.streams, members[at]), _hits(state, members[at], round)
        state.hits[members[at]]["hits"] = 0
        if size > first:
            recent.restart_hits(stream, hits)
        s, f = expectation.adjusted(stream, hits, round.weight - hits, watch["open"] != 0)
        if not changed and overdispersion.add_to_block(stream, s, f, watch["score"]):
            overdispersion.close_block(stream, state.pool)
    return size


@inner_kernel
def _hits(state: Watches, stream: int, round: Round) -> float:
    return float(min(state.hits[stream]["hits"], round.weight)) if stream >= 0 else 0.0


@inner_kernel
def _note(watch: Any, stream: Any, s: float, f: float) -> tuple[float, float]:
    """Add counts to the hour and to an incident that the stream leads, and return them adjusted."""
    stream["this_hour"][0] += s
    stream["this_hour"][1] += f
    adjusted = expectation.adjusted(stream, s, f, watch["open"] != 0)
    if watch["open"] and stream["leading"]:
        findings.note_peak(watch, s, f, watch["rising"] != 0)
        incidents.extend(watch, stream, *adjusted)
    return adjusted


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
    age, learns = hour - watch["opened"] // seasons.HOUR, watch["learned"] <= watch["hour"] < hour
    watch["learned"] = watch["hour"] + 1 if learns else watch["learned"]
    for member in members:
        stream = row(streams, member)
        rarer = min(expectation.level(stream, watch["open"] != 0))
        if tables.places[member] or rarer >= expectation.SEASONAL:
            table = claim(tables, member)
            if learns:
                expectation.learn_hour(stream, table, watch["hour"], weights[1] / weights[0], age)
            expectation.begin_hour(stream, table, hour, passed)
        stream["this_hour"][0] = stream["this_hour"][1] = 0
    watch["hour"], watch["hours"], weights[0], weights[1] = hour, watch["hours"] + passed, 0, 0
