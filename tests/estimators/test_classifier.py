import math
import runpy
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from sklearn.naive_bayes import CategoricalNB

from priorflow.estimators import BayesClassifier

WEATHER = [({"sky": "sun", "wind": "low"}, "yes")] * 2 + [({"sky": "rain", "wind": "high"}, "no")]


def trained(rows, **settings):
    model = BayesClassifier(**settings)
    for x, y in rows:
        model.learn_one(x, y)
    return model


@pytest.mark.parametrize(
    ("settings", "smoothing"),
    [
        ({}, 1),
        ({"concentration": 0.3}, 0.3),
        ({"estimate": "map"}, 1),
        ({"estimate": "map", "concentration": 3.5}, 2.5),
        ({"estimate": "ml"}, 1e-300),
    ],
)
def test_predictions_match_scikit_learn(settings, smoothing):
    rng = np.random.default_rng(0)
    xs, ys, weights = rng.integers(4, size=(60, 3)), rng.integers(3, size=60), rng.random(60)
    labels = np.bincount(ys, weights) + smoothing
    peer = CategoricalNB(alpha=smoothing, class_prior=labels / labels.sum()).fit(xs, ys, weights)
    model = BayesClassifier(**settings)
    for x, y, weight in zip(xs, ys, weights, strict=True):
        model.learn_one(dict(enumerate(x)), y, w=weight)
    for x, expected in zip(xs, peer.predict_proba(xs), strict=True):
        assert model.predict_proba_one(dict(enumerate(x))) == approx(dict(enumerate(expected)))


def test_a_sparse_map_drops_what_was_hardly_seen():
    model = trained([*WEATHER, ({"sky": "rain"}, "yes")], estimate="map", concentration=0.5)
    # Excesses: yes 2.5 and no 0.5; rain is 0.5 of 2 for yes, and 0.5 of 0.5 for no.
    assert model.predict_proba_one({"sky": "rain"})["yes"] == approx(0.625 / 1.125)


@pytest.mark.parametrize("x", [{}, {"sky": None}, {"sky": math.nan}, {"sky": "fog"}, {"new": 1}])
def test_a_missing_or_unknown_feature_says_nothing(x):
    assert trained(WEATHER).predict_proba_one(x) == approx({"yes": 0.6, "no": 0.4})


def test_where_ml_rules_out_every_label_it_gives_their_shares():
    answer = trained(WEATHER, estimate="ml").predict_proba_one({"sky": "sun", "wind": "high"})
    assert answer == approx({"yes": 2 / 3, "no": 1 / 3})


def test_thousands_of_features_do_not_underflow():
    model = trained([(dict.fromkeys(range(4001), y), y) for y in (0, 1)])
    assert model.predict_proba_one({i: i % 2 for i in range(4001)}) == approx({0: 2 / 3, 1: 1 / 3})


@pytest.mark.parametrize(
    "row", [({"sky": "fog"}, None), ({"sky": "fog", "wind": []}, "no"), ({}, "no", -1), ([], "no")]
)
def test_a_bad_row_changes_nothing(row):
    model, x = trained(WEATHER), {"sky": "sun"}
    with pytest.raises(ValueError):
        model.learn_one(*row)
    assert model.predict_proba_one(x) == trained(WEATHER).predict_proba_one(x)


@pytest.mark.parametrize("settings", [{"estimate": "mean"}, {"concentration": 0}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        BayesClassifier(**settings)


def test_the_example_shows_only_ml_overfitting():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "overfitting.py"))
    ml, map_, posterior = (example["score"](name, 10, 20) for name in ("ml", "map", "posterior"))
    assert ml.train_loss < min(map_.train_loss, posterior.train_loss)
    assert ml.test_loss > math.log(2) > max(map_.test_loss, posterior.test_loss)
    assert ml.surely_wrong > map_.surely_wrong == posterior.surely_wrong == 0
