"""Maximum likelihood overfits a little data, and a prior doesn't: python examples/overfitting.py

A value that has not yet come with some label has, by maximum likelihood, no chance of ever doing
so. One such feature then overrules all the others. With more data the three estimates meet.
"""

import math
from statistics import fmean
from typing import NamedTuple

import numpy as np

from priorflow.estimators import BayesClassifier
from priorflow.estimators.classifier import Estimate

FEATURES, VALUES, TEST_ROWS = 6, 4, 100
ESTIMATES: list[Estimate] = ["ml", "map", "posterior"]

Row = tuple[dict[int, int], int]


class Score(NamedTuple):
    train_loss: float
    test_loss: float
    surely_wrong: float  # The share of test rows whose true label was given no chance at all.


def make_rows(rng: np.random.Generator, count: int) -> list[Row]:
    """A new world in which each of two labels has its own mix of values for each feature."""
    mixes = rng.dirichlet([2.0] * VALUES, size=(2, FEATURES))
    labels = np.arange(count) % 2
    values = rng.multinomial(1, mixes[labels]).argmax(axis=-1)
    return [(dict(enumerate(x)), y) for x, y in zip(values.tolist(), labels.tolist(), strict=True)]


def log_loss(chances: list[float]) -> float:
    """Capped as is usual, for one chance of 0 would make it infinite."""
    return -fmean(math.log(max(chance, 1e-15)) for chance in chances)


def score(estimate: Estimate, train_rows: int, worlds: int) -> Score:
    rng = np.random.default_rng(0)
    train: list[float] = []
    test: list[float] = []
    for _ in range(worlds):
        rows = make_rows(rng, train_rows + TEST_ROWS)
        model = BayesClassifier(estimate, concentration=2)
        for x, y in rows[:train_rows]:
            model.learn_one(x, y)
        chances = [model.predict_proba_one(x)[y] for x, y in rows]
        train += chances[:train_rows]
        test += chances[train_rows:]
    return Score(log_loss(train), log_loss(test), test.count(0.0) / len(test))


def main() -> None:
    print("rows  estimate   train loss  test loss  surely wrong")
    for train_rows in (10, 40, 1000):
        for estimate in ESTIMATES:
            train, test, wrong = score(estimate, train_rows, worlds=50)
            print(f"{train_rows:4}  {estimate:9}  {train:10.2f}  {test:9.2f}  {wrong:12.1%}")


if __name__ == "__main__":
    main()
