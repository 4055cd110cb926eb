"""These kernels find a Beta's credible interval, fast enough for every key at every commit.

Everything happens on the log-odds. With much evidence that is nearly normal, and a
Cornish-Fisher expansion is the answer. With less, the expansion is the start for a root finder
that usually needs one step. scipy's `betaincinv` is slower, and wrong for Beta(1000, 1e9).
"""

import math

from priorflow.estimators.compiled import kernel
from priorflow.estimators.numerics.logodds import log_beta, rate

_MAX_LOG_ODDS = 750.0  # Past this log-odds a float's rate is 0 or 1.

Cumulants = tuple[float, float, float, float, float, float]


@kernel
def interval(alpha: float, beta: float, mass: float) -> tuple[float, float]:
    """Return the central interval with `mass` of Beta(alpha, beta), each end to a relative 1e-6.

    >>> low, high = interval(4.0, 8.0, 0.95)
    >>> round(low, 5), round(high, 5)
    (0.10926, 0.60974)
    """
    if beta == 0.0:
        return 1.0, 1.0
    least = min(alpha, beta)
    tail = 0.5 * (1.0 - mass)
    if least == 0.0 or least > 1e30:
        point = 1.0 / (1.0 + beta / alpha)
        return point, point
    if tail <= 0.0:
        return 0.0, 1.0
    # The distribution function is x^α where β is 1, as it is until a flat prior meets a failure.
    if beta == 1.0:
        return math.exp(math.log(tail) / alpha), math.exp(math.log1p(-tail) / alpha)
    if alpha == 1.0:
        return -math.expm1(math.log1p(-tail) / beta), -math.expm1(math.log(tail) / beta)

    z = _normal_deviate(tail)
    low, high = _cornish_fisher(alpha, beta, z)
    if least < max(70.0, 15.0 * z * z):
        normaliser = log_beta(alpha, beta)
        low = _solve(alpha, beta, normaliser, tail, low)
        high = -_solve(beta, alpha, normaliser, tail, -high)
    low, high = rate(low), rate(high)
    return min(low, high), high  # Rounding can cross the ends of a very narrow interval.


@kernel
def _normal_deviate(tail: float) -> float:
    """Return the z that a standard normal exceeds with probability `tail`, at most a half."""
    # Hastings' approximation is good to 5e-4, and a Halley step cubes that.
    s = math.sqrt(-2.0 * math.log(tail))
    z = s - (2.515517 + s * (0.802853 + s * 0.010328)) / (
        1.0 + s * (1.432788 + s * (0.189269 + s * 0.001308))
    )
    residual = 0.5 * math.erfc(z * math.sqrt(0.5)) - tail
    step = residual * math.sqrt(math.tau) * math.exp(0.5 * z * z)
    return z + step / (1.0 - 0.5 * z * step)


@kernel
def _log_gamma_cumulants(a: float) -> Cumulants:
    """Return digamma and five derivatives, by their series at a + 1 and one step back."""
    r, h = 1.0 / a, 1.0 / (a + 0.5)
    r2, h2 = r * r, h * h
    return (
        math.log(a + 0.5) + h2 * (1 / 24 - h2 * (7 / 960)) - r,
        h * (1.0 - h2 * (1 / 12 - h2 * (7 / 240))) + r2,
        -h2 * (1.0 - 0.25 * h2) - 2.0 * r2 * r,
        h2 * h * (2.0 - h2) + 6.0 * r2 * r2,
        -h2 * h2 * (6.0 - 5.0 * h2) - 24.0 * r2 * r2 * r,
        h2 * h2 * h * (24.0 - 30.0 * h2) + 120.0 * r2 * r2 * r2,
    )


