"""A ladder keeps one node's evidence under several half-lives at once, in a row of floats.

The row is a time, then the *misses* on each rung, then the *hits* on each rung. Rung 0 never
fades. The last rung has the half-life `longest`, and each rung before it a quarter of the next
one's, so that one exponential serves them all.
"""

import numpy as np

from priorflow.estimators.compiled import inner_kernel, kernel
from priorflow.estimators.distributions import formulas
from priorflow.estimators.distributions.keyed import NEVER
from priorflow.estimators.numerics.arrays import Floats, Ints

AUTO_RUNGS = 12
AUTO_LONGEST = 30e6 * 4.0 ** (AUTO_RUNGS - 2)
"""An automatic half-life is never, or from 30 s to about a year. Times are in microseconds."""


def blank(count: int, rungs: int) -> Floats:
    rows = np.zeros((count, 1 + 2 * rungs))
    rows[:, 0] = NEVER
    return rows


def half_life(rung: int, rungs: int, longest: float) -> float | None:
    """Return a rung's half-life, or None for never.

    >>> [half_life(rung, 4, 16.0) for rung in range(4)]
    [None, 1.0, 4.0, 16.0]
    """
    return longest / 4.0 ** (rungs - 1 - rung) if rung else None


@inner_kernel
def add_faded(into: Floats, at: int, rows: Floats, row: int, age: float, longest: float) -> None:
    """Add the evidence of `rows[row]`, faded by `age`, to `into[at]`."""
    rungs = rows.shape[1] // 2
    into[at, 1] += rows[row, 1]
    into[at, 1 + rungs] += rows[row, 1 + rungs]
    factor = formulas.decay(age, longest) if rungs > 1 and age > 0 else 1.0
    for rung in range(rungs - 1, 0, -1):
        into[at, 1 + rung] += factor * rows[row, 1 + rung]
        into[at, 1 + rungs + rung] += factor * rows[row, 1 + rungs + rung]
        factor = _quartered(factor)


@inner_kernel
def advance(rows: Floats, row: int, time: float, longest: float) -> None:
    """Fade a row up to `time`, if that is later than its own."""
    rungs, age = rows.shape[1] // 2, time - rows[row, 0]
    if age > 0:
        rows[row, 0] = time
        factor = formulas.decay(age, longest) if rungs > 1 else 1.0
        for rung in range(rungs - 1, 0, -1):
            rows[row, 1 + rung] *= factor
            rows[row, 1 + rungs + rung] *= factor
            factor = _quartered(factor)


@inner_kernel
def merge(into: Floats, at: int, rows: Floats, row: int, longest: float) -> None:
    """Add `rows[row]` to `into[at]`, as of the later of their times."""
    advance(into, at, rows[row, 0], longest)
    add_faded(into, at, rows, row, into[at, 0] - rows[row, 0], longest)


@kernel
def add_up(rows: Floats, members: Ints, bounds: Ints, longest: float) -> Floats:
    """Return the sum of each run of `rows[members]`, as of the run's newest time."""
    sums = np.zeros((len(bounds) - 1, rows.shape[1]))
    sums[:, 0] = NEVER
    for k in range(len(sums)):
        for at in range(bounds[k], bounds[k + 1]):
            merge(sums, k, rows, members[at], longest)
    return sums


@inner_kernel
def _quartered(factor: float) -> float:
    """Return the factor under a quarter of the half-life. Subnormal numbers would be slow."""
    return (factor * factor) * (factor * factor) if factor > 1e-30 else 0.0
