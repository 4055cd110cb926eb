"""The textbook formulas in 60-digit arithmetic, and the settings of the property tests."""

import mpmath
from hypothesis import settings

mp = mpmath.mp.clone()
mp.dps = 60

SCALES = [1e-3, 0.5, 1.0, 2.5, 30.0, 1e3, 1e6, 1e12]

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def log_beta(*alphas):
    return mp.fsum(map(mp.loggamma, alphas)) - mp.loggamma(mp.fsum(alphas))


def log_density(x, a, b):
    x, a, b = map(mp.mpf, (x, a, b))
    return (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - log_beta(a, b)


def log_evidence(counts, alphas):
    return log_beta(*(mp.mpf(a) + m for a, m in zip(alphas, counts, strict=True))) - log_beta(
        *alphas
    )


def log_orderings(counts):
    return mp.loggamma(sum(counts) + 1) - mp.fsum(mp.loggamma(m + 1) for m in counts)


def cdf(x, a, b):
    x, a, b = map(mp.mpf, (x, a, b))
    if not 0 < x < 1:
        return mp.mpf(x >= 1)
    if a > b and x > 1e-10:
        return 1 - cdf(1 - x, b, a)
    mean = a / (a + b)
    if a <= 1000:
        if x * b > 3 * a + 200:  # Further out than 60 digits can see, where the series is slow.
            return mp.one
        series = mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)
        return mp.exp(log_density(x, a, b)) * x * (1 - x) / a * series
    spread = mp.sqrt(mean * (1 - mean) / (a + b))
    start = mean - 12 * spread
    if x <= start or x > mean + 14 * spread:
        return mp.mpf(x > start)
    normaliser = log_beta(a, b)
    return mp.quad(
        lambda u: mp.exp((a - 1) * mp.log(u) + (b - 1) * mp.log1p(-u) - normaliser),
        [start, x],
        method="gauss-legendre",
        maxdegree=5,
    )
