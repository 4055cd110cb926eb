"""The posterior as the next prior: what holds for a Beta and for a Dirichlet alike."""

import json
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from priorflow.estimators import Beta, Dirichlet
from tests.estimators.reference import seeded

PRIORS = [Beta(0.5, 3, seed=1), Dirichlet([0, 1], prior={1: 0.5}, seed=1), Dirichlet(seed=1)]
every_kind = pytest.mark.parametrize("prior", PRIORS, ids=["beta", "closed", "open"])

outcomes = st.lists(st.integers(0, 1), max_size=30)
rows = st.lists(st.tuples(st.integers(0, 1), st.just(1) | st.floats(1e-3, 1e3)), max_size=30)
alphas = st.floats(1e-2, 1e3)


def state(model):
    if isinstance(model, Beta):
        return {"n": model.n_samples, 1: model.alpha, 0: model.beta}
    return {"n": model.n_samples, "next": model(1), **model.alpha}


def after(prior, data):
    model = prior.clone()
    for x, weight in data:
        model.update(x, weight)
    return model


@every_kind
@seeded
@given(data=rows, draw=st.data())
def test_every_order_and_split_agrees(prior, data, draw):
    shuffled = draw.draw(st.permutations(data))
    cuts = sorted(draw.draw(st.lists(st.integers(0, len(data)), max_size=4)))
    batched, merged = prior.clone(), prior.clone()
    for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True):
        part = shuffled[start:end]
        batched.update_many([x for x, _ in part], [weight for _, weight in part])
        merged.merge(after(prior, part))
    expected = after(prior, data)
    for model in (batched, merged):
        assert state(model) == approx(state(expected), rel=1e-12)
        assert model.log_evidence == approx(expected.log_evidence, rel=1e-9, abs=1e-9)


@seeded
@given(first=outcomes, second=outcomes, a=alphas, b=alphas)
def test_the_posterior_is_the_next_prior(first, second, a, b):
    rate = Beta(a, b)
    rate.update_many(first)
    next_day, so_far = Beta(rate.alpha, rate.beta), rate.log_evidence
    next_day.update_counts(sum(second), len(second) - sum(second))
    rate.update_many(second)
    ones = sum(first + second)
    assert (next_day.alpha, next_day.beta) == approx((a + ones, b + len(first + second) - ones))
    assert rate.log_evidence == approx(so_far + next_day.log_evidence, abs=1e-9)


@seeded
@given(data=st.lists(st.sampled_from("abc"), max_size=30), concentration=alphas)
def test_evidence_is_the_product_of_the_predictions(data, concentration):
    mix, total = Dirichlet(list("abc"), concentration), 0
    for x in data:
        total += math.log(mix(x))
        mix.update(x)
    assert mix.log_evidence == approx(total, abs=1e-9)


@every_kind
@seeded
@given(kept=rows, undone=rows, draw=st.data())
def test_reverting_in_any_order_undoes(prior, kept, undone, draw):
    model = after(prior, undone + kept)
    for x, weight in draw.draw(st.permutations(undone)):
        model.revert(x, weight)
    assert state(model) == approx(state(after(prior, kept)), rel=1e-9)
    assert (model.ml is None) == (not kept)


@every_kind
def test_a_huge_weight_leaves_no_trace_once_reverted(prior):
    model = after(prior, [(1, 1), (0, 1e30)])
    model.revert(0, 1e30)
    assert state(model) == state(after(prior, [(1, 1)]))


@every_kind
@pytest.mark.parametrize(("x", "weight"), [(0, 1), (1, 1), (1, 3)])
def test_what_was_never_seen_cannot_be_reverted(prior, x, weight):
    model = after(prior, [(1, 2)])
    with pytest.raises(ValueError, match="not seen"):
        model.revert(x, weight)
    assert state(model) == state(after(prior, [(1, 2)]))


@every_kind
@seeded
@given(data=rows, gap=st.floats(0, 20))
def test_fading_weighs_each_observation_by_its_age_and_spares_the_prior(prior, data, gap):
    model = prior.clone()
    for x, weight in data:
        model.fade(gap, half_life=7)
        model.update(x, weight)
    aged = [(x, weight * 0.5 ** (i * gap / 7)) for i, (x, weight) in enumerate(reversed(data))]
    assert state(model) == approx(state(after(prior, aged)), rel=1e-12)


