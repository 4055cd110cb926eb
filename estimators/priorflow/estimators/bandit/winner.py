"""An anytime-valid test names the best arm, so its result may be looked at all the time.

Each arm has one test, of "this arm is the best", against the arms that are not yet beaten. The
winner is the last arm standing. A test wrongly beats a best arm in at most 2.5% of experiments. A
wrong winner needs the one best arm beaten, or one of any two that tie, so 5% covers any number
of arms.

Outcomes are cut into short rounds, and arms are compared only within them, so a rate that moves
for all arms cancels. A round with S successes, s of them this arm's, adds c·S − s to the arm's
`deficit` D, and a variance to its `spread` V. With ψ(λ) = −log(1 − λ) − λ, exp(λD − ψ(λ)V) is then
an e-process for each λ in (0, 1), and an arm is beaten once a mixture of them reaches 40.

Single outcomes: a round has 32, and c is the arm's share of the round *before*. So every weight is
fixed before its outcome, whatever chooses the arms, and the expected terms telescope to at most 0.
A moving rate adds at most 32 times its total rise to D. V is Fan, Grama and Liu's (2015).

Rows of counts: a round has one row of each arm, and c is the arm's share of its trials. Given S, s
is hypergeometric, so Bennett's inequality holds with its variance.

A lead over arms that have since been beaten says nothing about the arms that are left, and would
take as long to lose as it took to win. So a test starts with a `stake` of 0.8, and when the field
changes it may start again with part of the rest. The stakes of all its starts sum to under 1.
"""

import math
from typing import Any

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.numerics.arrays import Ints, Rows

KEY_FIELDS = [
    ("round_trials", "<f8"), ("round_successes", "<f8"), ("past_trials", "<f8"),
    ("past_successes", "<f8"), ("period", "<i8"), ("lone_rows", "i1"), ("field", "<i2"),
]  # fmt: skip
"""A key stores these fields. `field` is how many arms stood after the last round."""

ARM_FIELDS = [
    ("round_trials", "<f8"), ("round_successes", "<f8"), ("last_share", "<f8"), ("deficit", "<f8"),
    ("spread", "<f8"), ("stake", "<f8"), ("spent", "<f8"), ("beaten", "i1"), ("retired", "i1"),
]  # fmt: skip
"""An arm stores these. `stake` is 0 until its test starts again, and `spent` sums those stakes."""

NO_WINNER = -1
_ROUND = 32
_CRITICAL_E_VALUE = 40.0  # By Ville's inequality, chance reaches it in at most 2.5% of tests.
_FIRST_STAKE, _RESERVE = 0.8, 0.2
_LONE_ROWS = 16
# λ is about the relative gap that it finds soonest. Small gaps take so many pulls anyway that a
# low weight costs them little.
_BETS = np.array([0.6, 0.35, 0.2, 0.1, 0.05, 0.025, 0.012, 0.005, 0.002])
_WEIGHTS = np.array([0.1, 0.45, 0.2, 0.1, 0.06, 0.04, 0.025, 0.015, 0.01])
_PSI = -np.log1p(-_BETS) - _BETS


@kernel
def update(
    key: Any, arms: Rows, members: Ints, shown: Ints, successes: Ints, trials: Ints, times: Ints
) -> int:
    """Take a key's next outcomes, of the arms `arms[shown]`. `members` are all its arms.

    `trials` is empty for single outcomes, and `times` where rows of counts carry none. Return the
    position of the outcome that named the winner, or NO_WINNER if there is no new one.
    """
    counts, named = len(trials) > 0, NO_WINNER
    decided = winner(arms, members) != NO_WINNER
    for i in range(len(shown) + 1):
        last = i == len(shown)
        if _is_over(key, arms, members, shown, times, i) if counts else _is_full(key):
            was, decided = decided, _end_round(key, arms, members, counts)
            named = NO_WINNER if not decided else named if was else max(i - 1, 0)
        if last:
            break
        arm = arms[shown[i]]
        # A winner goes on being tested, against all the others, in case the rates change places.
        if not arm["retired"] and (decided or not arm["beaten"]):
            count = trials[i] if counts else 1
            key["round_trials"] += count
            arm["round_trials"] += count
            key["round_successes"] += successes[i]
            arm["round_successes"] += successes[i]
    return named


@kernel
def winner(arms: Rows, members: Ints) -> int:
    """Return the position in `members` of the arm that has outlasted the others, or NO_WINNER."""
    found, contested = NO_WINNER, False
    for position in range(len(members)):
        arm = arms[members[position]]
        if arm["beaten"]:
            contested = True
        elif not arm["retired"]:
            if found != NO_WINNER:
                return NO_WINNER
            found = position
    return found if contested else NO_WINNER


