import numpy as np
import pytest

from priorflow.estimators.bandit import winner

NONE = np.zeros(0, np.int64)


class Contest:
    def __init__(self, arms):
        self.key, self.arms = np.zeros(1, winner.KEY_FIELDS), np.zeros(arms, winner.ARM_FIELDS)
        self.members, self.named = np.arange(arms), False

    def see(self, *columns):
        shown, won, trials, times = (np.array(c, np.int64) for c in (*columns, NONE, NONE)[:4])
        at = winner.update(self.key[0], self.arms, self.members, shown, won, trials, times)
        self.named |= at != winner.NO_WINNER
        return self

    def pull(self, random, count, rates, shares=None):
        """`rates` has a row for each arm, and may have a column for each pull."""
        shown = random.choice(len(rates), count, p=shares)
        rates = np.broadcast_to(np.reshape(rates, (len(rates), -1)), (len(rates), count))
        return self.see(shown, random.random(count) < rates[shown, np.arange(count)])

    @property
    def winner(self):
        return winner.winner(self.arms, self.members)


@pytest.mark.parametrize("arms", [2, 5, 20])
def test_the_best_arm_is_found(arms):
    random, rates = np.random.default_rng(arms), np.linspace(0.1, 0.3, arms)
    rates[-1] = 0.4
    assert {Contest(arms).pull(random, 50_000 * arms, rates).winner for _ in range(5)} == {arms - 1}


def test_equal_arms_seldom_get_a_winner_while_the_rate_and_the_shares_move_together():
    # Pooled over the whole run, the second arm's rate is about twice the first's.
    random, named = np.random.default_rng(0), 0
    for _ in range(300):
        contest = Contest(2)
        for step in np.linspace(0.05, 0.95, 10):
            contest.pull(random, 1000, [step / 3] * 2, [1 - step, step])
        named += contest.named
    assert named <= 15


@pytest.mark.parametrize("stay_on", [True, False])
def test_equal_arms_seldom_get_a_winner_when_each_outcome_picks_the_next_arm(stay_on):
    random, named = np.random.default_rng(1), 0
    for _ in range(300):
        won = random.random(20_000) < 0.3
        shown = np.append(0, won[:-1] == stay_on)
        named += Contest(2).see(shown, won).named
    assert named <= 15


@pytest.mark.parametrize("missing", [0, 0.2])
def test_daily_counts_are_compared_day_by_day(missing):
    random, named, found = np.random.default_rng(2), 0, 0
    days, shown = np.repeat(np.arange(40), 2), np.tile([0, 1], 40)
    for _ in range(300):
        kept = random.random(80) >= missing
        trials = random.integers(10_000, 100_000, 80)
        rates = random.uniform(0.01, 0.05, 40)[days] * np.linspace(1, 4, 40)[days]

        def contest(rates, kept=kept, trials=trials):
            won = random.binomial(trials, rates)
            return Contest(2).see(shown[kept], won[kept], trials[kept], days[kept])

        named += contest(rates).named
        found += contest(rates * (1 + 0.05 * shown)).winner == 1
    assert named <= 15
    assert found >= 285


@pytest.mark.parametrize("order", [1, -1])
def test_one_row_for_each_of_two_arms_can_decide(order):
    assert Contest(2).see([0, 1][::order], [100, 200][::order], [10_000, 10_000]).winner == 1
    assert not Contest(2).see([0, 1], [100, 120][::order], [10_000, 10_000]).named


def test_arms_that_never_run_side_by_side_have_no_winner():
    random = np.random.default_rng(3)
    contest = Contest(2).pull(random, 50_000, [0.05, 0], [1, 0])
    assert not contest.pull(random, 50_000, [0, 0.1], [0, 1]).named


def test_a_winner_falls_when_the_rates_change_places():
    random = np.random.default_rng(4)
    contest = Contest(2).pull(random, 2000, [0.5, 0.2])
    assert contest.winner == 0
    assert contest.pull(random, 10_000, [0.2, 0.5]).winner == 1


def test_a_restart_forgets_everything():
    contest = Contest(3).pull(np.random.default_rng(5), 2001, [0.5, 0.2, 0.1])
    assert contest.winner == 0
    winner.restart(contest.key[0], contest.arms, contest.members)
    assert not contest.arms.view(np.uint8).any()
    assert not contest.key.view(np.uint8).any()
