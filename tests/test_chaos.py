"""A short `make chaos`, and the checks that it rests on."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.chaos.watch import Watch, compare
from priorflow.stream.errors import Failure


def test_counts_stay_exact_through_a_burst_of_faults_on_three_brokers(local_kafka):
    options = ["--faults=10", "--backlog=200000", "--events=200000", "--rate=5000", "--seed=1"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.chaos", *options],
        cwd=Path(__file__).parent.parent, capture_output=True, text=True,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr[-5000:]
    # Two models have 200 items, one 12 partitions, three 10 brands, and one 3 arms of each brand.
    assert "| keys equal to the independent count | 472 of 472 |" in done.stdout


@pytest.mark.parametrize(
    "found",
    [
        {},
        {"key": {"n": 10**12 + 1, "alpha": 2.5}},
        {"key": {"n": 10**12 - 1, "alpha": 2.5}},
        {"key": {"n": 10**12, "alpha": 2.5000001}},
    ],
)
def test_the_comparison_notices_one_event_more_or_less(found):
    expected = {"key": {"n": 10**12, "alpha": 2.5}}
    compare({"key": {"n": 10**12, "alpha": 2.5 + 1e-12}}, expected)
    with pytest.raises(Failure, match="the independent count has"):
        compare(found, expected)


def see(watch, **fields):
    record = {"model": "m", "key": "7", "time": "2027-01-01T00:00:00Z", **fields}
    watch._see(b'["m","7"]', json.dumps(record).encode(), 0)


def test_the_reader_notices_a_count_that_goes_down_and_a_key_that_is_forgotten():
    watch = Watch(cluster=None)
    see(watch, n=5)
    see(watch, n=5)
    with pytest.raises(Failure, match="went down from 5 to 4"):
        see(watch, n=4)
    with pytest.raises(Failure, match="was forgotten"):
        watch._see(b'["m","7"]', None, 0)


def test_the_reader_waits_for_the_windows_of_every_arm():
    watch, expected = Watch(cluster=None), {("m", "7"): {"n": 5}}
    see(watch, n=5, arms={"a": {"pending": 0}, "b": {"pending": 1}})
    assert watch.short_of(expected) == [("m", "7")]
    see(watch, n=5, arms={"a": {"pending": 0}, "b": {"pending": 0}})
    assert watch.short_of(expected) == []
