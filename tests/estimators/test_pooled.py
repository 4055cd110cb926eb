import datetime as dt
import math
import pickle

import numpy as np
import pytest
from river import checks, compose, evaluate, metrics

from priorflow.estimators import UNSEEN, Beta, Dirichlet, PooledClassifier

START = 1_700_000_000


def taught(model, events):
    for x, y in events:
        model.learn_one(x, y)
    return model


def draws(rates, size, seed=0):
    """Events a second apart, of keys that are equally common and in two shops."""
    random = np.random.default_rng(seed)
    keys = random.integers(len(rates), size=size)
    outcomes = random.random(size) < np.asarray(rates)[keys]
    return [
        ({"shop": key % 2, "item": key, "ts": START + n}, y)
        for n, (key, y) in enumerate(zip(keys.tolist(), outcomes.tolist(), strict=True))
    ]


@pytest.mark.slow
@pytest.mark.parametrize("settings", list(PooledClassifier._unit_test_params()), ids=str)
def test_it_passes_rivers_checks(settings):
    checks.check_estimator(PooledClassifier(**settings))


def test_with_few_keys_the_prior_is_flat_and_weights_count():
    model = PooledClassifier("k")
    assert model.predict_proba_one({"k": "a"}) == {False: 0.5, True: 0.5}
    assert model.score is None
    for y, w in [("yes", 2.5), (0, 1), (True, 0)]:
        model.learn_one({"k": "a"}, y, w)
    posterior = model.posterior({"k": "a"})
    assert (type(posterior), posterior.alpha, posterior.beta) == (Beta, 3.5, 2)
    assert (model.prior().alpha, model.prior().beta) == (1, 1)
    assert model.score["log_loss"] == pytest.approx((2.5 * math.log(2) + math.log(4.5)) / 3.5)


def test_a_mix_with_few_keys_counts_from_a_flat_prior():
    events = [({"k": 1}, "a"), ({"k": 1}, "a"), ({"k": 2}, "b")]
    closed = taught(PooledClassifier("k", categories=["a", "b", "c"]), events)
    assert type(closed.posterior({"k": 1})) is Dirichlet
    assert closed.posterior({"k": 1}).alpha == {"a": 3, "b": 1, "c": 1}
    opened = taught(PooledClassifier("k", categories="open"), events)
    assert opened.posterior({"k": 1}).alpha == {"a": 3, "b": 1, UNSEEN: 1}
    assert opened.predict_proba_one({"k": 1}) == {"a": 0.75, "b": 0.25}
    assert opened.clone().predict_proba_one({"k": 1}) == {}


def test_the_prior_comes_near_the_one_that_made_the_keys():
    rates = np.random.default_rng(1).beta(4, 16, 300)
    prior = taught(PooledClassifier("item"), draws(rates, 10_000)).prior()
    assert prior.mean == pytest.approx(0.2, abs=0.02)
    assert prior.alpha + prior.beta == pytest.approx(20, rel=0.35)


def test_a_new_key_starts_from_its_parent():
    model = taught(PooledClassifier(["shop", "item"], "shop"), draws([0.1, 0.6] * 20, 3000))
    chances = [model.predict_proba_one({"shop": shop, "item": "new"})[True] for shop in (0, 1, 2)]
    assert chances == pytest.approx([0.1, 0.6, 0.35], abs=0.04)


def test_a_new_key_of_a_mix_starts_from_the_others():
    labels = np.random.default_rng(0).choice(["a", "b", "c"], 2000, p=[0.7, 0.25, 0.05])
    events = [({"k": n % 50}, y) for n, y in enumerate(labels)]
    model = taught(PooledClassifier("k", categories="open"), events)
    expected = {"a": 0.7, "b": 0.25, "c": 0.05}
    assert model.predict_proba_one({"k": "new"}) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(
    "spell",
    [
        lambda time: time,
        lambda time: time.date(),
        lambda time: time.isoformat(),
        lambda time: time.replace(tzinfo=dt.UTC).timestamp(),
        lambda time: np.datetime64(time, "ns"),
    ],
)
def test_evidence_halves_with_each_half_life(spell):
    model = PooledClassifier("k", half_life=dt.timedelta(days=1), time="t")
    model.learn_one({"k": 1, "t": dt.datetime(2027, 1, 1, tzinfo=dt.UTC)}, True, w=8)
    assert model.posterior({"k": 1, "t": spell(dt.datetime(2027, 1, 3))}).alpha == pytest.approx(3)
    model.learn_one({"k": 2, "t": spell(dt.datetime(2027, 1, 4))}, True)
    assert model.posterior({"k": 1}).alpha == pytest.approx(2)
    assert model.half_lives == [None, 86_400]


