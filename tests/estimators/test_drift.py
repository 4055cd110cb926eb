import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from river import drift, naive_bayes
from scipy import stats

from benchmarks.drift import detectors, streams
from priorflow.estimators import CategoryDrift, RateDrift
from priorflow.estimators.monitors import overdispersion, standalone, watch, windows
from priorflow.estimators.monitors.terms import Outcomes, Terms

MILLION = 1_000_000
STEADY = streams.TUNED | streams.HELD_OUT
FIRST_SEED = 2000  # The detector's constants were chosen on lower ones.
# The budget assumes short bursts. The manual shows these streams over it, and by how much.
LONG_BURSTS = ["runs of 200", "mix, runs of 200", "runs of 1,000, Beta(5, 95)"]
MANUAL = Path(__file__).parents[2] / "docs" / "drift.md"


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


def false_alarms(name, runs):
    """Return the alarms and the millions of trials in so many steady streams."""
    count = trials = 0
    for seed in range(FIRST_SEED, FIRST_SEED + runs):
        stream = STEADY[name](np.random.default_rng(seed), MILLION)
        count += len(list(detectors.priorflow(stream, run_length=MILLION)))
        trials += stream.size
    return count, trials / MILLION


@pytest.mark.parametrize("name", [name for name in STEADY if name not in LONG_BURSTS])
@pytest.mark.slow
def test_false_alarms_keep_to_the_budget(name):
    count, millions = false_alarms(name, runs=10)
    # Independent alarms at exactly one in a million would exceed this once in a thousand tests.
    assert count <= stats.poisson.ppf(0.999, millions)


@pytest.mark.parametrize("name", LONG_BURSTS)
@pytest.mark.slow
def test_long_bursts_exceed_the_budget_by_no_more_than_the_manual_says(name):
    row = re.search(rf"^\| {re.escape(name)} \| ([\d.]+) \|", MANUAL.read_text("utf-8"), re.M)
    count, millions = false_alarms(name, runs=30)  # These are the manual's own streams.
    assert count > millions, "this stream keeps to the budget now, so take it out of LONG_BURSTS"
    assert round(count / millions, 2) <= float(row[1])


@pytest.mark.parametrize("name", LONG_BURSTS)
def test_long_bursts_raise_fewer_false_alarms_than_with_adwin(name):
    stream = STEADY[name](np.random.default_rng(FIRST_SEED), 200_000)
    ours, peer = detectors.priorflow(stream), detectors.river(drift.ADWIN, stream)
    assert len(list(ours)) < len(list(peer))


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5])
@pytest.mark.parametrize("run_length", [1e3, 1e4])
def test_the_promise_holds_at_other_settings(run_length, rate):
    stream = streams.independent(rate, np.random.default_rng(0), MILLION)
    assert len(list(detectors.priorflow(stream, run_length))) <= MILLION / run_length


def test_the_likelihood_ratio_is_that_of_the_binomial():
    expected = stats.binom.logpmf(30, 100, 0.3) - stats.binom.logpmf(30, 100, 0.1)
    assert windows.log_likelihood_ratio(30.0, 70.0, 0.1, 0.9) == pytest.approx(expected)


def test_the_dispersion_of_a_markov_chain_is_measured():
    stream, state = streams.markov(0.4, 0.7, np.random.default_rng(0), MILLION), standalone.blank(1)
    ids = np.zeros(MILLION, np.int64)
    outcomes = Outcomes(ids, ids, stream.values, stream.trials, run_lengths=np.full(MILLION, 1e6))
    watch.detect(lambda _: state, outcomes, Terms(True, 0.05))
    sums = dict(zip(overdispersion.POOL_FIELDS, state.pool, strict=True))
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


@pytest.mark.parametrize("make", [RateDrift, CategoryDrift])
def test_river_detectors_fire_at_every_change_and_every_return(make):
    rates = np.repeat([0.1, 0.5, 0.1, 0.4, 0.55, 0.9], 4000)
    values = (np.random.default_rng(0).random(len(rates)) < rates).tolist()
    assert [event // 4000 for event in alarms(make(), values)] == [1, 2, 3, 4, 5]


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
