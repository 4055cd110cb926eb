import numpy as np
import pytest

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.engine.watermarks import STRETCH, Newest, Outlook


def outlook_of(times, strict, fetch=3000):
    outlook = Outlook("", 0, strict)
    for start in range(0, len(times), fetch):
        offsets = np.arange(len(times))[max(start - 10, 0) : start + fetch]  # Fetches may overlap.
        outlook.add(offsets, times[offsets], int(offsets[-1]) + 1)
    return outlook.watermarks()


@pytest.mark.parametrize("seed", range(5))
def test_no_unread_event_is_older_than_the_watermark_and_it_lags_by_a_stretch_at_most(seed):
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.integers(-50, 60, 20_000))
    times[rng.integers(len(times), size=5)] += rng.integers(-(10**5), 10**5, 5)
    unread, found = np.minimum.accumulate(times[::-1])[::-1], outlook_of(times, strict=True)
    for offset in rng.integers(len(times), size=500).tolist():
        assert unread[max(offset - STRETCH, 0)] <= found.at(offset) <= unread[offset]


def test_one_slow_clock_holds_up_a_join_and_no_expiry():
    times = np.arange(10_000)
    times[9500] = -(10**6)
    assert outlook_of(times, strict=True).at(9000) == -(10**6)
    assert outlook_of(times, strict=False).at(9000) == 9000


@pytest.mark.parametrize(
    ("stray_at", "count", "tolerance", "newest"),
    [(5, 1000, 0, 999), (999, 1000, 0, 5000), (5, 50, 0, 5000), (5, 1000, 4001, 5000)],
)
def test_the_newest_time_is_not_that_of_a_stray_clock(stray_at, count, tolerance, newest):
    times, found = np.arange(count), Newest(tolerance)
    times[stray_at] = 5000
    assert found.time == NEVER
    for part in np.array_split(times, 7):
        found.add(part)
    assert found.time == newest
