"""The bulk decoder and the rules agree with a plain reading of each event by itself."""

import json
import math
import tracemalloc
from bisect import bisect_left

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from priorflow.stream.columns.texts import Texts
from priorflow.stream.events import values
from priorflow.stream.events.labels import labels
from priorflow.stream.events.payloads import JsonDecoder

PATHS = ["a", "b.c", "b.d.a"]
WORDS = {"true": 1, "t": 1, "yes": 1, "y": 1, "on": 1, "1": 1, "1.0": 1}
WORDS |= {"false": 0, "f": 0, "no": 0, "n": 0, "off": 0, "0": 0, "0.0": 0}

scalars = st.one_of(
    st.sampled_from([None, True, False, 0, 1, 1.0, 7, 7.0, 2**53 + 1, 10**30, math.nan, math.inf]),
    st.sampled_from(["", " Yes ", "OFF", "7", "7.0", "007", "1e3", "null", "true", "nan"]),
    st.floats(-1e3, 1e3).map(lambda number: round(number, 2)),
    st.text('é"\\\n{}', max_size=4),
)


def objects(inner):
    return st.dictionaries(st.sampled_from(["a", "b", "c", "d", "b.c"]), inner, max_size=4)


nested = st.fixed_dictionaries({"c": scalars}, optional={"d": objects(scalars) | scalars})
anything = st.recursive(scalars, lambda inner: objects(inner) | st.lists(inner), max_leaves=4)
events = objects(anything) | st.fixed_dictionaries({"a": scalars, "b": nested})
good = st.builds(
    json.dumps, events, indent=st.sampled_from([None, 1]), ensure_ascii=st.booleans()
).map(str.encode)
payloads = st.one_of(
    good,
    good,
    st.builds(lambda text, cut: text[:cut], good, st.integers(0, 30)),
    st.builds(bytes.__add__, good, good),
    anything.map(json.dumps).map(str.encode),
    st.sampled_from([b" ", b"\n", b'{"a": "\xff"}', b'{"a": "x\ny"}', b'{"a": 1, "a": 0}', b"\0"]),
)


def plain_event(payload):
    try:
        event = json.loads(payload.decode())
    except ValueError:
        return None
    return event if isinstance(event, dict) else None


def plain_value(event, path):
    if (event or {}).get(path) is not None:
        return event[path]
    for name in path.split("."):
        event = event.get(name) if isinstance(event, dict) else None
    return event


def plain_outcome(value):
    if isinstance(value, str):
        return WORDS.get(value.strip().lower(), values.NEITHER)
    return int(value) if value in (0, 1) else values.NEITHER


def plain_number(value):
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except TypeError, ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan


def plain_key(value):
    if isinstance(value, float) and math.isfinite(value):
        return str(int(value) if value.is_integer() else value)
    if isinstance(value, int):
        return json.dumps(value)
    return value if isinstance(value, str) and value else None


@settings(derandomize=True, deadline=None, max_examples=250)
@given(st.lists(payloads, max_size=8))
def test_any_mix_of_good_and_bad_events(batch):
    columns, unreadable = JsonDecoder(PATHS).decode(Texts.of(batch))
    plain = list(map(plain_event, batch))
    assert set(unreadable) == {row for row, event in enumerate(plain) if event is None}
    for path, column in columns.items():
        expected = [plain_value(event, path) for event in plain]
        assert values.outcomes(column).tolist() == list(map(plain_outcome, expected))
        np.testing.assert_array_equal(values.numbers(column), list(map(plain_number, expected)))
        keys = [json.loads(text) if text else None for text in labels(column).spread()]
        assert keys == list(map(plain_key, expected))
        assert values.matches(column, 7).tolist() == [plain_number(v) == 7 for v in expected]


spellings = st.one_of(
    st.from_regex(r"-?(0|[1-9][0-9]{0,20})(\.[0-9]{1,3})?([eE][+-]?[0-2])?", fullmatch=True),
    st.from_regex(r'"(a|é|/|7|\\/|\\u0061|\\u00[eE]9|\\u0037|\\n|\\u000a){0,3}"', fullmatch=True),
    st.sampled_from(["-0", "1.00", "1e999", "true", "null", "[\n1]", "{ }"]),
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(spellings, min_size=1, max_size=4))
def test_the_spelling_of_a_value_does_not_matter(texts):
    batch = Texts.of([f'{{"a": {text} }}'.encode() for text in texts])
    columns, unreadable = JsonDecoder(["a"]).decode(batch)
    expected = list(map(json.loads, texts))
    assert not unreadable
    assert values.outcomes(columns["a"]).tolist() == list(map(plain_outcome, expected))
    np.testing.assert_array_equal(values.numbers(columns["a"]), list(map(plain_number, expected)))
    for text, value in zip(labels(columns["a"]).spread(), expected, strict=True):
        if isinstance(value, float) and math.isfinite(value):
            assert float(json.loads(text)) == value
            assert (b"." in text) != value.is_integer()
        else:
            key = plain_key(value)
            assert text == (json.dumps(key, ensure_ascii=False).encode() if key else b"")


