"""These kernels open and close incidents of drift.

A *watch* covers one rate, or all the categories of a mix, each of which is a stream. An incident
opens when some stream's window scores 1, and that stream leads it. Every stream then sets its level
aside as the usual one, and learns the incident's level in its place. The incident ends in one of
three ways:

- The leader's latest outcomes, its *run*, are surely nearer to the usual level than to the
  incident's. The usual level is taken up again.
- Some stream steps clearly to yet another level, which opens the next incident.
- It has been steady for over two days, and its level becomes the usual one.
"""

import math
from typing import Any, NamedTuple

from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions.keyed import NEVER
from priorflow.estimators.monitors import expectation, findings, overdispersion, seasons, windows
from priorflow.estimators.monitors.overdispersion import Noise
from priorflow.estimators.monitors.terms import Terms
from priorflow.estimators.monitors.windows import Bar, Change, log_likelihood_ratio
from priorflow.estimators.numerics.arrays import Floats

FIELDS = [
    ("open", "i1"),
    ("rising", "i1"),
    ("wanted", "i1"),  # whether its direction is one to alert for
    ("void", "i1"),  # whether the settings have changed, so that it ends with no word
    ("opened", "<i8"),
    ("rounds", "<i2"),  # that it has had, up to the least for a new level
    ("least_trials", "<f8"),  # that it must have had, before it is a new level
    ("run", "<f8", (2,)),
    *findings.SPELL_FIELDS,
]
"""A watch keeps these fields. Each of its streams has one more, `leading`."""

GOES_ON = -1

# A new level has lasted longer than a weekend, with at least half the usual traffic of that time.
_LASTING_HOURS, _UNDATED_TRIALS, _LASTING_ROUNDS = 50, 10_000, 12
_RETURN_PENALTY = 3.0  # nats, beyond the logarithm of the incident's trials
_AS_USUAL = 2.0  # nats, within which counts are taken to be at the usual level
_CLEAR_STEP = 1.7  # an odds ratio
_CONFIRMED = 1.5  # the score of a whole incident, from which its end is a change too
_STEADY = 0.3  # the score that no window of a new level reaches
_NO_BURST = 10.0  # critical values
_SAME_SEASONS = 4.0  # the odds ratio of a new level, up to which the seasons are kept


class Verdict(NamedTuple):
    what: int
    change: bool


@kernel
def begin(watch: Any, change: Change, level: float, number: int, time: int, terms: Terms) -> None:
    """Open an incident for a change from the usual `level`, which holds so many trials."""
    s, f = windows.counts(change)
    findings.begin_spell(watch, number, change.since, s, f)
    watch["open"], watch["rising"], watch["opened"] = True, change.after > change.before, time
    watch["wanted"] = terms.drift and terms.direction * (change.after - change.before) >= 0
    # The level is weighted as the incident's counts are, and holds at most about ten days.
    hours = min(max(watch["hours"], _LASTING_HOURS / 2), 10 * 24)
    usual = level * _LASTING_HOURS / hours / 2
    watch["least_trials"] = max(2 * change.trials, _UNDATED_TRIALS if time == NEVER else usual)
    watch["rounds"] = watch["run"][0] = watch["run"][1] = 0


@kernel
def set_aside(stream: Any, change: Change) -> None:
    """Keep a stream's level as the usual one, without the window in which it changed."""
    s, f = windows.counts(change)
    stream["usual"][0] = max(stream["calm_successes"] - s, 0.0)
    stream["usual"][1] = max(stream["calm_failures"] - f, 0.0)


@kernel
def rate_so_far(watch: Any) -> float:
    """Return the leader's adjusted rate in the incident, without the run."""
    s, f = _before_run(watch)
    return s / (s + f) if s + f > 0 else float(watch["rising"])


@kernel
def extend(watch: Any, leader: Any, s: float, f: float) -> None:
    """Add the leader's adjusted outcomes to the incident, and to the run unless they end it."""
    run, usual = watch["run"], _usual_rate(leader)
    edge = usual + (rate_so_far(watch) - usual) / 4
    watch["rounds"] = min(watch["rounds"] + 1, _LASTING_ROUNDS)
    watch["spell"][0] += s
    watch["spell"][1] += f
    s, f = run[0] + s, run[1] + f
    kept = (s < edge * (s + f)) == (watch["rising"] != 0)
    run[0], run[1] = s * kept, f * kept


