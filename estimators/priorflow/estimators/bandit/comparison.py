"""Quadrature tells which of several rates is the highest, and what settling on each would cost.

With fᵢ and Fᵢ the density and distribution function of arm i's log-odds,

    P(i is best) = ∫ fᵢ Π_{j≠i} Fⱼ dt        E[highest rate] = Σᵢ ∫ rate(t) fᵢ Π_{j≠i} Fⱼ dt

The integrals run from right to left over Gauss-Legendre panels, each as wide as the narrowest arm
in it allows. The same nodes integrate each fᵢ into its Fᵢ, so no incomplete Beta function is
needed, and the sweep ends as soon as some arm is certain to be further right.

For the best few, the product gives way to the probability that few enough others are above t.
"""

import math

import numpy as np
from numpy.polynomial import legendre

from priorflow.estimators import arguments, columns
from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions.formulas import mean
from priorflow.estimators.numerics.arrays import Floats, Ints
from priorflow.estimators.numerics.logodds import log_peak, log_rate, rate

_ORDER = 12
_NODES, _WEIGHTS = legendre.leggauss(_ORDER)
# Row k, times a function's values at the nodes, gives its integral from node k up to 1.
_PARTIAL = np.ascontiguousarray(
    -legendre.legval(_NODES, legendre.legint(np.eye(_ORDER), lbnd=1)).T
    @ np.linalg.inv(legendre.legvander(_NODES, _ORDER - 1))
)
_DEPTH = 26.0  # Where its density is e^−26 of its peak, an arm has under 1e-11 of its mass left.
_NEGLIGIBLE = 1e-9
_MAX_EVIDENCE = 1e15  # With more evidence than this, an arm would fall between neighbouring floats.


def prob_best(alphas: columns.Column, betas: columns.Column) -> Floats:
    """Return, for each Beta(alpha, beta), the probability that its rate is the highest.

    >>> prob_best([2, 1], [1, 1]).round(6).tolist()
    [0.666667, 0.333333]
    """
    return compare(*_checked(alphas, betas))[0]


def expected_loss(alphas: columns.Column, betas: columns.Column) -> Floats:
    """Return how far each Beta(alpha, beta) is expected to fall short of the highest rate.

    >>> expected_loss([2, 1], [1, 1]).round(6).tolist()
    [0.083333, 0.25]
    """
    return compare(*_checked(alphas, betas))[1]


def _checked(alphas: columns.Column, betas: columns.Column) -> tuple[Floats, Floats]:
    a, b = columns.numbers("alphas", alphas), columns.numbers("betas", betas)
    if len(a) != len(b) or not len(a):
        raise ValueError(f"each arm needs an alpha and a beta, but got {len(a)} and {len(b)}")
    for name, values in (("an alpha", a), ("a beta", b)):
        arguments.positive(name, float(values.min()))
        arguments.positive(name, float(values.max()))
    return a.copy(), b.copy()  # A read-only column would compile the kernel a second time.


@kernel
def compare(alphas: Floats, betas: Floats) -> tuple[Floats, Floats]:
    """Return P(best) and the expected loss of one or more arms with positive parameters."""
    arms = len(alphas)
    a, b, peak, height, start, knee = _shapes(alphas, betas)
    right = start.max()
    best, above = np.zeros(arms), np.zeros(arms)
    reverse_hazard = np.empty((arms, _ORDER))
    grid = np.empty((4, _ORDER))
    highest = 0.0
    for _ in range(20_000):  # A few dozen panels is usual. The bound is for arguments like NaN.
        half = 0.5 * _panel_width(a, b, start, right, knee)
        centre = right - half
        for k in range(_ORDER):
            grid[0, k] = _log_rate_ratio(centre, half * _NODES[k])
            grid[1, k] = _log_rate_ratio(-centre, -half * _NODES[k])
            grid[2, k] = 1.0
        right = centre - half
        all_below = 1.0
        for i in range(arms):
            if start[i] > right:
                level = height[i] + _log_density_ratio(a[i], b[i], peak[i], centre - peak[i])
                above[i] = _integrate_panel(
                    a[i], b[i], level, half, above[i], grid, reverse_hazard[i]
                )
                all_below *= 1.0 - above[i]
        for k in range(_ORDER):
            weight, total = _WEIGHTS[k] * grid[2, k], 0.0
            for i in range(arms):
                if start[i] > right:
                    best[i] += weight * reverse_hazard[i, k]
                    total += weight * reverse_hazard[i, k]
            highest += total * rate(centre + half * _NODES[k])
        if not all_below > _NEGLIGIBLE:
            break

    total = 0.0
    for i in range(arms):
        total += best[i]
    loss = np.empty(arms)
    for i in range(arms):
        best[i] /= total
        loss[i] = max(highest / total - mean(alphas[i], betas[i]), 0.0) if arms > 1 else 0.0
    return best, loss


