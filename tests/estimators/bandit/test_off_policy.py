import numpy as np
import pytest
from scipy import stats

from priorflow.estimators import evaluate_policy
from priorflow.estimators.bandit.off_policy import evaluate_amounts


def test_the_estimates_follow_their_definitions():
    result = evaluate_policy([1, 0, 1, 0], [0.5, 0.25, 0.125, 0.5], [0.5, 0.5, 0.5, 0])
    assert (result.ips, result.snips) == pytest.approx((5 / 4, 5 / 7))
    assert result.effective_sample_size == pytest.approx(49 / 21)
    assert 0 < result.interval[0] < result.interval[1] == 1


@pytest.mark.parametrize("wins", [0, 1, 40, 200])
def test_the_logging_policy_gets_the_exact_binomial_interval(wins):
    result = evaluate_policy(np.arange(200) < wins, [0.3] * 200, [0.3] * 200)
    assert result.interval == pytest.approx(tuple(stats.binomtest(wins, 200).proportion_ci()))


@pytest.mark.parametrize(
    ("logged", "policy", "rates"),
    [
        ([0.99, 0.01], [0.5, 0.5], [0.001, 0.05]),
        ([0.8, 0.197, 0.003], [0.4, 0.4, 0.2], [0.01, 0.002, 0.4]),
        ([0.9, 0.1], [0, 1], [0.01, 0.003]),
        ([0.7, 0.3], [0.2, 0.8], [0.5, 0.95]),
    ],
)
def test_the_interval_covers_the_true_rate(logged, policy, rates):
    random, covered = np.random.default_rng(0), 0
    logged, policy, rates = map(np.array, (logged, policy, rates))
    for _ in range(400):
        shown = random.choice(len(rates), 2000, p=logged)
        won = random.random(2000) < rates[shown]
        low, high = evaluate_policy(won, logged[shown], policy[shown]).interval
        assert 0 <= low < high <= 1
        covered += low <= policy @ rates <= high
    assert covered >= 380


@pytest.mark.parametrize(
    "log",
    [
        ([], [], []),
        ([2], [1], [1]),
        ([1], [0], [1]),
        ([1], [2], [1]),
        ([1], [1], [0]),
        ([1], [1], []),
    ],
)
def test_a_bad_log_is_refused(log):
    with pytest.raises(ValueError, match=r"reward|propensity|policy"):
        evaluate_policy(*log)


@pytest.mark.parametrize("wins", [1, 40, 200])
def test_one_price_gets_the_exact_binomial_interval(wins):
    result = evaluate_amounts(30 * (np.arange(200) < wins), [0.3] * 200, [0.3] * 200)
    assert result.interval == pytest.approx(
        30 * np.array(stats.binomtest(wins, 200).proportion_ci())
    )


@pytest.mark.parametrize(
    ("logged", "policy", "rates", "sigma"),
    [
        ([0.5, 0.5], [0, 1], [0.01, 0.02], 1.0),
        ([0.9, 0.1], [0.5, 0.5], [0.05, 0.1], 1.5),
        ([0.7, 0.3], [0.2, 0.8], [1, 1], 0.2),
    ],
)
def test_the_interval_covers_the_true_mean_amount(logged, policy, rates, sigma):
    random, covered = np.random.default_rng(0), 0
    logged, policy, rates = map(np.array, (logged, policy, rates))
    for _ in range(400):
        shown = random.choice(len(rates), 2000, p=logged)
        amounts = (random.random(2000) < rates[shown]) * random.lognormal(3, sigma, 2000)
        low, high = evaluate_amounts(amounts, logged[shown], policy[shown]).interval
        covered += low <= policy @ rates * np.exp(3 + sigma**2 / 2) <= high
    assert covered >= 380


@pytest.mark.parametrize("amount", [-1, np.nan, np.inf])
def test_a_bad_amount_is_refused(amount):
    with pytest.raises(ValueError, match="amount"):
        evaluate_amounts([amount], [1], [1])
