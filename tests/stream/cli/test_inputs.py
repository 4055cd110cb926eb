"""Awkward input, from the file to the command's output."""

import json

import pytest

from priorflow.stream import limits
from priorflow.stream.cli import main

BINARY = 'kind = "binary"\ntopic = "t"\nkey = "k"\nvalue = "v"\n'
CLOSED = (
    'kind = "binary"\ntopic = "t"\nvalue = "payload.pull_request.merged"\n'
    'where = { type = "PullRequestEvent", "payload.action" = "closed" }'
)
HOSTILE = "\x1b[2J\x9b31m\x7f\u202e\r\n[bold]<b>x"


def lines(*events):
    return "".join(f"{e if isinstance(e, str) else json.dumps(e)}\n" for e in events)


def inert(text):
    return text.replace("\n", "").isprintable()


@pytest.fixture
def call(tmp_path, capsys):
    """Runs a command on a model's settings and a file, or its text. Gives what was printed."""

    def run(command, model, file, *more, status=0):
        (tmp_path / "c.toml").write_text(f'name = "x"\n[models.m]\n{model}')
        if isinstance(file, str):
            (tmp_path / "events").write_text(file)
            file = tmp_path / "events"
        assert main([command, "-c", str(tmp_path / "c.toml"), str(file), *more]) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def replay(call, tmp_path):
    """Gives the posteriors and the rejections."""

    def run(model, file):
        call("replay", model, file, "--out", str(tmp_path / "out"))
        paths = (tmp_path / "out" / f"{name}.jsonl" for name in ("posteriors", "rejected"))
        return [list(map(json.loads, path.read_bytes().splitlines())) for path in paths]

    return run


def test_closed_pull_requests_in_github_events(replay, public_data):
    [record], rejected = replay(CLOSED, public_data / "github_events.jsonl")
    assert (record["alpha"], record["beta"], rejected) == (26, 7, [])


def test_rat_tumors_with_its_comment_lines(call, public_data):
    model = 'kind = "binary"\ntopic = "t"\nvalue = "y"\ntrials = "K"'
    printed = call("check", model, public_data / "rat-tumors.csv")
    assert printed.out == "m: 71 counted, 0 passed over, 0 rejected\n"


@pytest.mark.parametrize(
    "text",
    [lines({"k": 2**53, "v": 1}, {"k": 2**53 + 1, "v": 1}), f"k,v\n{2**53},1\n{2**53 + 1},1"],
)
def test_long_integer_keys_stay_apart(replay, text):
    keys = [record["key"] for record in replay(BINARY, text)[0]]
    assert keys == ["9007199254740992", "9007199254740993"]


def test_compound_keys_stay_apart(replay):
    records, _ = replay(BINARY.replace('"k"', '["x", "y"]'), "x,y,v\na|b,c,1\na,b|c,1\n")
    assert [record["key"] for record in records] == [["a", "b|c"], ["a|b", "c"]]


def test_matches_fit_cells_as_spreadsheets_spell_them(replay):
    text = "k,v,live\na,200.0,True\na,500.0,True\na,200.0,True\na,200.0,False\n"
    [record], rejected = replay(BINARY + "success = [200]\nwhere = { live = true }", text)
    assert (record["alpha"], record["beta"], rejected) == (3, 2, [])


def test_ambiguous_dates_are_an_error_that_names_time_format(call, replay, tmp_path):
    model, text = BINARY + 'time = "day"\n', "k,v,day\na,1,01/03/2026\na,1,02/03/2026\n"
    assert "time_format" in call("replay", model, text, "--out", str(tmp_path), status=1).err
    [record], _ = replay(model + 'time_format = "%d/%m/%Y"', text)
    assert record["time"] == "2026-03-02T00:00:00Z"


def test_an_event_from_2206_does_not_fade_its_key(replay):
    events = ({"k": "a", "v": 1, "ts": f"{year}-03-01"} for year in (2026, 2206, 2026))
    [record], [rejected] = replay(BINARY + 'time = "ts"\nhalf_life = "1d"', lines(*events))
    assert (record["alpha"], record["time"], rejected["line"]) == (3, "2026-03-01T00:00:00Z", 2)


def nested(field):
    return f'{{"k": "a", "c": "a", "v": 1, "w": 1, "n": 1, "{field}": {"[" * 10**6}{"]" * 10**6}}}'


