"""Every form of a file gives the same rows as a clean one, or an error that names the cause."""

import csv
import gzip
import io
import json
import subprocess
import sys
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from priorflow.stream import limits
from priorflow.stream.errors import Failure, UsageError
from priorflow.stream.events import values
from priorflow.stream.events.files import EventFile, byte_source
from priorflow.stream.events.labels import labels
from priorflow.stream.events.payloads import JsonDecoder
from priorflow.stream.events.reading import Reading
from priorflow.stream.events.times import times

PATHS = ["item_id", "clicked", "weight"]
CLEAN = "item_id,clicked,weight\n007,true,1.5\né,false,2\n007,true,0.125\n"
EVENTS = [
    {"item_id": "007", "clicked": True, "weight": 1.5},
    {"item_id": "é", "clicked": False, "weight": 2},
    {"item_id": "007", "clicked": True, "weight": 0.125},
]
LINES = "".join(json.dumps(event) + "\n" for event in EVENTS)
MEANT = [("007", 1, 1.5), ("é", 0, 2.0), ("007", 1, 0.125)]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def parquet_of(table):
    sink = io.BytesIO()
    parquet.write_table(table, sink, row_group_size=2)
    return sink.getvalue()


PARQUET = parquet_of(pa.Table.from_pylist(EVENTS))

FORMS = {
    "clean": (CLEAN, [2, 3, 4]),
    "no last line end": (CLEAN.rstrip(), [2, 3, 4]),
    "tabs": (CLEAN.replace(",", "\t"), [2, 3, 4]),
    "bars": (CLEAN.replace(",", "|"), [2, 3, 4]),
    "semicolons": (CLEAN.replace(",", ";"), [2, 3, 4]),
    "decimal commas": (EUROPEAN, [2, 3, 4]),
    "decimal commas and tabs": (EUROPEAN.replace(";", "\t"), [2, 3, 4]),
    "byte-order mark": ("\ufeff" + CLEAN, [2, 3, 4]),
    "crlf": (CLEAN.replace("\n", "\r\n"), [2, 3, 4]),
    "cr": (CLEAN.replace("\n", "\r"), [2, 3, 4]),
    "comments": ('# item_id,clicked,weight\n# 5" disks, mostly\n' + CLEAN, [4, 5, 6]),
    "commented header": ("# " + CLEAN, [2, 3, 4]),
    "title": ("Clicks, March\n\n" + CLEAN, [4, 5, 6]),
    "title in brackets": ("[Report]\n" + CLEAN, [3, 4, 5]),
    "padded title": ("Clicks,,\n,,\n" + CLEAN, [4, 5, 6]),
    "excel hint": ("sep=;\n" + EUROPEAN, [3, 4, 5]),
    "empty rows": (CLEAN.replace("1.5\n", '1.5\n\n,,\n  \n"","",""\n') + "\n\n", [2, 7, 8]),
    "header spelling": (CLEAN.replace("item_id,clicked", " Item ID ,CLICKED"), [2, 3, 4]),
    "repeated header": (CLEAN.replace("é", "item_id,clicked,weight\né"), [2, 4, 5]),
    "capitals": (CLEAN.replace("true", "TRUE").replace("false", "FALSE"), [2, 3, 4]),
    "spaces after commas": (
        'clicked, "item_id", weight\ntrue, 007, 1.5\nfalse, "é", 2\ntrue, 007, 0.125\n',
        [2, 3, 4],
    ),
    "quoted line breaks": (
        'note,item_id,clicked,weight\n"a\n\n""b"",c",007,true,1.5\n"\r\n","é",false,2\n'
        '5" disk,007,true,0.125\n',
        [2, 5, 7],
    ),
    "json lines": (LINES, [1, 2, 3]),
    "json lines from windows": ("\ufeff" + LINES.replace("\n", "\r\n\r\n"), [1, 3, 5]),
    "array on one line": (json.dumps(EVENTS), [1, 2, 3]),
    "array with a line each": ("[\n" + LINES.replace("}\n{", "},\n{") + "]\n", [2, 3, 4]),
    "pretty array": (json.dumps(EVENTS, indent=2), [2, 7, 12]),
    "pretty objects": ("\n".join(json.dumps(event, indent=2) for event in EVENTS), [1, 6, 11]),
    "parquet": (PARQUET, [1, 2, 3]),
}


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def write(content, name="events"):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(folder / name)

    return write


def batches(name, paths, **options):
    with EventFile(name, **options) as file:
        return list(file.batches(paths))


def sent(name, paths):
    """What a worker decodes from the events that `send` makes."""
    with EventFile(name) as file:
        return [JsonDecoder(paths).decode(events) for events in file.events(paths)]


