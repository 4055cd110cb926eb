import numpy as np
from river import bandit, proba
from scipy import stats

from benchmarks.bandits.traffic import shares_of


def test_the_flat_shares_are_how_often_river_pulls_each_arm():
    successes, failures = np.array([[3.0, 5.0, 1.0]]), np.array([[60.0, 70.0, 30.0]])
    policy = bandit.ThompsonSampling(proba.Beta(), seed=1)
    for arm in range(3):
        for reward in [True] * int(successes[0, arm]) + [False] * int(failures[0, arm]):
            policy.update(arm, reward)
    pulls = np.bincount([policy.pull([0, 1, 2]) for _ in range(20_000)])
    assert (
        stats.chisquare(pulls, 20_000 * shares_of(successes, failures, False, 0.0)[0]).pvalue
        > 0.001
    )
