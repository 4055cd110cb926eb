"""Successes given up with the pooled prior, and with the flat one of river's Thompson sampling.

river would take days over these pulls. Its `pull` draws each arm with its flat-prior P(best), so
that is what stands in for it, and tests/benchmarks/test_bandits.py holds the two together.
"""

import csv
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.bandits import traffic
from benchmarks.bandits.traffic import BATCH, FLOOR, PULLS, RATES
from priorflow.estimators.numerics.arrays import Floats, Ints

RUNS = {10: 1000, 100: 150, 1000: 16}  # by arms
_HEADER = ["runs", "pooled prior", "flat prior", "ratio"]


def regrets(rates: Floats, batches: Ints, commits: int) -> Floats:
    """A row for the pooled prior and one for the flat, with a column for each row of rates."""
    totals = np.zeros((2, len(rates)))
    for total, pooled in zip(totals, (True, False), strict=True):
        random, (successes, failures) = np.random.default_rng(1), np.zeros((2, *rates.shape))
        for _ in range(commits):
            shares = traffic.shares_of(successes, failures, pooled, FLOOR)
            pulls = random.multinomial(batches, shares)
            won = random.binomial(pulls, rates)
            successes, failures = successes + won, failures + pulls - won
            total += batches * traffic.lost(rates, shares)
    return totals


def made_up() -> Iterator[list[str]]:
    yield ["arms", *_HEADER]
    for arms, runs in RUNS.items():
        rates = np.random.default_rng(arms).beta(*RATES, (runs, arms))
        yield [f"{arms:,}", *_cells(regrets(rates, np.full(runs, BATCH), PULLS // BATCH))]


def upworthy(path: Path) -> Iterator[list[str]]:
    """Each arm's true rate is taken to be the one that it had. No policy sees the arms' order."""
    tests: dict[str, list[tuple[int, int]]] = defaultdict(list)
    with path.open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            tests[row["test_id"]].append((int(row["clicks"]), int(row["impressions"])))
    yield ["pulls", *_HEADER]
    for title, step in (("each test's own, in 100 commits", 1), ("a million", 20)):
        chosen, parts = list(tests.values())[::step], []
        for size in sorted(set(map(len, chosen))):
            clicks, shown = np.array([t for t in chosen if len(t) == size]).transpose(2, 0, 1)
            own, million = (shown.sum(axis=1) // 100, 100), (np.full(len(shown), BATCH), BATCH)
            parts.append(regrets(clicks / shown, *(own if step == 1 else million)))
        yield [title, *_cells(np.hstack(parts))]


def _cells(totals: Floats) -> list[str]:
    means = [traffic.mean_and_error(each, 1) for each in totals]
    return [f"{totals.shape[1]:,}", *means, traffic.ratio_and_error(*totals)]
