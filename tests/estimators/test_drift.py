import pickle

import numpy as np
import pytest
from river import drift, naive_bayes
from scipy import stats

from benchmarks.drift import detectors, streams
from priorflow.estimators import CategoryDrift, RateDrift
from priorflow.estimators.monitors import overdispersion, rate_drift

MILLION = 1_000_000


def alarms(detector, values):
    found = []
    for event, value in enumerate(values):
        detector.update(value)
        if detector.drift_detected:
            assert not detector.warning_detected
            found.append(event)
    return found


def changing(kinds):
    random = np.random.default_rng(0)
    mixes = [(0.9, 0.1), (0.7, 0.3)] if kinds == 0 else [(0.6, 0.3, 0.1), (0.3, 0.6, 0.1)]
    values = np.concatenate([random.choice(len(mix), 3000, p=mix) for mix in mixes])
    values[:kinds] = range(
        kinds
    )  # Both sides of a comparison then keep the categories in one order.
    return streams.Stream(values, kinds=kinds)


@pytest.mark.parametrize("name", streams.TUNED)
def test_steady_streams_seldom_alarm(name):
    made = [streams.TUNED[name](np.random.default_rng(seed), MILLION) for seed in range(3)]
    promised = 3 * (5 if "runs of 200" in name else 1)
    count = sum(len(list(detectors.priorflow(stream))) for stream in made)
    assert count <= stats.poisson.ppf(0.999, promised)


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5])
@pytest.mark.parametrize("run_length", [1e3, 1e4])
def test_the_promise_holds_at_other_settings(run_length, rate):
    stream = streams.independent(rate, np.random.default_rng(0), MILLION)
    assert len(list(detectors.priorflow(stream, run_length))) <= MILLION / run_length


def test_the_likelihood_ratio_is_that_of_the_binomial():
    expected = stats.binom.logpmf(30, 100, 0.3) - stats.binom.logpmf(30, 100, 0.1)
    assert rate_drift.log_likelihood_ratio(30.0, 70.0, 0.1, 0.9) == pytest.approx(expected)


def test_the_dispersion_of_a_markov_chain_is_measured():
    stream, pool = streams.markov(0.4, 0.7, np.random.default_rng(0), MILLION), np.zeros(7)
    rate_drift.detect(
        np.zeros(1, rate_drift.FIELDS), np.zeros(MILLION, np.int64), stream.values, stream.trials,
        np.full(MILLION, 1e6), 0.05, pool, 1.0,
    )  # fmt: skip
    sums = dict(zip(overdispersion.POOL_FIELDS, pool, strict=True))
    assert sums["long_seen"] / sums["long_due"] == pytest.approx(1.7 / 0.3, rel=0.15)


@pytest.mark.parametrize(("make", "kinds"), [(RateDrift, 0), (CategoryDrift, 3)])
def test_river_detectors_alarm_once_where_the_kernels_do(make, kinds):
    stream = changing(kinds)
    [event] = alarms(make(), stream.values)
    assert 3000 < event < 3500
    assert [event] == list(detectors.priorflow(stream))


@pytest.mark.parametrize(("make", "kinds"), [(RateDrift, 0), (CategoryDrift, 3)])
def test_a_pickle_keeps_the_history_and_a_clone_only_the_settings(make, kinds):
    values, detector = changing(kinds).values, make(false_alarm_every=50_000)
    alarms(detector, values[:3000])
    assert len(alarms(pickle.loads(pickle.dumps(detector)), values[3000:])) == 1
    assert detector.clone().false_alarm_every == 50_000
    assert alarms(detector.clone(), values[3000:]) == []


def test_a_row_of_counts_is_compared_with_those_before_it():
    detector = RateDrift()
    for successes in [50, 45, 58, 52, 45] * 6:
        detector.update_counts(successes, 1000)
        assert not detector.drift_detected
    detector.update_counts(200, 1000)
    assert detector.drift_detected
    assert (detector.before, detector.after) == (0.05, 0.2)


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("make", [RateDrift, CategoryDrift])
def test_a_classifier_is_retrained_when_its_concept_flips(make, background):
    model = drift.DriftRetrainingClassifier(naive_bayes.GaussianNB(), make(), background)
    random, right = np.random.default_rng(0), []
    for event in range(3000):
        x = {"x": random.normal()}
        y = bool(x["x"] + random.normal(0, 0.2) > 0) == (event < 2000)
        right.append(model.predict_one(x) == y)
        model.learn_one(x, y)
    assert np.mean(right[2300:]) > 0.85


@pytest.mark.parametrize(
    "call",
    [
        lambda: RateDrift(false_alarm_every=10),
        lambda: RateDrift(false_alarm_every="7d"),
        lambda: RateDrift(min_effect=1),
        lambda: RateDrift().update(0.5),
        lambda: RateDrift().update_counts(3, 2),
        lambda: CategoryDrift(max_categories=0),
        lambda: CategoryDrift().update(None),
        lambda: CategoryDrift().update([]),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(ValueError, match=r"must|expected|neither"):
        call()
