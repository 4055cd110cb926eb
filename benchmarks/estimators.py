"""Time the estimators beside river's, in one run: python benchmarks/estimators.py"""

import platform
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd  # type: ignore[import-untyped]
import polars as pl
from river import bandit, proba
from scipy import special

from priorflow.estimators import Beta, Dirichlet, ThompsonSampling, prob_best
from priorflow.estimators.compiled import kernel
from priorflow.estimators.numerics import quantile
from priorflow.estimators.numerics.arrays import Floats

EVENTS = 100_000
ROUNDS = 15

Job = Callable[[], object]
Case = tuple[str, int, Job, Job | None]  # Its name, the operations in a job, ours, the peer's.


def each(call: Callable[[Any], object], values: list[Any]) -> None:
    for value in values:
        call(value)


def update_each(estimator: Any, values: list[Any]) -> None:
    for value in values:
        estimator.update(value)


def updates(rng: np.random.Generator) -> Iterator[Case]:
    """The peer is always river's loop over a list, its fastest input."""
    flips = rng.random(EVENTS) < 0.3
    for kind in (bool, int, float):
        values = flips.astype(kind).tolist()
        ours, peer = (partial(update_each, model, values) for model in (Beta(), proba.Beta()))
        yield f"Beta.update, {kind.__name__}", EVENTS, ours, peer

    peer = partial(update_each, proba.Beta(), flips.tolist())
    batches = {
        "numpy bool": flips,
        "numpy int64": flips.astype(np.int64),
        "numpy float64": flips.astype(np.float64),
        "pandas int64": pd.Series(flips.astype(np.int64)),
        "polars bool": pl.Series(flips),
        "list": flips.tolist(),
    }
    for name, batch in batches.items():
        yield f"Beta.update_many, {name}", EVENTS, partial(Beta().update_many, batch), peer

    codes = rng.integers(20, size=EVENTS)
    words = [f"status-{code}" for code in codes]
    peer = partial(update_each, proba.Multinomial(), words)
    yield "Dirichlet.update, text", EVENTS, partial(update_each, Dirichlet(), words), peer
    batches = {
        "numpy int64": codes,
        "pandas text": pd.Series(words),
        "polars text": pl.Series(words),
        "list of text": words,
    }
    for name, batch in batches.items():
        ours = partial(Dirichlet().update_many, batch)
        yield f"Dirichlet.update_many, {name}", EVENTS, ours, peer


def bandits(rng: np.random.Generator) -> Iterator[Case]:
    """Both policies have seen the same 100 rewards of each arm."""
    for count in (10, 1000):
        arms = list(range(count))
        ours, peer = ThompsonSampling(seed=1), bandit.ThompsonSampling(proba.Beta(), seed=1)
        for arm, rate in enumerate(rng.beta(2, 30, count)):
            for reward in (rng.random(100) < rate).tolist():
                ours.update(arm, reward)
                peer.update(arm, reward)
        offers = [arms] * (20_000 // count)
        jobs = partial(each, ours.pull, offers), partial(each, peer.pull, offers)
        yield f"ThompsonSampling.pull, {count:,} arms", len(offers), *jobs

        alphas, betas = zip(*((p.alpha, p.beta) for p in ours.posteriors.values()), strict=True)
        job = partial(prob_best, np.array(alphas), np.array(betas))
        yield f"prob_best, {count:,} arms", 1, job, None


@kernel
def total_width(alphas: Floats, betas: Floats, masses: Floats) -> float:
    total = 0.0
    for i in range(len(alphas)):
        low, high = quantile.interval(alphas[i], betas[i], masses[i])
        total += high - low
    return total


def intervals() -> Iterator[Case]:
    """Both ends, from compiled code. The peer here is scipy's vectorised `betaincinv`."""
    for alpha, beta in [(2, 1), (4, 8), (3, 250), (30, 900), (1e4, 1e6)]:
        a, b, masses = (np.full(1000, float(value)) for value in (alpha, beta, 0.95))
        peer = partial(special.betaincinv, a, b, [[0.025], [0.975]])
        yield f"interval({alpha:g}, {beta:g})", len(a), partial(total_width, a, b, masses), peer


def best_times(jobs: list[Job]) -> list[float]:
    """The jobs take turns, so that a busy spell on the machine slows them alike."""
    best = [float("inf")] * len(jobs)
    for _ in range(ROUNDS):
        for index, job in enumerate(jobs):
            start = time.perf_counter()
            job()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def main() -> None:
    print(f"Python {platform.python_version()}, river {version('river')}, best of {ROUNDS}\n")
    print("| operation | priorflow, ns | peer, ns | speed-up |\n| --- | --: | --: | --: |")
    rng = np.random.default_rng(0)
    for name, operations, ours, peer in (*updates(rng), *bandits(rng), *intervals()):
        jobs = [ours, peer] if peer else [ours]
        times = [seconds * 1e9 / operations for seconds in best_times(jobs)]
        cells = [f"{ns:,.0f}" if ns >= 10 else f"{ns:.2f}" for ns in times]
        cells += [f"{times[1] / times[0]:.2f}x"] if peer else ["", ""]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
