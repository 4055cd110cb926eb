"""State in named parts: each may be absent, switched off, older or unknown."""

from unittest.mock import patch

import pytest

from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config.models import ModelSettings
from priorflow.stream.engine import key_records
from priorflow.stream.engine.envelope import Unreadable
from priorflow.stream.models.parts import Part
from priorflow.stream.models.table import Table
from tests.stream.engine.loopback import START, Loopback

RATE = {"kind": "binary", "topic": "t", "key": "k", "value": "v", "time": "ts"}
FIRST = [("n", "<i8"), ("time", "<i8"), ("kept", "<f4"), ("dropped", "<i2")]
KEY = Texts.of([b'"a"'])


@pytest.fixture(autouse=True)
def _own_parts():
    with patch.dict(Part.KNOWN):
        yield


def record_of(part, *row):
    table = Table([part])
    table.slots(KEY)
    table.rows[0] = row
    return Records(KEY, key_records.dump(table, table.live))


def test_an_older_version_of_a_part_keeps_the_fields_that_are_still_there():
    stored = record_of(Part("trial", FIRST), 3, 5, 1.5, 7)
    del Part.KNOWN["trial"]
    second = [("n", "<i8"), ("added", "<i8"), ("time", "<i8"), ("kept", "<f8")]
    table = Table([Part("trial", second, earlier=[FIRST]), Part("extra", [("x", "<f8")])])
    key_records.load(None, table, stored)
    assert [rows[0].tolist() for rows in table.state.values()] == [(3, 0, 5, 1.5), (0,)]


@pytest.mark.parametrize("known", [False, True])
def test_a_newer_or_unknown_part_is_refused(known):
    stored = record_of(Part("trial", FIRST[:3], earlier=[FIRST]), 3, 5, 1.5)
    del Part.KNOWN["trial"]
    table = Table([Part("trial" if known else "other", FIRST)])
    with pytest.raises(Unreadable, match=r"'trial/2'.*newer priorflow"):
        key_records.load(None, table, stored)


def test_a_monitor_may_be_switched_off_and_on():
    service = Loopback({"m": dict(RATE)})
    for turn, drift in enumerate([True, False, True], 1):
        service.models["m"]["drift"] = drift
        service.restart()
        service.send("t", [{"k": "a", "v": n % 2, "ts": START} for n in range(100)])
        state = dict(service.settle()[-1]["state"])[b'["m","a"]']
        assert (b"drift/2" in state, service.counts()) == (drift, {"a": 100 * turn})


def test_a_key_with_few_events_stores_next_to_nothing_for_its_monitor():
    sizes = []
    for drift in (False, True):
        service = Loopback({"m": RATE | {"drift": drift}})
        service.send("t", [{"k": "a", "v": n % 2, "ts": START} for n in range(3)])
        sizes.append(len(dict(service.settle()[-1]["state"])[b'["m","a"]']))
    assert sizes[1] - sizes[0] < 64  # two tags, and the sums of one round


def test_a_setting_has_to_say_what_it_bears_on():
    with pytest.raises(TypeError, match="must say what it bears on"):

        class Careless(ModelSettings):
            extra: int = 0
