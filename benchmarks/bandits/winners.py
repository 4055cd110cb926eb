"""How often the winner rule errs, and how soon it decides."""

import math
from collections.abc import Iterator

import numpy as np

from benchmarks.bandits.traffic import BATCH, FLOOR, PULLS, mean_and_error, shares_of
from priorflow.estimators.bandit import winner
from priorflow.estimators.compiled import kernel
from priorflow.estimators.numerics.arrays import Floats, Rows

STEADY, WAVE, RISE, JUMPS = range(4)
MOVES = {
    "steady": STEADY,
    "swings by ±80% every 20,000 pulls": WAVE,
    "rises tenfold": RISE,
    "jumps at random about every 500 pulls": JUMPS,
}


@kernel
def _experiment(
    rng: np.random.Generator, key: Rows, arms: Rows, rates: Floats, move: int, pulls: int,
    batch: int, floor: float,
) -> tuple[int, int, bool]:  # fmt: skip
    """The pulls until a winner is named, the winner, and whether some P(best) passed 95% first."""
    members, none = np.arange(len(rates)), np.zeros(0, np.int64)
    successes, failures = np.zeros((1, len(rates))), np.zeros((1, len(rates)))
    shown, won = np.empty(batch, np.int64), np.empty(batch, np.int64)
    level, tempted = 1.0, False
    for done in range(0, pulls, batch):
        shares = shares_of(successes, failures, True, floor)[0]
        tempted |= shares.max() > (1 - floor) * 0.95 + floor / len(rates)
        edges = np.cumsum(shares)[:-1]
        for i in range(batch):
            if move == WAVE:
                level = 1.0 + 0.8 * math.sin(2 * math.pi * (done + i) / 20_000)
            elif move == RISE:
                level = 0.2 + 1.8 * (done + i) / pulls
            elif move == JUMPS and rng.random() < 1 / 500:
                level = 2.0 * rng.random()
            arm = shown[i] = np.searchsorted(edges, rng.random())
            won[i] = rng.random() < rates[arm] * level
            successes[0, arm] += won[i]
            failures[0, arm] += 1 - won[i]
        at = winner.update(key[0], arms, members, shown, won, none, none)
        if at != winner.NO_WINNER:
            return done + at + 1, winner.winner(arms, members), tempted
    return pulls, winner.NO_WINNER, tempted


def experiments(
    rates: list[float], runs: int, move: int = STEADY, pulls: int = PULLS, batch: int = BATCH,
    floor: float = FLOOR,
) -> Floats:  # fmt: skip
    """The three results of `_experiment`, as rows with a column for each run."""
    rng = np.random.default_rng([len(rates), move, batch])
    results = []
    for _ in range(runs):
        key, arms = np.zeros(1, winner.KEY_FIELDS), np.zeros(len(rates), winner.ARM_FIELDS)
        results.append(_experiment(rng, key, arms, np.array(rates), move, pulls, batch, floor))
    return np.array(results, np.float64).T


def false_winners() -> Iterator[list[str]]:
    yield ["equal arms", "common rate", "pulls", "a winner named, %", "some P(best) > 95%, %"]
    cases = [(count, 0.05, move, 200_000, BATCH) for count in (2, 5, 20) for move in MOVES]
    cases += [(2, 0.01, "steady", PULLS, BATCH), (2, 0.4, "rises tenfold", 200_000, BATCH)]
    cases += [(2, 0.3, "steady", 1000, 1)]
    for count, rate, move, pulls, batch in cases:
        _, named, tempted = experiments(
            [rate] * count, 400 if count == 2 else 200, MOVES[move], pulls, batch
        )
        yield [
            str(count), f"{rate:.0%}, {move}", f"{pulls:,} in commits of {batch:,}",
            mean_and_error(100.0 * (named != winner.NO_WINNER), 1),
            mean_and_error(100 * tempted, 1),
        ]  # fmt: skip


def decisions() -> Iterator[list[str]]:
    yield [
        "rates",
        "floor",
        "best named within a million pulls, %",
        "wrong arm, %",
        "median pulls",
        "90th percentile",
    ]
    two, five = [0.01, 0.015], [0.01] * 4 + [0.015]
    for rates, floor, runs in (
        (two, FLOOR, 1000),
        (two, 0.2, 400),
        (five, FLOOR, 200),
        (five, 0.2, 200),
    ):
        pulls, named, _ = experiments(rates, runs, floor=floor)
        right, wrong = named == len(rates) - 1, (named >= 0) & (named < len(rates) - 1)
        median, late = np.quantile(np.where(right, pulls, np.inf), [0.5, 0.9], method="higher")
        yield [
            ", ".join(f"{rate:.1%}" for rate in rates), str(floor),
            mean_and_error(100.0 * right, 1), mean_and_error(100.0 * wrong, 1),
            *(f"{x:,.0f}" if x < np.inf else "over a million" for x in (median, late)),
        ]  # fmt: skip