def test_with_no_time_a_half_life_counts_events():
    model = taught(PooledClassifier("k", half_life=2), [({"k": k}, True) for k in "abbb"])
    assert model.posterior({"k": "a"}).alpha == pytest.approx(1.25)


def test_one_stray_clock_fades_no_other_key():
    model = taught(PooledClassifier("item", half_life=1000, time="ts"), draws([0.3] * 5, 90))
    before = model.posterior({"item": 0}).beta
    model.learn_one({"item": 1, "ts": 2 * START}, True)
    assert model.posterior({"item": 0}).beta == before > 5


def test_auto_forgets_only_once_the_rates_have_moved():
    model = taught(PooledClassifier("item", half_life="auto", time="ts"), draws([0.1] * 20, 3000))
    assert model.half_lives == [None, None]
    taught(model, [(x | {"ts": x["ts"] + 3000}, y) for x, y in draws([0.6] * 20, 600, seed=1)])
    assert any(model.half_lives)
    assert model.predict_proba_one({"item": 0})[True] == pytest.approx(0.6, abs=0.15)


@pytest.mark.parametrize("categories", [None, [False, True]])
def test_its_score_is_that_of_progressive_validation_in_a_pipeline(categories):
    model = PooledClassifier(["shop", "sku"], "shop", "auto", "ts", categories)
    pipeline = compose.Renamer({"item": "sku"}) | model
    loss = evaluate.progressive_val_score(draws([0.1, 0.6] * 20, 1000), pipeline, metrics.LogLoss())
    assert model.score["log_loss"] == pytest.approx(loss.get(), rel=1e-9)
    assert loss.get() < model.score["baseline"] - 0.08  # Knowing the rates would gain 0.148.


@pytest.mark.parametrize("categories", [None, "open"])
def test_a_pickle_goes_on_where_it_stopped_and_a_clone_starts_anew(categories):
    events = draws([0.1, 0.6] * 20, 600)
    model = taught(
        PooledClassifier(["shop", "item"], "shop", "auto", "ts", categories), events[:99]
    )
    loaded, clone = pickle.loads(pickle.dumps(model)), model.clone()
    taught(model, events[99:])
    for other in (taught(loaded, events[99:]), taught(clone, events)):
        assert other.score == model.score
        assert other.predict_proba_one(events[0][0]) == model.predict_proba_one(events[0][0])


def test_missing_values_are_one_key():
    model = taught(PooledClassifier("k"), [(x, True) for x in ({}, {"k": ""}, {"k": math.nan})])
    assert model.posterior({"k": None}).alpha == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"key": []}, "at least one"),
        ({"key": ["a", "a"]}, "only once"),
        ({"key": None}, "a feature in key"),
        ({"parent": "c"}, "some of key's"),
        ({"parent": ["a", "b"]}, "not all"),
        ({"half_life": "5m"}, "half_life must be"),
        ({"half_life": True}, "half_life must be"),
        ({"half_life": 0}, "positive"),
        ({"half_life": dt.timedelta(hours=1)}, "needs `time`"),
        ({"time": ["t"]}, "hashable"),
        ({"categories": "abc"}, 'a list or "open"'),
        ({"categories": ["a", "a"]}, "only once"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        PooledClassifier(**{"key": ["a", "b"]} | settings)


@pytest.mark.parametrize(
    ("categories", "x", "y", "w", "message"),
    [
        (None, {"t": 1}, "maybe", 1, "neither yes"),
        (None, {"t": 1}, True, -1, "w must be"),
        (None, [1], True, 1, "a dict"),
        (None, {"t": 1, "k": []}, True, 1, "hashable"),
        (None, {"k": 1}, True, 1, "no time"),
        (None, {"t": "noon"}, True, 1, "a time must be"),
        (None, {"t": START * 1000}, True, 1, "a time must be"),
        (["a", "b"], {"t": 1}, "c", 1, "one of the categories"),
        ("open", {"t": 1}, None, 1, "y must be"),
    ],
)
def test_a_bad_event_is_refused_and_changes_nothing(categories, x, y, w, message):
    model = PooledClassifier("k", half_life=60, time="t", categories=categories)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.learn_one(x, y, w)
    assert pickle.dumps(model) == before