GOOD = {"k": "a", "c": "a", "v": 1, "w": 1, "n": 1}
MIX = 'kind = "categorical"\ntopic = "t"\nkey = "k"\nvalue = "c"\n'
PAST_A_LIMIT = {
    "nested line": (BINARY, "[" * 10**5 + "]" * 10**5, "the payload is n"),
    "nested field": (BINARY, nested("v"), "nested too deeply"),
    "nested unread field": (BINARY, nested("other"), "nested too deeply"),
    "payload": (BINARY, GOOD | {"x": " " * limits.PAYLOAD_BYTES}, "over 16 MiB"),
    "digits": (BINARY, f'{{"v": 1, "k": {"9" * 10**6}}}', "too many digits"),
    "key": (BINARY, GOOD | {"k": "k" * (limits.KEY_BYTES + 1)}, "longer than 4,096"),
    "category": (MIX, GOOD | {"c": "c" * (limits.CATEGORY_BYTES + 1)}, "longer than 1,024"),
    "weight": (BINARY + 'weight = "w"', GOOD | {"w": 1e12 + 1}, "not a number from 0"),
    "count": (BINARY + 'trials = "n"', GOOD | {"n": 10**30}, "not a number from 0"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_an_event_past_a_limit_is_rejected_and_its_neighbours_count(replay, case):
    model, event, words = PAST_A_LIMIT[case]
    [record], [rejected] = replay(model, lines(GOOD, event, GOOD))
    assert (record["n"], rejected["line"]) == (2, 2)
    assert words in rejected["reason"]
    assert len(rejected["payload"]) <= limits.REJECTED_PAYLOAD_BYTES


def test_an_event_at_the_limits_counts(replay):
    event = {"k": "k" * limits.KEY_BYTES, "c": "c" * limits.CATEGORY_BYTES, "w": 1e12, "x": ""}
    event["x"] = " " * (limits.PAYLOAD_BYTES - len(json.dumps(event)))
    [record], _ = replay(MIX + 'weight = "w"', lines(event))
    assert record["categories"][event["c"]]["alpha"] == 1e12 + 1


def test_control_characters_stay_text_in_tables_hints_and_errors(call, tmp_path):
    table = call("replay", MIX, lines({"k": HOSTILE, "c": HOSTILE}), "--out", str(tmp_path)).out
    hint = call("check", BINARY, lines({f"{HOSTILE}.k": 1, "v": 1}), status=1).out
    error = call("check", BINARY, tmp_path / HOSTILE, status=2).err
    for text in (table, hint, error):
        assert inert(text)
        assert "[bold]<b>x" in text


def test_control_characters_stay_text_in_json_output(service):
    service.emit(HOSTILE)
    service.flush()
    service.drain()
    shown, exported = service.cli("show --json").out, service.cli("state export").out
    assert json.loads(shown)["key"] == HOSTILE
    assert HOSTILE in [json.loads(line).get("key") for line in exported.splitlines()]
    assert inert(shown + exported + service.cli("show").out)


def test_check_counts_rows_and_gives_the_commonest_reasons_first(call, tmp_path):
    events = [*[GOOD] * 3, GOOD | {"c": "b"}, "{", *[GOOD | {"v": 2}] * 2]
    assert call("check", BINARY + 'where = { c = "a" }', lines(*events)).out.splitlines()[:2] == [
        "m: 3 counted, 1 passed over, 3 rejected",
        '  2 rejected: field "v" is not a yes or a no, such as true or 0',
    ]
    assert {path.name for path in tmp_path.iterdir()} == {"c.toml", "events"}


@pytest.mark.parametrize(
    ("right", "wrong", "status", "words"),
    [
        ("request.merged", "request.merge", 1, 'did you mean "payload.pull_request.merged"?'),
        ("payload.action", "action", 0, 'at "action"; did you mean "payload.action"?'),
        ("type =", "Type =", 0, 'at "Type"; did you mean "type"?'),
        ('"closed"', '"Closed"', 0, 'no value at "payload.action" fits where.payload.action'),
    ],
)
def test_check_names_what_never_matches(call, right, wrong, status, words):
    payload = {"action": "closed", "pull_request": {"merged": True}}
    text = lines({"type": "PullRequestEvent", "payload": payload})
    assert words in call("check", CLOSED.replace(right, wrong), text, status=status).out
    assert call("check", CLOSED, text).out == "m: 1 counted, 0 passed over, 0 rejected\n"


def test_check_binds_files_to_topics_and_takes_an_encoding(call, tmp_path):
    (tmp_path / "clicks").write_text("id,ts\né,2026-03-01\n", "utf-16")
    (tmp_path / "shown").write_text("id,ts\né,2026-03-01\nb,2026-03-01\n", "utf-16")
    model = (
        'kind = "binary"\ntopic = "t"\ntime = "ts"\njoin = {topic = "c", id = "id", window = "1m"}'
    )
    more = (f"c={tmp_path / 'clicks'}", "--encoding", "utf-16")
    assert call("check", model, tmp_path / "shown", *more).out.splitlines() == [
        "m: 2 counted, 0 passed over, 0 rejected",
        "m (rewards): 1 counted, 0 passed over, 0 rejected",
    ]
