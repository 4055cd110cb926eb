"""A bandit in memory learns from rows of counts, and scipy says what its arms' chances are."""

import json
import math

import numpy as np
from scipy import stats

from priorflow.stream.columns.texts import Texts
from priorflow.stream.config import parse
from priorflow.stream.live.posterior_view import PosteriorView
from priorflow.stream.serve.backends.memory import MemoryBackend

MODEL = {"kind": "bandit", "topic": "t", "key": "k", "arm": "a", "value": "v", "trials": "n"}
UNITS = [f"user-{n}" for n in range(10_000)]


class Bandit:
    def __init__(self, counts=None, seed=0, **settings):
        config = parse({"name": "t", "models": {"headline": MODEL | settings}})
        self._backend = MemoryBackend(config)
        self.view = self._backend.view = PosteriorView(config, seed=seed)
        if counts:
            self.learn(counts)

    def learn(self, counts):
        """Add each arm's successes and trials."""
        rows = [{"k": "x", "a": arm, "v": v, "n": n} for arm, (v, n) in counts.items()]
        self._backend.send("t", Texts.of([json.dumps(row).encode() for row in rows]))

    def record(self):
        return self.view.posterior("headline", "x")

    def choose(self, arms=None, unit=None):
        return self.view.choose("headline", "x", arms=arms, unit=unit)

    def slate(self, count, arms=None, unit=None):
        return self.view.choose_many("headline", "x", count, arms, unit)


def among_the_best(arms, places=1):
    """Return the chance that each of a record's arms is among the highest, by brute force."""
    levels, chances = (np.arange(4000) + 0.5) / 4000, {}
    for name, arm in arms.items():
        rates = stats.beta.ppf(levels, arm["alpha"], arm["beta"])
        ahead = np.zeros((places, len(rates)))
        ahead[0] = 1
        for other in (other for each, other in arms.items() if each != name):
            above = stats.beta.sf(rates, other["alpha"], other["beta"])
            ahead[1:], ahead[0] = (
                ahead[1:] * (1 - above) + ahead[:-1] * above,
                ahead[0] * (1 - above),
            )
        chances[name] = ahead.sum(axis=0).mean()
    return chances


def assert_true_chances(counts, draws):
    """Check that each choice came as often as its propensity says."""
    assert len({arm for arm, _ in counts}) == len(counts)
    for (_, propensity), count in counts.items():
        error = math.sqrt(draws * propensity * (1 - propensity))
        assert abs(count - draws * propensity) <= 4 * error + 1