def rows(name, paths):
    """Each row's values by its line, or the reason why it has none."""
    found = {}
    for batch in batches(name, paths):
        columns = [batch.columns[path].values for path in paths]
        for row, line in enumerate(batch.positions.tolist()):
            assert line > next(reversed(found), 0)
            found[line] = batch.unreadable.get(row) or [column[row] for column in columns]
    return found


def meaning(columns):
    keys = map(json.loads, labels(columns["item_id"]).spread())
    outcomes, weights = values.outcomes(columns["clicked"]), values.numbers(columns["weight"])
    return list(zip(keys, outcomes, weights, strict=True))


@pytest.mark.parametrize("form", FORMS)
def test_a_form_reads_like_a_clean_file(write, form):
    content, lines = FORMS[form]
    read = batches(write(content), PATHS)
    assert [row for batch in read for row in meaning(batch.columns)] == MEANT
    assert [line for batch in read for line in batch.positions] == lines
    assert not any(batch.unreadable for batch in read)


@pytest.mark.parametrize("form", FORMS)
def test_a_form_means_the_same_once_sent(write, form):
    decoded = sent(write(FORMS[form][0]), PATHS)
    assert [row for columns, _ in decoded for row in meaning(columns)] == MEANT


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("content", [CLEAN.encode(), LINES.encode(), PARQUET], ids=list("cjp"))
def test_gzip_and_standard_input(write, monkeypatch, content, pack):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(pack(content))))
    for name, size in ((write(pack(content)), len(pack(content))), ("-", None)):
        with EventFile(name) as file:
            assert [row for batch in file.batches(PATHS) for row in meaning(batch.columns)] == MEANT
            assert (file.size, file.position, file.fields) == (size, len(pack(content)), PATHS)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_has_to_be_named(write, encoding):
    name = write(CLEAN.encode(encoding))
    with pytest.raises(UsageError, match=r"line \d is not UTF-8 text.*--encoding"):
        batches(name, PATHS)
    assert meaning(batches(name, PATHS, encoding=encoding)[0].columns) == MEANT


def test_a_json_line_in_another_encoding_is_rejected_alone(write):
    found = rows(write('{"a": "é"}\n{"a": "e"}\n'.encode("cp1252")), ["a"])
    assert "--encoding" in found[1]
    assert found[2] == ["e"]


