import itertools
import subprocess
import sys

import numpy as np
import pytest

from priorflow.estimators.numerics.quantile import interval
from tests.estimators.reference import SCALES, cdf, mp


def assert_ends_are_right(a, b, mass):
    tail = (1 - mp.mpf(mass)) / 2
    for end, level in zip(interval(a, b, mass), (tail, 1 - tail), strict=True):
        if end < 1e-300:
            assert cdf(1e-300, a, b) >= level
        else:
            assert cdf(end * (1 - 1e-6), a, b) <= level <= cdf(end * (1 + 1e-6), a, b)


@pytest.mark.parametrize(("a", "b"), [*itertools.product(SCALES, SCALES), (1e3, 1e9)])
def test_each_end_is_right_to_a_millionth_at_every_scale(a, b):
    assert_ends_are_right(a, b, 0.95)


@pytest.mark.parametrize("mass", [0.01, 0.5, 0.95, 0.9999, 1 - 1e-9])
def test_ends_are_right_where_one_method_takes_over_from_another(mass):
    rng = np.random.default_rng(0)
    for a, b in [*10 ** rng.uniform(-1, 2.8, (25, 2)), (69.9, 1e7), (70.0, 1e7), (1e7, 70.0)]:
        assert_ends_are_right(float(a), float(b), mass)


@pytest.mark.parametrize("exponent", [30, 300])
@pytest.mark.parametrize("mass", [0.0, 1e-9, 0.95, 1 - 1e-15])
def test_any_positive_parameters_give_an_ordered_pair_of_rates(exponent, mass):
    for a, b in 10 ** np.random.default_rng(1).uniform(-exponent, exponent, (5000, 2)):
        low, high = interval(a, b, mass)
        assert 0 <= low <= high <= 1


def test_the_only_category_is_certain():
    assert interval(3.0, 0.0, 0.95) == (1, 1)


def test_all_the_mass_takes_every_rate():
    assert interval(3.0, 4.0, 1.0) == (0, 1)


def test_the_kernels_load_without_river():
    code = (
        "import sys\n"
        "from priorflow.estimators import outcomes\n"
        "from priorflow.estimators.bandit import allocation, comparison, winner\n"
        "from priorflow.estimators.distributions import formulas, keyed\n"
        "from priorflow.estimators.monitors import watch\n"
        "from priorflow.estimators.numerics import quantile\n"
        "from priorflow.estimators.priors import pooling\n"
        "print('river' in sys.modules, 'scipy.special' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False False\n"
