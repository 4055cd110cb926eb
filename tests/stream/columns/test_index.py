"""The index numbers texts as a dict would."""

import random

import numpy as np

from priorflow.stream.columns.index import ABSENT, Index, last_of_each
from priorflow.stream.columns.texts import Texts


def draw(rng, count):
    """Texts of every length around the hash's eight-byte words, many of them nearly alike."""
    return [bytes(rng.choices(b"\0a", [9, 1], k=rng.randrange(27))) for _ in range(count)]


def test_ids_match_a_dict_while_the_table_grows():
    rng, index, known = random.Random(1), Index(), {}
    for count in (0, 1, 50, 5000, 20_000):
        texts, owners = draw(rng, count), [rng.randrange(3) for _ in range(count)]
        pairs, column = list(zip(owners, texts, strict=True)), Texts.of(texts)
        found = index.find(column, np.array(owners, np.int64))
        assert found.tolist() == [known.get(pair, ABSENT) for pair in pairs]
        added = index.add(column, np.array(owners, np.int64))
        assert added.tolist() == [known.setdefault(pair, len(known)) for pair in pairs]
    assert list(index.texts) == [text for _, text in known]


def test_a_full_owner_gets_no_more_texts():
    counts, texts = np.zeros(2, np.int64), Texts.of([b"a", b"b", b"c", b"a", b"c"])
    ids = Index().add(texts, np.array([0, 0, 0, 0, 1]), counts, cap=2)
    assert (ids.tolist(), counts.tolist()) == ([0, 1, ABSENT, 0, 2], [2, 1])


def test_a_removed_text_comes_back_under_a_new_id():
    index, texts = Index(), Texts.of([b"a", b"b"])
    index.remove(index.add(texts)[:1])
    assert index.find(texts).tolist() == [ABSENT, 1]
    assert index.add(texts).tolist() == [2, 1]


def test_last_of_each():
    texts = draw(random.Random(2), 500)
    last = {text: row for row, text in enumerate(texts)}
    assert last_of_each(Texts.of(texts)).tolist() == sorted(last.values())
