"""These kernels apply the rules of `incidents` to all the streams of a watch, and report."""

import math
from typing import Any, NamedTuple

from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions.keyed import NEVER
from priorflow.estimators.monitors import (
    expectation,
    findings,
    incidents,
    overdispersion,
    seasons,
    windows,
)
from priorflow.estimators.monitors.overdispersion import Noise
from priorflow.estimators.monitors.rows import Sparse, row
from priorflow.estimators.monitors.terms import Round, Terms
from priorflow.estimators.monitors.windows import Bar, Change
from priorflow.estimators.numerics.arrays import Floats, Ints, Rows

_MOVED_SCORE = 0.45  # the score at which a category is named beside the one that raised the alarm
_BALANCING_SCORE = 0.12  # and for the one that best explains where its share came from or went
_DOUBTS = 2.5  # standard deviations of an unknown cycle, which count as no effect
_UNUSUAL = 0.5  # the score against the usual level, from which a step is not a return
_SHIFTED_SCORE = 1.5  # Until then, a change within an incident may yet turn out to be clear.
_SAME_SPAN = 2.0  # Two categories are scored together over windows whose trials are this alike.
_NO_CHANGE = Change(0.0, 0.0, 0.0, 0.0, 0)


class Case(NamedTuple):
    """A round that is to be judged, with its watch's streams."""

    streams: Sparse
    tables: Sparse
    pool: Floats
    members: Ints
    round: Round
    time: int


@kernel
def judge(case: Case, watch: Any, terms: Terms, found: Rows, size: int) -> int:
    """Open, step or close the watch's incident, and return the new number of findings."""
    bar = case.round.bar
    if watch["open"] and watch["void"]:
        _resume(case, watch, findings.BACK)
    if watch["open"]:
        leader = row(case.streams, _leader(case))
        noise = _noise(case, watch, leader)
        what, is_change = incidents.verdict(watch, leader, case.time, bar, noise)
        if what != incidents.GOES_ON:
            _end(case, watch, what, found[size])
            found[size]["change"] = is_change
            _resume(case, watch, what)
            return size + 1
        if incidents.returning(watch, leader, bar, noise):
            return size
    top, mover = _top(case, watch, terms.least_score)
    stream, watch["score"] = row(case.streams, mover), min(top.score, 1.0)
    if top.score < 1:
        return size
    if not watch["open"]:
        return _open(case, watch, mover, top, terms, found, size)
    step = incidents.from_usual(stream, top, bar, _noise(case, watch, stream))
    if step.score >= _UNUSUAL and incidents.is_clear(top):
        _end(case, watch, findings.SETTLED, found[size])
        return _open(case, watch, mover, step, terms, found, size + 1)
    if step.score >= _UNUSUAL and top.score >= _SHIFTED_SCORE:
        _report(case, watch, findings.SHIFTED, mover, top, found[size])
        for member in case.members:
            windows.restart(row(case.streams, member), 0.0, 0.0)
        return size + 1
    return size


@kernel
def _top(case: Case, watch: Any, least_score: float) -> tuple[Change, int]:
    """Return the strongest change and its stream. One the other way may add to its score."""
    top = counter = _NO_CHANGE
    mover, bursts = case.members[0], 0.0
    least = least_score * windows.critical_value(case.round.bar.run_length, math.inf)
    for member in case.members:
        stream = row(case.streams, member)
        if windows.largest_pearson(stream) > least:
            change = _strongest(case, watch, stream, least_score)
            bursts = max(bursts, _noise(case, watch, stream).bursts)
            if change.score > top.score:
                top, change, mover = change, top, member
            counter = change if change.score > counter.score else counter
    score = max(top.score, _joint_score(top, counter, bursts) / _joint_bar(case))
    return Change(score, top.before, top.after, top.trials, top.since), mover


@kernel
def _joint_bar(case: Case) -> float:
    """Return the score that two categories need together, which grows with the choice of pairs."""
    bar = case.round.bar
    return 1 + (2 * math.log(bar.comparisons)) / windows.critical_value(bar.run_length, math.inf)


@kernel
def _joint_score(top: Change, counter: Change, bursts: float) -> float:
    """Return the score of one category's gain and another's loss together, as in a swap.

    Shares are correlated, so the second counts only for what the first does not explain. Bursts
    move both at once, so it counts for little among those.
    """
    opposite = (top.after - top.before) * (counter.after - counter.before) < 0
    alike = top.trials / _SAME_SPAN < counter.trials < top.trials * _SAME_SPAN
    shared = top.before * counter.before / ((1 - top.before) * (1 - counter.before))
    if not (opposite and alike and shared < 0.8):
        return 0.0
    own = max(math.sqrt(counter.score) - math.sqrt(shared * top.score), 0.0) ** 2 / (1 - shared)
    return top.score + own / (1 + bursts) ** 2


