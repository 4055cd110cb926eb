"""Seeded streams that are steady in the long run, however bursty."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from priorflow.estimators.numerics.arrays import Floats, Ints

NONE = np.zeros(0, np.int64)
MIX = (0.44, 0.3, 0.2, 0.05, 0.01)
WIDE = tuple(1 / np.arange(1, 21) / (1 / np.arange(1, 21)).sum())


class Stream(NamedTuple):
    """`values` are successes, or categories' numbers where `kinds` is set."""

    values: Ints
    trials: Ints = NONE
    keys: Ints = NONE
    kinds: int = 0

    @property
    def size(self) -> int:
        return int(self.trials.sum()) or len(self.values)


Maker = Callable[[Generator, int], Stream]


def _runs(random: Generator, size: int, mean: float) -> Ints:
    """The number of the run that each event is in. Their lengths are geometric."""
    return np.cumsum(random.random(size) < 1 / mean)


def _flips(random: Generator, rates: Floats) -> Stream:
    return Stream((random.random(len(rates)) < rates).astype(np.int64))


def independent(rate: float, random: Generator, size: int) -> Stream:
    return _flips(random, np.full(size, rate))


def runs(mean: float, alpha: float, beta: float, random: Generator, size: int) -> Stream:
    run = _runs(random, size, mean)
    return _flips(random, random.beta(alpha, beta, run[-1] + 1)[run])


def markov(rate: float, correlation: float, random: Generator, size: int) -> Stream:
    run = _runs(random, size, 1 / (1 - correlation))
    return Stream(independent(rate, random, run[-1] + 1).values[run])


def rows(trials: int, alpha: float, beta: float, random: Generator, size: int) -> Stream:
    counts = np.full(size // trials, trials)
    return Stream(random.binomial(counts, random.beta(alpha, beta, len(counts))), counts)


def uneven_rows(random: Generator, size: int) -> Stream:
    counts = random.lognormal(5, 1.5, size // 450).astype(np.int64)
    return Stream(random.binomial(counts, random.beta(20, 180, len(counts))), counts)


def retries(random: Generator, size: int) -> Stream:
    """Each outcome comes one to eight times."""
    outcomes = independent(0.02, random, size // 4).values
    return Stream(np.repeat(outcomes, random.integers(1, 9, len(outcomes)))[:size])


def young(random: Generator, size: int) -> Stream:
    """100,000 keys with rates of their own, most with a few events."""
    shares = np.cumsum(1 / np.arange(100, 100_100))
    keys = np.searchsorted(shares, random.random(size) * shares[-1])
    return _flips(random, random.beta(1, 9, 100_000)[keys])._replace(keys=keys)


def short_lived(make: Maker, life: int, random: Generator, size: int) -> Stream:
    stream = make(random, size)
    return stream._replace(keys=np.arange(len(stream.values)) // life)


def mix(shares: Sequence[float], random: Generator, size: int) -> Stream:
    return Stream(random.choice(len(shares), size, p=shares), kinds=len(shares))


def mix_runs(mean: float, shares: Sequence[float], random: Generator, size: int) -> Stream:
    run, draws = _runs(random, size, mean), random.random(size)
    edges = random.dirichlet(20 * np.array(shares), run[-1] + 1).cumsum(axis=1)
    values = sum((draws > edge[run] for edge in edges.T[:-1]), np.zeros(size, np.int64))
    return Stream(values, kinds=len(shares))


def mix_markov(correlation: float, shares: Sequence[float], random: Generator, size: int) -> Stream:
    run = _runs(random, size, 1 / (1 - correlation))
    return Stream(mix(shares, random, run[-1] + 1).values[run], kinds=len(shares))


def mix_rows(trials: int, shares: Sequence[float], random: Generator, size: int) -> Stream:
    """Tallies: an event for each category in turn, with its count as the weight."""
    rates = random.dirichlet(1000 * np.array(shares), size // trials)
    counts, kinds = random.multinomial(trials, rates).ravel(), len(shares)
    return Stream(np.arange(len(counts)) % kinds, counts, kinds=kinds)


def young_mixes(random: Generator, size: int) -> Stream:
    return mix(MIX, random, size)._replace(keys=young(random, size).keys)


TUNED: dict[str, Maker] = {
    "independent, 0.05": partial(independent, 0.05),
    "independent, 0.5": partial(independent, 0.5),
    "runs of 20": partial(runs, 20, 1, 19),
    "runs of 200": partial(runs, 200, 1, 19),
    "Markov, 0.4, correlation 0.7": partial(markov, 0.4, 0.7),
    "rows of 1,000": partial(rows, 1000, 50, 950),
    "100,000 young keys": young,
    "mix, independent": partial(mix, MIX),
    "mix, runs of 20": partial(mix_runs, 20, MIX),
    "mix, runs of 200": partial(mix_runs, 200, MIX),
    "mix, Markov, correlation 0.7": partial(mix_markov, 0.7, MIX),
    "mix, rows of 1,000": partial(mix_rows, 1000, MIX),
    "mix, 100,000 young keys": young_mixes,
    "mix of 20, independent": partial(mix, WIDE),
}
"""The detector's constants were chosen on these."""

HELD_OUT: dict[str, Maker] = {
    "independent, 0.001": partial(independent, 0.001),
    "runs of 60, Beta(2, 8)": partial(runs, 60, 2, 8),
    "runs of 1,000, Beta(5, 95)": partial(runs, 1000, 5, 95),
    "Markov, 0.02, correlation 0.9": partial(markov, 0.02, 0.9),
    "retries": retries,
    "rows of uneven size": uneven_rows,
    "keys of 300 events, Markov": partial(short_lived, partial(markov, 0.2, 0.6), 300),
    "mix of 20, Markov, correlation 0.9": partial(mix_markov, 0.9, WIDE),
}


def _change(before: float, after: float) -> tuple[str, tuple[Maker, Maker]]:
    return f"{before} → {after}", (partial(independent, before), partial(independent, after))


_PAIRS = [(0.5, 0.4), (0.05, 0.03), (0.05, 0.1), (0.01, 0.03), (0.01, 0.005), (0.99, 0.95)]
CHANGES = dict(_change(*pair) for pair in _PAIRS)
MIX_CHANGES = {
    "one of 5, 1% → 3%": (partial(mix, MIX), partial(mix, (0.42, 0.3, 0.2, 0.05, 0.03))),
    "two of 5 swap 30% and 20%": (partial(mix, MIX), partial(mix, (0.44, 0.2, 0.3, 0.05, 0.01))),
}
HELD_OUT_CHANGES = {
    **dict(_change(*pair) for pair in [(0.2, 0.3), (0.8, 0.6), (0.002, 0.01), (0.1, 0.6)]),
    "mix of 20, the first and third swap": (
        partial(mix, WIDE),
        partial(mix, (WIDE[2], WIDE[1], WIDE[0], *WIDE[3:])),
    ),
}