def test_merging_takes_evidence_and_leaves_the_other_prior():
    rate, other = Beta(1, 1), after(Beta(50, 50), [(1, 1), (0, 2)])
    rate.merge(other)
    rate.merge(rate)
    assert state(rate) == {"n": 4, 1: 3, 0: 5}
    assert state(other) == {"n": 2, 1: 51, 0: 52}
    with pytest.raises(ValueError, match="Dirichlet into a Beta"):
        rate.merge(Dirichlet())


@every_kind
def test_merging_with_itself_doubles_the_evidence(prior):
    model = after(prior, [(1, 1), (0, 2)])
    model.merge(model)
    assert state(model) == state(after(prior, [(1, 1), (0, 2)] * 2))


@every_kind
@seeded
@given(data=rows)
def test_a_saved_model_has_the_same_evidence_and_prior(prior, data):
    model = after(prior, data)
    for loaded in (type(model).from_json(model.to_json()), pickle.loads(pickle.dumps(model))):
        assert state(loaded) == approx(state(model), rel=1e-14)
        assert state(loaded.clone()) == state(prior)
        for x, weight in data:
            loaded.revert(x, weight)
        assert state(loaded) == approx(state(prior))


@every_kind
@pytest.mark.parametrize(
    "damage",
    [
        {"type": "Gamma"},
        {"format": 2},
        {"parameters": {"size": 1}},
        {"parameters": None},
        {"evidence": [{"outcome": 1, "count": 1}]},
        {"evidence": [{"outcome": 1, "count": 1, "weight": -1}]},
        {"evidence": [{"outcome": 1, "count": 0, "weight": 1}]},
        {"evidence": [{"outcome": None, "count": 1, "weight": 1}]},
    ],
)
def test_damaged_json_is_refused(prior, damage):
    for text in (json.dumps(json.loads(prior.to_json()) | damage), "{", "[]"):
        with pytest.raises(ValueError, match="not a saved"):
            type(prior).from_json(text)


@every_kind
def test_a_clone_is_the_prior_unless_asked_for_the_evidence(prior):
    model = after(prior, [(1, 1), (0, 2)])
    model.sample()
    assert state(model.clone()) == state(prior)
    assert model.clone().sample() == prior.clone().sample()
    twin = model.clone(include_attributes=True)
    assert (state(twin), twin.sample()) == (state(model), model.sample())


@seeded
@given(a=alphas, b=alphas, truth=st.floats(0.01, 0.99), seed=st.integers(0, 1000))
def test_the_three_estimates_converge_on_the_truth(a, b, truth, seed):
    rng = np.random.default_rng(seed)
    rate, mix = Beta(a, b), Dirichlet(["x", "y", "z"], a)
    for n in (10**3, 10**6, 10**9):
        x, y, z = rng.multinomial(n, [truth, (1 - truth) / 2, (1 - truth) / 2])
        rate.update_counts(x, y + z)
        mix.update_counts({"x": x, "y": y, "z": z})
        # The prior can move an estimate by at most its own share of the total.
        assert [rate.map, rate.mean] == approx([rate.ml] * 2, abs=(a + b + 2) / n)
        assert [mix.map, mix.mean] == [approx(mix.ml, abs=3 * (a + 1) / n)] * 2
        assert [rate.ml, mix.ml["x"]] == approx([truth] * 2, abs=3 / math.sqrt(n))


@seeded
@given(a=alphas, b=alphas, n=st.integers(0, 25))
def test_total_expectation_and_variance_of_a_rate(a, b, n):
    prior = Beta(a, b)
    chances = np.array([prior.predictive(n)(m) for m in range(n + 1)])
    posteriors = [Beta(a + m, b + n - m) for m in range(n + 1)]
    means, variances = np.array([(p.mean, p.variance) for p in posteriors]).T
    assert chances @ means == approx(prior.mean, rel=1e-10)
    assert chances @ (variances + (means - prior.mean) ** 2) == approx(prior.variance, rel=1e-9)


@seeded
@given(own=alphas, concentration=alphas, n=st.integers(0, 4))
def test_total_expectation_and_covariance_of_a_mix(own, concentration, n):
    prior = Dirichlet(list("abc"), concentration, prior={"a": own})
    mean = covariance = 0
    for i in range(n + 1):
        for j in range(n + 1 - i):
            counts, posterior = {"a": i, "b": j, "c": n - i - j}, prior.clone()
            posterior.update_counts(counts)
            chance = prior.predictive(n)(counts)
            moved = (posterior("a") - prior("a")) * (posterior("b") - prior("b"))
            mean += chance * posterior("a")
            covariance += chance * (posterior.covariance("a", "b") + moved)
    assert (mean, covariance) == approx((prior("a"), prior.covariance("a", "b")), rel=1e-8)