@kernel
def prob_top(alphas: Floats, betas: Floats, places: int) -> Floats:
    """Return each arm's probability of having one of the `places` highest rates.

    >>> prob_top(np.array([2.0, 1.0, 1.0]), np.ones(3), 2).round(6).tolist()
    [0.833333, 0.583333, 0.583333]
    """
    arms = len(alphas)
    if not 0 < places < arms:
        return np.full(arms, 1.0 if places else 0.0)
    a, b, peak, height, start, knee = _shapes(alphas, betas)
    end = np.empty(arms)
    for i in range(arms):
        end[i] = peak[i] - _right_tail(b[i], a[i], -peak[i])
    top, above, right = np.zeros(arms), np.zeros(arms), start.max()
    density, beyond = np.empty((_ORDER, arms)), np.empty((_ORDER, arms))
    inside, grid, spare = np.empty(arms, np.int64), np.ones((4, _ORDER)), np.empty(_ORDER)
    tallies = np.empty((arms + 1, places))
    for _ in range(20_000):
        half = 0.5 * _panel_width(a, b, start, right, knee)
        centre = right - half
        for k in range(_ORDER):
            grid[0, k] = _log_rate_ratio(centre, half * _NODES[k])
            grid[1, k] = _log_rate_ratio(-centre, -half * _NODES[k])
        right, count = centre - half, 0
        for i in range(arms):
            if start[i] > right:
                level = height[i] + _log_density_ratio(a[i], b[i], peak[i], centre - peak[i])
                grid[2] = 1.0
                above[i] = _integrate_panel(a[i], b[i], level, half, above[i], grid, spare)
                for k in range(_ORDER):
                    density[k, count] = _WEIGHTS[k] * grid[3, k]
                    beyond[k, count] = 1.0 - grid[2, k]
                inside[count] = i
                count += 1
        room = 1.0
        for k in range(_ORDER):
            room = min(room, _credit(top, inside[:count], density[k], beyond[k], places, tallies))
        for i in inside[:count]:
            if end[i] > right:  # From here on it has a place, and it narrows no more panels.
                start[i] = -math.inf
                places -= 1
        if places <= 0 or not room > _NEGLIGIBLE:
            break
    return np.minimum(top, 1.0)


@kernel
def _credit(
    top: Floats, arms: Ints, density: Floats, beyond: Floats, places: int, tallies: Floats
) -> float:
    """Give each arm its density at a node, times the chance that the others leave it a place.

    `beyond` has their chances of being above the node. Returns the chance that a place is free.
    """
    # tallies[i, n] is the chance that at most n of the arms from i on are above.
    tallies[len(arms)] = 1.0
    for i in range(len(arms) - 1, -1, -1):
        p = beyond[i]
        tallies[i, 0] = (1.0 - p) * tallies[i + 1, 0]
        for n in range(1, places):
            tallies[i, n] = (1.0 - p) * tallies[i + 1, n] + p * tallies[i + 1, n - 1]
    # earlier[n] is the chance that exactly n of the arms before i are.
    earlier = np.zeros(places)
    earlier[0] = 1.0
    for i in range(len(arms)):
        p, free = beyond[i], earlier[0] * tallies[i + 1, places - 1]
        for n in range(places - 1, 0, -1):
            free += earlier[n] * tallies[i + 1, places - 1 - n]
            earlier[n] = (1.0 - p) * earlier[n] + p * earlier[n - 1]
        earlier[0] *= 1.0 - p
        top[arms[i]] += density[i] * max(free, 0.0)
    return float(tallies[0, places - 1])


