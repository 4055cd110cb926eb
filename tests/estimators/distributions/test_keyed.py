import math

import mpmath
import numpy as np
import pytest
from scipy import stats

from priorflow.estimators import Beta
from priorflow.estimators.distributions import keyed


def empty(dtype, count):
    rows = np.zeros(count, dtype)
    rows["time"] = keyed.NEVER
    return rows


def faded(amounts, times, newest, half_life):
    terms = (
        a * mpmath.power(2, mpmath.mpf(int(t - newest)) / half_life)
        for a, t in zip(amounts, times, strict=True)
    )
    return float(mpmath.fsum(terms))


@pytest.mark.parametrize("half_life", [math.inf, 50.0, 5000.0])
@pytest.mark.parametrize("seed", range(3))
def test_every_order_of_dated_events_gives_the_faded_sums(seed, half_life):
    rng = np.random.default_rng(seed)
    slots, trials, times = (
        rng.integers(4, size=300),
        rng.integers(9, size=300),
        rng.integers(999, size=300),
    )
    successes, weights = rng.binomial(trials, 0.3), rng.random(300)
    for order in (np.argsort(times), np.argsort(-times), rng.permutation(300)):
        rows = empty(keyed.RATE, 4)
        columns = (column[order] for column in (slots, successes, trials, weights, times))
        keyed.update_rates(rows, *columns, half_life)
        for slot, row in enumerate(rows):
            own = slots == slot
            assert (row["n"], row["time"]) == (trials[own].sum(), times[own].max())
            for name, counts in (("successes", successes), ("failures", trials - successes)):
                expected = faded((counts * weights)[own], times[own], row["time"], half_life)
                assert row[name] == pytest.approx(expected, rel=1e-12)


def test_categories_fade_to_their_keys_time():
    rng = np.random.default_rng(0)
    cells, times = rng.integers(-1, 3, size=200), rng.integers(999, size=200)
    rows, categories = empty(keyed.MIX, 1), empty(keyed.CATEGORY, 3)
    keyed.update_mixes(rows, np.zeros(200, np.int64), categories, cells, np.zeros(0), times, 80.0)
    keyed.fade_categories(categories, np.arange(3), np.full(3, times.max()), 80.0)
    expected = [faded((cells == cell) * 1.0, times, times.max(), 80) for cell in range(-1, 3)]
    assert [rows["unseen"][0], *categories["evidence"]] == pytest.approx(expected, rel=1e-12)
    assert rows["n"][0] == 200


def test_a_keyed_rate_says_what_a_beta_says():
    rate = Beta(0.5, 2)
    rate.update_many([1] * 3 + [0] * 7)
    [summary] = keyed.summarise_rates(*np.array([[3.0], [7.0], [0.5], [2.0]]))
    assert summary.tolist() == pytest.approx(
        [
            3.5,
            9,
            rate.mean,
            rate.variance,
            rate.predictive_variance,
            *rate.interval(0.95),
            0.3,
            rate.map,
        ]
    )


def test_a_mix_has_the_marginals_of_its_dirichlet():
    evidence, prior = np.array([5.0, 0, 2.5, 0, 0]), np.array([1.0, 0.5, 2, 1, 1])
    fields = dict(
        zip(
            keyed.FIELDS, keyed.summarise_mixes(evidence, prior, np.array([0, 3, 5])).T, strict=True
        )
    )
    alphas = (evidence + prior)[:3]
    assert fields["probability"][:3] == pytest.approx(stats.dirichlet.mean(alphas))
    assert fields["variance"][:3] == pytest.approx(stats.dirichlet.var(alphas))
    assert fields["high"][:3] == pytest.approx(stats.beta.ppf(0.975, alphas, alphas.sum() - alphas))
    assert fields["map"][:3] == pytest.approx([5 / 8.5, 0, 3.5 / 8.5])
    assert np.isnan([fields["ml"][3:], fields["map"][3:]]).all()


def test_a_category_that_dominates_keeps_its_variance():
    summary = keyed.summarise_mixes(np.array([1e12, 0]), np.full(2, 1e-3), np.array([0, 2]))
    assert summary[:, keyed.FIELDS.index("variance")] == pytest.approx([1e-27] * 2, rel=1e-9, abs=0)
