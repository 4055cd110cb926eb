import pytest

from priorflow.stream.notify.text import inert
from priorflow.stream.notify.wording import sentence
from tests.stream.notify.samples import alert, drift, old_style, resolved, threshold

SINCE = "since 2026-03-01 12:00 UTC"
MOVES = {"200": {"before": 0.9995, "after": 0.5}, "500": {"before": 0.00001, "after": 0.1}}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (drift(), f"the rate rose to 50%, where 2% was expected, {SINCE}"),
        (
            drift(arm="b", after=0, since=None),
            "the rate of the arm “b” fell to 0%, where 2% was expected",
        ),
        (
            alert("drift", categories=MOVES),
            "the mix changed: “200” fell to 50%, where 99.95% was expected; "
            "“500” rose to 10%, where 0.001% was expected",
        ),
        (threshold(category="500"), f"the share of “500” is 40%, above its line of 5%, {SINCE}"),
        (old_style("threshold", probability=1), "the rate is 100%, past its line"),
        (old_style("recovered", probability=0.01), "the rate is back within its line, at 1%"),
        (alert("silence", since=drift()["since"]), f"no event has come {SINCE}"),
        (resolved(), "the rate is back to what is expected, after 54% at its worst"),
        (resolved(outcome="new_level", peak=None), "the rate has settled at a new level"),
        (resolved(closes="silence"), "events are coming again"),
        (
            resolved(outcome="unwatched"),
            "the “drift” incident is closed, since it is no longer watched",
        ),
        (alert("new_category", category="x"), "the category “x” appeared for the first time"),
        (alert("winner", arm="b"), "the arm “b” is the winner"),
        (alert("later"), "an alert of type “later” was raised"),
        (drift(before="many"), "an alert of type “drift” was raised"),
    ],
)
def test_an_alert_is_one_sentence(fields, words):
    assert sentence(fields) == f"rate “eu”: {words}."


def test_a_key_may_be_absent_or_have_parts():
    assert sentence(drift(key=None)).startswith("rate: the rate")
    assert sentence(drift(key=["a", "b"])).startswith("rate “a” / “b”: the rate")


@pytest.mark.parametrize(
    "markup",
    [
        "<!channel>", "<@U1>", "<users/all>", "@everyone", "<b>", "</b>", "[a](b)", "*a*", "_a_",
        "`a`", "~a~", "&lt;", "\n", "\x1b", "\u202e", "\u2028",
    ],
)  # fmt: skip
def test_text_from_events_is_never_markup(markup):
    for fields in (
        drift(key=markup),
        drift(arm=markup),
        alert("drift", categories={markup: MOVES["200"]}),
    ):
        assert markup not in sentence(fields)


@pytest.mark.parametrize("mention", ["@everyone", "@here"])
def test_a_mention_within_a_word_is_no_mention(mention):
    assert mention not in sentence(drift(key=f"x{mention}")) + inert(f"x{mention}y")


@pytest.mark.parametrize("mark", "*~`|_")
def test_no_text_begins_emphasis_that_another_could_end(mark):
    fields = drift(key=[f"{mark}a", f"é{mark}b"], arm=f"c {mark}")
    assert mark not in sentence(fields)


@pytest.mark.parametrize("text", ["eu-west_1", "ann@example.com", "<100", ">=500", 'é "q" \\ a&b'])
def test_plain_text_is_left_alone(text):
    assert inert(text) == text
