"""What values mean as outcomes, numbers, keys, times and matches."""

import json
import math
from datetime import UTC, datetime

import numpy as np
import pytest

from priorflow.stream import limits
from priorflow.stream.events import values
from priorflow.stream.events.batch import Batch
from priorflow.stream.events.column import Column
from priorflow.stream.events.labels import labels
from priorflow.stream.events.reading import Reading
from priorflow.stream.events.times import SECOND, times

MARCH = int(datetime(2026, 3, 1, tzinfo=UTC).timestamp())
NOW = MARCH * SECOND


def reading(*items):
    lines = np.arange(1, len(items) + 1)
    return Reading(Batch("f", None, lines, {"a": Column.of(list(items))}, bytes), lines - 1)


def keys(*items):
    return [json.loads(text) if text else None for text in labels(Column.of(list(items))).spread()]


def test_yes_no_and_nothing_else():
    yes = [True, 1, 1.0, "true", "T", " Yes ", "y", "ON", "1", "1.0"]
    no = [False, 0, 0.0, "FALSE", "f", "no", "N", " off", "0", "0.0"]
    neither = [2, -1, 0.5, "maybe", math.nan, None, "", [], [1], {"a": 1}]
    found = values.outcomes(Column.of(yes + no + neither))
    assert found.tolist() == [1] * 10 + [0] * 10 + [values.NEITHER] * 10


@pytest.mark.parametrize("bad", [True, None, "", "x", "1_0", "nan", "inf", "1,5", [1], 10**400])
def test_numbers_may_come_as_text(bad):
    found = values.numbers(Column.of([2, 2.5, "2.5", "-1e3", bad]))
    np.testing.assert_array_equal(found, [2, 2.5, 2.5, -1000, np.nan])


def test_keys_are_text_kept_as_it_comes():
    assert keys(7, 7.0, "7", True, False, -7, 0.5) == ["7", "7", "7", "true", "false", "-7", "0.5"]
    texts = ["007", "7.0", " a ", "null", 'a"\\\n\0', "é👩"]
    assert keys(*texts) == texts
    assert keys(None, "", [], ["a"], {}, math.nan, math.inf) == [None] * 7


def test_integer_keys_keep_all_their_digits():
    integers = [2**53, 2**53 + 1, 10**30 + 1, -(10**30)]
    assert keys(*integers) == list(map(str, integers))


@pytest.mark.parametrize(
    ("match", "fitting", "others"),
    [
        (200, [200, 200.0, "200", "200.0", " 2e2"], [201, "OK", True, None, [200]]),
        (True, [True, "True", "yes", 1], [False, "no", "maybe", None]),
        (False, [False, "FALSE", 0], [True, "maybe", None, ""]),
        (1, [1, "1.0"], [True, "yes"]),
        ("200", ["200", 200], ["200.0", " 200", None]),
        ("ok", ["ok"], ["OK", "ok ", ["ok"]]),
        ([2**53 + 1, "a"], [2**53 + 1, str(2**53 + 1), "a"], [2**53, "b"]),
        ({"min": 200, "max": 299}, [200, "299.0", 250.5], [199, 300, "x", None]),
        ({"max": 0}, [0, -1], [1, None, False]),
        ({"not": {"min": 500}}, [499, "x"], [500, None, ""]),
    ],
)
def test_matches(match, fitting, others):
    found = values.matches(Column.of(fitting + others), match)
    assert found.tolist() == [True] * len(fitting) + [False] * len(others)


def test_every_spelling_of_one_moment():
    spellings = [
        "2026-03-01", "2026/03/01", "2026-03-01T00:00:00Z", "2026-03-01 00:00",
        "2026-03-01T01:00:00.000+01:00", "2026-02-28T19:00:00-0500", "20260301T000000Z",
        "2026-03-01T00:00:00.000000000Z", "2026/03/01 00:00:00", " 2026-03-01t00:00z",
        MARCH, float(MARCH), str(MARCH), MARCH * 10**3, MARCH * 10**6, MARCH * 10**9,
    ]  # fmt: skip
    for order in (spellings, spellings[::-1]):
        assert times(Column.of(order)).tolist() == [NOW] * len(spellings)


def test_an_ambiguous_time_needs_a_format():
    read = reading("01/03/2026", "02/03/2026", "20260301", 20260301, "1.3.2026", 46082, True)
    read.times("a", None, NOW)
    assert [("time_format" in read.reasons[row]) for row in range(7)] == [True] * 7
    assert times(Column.of(["01/03/2026"]), "%d/%m/%Y").tolist() == [NOW]
    assert times(Column.of(["20260301", 20260301]), "%Y%m%d").tolist() == [NOW, NOW]


def test_a_fast_clock_counts_as_now_and_a_wild_one_is_rejected():
    read = reading(MARCH - 1, MARCH + 3600, MARCH + 3601, "2206-03-01")
    assert read.times("a", None, NOW)[:2].tolist() == [NOW - SECOND, NOW]
    assert read.reasons == dict.fromkeys((2, 3), 'field "a" is over an hour ahead of the clock')


def test_limits_are_inclusive():
    read = reading(0, limits.AMOUNT, limits.AMOUNT + 1, -1, 1.5)
    read.counts("a")
    assert read.good.tolist() == [True, True, False, False, False]
    read = reading("x" * limits.KEY_BYTES, "x" * (limits.KEY_BYTES + 1))
    read.labels("a", limits.KEY_BYTES)
    assert read.reasons == {1: 'field "a" is longer than 4,096 bytes'}


def test_with_success_any_other_present_value_is_a_failure():
    read = reading("200.0", 500, "x", None, "")
    assert read.outcomes("a", [200])[:3].tolist() == [1, 0, 0]
    assert read.reasons == dict.fromkeys((3, 4), 'field "a" is missing or empty')


def test_a_rejection_holds_a_cut_payload():
    batch = Batch("f", None, np.array([7]), {}, lambda _: b"\xff" + "é".encode() * 100_000)
    rejection = batch.rejection(0, None, "why")
    assert (rejection["line"], rejection["payload"][:5]) == (7, "\\xffé")
    assert len(rejection["payload"].encode()) == 64 * 1024


@pytest.mark.parametrize("odd", [None, "2026-02-30", "2026/03/01", 1e9, [], "2026-03-01T10:00Z"])
@pytest.mark.parametrize("zone", ["", "Z", "+05:30", "-0100"])
def test_many_times_at_once_read_as_they_do_one_by_one(zone, odd):
    spellings = ["2026-03-01T10:00:07", "1969-12-31 23:59:59.25", "2024-02-29T00:00:00.000001"]
    values = [spelling + zone for spelling in spellings]
    moments = [datetime.fromisoformat(text + ("" if zone else "Z")) for text in values]
    expected = [round(moment.timestamp() * 1e6) for moment in moments] * 1000
    assert times(Column.of(values * 1000)).tolist() == expected
    found = times(Column.of([*values * 1000, odd]))
    assert found[:-1].tolist() == expected
    np.testing.assert_equal(found[-1], times(Column.of([odd]))[0])
