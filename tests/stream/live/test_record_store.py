import json
import random

from hypothesis import given, settings
from hypothesis import strategies as st

from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import parse
from priorflow.stream.live.packing import Packing
from priorflow.stream.live.record_store import RecordStore
from priorflow.stream.models import models_of

WORDS = [b'"n":', b'"', b"\xff\xff", *(b"w%d" % n for n in range(54, 9, -1))]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(st.sampled_from([*WORDS, b"1", b"-.0"]) | st.binary()).map(b"".join)))
def test_any_bytes_survive_packing(texts):
    packing = Packing(WORDS)
    assert list(packing.unpack(packing.pack(Texts.of(texts)))) == texts


def test_it_agrees_with_a_dict_and_gives_room_back():
    config = parse({"name": "t", "models": {"m": {"kind": "binary", "topic": "t", "value": "v"}}})
    store, expected, rng = RecordStore(models_of(config)["m"]), {}, random.Random(0)
    keys = [json.dumps(f"k{n}").encode() for n in range(2000)]
    for round in range(60):
        models, chosen = rng.choices([b"m", b"m", b"m2"], k=1500), rng.choices(keys, k=1500)
        kept = rng.choice([0, 0.5, 1])
        values = [b"%d" % round * rng.randrange(1, 400) * (rng.random() < kept) for _ in chosen]
        names = [b'["%b",%b]' % pair for pair in zip(models, chosen, strict=True)]
        store.put(Records(Texts.of(names), Texts.of(values)))
        expected |= {k: v for m, k, v in zip(models, chosen, values, strict=True) if m == b"m"}
        live = [expected[key] for key in keys if expected.get(key)]
        assert list(store.get(Texts.of(keys))) == live
        assert sorted(record for chunk in store for record in chunk) == sorted(live)
        assert store.count == len(live)
    assert len(store._data) < 4 << 20
    assert store._keys.size < 10_000
