"""`replay --predictions` is judged on real streams, as `benchmarks.predictions` runs it."""

from functools import cache

import numpy as np
import pytest

from benchmarks.predictions import streams
from benchmarks.predictions.replays import replay
from priorflow.estimators import PooledClassifier

pytestmark = pytest.mark.slow

STREAMS = streams.TUNED | streams.HELD_OUT
SETTINGS = ("defaults", "parent and auto")
CEILINGS = {
    "flights: carrier, tailnum": (0.517, 0.450),
    "flights: origin, dest": (0.5145, 0.452),
    "flights: carrier, flight": (0.492, 0.445),
    "clicks, Thompson: position, item": (0.0425, 0.0430),
}


@cache
def read(name, folder):
    return STREAMS[name](folder)


@cache
def losses(name, setting, folder):
    return replay(read(name, folder), setting)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("name", CEILINGS)
def test_the_log_loss_is_under_its_ceiling(name, setting, public_data):
    assert losses(name, setting, public_data).predictions <= CEILINGS[name][SETTINGS.index(setting)]


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("name", STREAMS)
def test_the_score_is_the_loss_of_the_predictions(name, setting, public_data):
    found = losses(name, setting, public_data)
    assert found.reported == pytest.approx(found.predictions, rel=1e-6)


@pytest.mark.parametrize("setting", ["flat prior", *SETTINGS])
@pytest.mark.parametrize("name", STREAMS)
def test_no_setting_beats_the_best_constant_on_shuffled_outcomes(name, setting, public_data):
    stream = read(name, public_data).shuffled()
    assert replay(stream, setting).predictions >= streams.best_constant(stream)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("name", STREAMS)
def test_the_river_classifier_predicts_as_well_as_replay(name, setting, public_data):
    whole = read(name, public_data)
    stream = streams.Stream(*(column[:30_000] for column in whole[:-1]), whole.kinds)
    model = PooledClassifier(
        ["parent", "child"],
        parent="parent" if setting != "defaults" else None,
        half_life="auto" if setting != "defaults" and stream.times[0] else None,
        time="time",
        categories=range(stream.kinds) if stream.kinds > 2 else None,
    )
    chances = []
    for parent, child, y, time in zip(*stream[:-1], strict=True):
        x = {"parent": parent, "child": child, "time": time}
        chances.append(model.predict_proba_one(x)[y])
        model.learn_one(x, y)
    expected = replay(stream, setting).predictions
    assert streams.log_loss(np.array(chances)) == pytest.approx(expected, rel=0.01)