@kernel
def _shapes(alphas: Floats, betas: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats, float]:
    """Return each arm's parameters, peak, log density there and right end, and then the knee."""
    arms = len(alphas)
    a, b = np.empty(arms), np.empty(arms)
    peak, height, start = np.empty(arms), np.empty(arms), np.empty(arms)
    knee = 0.0
    for i in range(arms):
        shrink = min(1.0, _MAX_EVIDENCE / min(alphas[i], betas[i]))
        a[i], b[i] = alphas[i] * shrink, betas[i] * shrink
        peak[i], height[i] = math.log(a[i] / b[i]), log_peak(a[i], b[i])
        start[i] = peak[i] + _right_tail(a[i], b[i], peak[i])
        knee = max(knee, math.log(a[i] + b[i]))
    return a, b, peak, height, start, knee


@kernel
def _integrate_panel(
    a: float,
    b: float,
    level: float,
    half: float,
    above: float,
    grid: Floats,
    reverse_hazard: Floats,
) -> float:
    """Take one arm through a panel, and give its mass to the right of the panel's left edge.

    The grid's rows are log x and log(1 − x) at the nodes, less their values at the centre, then
    the product of the arms' F, then room for this arm's f. `reverse_hazard` receives f / F.
    """
    mass = 0.0
    for k in range(_ORDER):
        grid[3, k] = half * math.exp(level + a * grid[0, k] + b * grid[1, k])
        mass += _WEIGHTS[k] * grid[3, k]
    for k in range(_ORDER):
        below = 1.0 - above
        for j in range(_ORDER):
            below -= _PARTIAL[k, j] * grid[3, j]
        below = max(below, 1e-30)
        grid[2, k] *= below
        reverse_hazard[k] = grid[3, k] / below
    return min(above + mass, 1.0)


@kernel
def _panel_width(a: Floats, b: Floats, start: Floats, right: float, knee: float) -> float:
    """Return how far left of `right` every density stays close to a polynomial."""
    # Beyond the knee all densities are plain exponentials, and panels can grow geometrically.
    width = 1.5 + 0.4 * max(abs(right) - knee - 2.0, 0.0)
    x, y = rate(right), rate(-right)
    for i in range(len(a)):
        if start[i] > right - width:
            gap = max(right - start[i], 0.0)
            at = (rate(start[i]), rate(-start[i])) if gap else (x, y)
            slope = abs(a[i] * at[1] - b[i] * at[0])
            pace = slope + 2.0 * math.sqrt((a[i] + b[i]) * at[0] * at[1])
            width = min(width, gap + 5.0 / pace)
    return width


@kernel
def _right_tail(a: float, b: float, peak: float) -> float:
    """Return how far right of its peak an arm still has mass."""
    # Newton's method on a concave function: after one step it closes in from beyond the root.
    reach = min(math.sqrt(2.0 * _DEPTH * (1.0 / a + 1.0 / b)), math.log1p(_DEPTH / min(a, b)) + 2.0)
    for _ in range(100):
        spare = _log_density_ratio(a, b, peak, reach) + _DEPTH
        if -2.0 < spare <= 0.0:
            break
        reach += (spare + 1.0) / (b * rate(peak + reach) - a * rate(-peak - reach))
    return reach


@kernel
def _log_density_ratio(a: float, b: float, peak: float, step: float) -> float:
    """Return the log density at `peak + step`, less that at the peak."""
    return a * _log_rate_ratio(peak, step) + b * _log_rate_ratio(-peak, -step)


@kernel
def _log_rate_ratio(t: float, step: float) -> float:
    """Return log rate(t + step) − log rate(t), with all its digits also for a small step."""
    if abs(step) > 1.0:
        return log_rate(t + step) - log_rate(t)
    return -math.log1p(rate(-t) * math.expm1(-step))
