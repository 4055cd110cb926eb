"""A short `make chaos`, and the checks that it rests on."""

import json
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from benchmarks.chaos.watch import Head, Watch, compare
from priorflow.stream.errors import Failure


def test_counts_stay_exact_through_a_burst_of_faults_on_three_brokers(local_kafka):
    options = ["--faults", "10", "--events", "100000", "--rate", "5000", "--seed", "1"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.chaos", *options],
        cwd=Path(__file__).parent.parent, capture_output=True, text=True,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr[-5000:]
    assert "| keys equal to the independent count | 412 of 412 |" in done.stdout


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


def test_the_reader_notices_a_count_that_goes_down():
    def see(n):
        text = json.dumps({"model": "rate", "key": "7", "n": n, "time": "2027-01-01T00:00:00Z"})
        watch._see(msgspec.json.decode(text, type=Head), text.encode(), 0)

    watch = Watch(cluster=None)
    see(5)
    see(5)
    with pytest.raises(Failure, match="went down from 5 to 4"):
        see(4)
