"""river's own tools, unchanged, on these estimators."""

import datetime as dt
import pickle
from collections import Counter

import gymnasium
import numpy as np
import pytest
from pytest import approx
from river import bandit, checks, compose, datasets, evaluate, metrics, proba, utils

from priorflow.estimators import UNSEEN, BayesClassifier, Beta, Dirichlet, ThompsonSampling

DAY = dt.timedelta(days=1)


def play(policy, rounds):
    rng, rates, pulled = np.random.default_rng(0), [0.1, 0.2, 0.6], []
    for _ in range(rounds):
        pulled.append(policy.pull(range(3)))
        policy.update(pulled[-1], rng.random() < rates[pulled[-1]])
    return pulled


def test_a_beta_agrees_with_rivers():
    ours, peer = Beta(81, 219), proba.Beta(81, 219)
    for model in (ours, peer):
        for x in (True, False, False, True):
            model.update(x)
        model.revert(True)
    assert isinstance(ours, proba.base.ContinuousDistribution)
    for name in ("alpha", "beta", "n_samples", "mode"):
        assert getattr(ours, name) == getattr(peer, name)
    assert (ours(0.3), ours.cdf(0.3)) == approx((peer(0.3), peer.cdf(0.3)))


@pytest.mark.parametrize(
    "policy",
    [
        bandit.ThompsonSampling(Beta(), seed=1),
        bandit.ThompsonSampling(utils.Rolling(Beta, window_size=200), seed=1),
        bandit.EpsilonGreedy(0.2, reward_obj=Beta(), seed=1),
        ThompsonSampling(seed=1),
    ],
    ids=["thompson", "rolling", "greedy", "ours"],
)
def test_policies_find_the_best_arm_repeatably(policy):
    pulled = play(policy, 1000)
    assert pulled.count(2) > 750
    assert policy.ranking[0] == pickle.loads(pickle.dumps(policy)).ranking[0] == 2
    assert play(policy.clone(), 1000) == pulled


def test_rolling_holds_just_the_window():
    rate = utils.Rolling(Beta, window_size=3, alpha=2, beta=5)
    mix = utils.Rolling(Dirichlet, window_size=3)
    for x in ["1", "1", "no", "0", "0"]:
        rate.update(x, weight=0.1)
        mix.update(x)
    assert (rate.alpha, rate.beta, rate.n_samples) == (2, approx(5.3), 3)
    assert mix.alpha == {"no": 2, "0": 3, UNSEEN: 1}


def test_time_rolling_takes_equal_timestamps():
    rate, mix = (utils.TimeRolling(kind, period=2 * DAY) for kind in (Beta, Dirichlet))
    for day, x in [(0, 1), (0, 0), (0, 1), (1, 0), (1, 0), (2, 1), (2, 0)]:
        for model in (rate, mix):
            model.update(x, t=dt.datetime(2027, 1, 1) + day * DAY)
    assert (rate.alpha, rate.beta) == (mix.alpha[1], mix.alpha[0]) == (2, 4)


class Coins(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(3)
    observation_space = gymnasium.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(self.np_random.random() < [0.1, 0.2, 0.6][action]), False, False, {}


def test_bandit_evaluate_ranks_thompson_above_chance():
    policies = [ThompsonSampling(1), bandit.ThompsonSampling(Beta(), seed=1)]
    policies.append(bandit.RandomPolicy(seed=1))
    env, earned = gymnasium.wrappers.TimeLimit(Coins(), 500), Counter()
    for step in bandit.evaluate(policies, env, n_episodes=2, seed=1):
        earned[step["policy_idx"]] += step["reward"]
    assert min(earned[0], earned[1]) > 500 > 400 > earned[2]


def test_offline_evaluation_replays_a_log():
    log = [(["a", "b"], None, arm, arm == "b") for arm in "ab" * 200]
    reward, used = bandit.evaluate_offline(ThompsonSampling(seed=1), log)
    assert reward.get() > 0.9 * used > 150


def test_a_pipeline_learns_under_progressive_validation():
    model = compose.Discard("ip_in_url") | BayesClassifier()
    accuracy = evaluate.progressive_val_score(datasets.Phishing(), model, metrics.Accuracy())
    assert accuracy.get() > 0.85  # Always guessing the commoner label gets 0.56.


@pytest.mark.parametrize("settings", list(BayesClassifier._unit_test_params()), ids=str)
def test_the_classifier_passes_rivers_checks(settings):
    checks.check_estimator(BayesClassifier(**settings))