@pytest.mark.parametrize(
    "bad", [b'{"a": "\xff"}', b'{"a": ', b'{"a": -%b}' % (b"9" * 4300)], ids=len
)
def test_rows_keep_their_places_in_a_long_batch(bad):
    batch = [b'{"a": %d}' % row for row in range(7000)]
    batch[3000], batch[6000] = bad, b'{"a": "1,5", "$numbers": {"a": "1.5"}}'
    columns, unreadable = JsonDecoder(["a"]).decode(Texts.of(batch))
    expected = np.arange(7000.0)
    expected[[3000, 6000]] = np.nan, 1.5
    np.testing.assert_array_equal(values.numbers(columns["a"]), expected)
    assert list(unreadable) == [3000]


@pytest.mark.parametrize(
    "bad",
    [
        [b'{"a": 2}{"a": 3}'],
        [b'{"a": 2}{"a": 3}', b'{"a":', b"4}"],
        [b'{"a": 2}{"a": 3}', b'{"z": {}', b"}"],
        [b'{"a": 2}{"a": 3}', b'{"z": [{}', b"{}]}"],
        [b'{"a": 2}{"a": 3}', b'{"z": "}', b'{"}'],
        [b'{"a": 2}{"a": 3}', b'{"a": "}', b'{"}'],
        [b'{"a": 2}{"a": 3}', b'{"}', b'{": 4}'],
        [b'{"a": 2}{"a": 3}', b" "],
    ],
)
def test_bad_payloads_cannot_make_up_for_each_other(bad):
    columns, unreadable = JsonDecoder(["a"]).decode(Texts.of([b'{"a": 1}', *bad, b'{"a": 5}']))
    assert columns["a"].values == [1, *[None] * len(bad), 5]
    assert list(unreadable) == list(range(1, len(bad) + 1))


def test_a_path_and_a_path_below_it_are_both_read():
    payloads = Texts.of([b'{"a": {"b": 1}}', b'{"a": 1}'])
    columns, _ = JsonDecoder(["a", "a.b"]).decode(payloads)
    assert list(labels(columns["a"]).spread()) == [b"", b'"1"']
    assert values.outcomes(columns["a"]).tolist() == [values.NEITHER, 1]
    assert columns["a.b"].values == [1, None]


def test_an_event_past_a_limit_is_rejected_and_its_neighbours_count():
    deep = b"[" * 10**6 + b"]" * 10**6
    bad = [b'{"a": %s}' % deep, b'{"z": %s}' % deep, b'{"a": "%s"}' % (b"x" * (16 << 20))]
    bad += [b'{"a": %s}' % (b"9" * 5000), b'{"a": "\\ud800"}']
    columns, unreadable = JsonDecoder(["a"]).decode(Texts.of([b'{"a": 1}', *bad, b'{"a": 2}']))
    assert columns["a"].values == [1, None, None, None, None, None, 2]
    causes = ["nested too deeply", "nested too deeply", "over 16 MiB", "too many digits", "UTF-8"]
    assert [cause in unreadable[row] for row, cause in enumerate(causes, 1)] == [True] * 5


def test_no_depth_of_nesting_gets_past_the_decoder_to_fail_in_a_rule():
    def decoded(*depths):
        batch = [b'{"a": %s}' % (b"[" * depth + b"]" * depth) for depth in depths]
        return JsonDecoder(["a"]).decode(Texts.of(batch))

    refused = bisect_left(range(1, 10**6), True, key=lambda depth: bool(decoded(depth)[1]))
    assert refused > 900
    column = decoded(*range(refused - 50, refused + 50))[0]["a"]

    def further_down(frames):
        return further_down(frames - 1) if frames else values.outcomes(column)

    assert set(further_down(30).tolist()) == {values.NEITHER}


CROWDS = {
    "a list at a path": (b'{"a": [%b{}], "b": {"c": 7}}', b"{},", 7),
    "a list on the way": (b'{"b": [%b[]], "b.c": 7}', b"[],", 7),
    "a list in an object": (b'{"a": {"x": [%b0]}, "b": {"c": 7}}', b"{},", 7),
    "among the numerals": (b'{"$numbers": {"a": [%b0]}, "b": {"c": 7}}', b"{},", 7),
    "a byte-order mark": (b'\xef\xbb\xbf{"z": [%b{}], "b": {"c": 7}}', b"{},", 7),
    "cut short": (b'{"b": {"c": 7}, "z": [%b', b"{},", None),
    "no object": (b"[%b0]", b"{},", None),
}


@pytest.mark.parametrize("crowd", CROWDS)
def test_a_million_tiny_values_take_little_more_memory_than_their_text(crowd):
    template, item, value = CROWDS[crowd]
    decoder, payloads = JsonDecoder(PATHS), Texts.of([template % (item * 10**6)])
    decoder.decode(Texts.of([b"{}"]))  # Loads the kernel.
    tracemalloc.start()
    try:
        columns, unreadable = decoder.decode(payloads)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert columns["b.c"].values == [value]
    assert bool(unreadable) == (value is None)
    assert peak < 8 * len(payloads.data)


def test_a_null_numeral_is_a_number_in_doubt_and_a_missing_one_is_not():
    batch = [b'{"a": "1.234", "$numbers": %b}' % table for table in (b'{"a": null}', b"{}", b"[1]")]
    column = JsonDecoder(["a"]).decode(Texts.of(batch))[0]["a"]
    np.testing.assert_array_equal(values.numbers(column), [np.nan, 1.234, 1.234])