@pytest.mark.parametrize(
    ("content", "paths", "error", "message"),
    [
        (CLEAN, ["itemid"], UsageError, "no column 'itemid'; did you mean 'item_id'"),
        (CLEAN, ["zzz"], UsageError, "it has 'item_id', 'clicked', 'weight'"),
        (PARQUET, ["click"], UsageError, "did you mean 'clicked'"),
        ("user,event\n1,view\n2,click\n3,view\n", ["click"], UsageError, "no column 'click'"),
        ("event\nclick\nview\n", ["click"], UsageError, "no column 'click'"),
        ("a,a\n1,2\n", ["a"], UsageError, "columns 1 and 2 are both named 'a'"),
        (b"PK\3\4\x14\0", ["a"], UsageError, "workbook"),
        (gzip.compress(CLEAN.encode())[:-9], PATHS, Failure, "unfinished gzip"),
        (PARQUET[:-9], PATHS, Failure, "as Parquet"),
        ('[\n{"a": 1},\n{"a": 2', ["a"], Failure, "starts on line 3 is not closed"),
        ('[\n{"a": 1},\n{"a": 2,\n{"a": 3}\n]', ["a"], Failure, "array is not closed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_the_cause(write, content, paths, error, message):
    with pytest.raises(error, match=message):
        batches(write(content), paths)


def test_a_wrong_name_or_encoding_is_a_wrong_call(tmp_path, write):
    for name, cause in ((tmp_path / "absent.csv", "No such file"), (tmp_path, "directory")):
        with pytest.raises(UsageError, match=cause):
            EventFile(str(name))
    with pytest.raises(UsageError, match="unknown encoding"):
        EventFile(write(CLEAN), "klingon")
    with pytest.raises(UsageError, match="is not ascii text"):
        batches(write(CLEAN), PATHS, encoding="ascii")


@pytest.mark.parametrize("content", ["", "\n \n", "a,b\n", "a,b", "[]", "[\n]\n"])
def test_a_file_may_have_no_rows(write, content):
    assert batches(write(content), ["a"]) == []


def test_an_exact_name_comes_before_a_loose_one(write):
    assert rows(write("A,a,b.c\n1,2,3\n"), ["a", "A", "b.c", "B.C"]) == {2: ["2", "1", "3", "3"]}


def test_a_bad_row_is_rejected_and_its_neighbours_count(write):
    name = write('a,b\n1,x\n2\n3,x,y\n4,"open\n5,x\n6,"x"\n7,"x"y\n{}\n#8,x\n9,"open\n10,x\n')
    found = rows(name, ["a"])
    good = {line: row[0] for line, row in found.items() if isinstance(row, list)}
    assert good == {2: "1", 6: "5", 7: "6", 10: "#8", 12: "10"}
    assert found[3] == "the row has 1 cell, and the header has 2"
    assert found[4] == "the row has 3 cells, and the header has 2"
    assert all("quote" in found[line] for line in (5, 8, 11))
    assert batches(name, ["a"])[0].payload(3) == b'4,"open'

    arrived = [
        (row in bad, a) for c, bad in sent(name, ["a"]) for row, a in enumerate(c["a"].values)
    ]
    assert arrived == [(line not in good, good.get(line)) for line in range(2, 13)]


@pytest.mark.parametrize("bad", ['{"a": ', '{"a": "x', "[" * 100_000, "[1]", "x"], ids=range(5))
def test_a_bad_first_json_line_takes_no_others_with_it(write, bad):
    found = rows(write(bad + '\n{"a": 1}\n{"a": 2}\n'), ["a"])
    assert found[1].startswith("the payload is")
    assert (found[2], found[3]) == ([1], [2])


@pytest.mark.parametrize(
    ("content", "line"),
    [("a,b\n1,x\n2,%s\n3,x\n", 3), ('{"a": "1"}\n{"a": "2", "b": "%s"}\n{"a": "3"}\n', 2)],
)
def test_a_row_past_the_limit_is_rejected_without_being_held(write, monkeypatch, content, line):
    monkeypatch.setattr(byte_source, "BLOCK_BYTES", 101)
    monkeypatch.setattr(limits, "PAYLOAD_BYTES", 1000)
    name = write(content % ("é" * 50_000))
    found = rows(name, ["a"])
    assert " is over " in found.pop(line)
    assert list(found.values()) == [["1"], ["3"]]
    assert max(len(b.payload(row)) for b in batches(name, ["a"]) for row in range(len(b))) < 1300
    assert sum(len(unreadable) for _, unreadable in sent(name, ["a"])) == 1


@pytest.mark.parametrize(
    ("delimiter", "column", "numbers"),
    [
        (";", ["1,234", "2"], [1.234, 2]),
        (";", ["1.234", "2"], [1.234, 2]),
        (";", ["1.234", "2,5", "1.234,5", "-1,5e2"], [1234, 2.5, 1234.5, -150]),
        (";", ["1\u00a0234,5", "1.234.567"], [1234.5, 1234567]),
        (",", ["1,234", "2"], [np.nan, 2]),
        (",", ["1,234", "2.5", "1,234,567.5"], [1234, 2.5, 1234567.5]),
        ("\t", ["1,234", "0,125"], [1.234, 0.125]),
        ("\t", ["1,234", "1.234", "2,5", "2.5"], [np.nan, np.nan, 2.5, 2.5]),
        (";", ["1,2,3", "1 2", ",", "10.0.0.1"], [np.nan] * 4),
    ],
)
def test_marks_in_numbers_are_read_and_keys_keep_them(write, delimiter, column, numbers):
    name = write(f"n{delimiter}k\n" + "".join(f'"{cell}"{delimiter}k\n' for cell in column))
    for read in (batches(name, ["n"])[0].columns["n"], sent(name, ["n"])[0][0]["n"]):
        np.testing.assert_array_equal(values.numbers(read), numbers)
        np.testing.assert_array_equal(values.numbers(read.take(np.array([1]))), numbers[1:2])
        assert list(map(json.loads, labels(read).spread())) == column


def test_a_decimal_comma_matches_as_a_number_and_as_text(write):
    column = batches(write("a;b\n200,0;x\n1,0;x\n"), ["a"])[0].columns["a"]
    assert values.matches(column, [200]).tolist() == [True, False]
    assert values.matches(column, ["200,0", True]).tolist() == [True, True]
    assert values.matches(column, "200.0").tolist() == [False, False]


def test_a_number_that_reads_two_ways_is_rejected_as_such(write):
    (batch,) = batches(write('a,b\n"1,234",x\n'), ["a"])
    reading = Reading(batch, np.arange(1))
    reading.amounts("a")
    assert "decimals or thousands" in reading.reasons[0]


def test_a_cell_of_a_million_spaces_is_no_number(write):
    (batch,) = batches(write(f"a;b\n1,5;x\n{' ' * 10**6}y;x\n"), ["a"])
    np.testing.assert_array_equal(values.numbers(batch.columns["a"]), [1.5, np.nan])


def test_sending_parquet_with_two_columns_of_one_name_fails_and_names_it(write):
    name = write(parquet_of(pa.table([[1], [2], [3]], names=["a", "x", "x"])))
    with pytest.raises(Failure, match='"x" exists 2 times'):
        sent(name, ["a"])


def test_parquet_types_read_as_json_would_have_them(write):
    moment = datetime(2026, 3, 1, 10, tzinfo=UTC)
    table = pa.table({
        "id": [9007199254740993, None],
        "single": pa.array([0.1, None], pa.float32()),
        "price": [Decimal("1.50"), None],
        "raw": [b"abc", None],
        "kind": pa.array(["x", None]).dictionary_encode(),
        "tags": [["x"], None],
        "nothing": [None, None],
        "user": [{"plan": {"name": "pro"}, "age": 3}, None],
        "user.age": [4, None],
        "ts": pa.array([moment, None], pa.timestamp("ns", "Asia/Tokyo")),
        "day": [date(2026, 3, 1), None],
    })  # fmt: skip
    name = write(parquet_of(table))
    paths = ["id", "single", "price", "raw", "kind", "tags", "nothing", "user.plan.name"]
    expected = [9007199254740993, 0.1, "1.50", "abc", "x", ["x"], None, "pro", 4]
    paths += ["user.age", "ts", "day"]
    (batch,) = batches(name, paths)
    with EventFile(name) as file:
        assert json.loads(next(file.events(paths))[0])["tags"] == ["x"]
    # A worker's decoder empties lists, since no rule looks inside one.
    for columns, tags in ((batch.columns, ["x"]), (sent(name, paths)[0][0], [])):
        expected[paths.index("tags")] = tags
        assert [columns[path].values for path in paths[:-2]] == [[v, None] for v in expected]
        assert times(columns["ts"])[0] == moment.timestamp() * 1e6
        assert times(columns["day"])[0] == (moment.timestamp() - 36_000) * 1e6
    assert json.loads(batch.payload(0))["id"] == 9007199254740993


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    table=st.lists(st.tuples(*[st.text('ab é",;\t\r\n#\\', max_size=6)] * 2), max_size=30),
    delimiter=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n"]),
    block=st.integers(16, 80),
)
def test_whatever_the_csv_module_writes_is_read_back(write, table, delimiter, ending, block):
    text, expected = f"one{delimiter}two{delimiter}n{ending}", {}
    for row in table:
        sink = io.StringIO()
        csv.writer(sink, delimiter=delimiter).writerow([*row, 1])
        expected[len(text.encode().splitlines()) + 1] = list(row)
        text += sink.getvalue().removesuffix("\r\n") + ending
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(byte_source, "BLOCK_BYTES", block)
        assert rows(write(text), ["one", "two"]) == expected
        decoded = sent(write(text), ["one", "two"])
    assert [one for columns, _ in decoded for one in columns["one"].values] == [r[0] for r in table]


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    items=st.lists(st.recursive(st.text('[]{}",\\\né') | st.integers(), st.lists, max_leaves=4)),
    indent=st.sampled_from([None, 0, 2]),
    block=st.integers(8, 80),
)
def test_whatever_json_array_is_written_is_read_back(write, items, indent, block):
    name = write(json.dumps([{"a": item} for item in items], indent=indent))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(byte_source, "BLOCK_BYTES", block)
        read = [json.loads(b.payload(row)) for b in batches(name, ["a"]) for row in range(len(b))]
        assert read == [{"a": item} for item in items]
        emptied = [[] if isinstance(item, list) else item for item in items]
        assert list(rows(name, ["a"]).values()) == [[item] for item in emptied]


def test_json_needs_no_pyarrow_and_nothing_needs_pandas(write):
    script = """
import sys
from priorflow.stream.events.files import EventFile
for name in sys.argv[1:]:
    with EventFile(name) as file:
        list(file.batches(["weight"]))
    print(*(module in sys.modules for module in ("pyarrow", "pandas")))
"""
    names = [write(content, f"{at}") for at, content in enumerate((LINES, CLEAN, PARQUET))]
    output = subprocess.check_output([sys.executable, "-c", script, *names], text=True)
    assert output.splitlines() == ["False False", "True False", "True False"]


def test_public_data(public_data):
    assert len(rows(str(public_data / "rat-tumors.csv"), ["y"])) == 71
    weather = rows(str(public_data / "seattle-weather.csv"), ["weather"]).values()
    counts = {"rain": 641, "sun": 640, "fog": 101, "drizzle": 53, "snow": 26}
    assert Counter(row[0] for row in weather) == counts
    paths = ["type", "payload.action", "payload.pull_request.merged"]
    events = rows(str(public_data / "github_events.jsonl"), paths).values()
    merged = [row[2] for row in events if row[:2] == ["PullRequestEvent", "closed"]]
    assert Counter(merged) == {True: 25, False: 6}
