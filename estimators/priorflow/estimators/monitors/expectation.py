"""These kernels keep what a stream is expected to do at the present hour, and how surely.

Outcomes are *adjusted* before the windows see them: they are turned into the counts that would be
as surprising at an average hour. So the search for a change needs to know nothing of cycles.
"""

from typing import Any

from priorflow.estimators.compiled import kernel
from priorflow.estimators.monitors import overdispersion, seasons, windows
from priorflow.estimators.monitors.overdispersion import Noise
from priorflow.estimators.monitors.windows import Bar, Change

FIELDS = [
    ("usual", "<f8", (2,)),  # the successes and failures from before the open incident
    ("this_hour", "<f8", (2,)),
    ("lately", "<f4", (4,)),  # adjusted counts of a few hours: up to the last, and the one before
    ("season", "<f4"),  # the odds that are expected at this hour over the average, less 1
    ("season_evidence", "<f4"),
    ("season_learned", "<f4"),  # the share of the season that is not shrunk away
    ("known_hours", "<i2"),  # since it last met a time of the week that was new to it
]

SEASONAL = 20
"""A stream gets a table of seasons once it has had so many of its rarer outcome."""

_PRIOR = 25.0  # imagined outcomes, as if the seasons moved the odds by a fifth
_HALF_LIFE, _LEAST_MEMORY = seasons.WEEK, 200  # The level keeps so many of its rarer outcome.
_SMALLEST, _LARGEST = 1e-3, 1e3
# The spread of the log odds that a cycle may bring before it has been seen, and that stays.
_UNSEEN_CYCLE, _LASTING_DOUBT = 0.11, 0.02
NEARBY_DOUBT = 0.055**2
"""The variance that a cycle may bring from one hour to the next few."""
_CYCLE_HOURS, _DOUBT_HALF_LIFE, _DAY = 6, 12, 24  # No cycle moves a rate far in under the first.


@kernel
def level(stream: Any, in_incident: bool) -> tuple[float, float]:
    """Return the adjusted successes and failures that say what is expected."""
    if in_incident:
        return stream["usual"][0], stream["usual"][1]
    return stream["calm_successes"], stream["calm_failures"]


@kernel
def adjusted(stream: Any, s: float, f: float, in_incident: bool) -> tuple[float, float]:
    """Take the season out of counts, so that their variance is still what their sum implies."""
    if stream["season"] == 0:
        return s, f
    all_s, all_f = level(stream, in_incident)
    factor = 1.0 + stream["season"]
    scale = (all_s + all_f + 2) / ((all_s + 1) * factor + all_f + 1)
    return s * scale, f * scale * factor


@kernel
def seasonal(stream: Any, rate: float) -> float:
    """Return the rate at the present hour that stands for an adjusted one."""
    return float(rate * (1.0 + stream["season"]) / (1.0 + rate * stream["season"]))


@kernel
def doubt(stream: Any, hours: int) -> float:
    """Return the variance of the log odds that unknown cycles may bring, at this age in hours."""
    unseen = _UNSEEN_CYCLE**2 * 0.5 ** (stream["known_hours"] / _DOUBT_HALF_LIFE)
    unseen = max(unseen, (_UNSEEN_CYCLE * (1 - stream["season_learned"])) ** 2 / 2)
    return float(min(hours / _CYCLE_HOURS, 1.0) ** 2 * (unseen + _LASTING_DOUBT**2))


@kernel
def abrupt(stream: Any, hour: int, bar: Bar, noise: Noise, min_score: float) -> Change:
    """Return the strongest change of the last hour or two, if the hours just before bear it out.

    A cycle moves a rate little in that time, so `noise` need not allow for one that is unknown.
    """
    lately, change = (
        stream["lately"],
        windows.strongest(stream, bar, noise, min_score, (hour - 1) * seasons.HOUR),
    )
    s, f = windows.counts(change)
    old_s, old_f = float(lately[2]), float(lately[3])
    agreed = (s * old_f > f * old_s) == (change.after > change.before)
    score = min(change.score, windows.score(s, f, old_s, old_f, bar, noise)) * agreed
    return Change(score, change.before, change.after, change.trials, change.since)


@kernel
def learn_hour(stream: Any, table: Any, hour: int, odd_share: float, age: int) -> None:
    """Learn from an hour that has ended, of which `odd_share` was spent in an incident."""
    s, f, lately = stream["this_hour"][0], stream["this_hour"][1], stream["lately"]
    lately[2], lately[3] = lately[0], lately[1]
    if odd_share == 0:
        seasons.add(table, hour, s, f)
        s, f = adjusted(stream, s, f, False)
        overdispersion.compare_hours(stream, s, f)
        kept = min(max(_LEAST_MEMORY / 2 / min(lately[0], lately[1]), 0.5), 1.0)
        lately[0], lately[1] = lately[0] * kept + s, lately[1] * kept + f
    elif odd_share > 0.75:
        seasons.add_odd(table, hour, s, f, age)


@kernel
def begin_hour(stream: Any, table: Any, hour: int, passed: int) -> None:
    """Let so many hours pass, and look up the new one."""
    seasons.turn(table, hour, passed)
    prior = _PRIOR * overdispersion.long_dispersion(stream)
    stream["season"] = min(max(seasons.factor(table, hour, prior, True), _SMALLEST), _LARGEST) - 1
    evidence = seasons.evidence(table, hour)
    stream["season_learned"] = evidence / (evidence + prior)
    stream["season_evidence"] = (evidence + prior) ** 2 / evidence if evidence > 1 else 0
    rarer = min(stream["calm_successes"], stream["calm_failures"])
    known = min(stream["known_hours"] + passed, _HALF_LIFE) * seasons.has_seen(table, hour)
    stream["known_hours"] = known
    if rarer > _LEAST_MEMORY and known < _DAY:  # A longer window may just hold the weekly cycle.
        windows.drop_older(stream, (hour - _DAY) * seasons.HOUR)
    elif rarer > _LEAST_MEMORY:
        windows.fade(stream, max(0.5 ** (passed / _HALF_LIFE), _LEAST_MEMORY / rarer))
