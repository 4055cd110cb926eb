"""Regret when rewards come late: the real join, beside the two plain ways to treat the wait.

Each run is a key of one model. Time passes a second a commit. All three ways meet the same luck:
an arm's n-th pull has the same outcome and delay under each.
"""

from collections.abc import Iterator
from typing import Protocol

import msgspec
import numpy as np

from benchmarks.bandits import traffic
from benchmarks.bandits.traffic import BATCH, FLOOR, RATES
from priorflow.estimators.numerics.arrays import Floats, Ints
from priorflow.stream.config import parse
from priorflow.stream.embedded.service import Embedded
from priorflow.stream.records.render import fill

RUNS, ARMS, COMMITS, WINDOW = 200, 10, 100, 30
_START = 1_700_000_000_000  # ms


class Way(Protocol):
    def shares(self, now: int, pulls: Ints, rewards: Ints) -> Floats:
        """Take the last second's pulls by run and arm, and the rewards that came in it.

        A reward is a row of its run, its arm, its pull's number in the run, and its time in ms.
        """


class Joined:
    def __init__(self) -> None:
        model = {
            "kind": "bandit", "topic": "shown", "key": "k", "arm": "a", "time": "t",
            "arms": list(range(ARMS)), "join": {"topic": "won", "id": "id", "window": f"{WINDOW}s"},
        }  # fmt: skip
        self._service = Embedded(parse({"name": "delays", "models": {"m": model}}), clock=None)

    def shares(self, now: int, pulls: Ints, rewards: Ints) -> Floats:
        runs, arms = np.divmod(np.repeat(np.arange(pulls.size), pulls.ravel()), ARMS)
        ids = (now * BATCH + np.arange(len(runs)) % BATCH) * RUNS + runs
        shown = np.column_stack([runs, arms, ids, np.full(len(runs), _START + 1000 * now)])
        self._service.append("shown", fill(b'{"k":@,"a":@,"id":@,"t":@}', shown))
        won = np.column_stack([rewards[:, 2] * RUNS + rewards[:, 0], _START + rewards[:, 3]])
        self._service.append("won", fill(b'{"id":@,"t":@}', won))
        self._service.finish()
        shares = np.empty((RUNS, ARMS))
        for records in self._service.posteriors():
            for record in map(msgspec.json.decode, records):
                shares[int(record["key"])] = [arm["share"] for arm in record["arms"].values()]
        return shares


class Plain:
    """Counts a pull, as a failure unless its reward has come, once it is `age` seconds old."""

    def __init__(self, age: int) -> None:
        self._age, self._counts = age, np.zeros((2, COMMITS, RUNS, ARMS))

    def shares(self, now: int, pulls: Ints, rewards: Ints) -> Floats:
        self._counts[0, now] = pulls
        np.add.at(self._counts[1], (rewards[:, 2] // BATCH, rewards[:, 0], rewards[:, 1]), 1)
        trials, successes = self._counts[:, : max(now + 2 - self._age, 0)].sum(axis=1)
        return traffic.shares_of(successes, trials - successes, True, FLOOR)


def regret(way: Way) -> Floats:
    random = np.random.default_rng(0)
    rates = random.beta(*RATES, (RUNS, ARMS))
    # Which pulls of each arm succeed. Beta(1, 2) delays average a third of the window.
    lucky = np.cumsum(random.geometric(rates[..., None], (RUNS, ARMS, 12_000)), axis=2) - 1
    delays = (random.beta(1, 2, lucky.shape) * WINDOW * 1000).astype(np.int64)
    shares, total = np.full((RUNS, ARMS), 1 / ARMS), np.zeros(RUNS)
    pulled, due = np.zeros((RUNS, ARMS), np.int64), np.zeros((0, 4), np.int64)
    for now in range(COMMITS):
        total += BATCH * traffic.lost(rates, shares)
        pulls = random.multinomial(BATCH, shares)
        run, arm, nth = np.nonzero(
            (lucky >= pulled[..., None]) & (lucky < (pulled + pulls)[..., None])
        )
        before = np.cumsum(pulls, axis=1) - pulls - pulled
        number = now * BATCH + before[run, arm] + lucky[run, arm, nth]
        new = np.column_stack([run, arm, number, 1000 * now + delays[run, arm, nth]])
        pulled, due = pulled + pulls, np.vstack([due, new])
        come = due[:, 3] < 1000 * (now + 1)
        shares, due = way.shares(now, pulls, due[come]), due[~come]
    if (pulled > lucky[..., -1]).any():
        raise RuntimeError("an arm has used up its successes; draw more of them")
    return total


def delayed() -> Iterator[list[str]]:
    yield ["a waiting impression is", "regret", "priorflow's over this"]
    ours = regret(Joined())
    yield ["weighted by its age (priorflow)", traffic.mean_and_error(ours, 1), ""]
    for title, age in (("a failure", 0), ("ignored until its window closes", WINDOW)):
        theirs = regret(Plain(age))
        yield [title, traffic.mean_and_error(theirs, 1), traffic.ratio_and_error(ours, theirs)]
