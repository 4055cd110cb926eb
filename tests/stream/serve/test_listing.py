import json
import random
from datetime import UTC, datetime

import pytest

from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import parse
from priorflow.stream.models import models_of
from priorflow.stream.serve.listing import courses
from priorflow.stream.serve.listing.listing import Listing

LETTERS = 'aAb !"\\éÉß商\n😀'
FIGURES = {
    "key": lambda record: record["key"],
    "n": lambda record: record["n"],
    "time": lambda record: record["time"] or "",
    "probability": lambda record: record["probability"],
    "lower": lambda record: record["interval"][0],
    "upper": lambda record: record["interval"][1],
}


def listing(key="k"):
    model = {"kind": "binary", "topic": "t", "key": key, "value": "v"}
    return Listing(models_of(parse({"name": "t", "models": {"m": model}}))["m"])


def record(key, n=1, second=None, p=0.5, **more):
    time = second and datetime.fromtimestamp(second, UTC).isoformat()
    return {"key": key, "n": n, "time": time, "probability": p, "interval": [p / 2, 1 - p], **more}


def spelt(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def put(store, records):
    """Each is a key and its record, or None to forget it."""
    keys = Texts.of([spelt(["m", key]) for key, _ in records])
    store.put(Records(keys, Texts.of([spelt(each) if each else b"" for _, each in records])))


@pytest.mark.parametrize("parts", [1, 2])
def test_any_page_is_that_slice_of_the_sorted_matches(parts):
    rng, store, held = random.Random(parts), listing("k" if parts == 1 else ["j", "k"]), {}

    def new_key():
        texts = ["".join(rng.choices(LETTERS, k=rng.randint(1, 5 // parts))) for _ in range(parts)]
        return texts[0] if parts == 1 else texts

    for turn in range(12):
        keys = [new_key() for _ in range(2500)] + [each["key"] for each in held.values()]
        kept = 0.02 if turn % 4 == 3 else 0.95  # Enough go at once that the slots are renumbered.
        seconds = [None, 1e9, 1e9 + 1, 2e9]
        changes = [
            (key, record(key, rng.randrange(4), rng.choice(seconds), rng.randrange(30) / 64))
            for key in keys
        ]
        changes = [(key, each if rng.random() < kept else None) for key, each in changes]
        put(store, changes)
        held = {k: v for k, v in (held | {spelt(k): v for k, v in changes}).items() if v}
        for sort, figure in FIGURES.items():
            search, descending = (
                rng.choice(["", "", "A", "é", "SS", '"', "a, b"]),
                rng.random() < 0.5,
            )
            shown = [
                each
                for each in sorted(held.values(), key=FIGURES["key"])
                if search.casefold()
                in ", ".join([each["key"]] if parts == 1 else each["key"]).casefold()
            ]
            shown.sort(key=figure, reverse=descending)
            offset, limit = rng.randrange(len(shown) + 3), rng.choice([1, 50, 1000])
            total, page = store.page(sort, descending, search, offset, limit)
            assert total == len(shown)
            assert list(map(json.loads, page)) == shown[offset : offset + limit]
    assert store._keys.size < 4096


def test_a_page_of_wide_records_is_cut_short_but_never_empty():
    store = listing()
    put(
        store,
        [
            (key, record(key, filler="1" * size))
            for key, size in zip("abcd", [9 << 20, 3 << 20] * 2, strict=True)
        ],
    )
    pages = [[json.loads(r)["key"] for r in store.page(offset=n).records] for n in range(4)]
    assert pages == [["a"], ["b"], ["c"], ["d"]]


def test_a_course_is_spaced_and_ends_at_the_current_record():
    store = listing()
    put(store, [(key, record(key, n, 1e9 + n / 8)) for n in range(8) for key in "ab"])
    assert store.course(b'"a"')["n"].tolist() == [0, 2, 4, 6, 7]
    put(store, [("a", None)])
    assert not len(store.course(b'"a"'))
    put(store, [("a", record("a", 1, 1e9 + 9)), ("timeless", record("timeless"))])
    assert store.course(b'"a"').tolist() == [(1e9 + 9, 1, 0.5, 0.25, 0.5)]
    assert not len(store.course(b'"timeless"'))


def test_courses_keep_their_keys_as_the_ring_turns_and_others_are_forgotten(monkeypatch):
    monkeypatch.setattr(courses, "_ROOM", 5020)
    store, others = listing(), [str(n) for n in range(5000)]
    put(store, [(key, record(key, 99, 1e9)) for key in others])
    for n in range(20):
        put(store, [(key, record(key, n + ord(key), 1e9 + 60 * n)) for key in "ab"])
    put(store, [(key, None) for key in others])
    assert store._keys.size == 2
    assert store.course(b'"b"')["n"].tolist() == [n + ord("b") for n in range(20)]