@kernel
def _cornish_fisher(alpha: float, beta: float, z: float) -> tuple[float, float]:
    """Return the log-odds at −z and z. As a difference of log-gamma variates, its cumulants add."""
    a, b = _log_gamma_cumulants(alpha), _log_gamma_cumulants(beta)
    spread = math.sqrt(a[1] + b[1])
    s = 1.0 / spread
    s3 = s * s * s
    g1, g2 = (a[2] - b[2]) * s3, (a[3] + b[3]) * s3 * s
    g3, g4 = (a[4] - b[4]) * s3 * s * s, (a[5] + b[5]) * s3 * s3
    he2 = z * z - 1.0  # Hermite polynomials
    he3 = z * (he2 - 2.0)
    he4 = z * he3 - 3.0 * he2
    he5 = z * he4 - 4.0 * he3
    # Terms that are even in z move both ends alike, and odd ones move them apart.
    even = (
        g1 * he2 * (1 / 6)
        + g3 * he4 * (1 / 120)
        - g1 * g2 * (he4 + he2) * (1 / 24)
        + g1 * g1 * g1 * (12.0 * he4 + 19.0 * he2) * (1 / 324)
    )
    odd = (
        z
        + g2 * he3 * (1 / 24)
        - g1 * g1 * (2.0 * he3 + z) * (1 / 36)
        + g4 * he5 * (1 / 720)
        - g2 * g2 * (3.0 * he5 + 6.0 * he3 + 2.0 * z) * (1 / 384)
        - g1 * g3 * (2.0 * he5 + 3.0 * he3) * (1 / 180)
        + g1 * g1 * g2 * (14.0 * he5 + 37.0 * he3 + 8.0 * z) * (1 / 288)
        - g1 * g1 * g1 * g1 * (252.0 * he5 + 832.0 * he3 + 227.0 * z) * (1 / 7776)
    )
    centre = a[0] - b[0] + spread * even
    return centre - spread * odd, centre + spread * odd


@kernel
def _solve(a: float, b: float, normaliser: float, tail: float, t: float) -> float:
    """Find the log-odds with `tail` below it, as a root of the concave log F, starting at `t`."""
    target = math.log(tail)
    low, high = -_MAX_LOG_ODDS, _MAX_LOG_ODDS
    if min(a, b) < 1.0:
        # The expansion is poor here, but the density is close to its bounds e^(at) and e^(−bt).
        t = (target + math.log(a) + normaliser) / a
        if b < a:
            t = -(math.log1p(-tail) + math.log(b) + normaliser) / b
    t = min(t, high) if t > low else low
    tolerance = 1e-8 * min(a, b, 1.0)
    last = math.inf
    for _ in range(200):
        small = math.exp(-abs(t))
        soft, big = math.log1p(small), 1.0 / (1.0 + small)
        x, y = (big, small * big) if t >= 0.0 else (small * big, big)
        log_density = a * (min(t, 0.0) - soft) - b * (max(t, 0.0) + soft) - normaliser
        if (a + 1.0) * y > (b + 1.0) * x:
            slope = _continued_fraction(a, b, x, y, tolerance)
            residual = target - log_density + math.log(slope)
        else:
            density = math.exp(log_density)
            below = 1.0 - density / _continued_fraction(b, a, y, x, tolerance * tail)
            slope = density / below
            residual = target - math.log(below)

        # F's higher derivatives follow from the first, so a fourth-order step costs no more.
        step = residual / slope
        bend = a * y - b * x - slope
        twist = -(a + b) * x * y - slope * bend
        size = abs(step) * (1.0 + abs(bend) + math.sqrt(abs(twist)))
        if size < 1.0:
            step *= 1.0 - step * (0.5 * bend - step * (2.0 * bend * bend - twist) * (1 / 6))
            if size < 0.04:
                return t + step

        if residual < 0.0:
            high = t
        else:
            low = t
        if high - low < 1e-9:
            break
        if not (low < t + step < high and abs(step) < 0.5 * last):
            step = 0.5 * (low + high) - t
        t += step
        last = 2.0 * abs(step) if size < 1.0 else abs(step)
    return t


@kernel
def _continued_fraction(a: float, b: float, x: float, y: float, tolerance: float) -> float:
    """Return density over distribution function, at a rate x = 1 − y not far above the mean.

    This is DiDonato and Morris's continued fraction. It takes both x and y, and so stays
    accurate where one of them rounds to 1.
    """
    gap = a * y - b * x + 1.0
    value = gap * (a / (a + 1.0))
    top, older_top, bottom, older_bottom = value, 1.0, 1.0, 0.0
    inverse = 1.0 / (a + 1.0)
    for index in range(1, 500):
        m = float(index)
        shared = m * (b - m) * x * inverse
        numerator = (a + (m - 1.0)) * inverse * (a + b + (m - 1.0)) * x * shared
        inverse = 1.0 / (a + 2.0 * m + 1.0)
        denominator = m + shared + (a + m) * inverse * (gap + m * (1.0 + y))
        top, older_top = denominator * top + numerator * older_top, top
        bottom, older_bottom = denominator * bottom + numerator * older_bottom, bottom
        previous, value = value, top / bottom
        if not abs(value - previous) > max(tolerance, 1e-15) * value:
            break
        if abs(bottom) > 1e100:
            older_top, older_bottom = older_top / bottom, older_bottom / bottom
            top, bottom = value, 1.0
    return value