@kernel
def restart(key: Any, arms: Rows, members: Ints) -> None:
    """Withdraw the winner, and forget all that spoke for or against each arm."""
    key["round_trials"] = key["round_successes"] = key["past_trials"] = key["past_successes"] = 0.0
    key["field"] = 0
    for member in members:
        arm = arms[member]
        arm["round_trials"] = arm["round_successes"] = arm["last_share"] = 0.0
        arm["deficit"] = arm["spread"] = arm["stake"] = arm["spent"] = 0.0
        arm["beaten"] = 0


@kernel
def _is_full(key: Any) -> bool:
    return bool(key["round_trials"] >= _ROUND)


@kernel
def _is_over(key: Any, arms: Rows, members: Ints, shown: Ints, times: Ints, i: int) -> bool:
    """Tell whether a round of counts ends before row `i`, which may be past the last."""
    if i == len(shown):
        present = 0
        for member in members:
            arm = arms[member]
            if arm["round_trials"]:
                present += 1
            elif not (arm["beaten"] or arm["retired"]):
                return False
        return present > 1 and _is_full(key)
    over = arms[shown[i]]["round_trials"] > 0
    if len(times):
        # A round is one period, or a missing row would pair each period with the next from then on.
        # Only where the first rows all have times of their own are there taken to be no periods.
        if times[i] != key["period"]:
            over |= key["lone_rows"] < _LONE_ROWS
            key["lone_rows"] += 0 <= key["lone_rows"] < _LONE_ROWS
        elif key["round_trials"] and not over:
            key["lone_rows"] = -1
        key["period"] = times[i]
    return bool(over) and _is_full(key)


@kernel
def _end_round(key: Any, arms: Rows, members: Ints, counts: bool) -> bool:
    """End the round, and tell whether there is a winner."""
    size, won = key["round_trials"], key["round_successes"]
    centre = (key["past_successes"] + 0.5) / (key["past_trials"] + 1.0)
    squares, standing, beaten = _sum_of_squares(won, size, centre), 0, 0
    for member in members:
        arm = arms[member]
        own, share = arm["round_successes"], arm["round_trials"] / size
        c = share if counts else arm["last_share"]
        if (share or c) and not (arm["beaten"] or arm["retired"]):
            arm["deficit"] += c * won - own
            if counts:
                arm["spread"] += c * (1.0 - c) * won * (size - won) / (size - 1.0)
            else:
                mine = _sum_of_squares(own, arm["round_trials"], centre)
                arm["spread"] += c * c * (squares - mine) + (1.0 - c) ** 2 * mine
            arm["beaten"] = _is_beaten(arm)
        arm["round_trials"], arm["round_successes"], arm["last_share"] = 0.0, 0.0, share
        beaten += arm["beaten"]
        standing += not (arm["beaten"] or arm["retired"])
    key["round_trials"] = key["round_successes"] = 0.0
    key["past_trials"] += size
    key["past_successes"] += won
    if not standing:
        restart(key, arms, members)
    elif standing != key["field"] and standing > 1:
        for member in members:
            _restart_if_ahead(arms[member], standing)
    key["field"] = standing
    return standing == 1 and beaten > 0


@kernel
def _sum_of_squares(successes: float, trials: float, centre: float) -> float:
    """Return the sum of the outcomes' squared distances from `centre`."""
    return successes * (1.0 - centre) ** 2 + (trials - successes) * centre**2


@kernel
def _restart_if_ahead(arm: Any, standing: int) -> None:
    """Start an arm's test again if it was well ahead of the old field."""
    if arm["deficit"] < -2.0 * math.sqrt(arm["spread"]):
        # Most of the reserve is kept for the last rivals, and it never runs out.
        stake = 2.0 * (_RESERVE - arm["spent"]) ** 2 / (_RESERVE * standing**2)
        arm["deficit"] = arm["spread"] = arm["last_share"] = 0.0
        arm["stake"] = stake
        arm["spent"] += stake


@kernel
def _is_beaten(arm: Any) -> bool:
    """Tell whether the mixture of an arm's e-processes has reached the critical value."""
    # No bet can win sooner, as ψ(λ) ≥ λ²/2. This spares most rounds the exponentials.
    if arm["deficit"] <= 0.0 or arm["deficit"] ** 2 < 2.0 * arm["spread"] * math.log(
        _CRITICAL_E_VALUE
    ):
        return False
    mixture, stake = 0.0, arm["stake"] if arm["stake"] else _FIRST_STAKE
    for k in range(len(_BETS)):
        mixture += _WEIGHTS[k] * math.exp(_BETS[k] * arm["deficit"] - _PSI[k] * arm["spread"])
    return bool(stake * mixture >= _CRITICAL_E_VALUE)