@kernel
def verdict(watch: Any, leader: Any, time: int, bar: Bar, noise: Noise) -> Verdict:
    """Tell whether an open incident is over, as `BACK` or `SETTLED`."""
    spell, run, usual = watch["spell"], watch["run"], leader["usual"]
    trials, halfway = spell[0] + spell[1], (rate_so_far(watch) + _usual_rate(leader)) / 2
    back = _as_usual(watch, leader, spell[0], spell[1], bar, noise)
    if not back and run[0] + run[1] > 0 and 0 < halfway < 1:
        ratio = log_likelihood_ratio(run[0], run[1], halfway, 1 - halfway)
        needed = (_RETURN_PENALTY + math.log(trials + 1)) * math.sqrt(1 + noise.bursts)
        back = ratio >= needed and _as_usual(watch, leader, run[0], run[1], bar, noise)
    if back:
        s, f = _before_run(watch)
        return Verdict(
            findings.BACK, windows.score(s, f, usual[0], usual[1], bar, noise) >= _CONFIRMED
        )
    lasted = time == NEVER or time - watch["opened"] >= _LASTING_HOURS * seasons.HOUR
    learned = leader["calm_successes"] + leader["calm_failures"] >= watch["least_trials"] / 2
    ripe = lasted and learned and trials >= watch["least_trials"] and run[0] + run[1] < trials / 8
    if (
        ripe
        and watch["rounds"] >= _LASTING_ROUNDS
        and windows.strongest(leader, bar, noise, 0.0, NEVER).score < _STEADY
    ):
        return Verdict(findings.SETTLED, False)
    return Verdict(GOES_ON, False)


@kernel
def count_as_burst(watch: Any, leader: Any, pool: Floats, bar: Bar) -> None:
    """Let an incident that ends count towards the dispersion, unless it was far too strong."""
    (s, f), p = _before_run(watch), _usual_rate(leader)
    strongest = _NO_BURST * windows.critical_value(bar.run_length, math.inf)
    if s + f > 0 and log_likelihood_ratio(s, f, p, 1 - p) < strongest:
        overdispersion.add_burst(leader, pool, s, f, p)


@kernel
def returning(watch: Any, leader: Any, bar: Bar, noise: Noise) -> bool:
    """Tell whether the run may be a return to the usual level, which is worth waiting for."""
    run, rate = watch["run"], rate_so_far(watch)
    if not (run[0] + run[1] > 0 and _as_usual(watch, leader, run[0], run[1], bar, noise)):
        return False
    return not 0 < rate < 1 or log_likelihood_ratio(run[0], run[1], rate, 1 - rate) > _AS_USUAL


@kernel
def from_usual(stream: Any, change: Change, bar: Bar, noise: Noise) -> Change:
    """Return a change within an incident as a change from the usual level."""
    usual, (s, f) = stream["usual"], windows.counts(change)
    before = usual[0] / max(usual[0] + usual[1], 1e-300)
    score = windows.score(s, f, usual[0], usual[1], bar, noise)
    return Change(score, before, change.after, change.trials, change.since)


@kernel
def is_clear(change: Change) -> bool:
    """Tell whether a change within an incident is large enough to be an incident of its own."""
    up, down = change.after * (1 - change.before), change.before * (1 - change.after)
    return max(up, down) >= _CLEAR_STEP * min(up, down)


@kernel
def new_odds(stream: Any) -> float:
    """Return the odds ratio of a stream's new level to its old, or 0 if they are far apart."""
    up = stream["calm_successes"] * stream["usual"][1]
    down = stream["calm_failures"] * stream["usual"][0]
    return float(up / down) if max(up, down) < _SAME_SEASONS * min(up, down) else 0.0


@kernel
def peak(watch: Any, leader: Any) -> float:
    return findings.peak(
        watch, expectation.seasonal(leader, rate_so_far(watch)), watch["rising"] != 0
    )


@kernel
def _before_run(watch: Any) -> tuple[float, float]:
    spell, run = watch["spell"], watch["run"]
    return max(spell[0] - run[0], 0.0), max(spell[1] - run[1], 0.0)


@kernel
def _usual_rate(stream: Any) -> float:
    return float((stream["usual"][0] + 0.5) / (stream["usual"][0] + stream["usual"][1] + 1))


@kernel
def _as_usual(watch: Any, leader: Any, s: float, f: float, bar: Bar, noise: Noise) -> bool:
    """Tell whether counts are no further in the incident's direction than chance would put them."""
    p = _usual_rate(leader)
    p += bar.min_effect * min(p, 1 - p) * (1 if watch["rising"] else -1)
    if (s > p * (s + f)) != (watch["rising"] != 0):
        return True
    plain = Noise(noise.bursts / max(noise.tail, 1.0), noise.wander, noise.season_evidence, 1.0)
    inflation = overdispersion.inflation(plain, p * (1 - p) * (s + f))
    return log_likelihood_ratio(s, f, p, 1 - p) < _AS_USUAL * inflation
