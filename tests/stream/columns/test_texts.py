"""Columns of text behave like lists of bytes."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from priorflow.stream.columns.texts import Texts, chain, concat

seeded = settings(derandomize=True, deadline=None, max_examples=50)
text = st.lists(st.sampled_from(b"ab\n\0\xff"), max_size=20).map(bytes)
texts = st.lists(text, max_size=10)


@seeded
@given(texts)
def test_texts_come_back_as_they_went_in(items):
    column = Texts.of(items)
    assert list(column) == items
    assert column.sizes.tolist() == list(map(len, items))
    assert list(column.take(np.arange(len(items))[::-1])) == items[::-1]
    assert not column.null.any()


def test_a_null_is_empty_but_not_the_empty_text():
    column = chain([Texts.of([b"a", b""]), Texts.nulls(1)])
    assert list(column) == [b"a", b"", b""]
    assert column.null.tolist() == [False, False, True]
    assert list(concat(column, b"!")) == [b"a!", b"!", b"!"]


@seeded
@given(text)
def test_split_leaves_out_an_unfinished_line(data):
    assert list(Texts.split(data)) == data.split(b"\n")[:-1]


@seeded
@given(texts)
def test_each_text_makes_exactly_one_line(items):
    lines = Texts.of(items).as_lines().tobytes()
    assert lines == b"".join(item.replace(b"\n", b"\r") + b"\n" for item in items)


@seeded
@given(st.lists(st.tuples(text, text)), text)
def test_concat_joins_row_by_row(pairs, glue):
    left, right = (Texts.of([pair[side] for pair in pairs]) for side in (0, 1))
    assert list(concat(left, glue, right)) == [one + glue + other for one, other in pairs]


@seeded
@given(texts, text.map(lambda prefix: prefix[:2]))
def test_starts_with_stays_inside_each_text(items, prefix):
    assert Texts.of(items).starts_with(prefix).tolist() == [i.startswith(prefix) for i in items]


def test_runs_merge_and_ends_trim():
    column = Texts.of([b"<a>", b"<b>", b"<c>"])
    assert list(column.merged(np.array([0, 2, 2, 3]))) == [b"<a><b>", b"", b"<c>"]
    assert list(column.trim(1, 1)) == [b"a", b"b", b"c"]


def test_the_rows_of_an_array_are_its_bytes():
    assert list(Texts.rows(np.array([[1, 2], [3, 4]], "<u2"))) == [b"\1\0\2\0", b"\3\0\4\0"]