@kernel
def _open(
    case: Case, watch: Any, mover: int, top: Change, terms: Terms, found: Rows, size: int
) -> int:
    """Open an incident, and name the streams that moved over a similar span, or that balance it."""
    stepping, weights = watch["open"] != 0, watch["hour_weight"]
    s, f = expectation.level(row(case.streams, mover), stepping)
    incidents.begin(watch, top, s + f, findings.number(watch), case.time, terms)
    overdispersion.alarmed(case.pool)
    weights[1] = min(weights[1] + top.trials, weights[0])
    _report(case, watch, findings.OPENED, mover, top, found[size])
    size, partner, opposite = size + 1, -1, Change(_BALANCING_SCORE, 0.0, 0.0, 0.0, 0)
    for member in case.members:
        stream = row(case.streams, member)
        change = _strongest(case, watch, stream, 0.0)
        if not top.trials / 4 <= change.trials <= top.trials * 4:
            change = _NO_CHANGE
        if not stepping:
            incidents.set_aside(stream, change)
        elif change.score:
            change = incidents.from_usual(
                stream, change, case.round.bar, _noise(case, watch, stream)
            )
        windows.restart(stream, 0.0, 0.0)
        stream["leading"] = member == mover
        if member != mover and change.score >= _MOVED_SCORE:
            _report(case, watch, findings.MOVED, member, change, found[size])
            size += 1
        balance = (change.before - change.after) / (top.after - top.before)
        if member != mover and change.score > opposite.score and balance > 1 / 3:
            partner, opposite = member, change
    if partner >= 0 and opposite.score < _MOVED_SCORE:
        _report(case, watch, findings.MOVED, partner, opposite, found[size])
        size += 1
    return size


@kernel
def _end(case: Case, watch: Any, what: int, found: Any) -> None:
    """Report the end of the open incident."""
    leader, run = _leader(case), watch["run"]
    stream, latest = row(case.streams, leader), run[0] / max(run[0] + run[1], 1e-300)
    _report(
        case, watch, what, leader, Change(0.0, incidents.rate_so_far(watch), latest, 0.0, 0), found
    )
    found["peak"], found["change"] = incidents.peak(watch, stream), False
    incidents.count_as_burst(watch, stream, case.pool, case.round.bar)


@kernel
def _resume(case: Case, watch: Any, what: int) -> None:
    """Go on with no incident: from the usual level, or from the one that has settled."""
    watch["open"] = watch["void"] = False
    for member in case.members:
        stream = row(case.streams, member)
        if what == findings.BACK:
            windows.restart(stream, stream["usual"][0], stream["usual"][1])
        elif case.tables.places[member]:
            seasons.shift(row(case.tables, member), incidents.new_odds(stream))
            stream["lately"][:] = 0


@kernel
def _report(case: Case, watch: Any, what: int, member: int, change: Change, found: Any) -> None:
    stream = row(case.streams, member)
    findings.write(found, what, case.round.event, member, watch)
    found["expected"] = expectation.seasonal(stream, change.before)
    found["seen"] = expectation.seasonal(stream, change.after)
    found["wanted"], found["change"] = watch["wanted"], what != findings.MOVED


@kernel
def _leader(case: Case) -> int:
    """Return the stream that leads the incident. If its category was shed, another takes over."""
    for member in case.members:
        if row(case.streams, member)["leading"]:
            return int(member)
    row(case.streams, case.members[0])["leading"] = True
    return int(case.members[0])


@kernel
def _noise(case: Case, watch: Any, stream: Any) -> Noise:
    return _noise_with(case, stream, expectation.doubt(stream, watch["hours"]))


@kernel
def _noise_with(case: Case, stream: Any, doubt: float) -> Noise:
    bar = case.round.bar
    return overdispersion.noise_of(stream, case.pool, bar.run_length, bar.comparisons, doubt)


@kernel
def _strongest(case: Case, watch: Any, stream: Any, min_score: float) -> Change:
    """Return a stream's strongest change, beyond what cycles that it does not know could bring."""
    bar, doubt = case.round.bar, expectation.doubt(stream, watch["hours"])
    wider = Bar(bar.run_length, bar.comparisons, max(bar.min_effect, _DOUBTS * math.sqrt(doubt)))
    change = windows.strongest(stream, wider, _noise_with(case, stream, doubt), min_score, NEVER)
    if doubt <= expectation.NEARBY_DOUBT:
        return change
    noise = _noise_with(case, stream, expectation.NEARBY_DOUBT)
    abrupt = expectation.abrupt(stream, watch["hour"], bar, noise, min_score)
    return abrupt if abrupt.score > change.score else change
