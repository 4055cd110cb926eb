"""The service in memory, under a clock that the tests move."""

import json

import pytest

from priorflow.stream.columns.texts import Texts
from priorflow.stream.config import parse
from priorflow.stream.embedded.service import Embedded
from priorflow.stream.engine import key_records
from priorflow.stream.errors import UsageError
from priorflow.stream.models import Model
from priorflow.stream.runtime.clock import Clock
from priorflow.stream.serve.backends.memory import MemoryBackend
from tests.stream.kafka.peer import wait_for

START = 1_700_000_000
JOINED = {"join": {"topic": "clicks", "id": "id", "window": "1s", "retain": "1m"}}


class Watch:
    seconds = 0

    @property
    def clock(self):
        return Clock(now=lambda: int((START + self.seconds) * 1e6))


def config(**settings):
    model = {"kind": "binary", "topic": "shown", "key": "k"} | settings
    return parse({"name": "t", "models": {"m": model}})


def event(**fields):
    return Texts.of([json.dumps({"k": "a"} | fields).encode()])


def records(service):
    return [json.loads(record) for found in service.posteriors() for record in found]


def counts(record):
    return record["n"], record["pending"]


def test_windows_close_as_the_clock_passes_with_no_further_event():
    watch = Watch()
    service = Embedded(config(**JOINED), clock=watch.clock)
    for watch.seconds in range(8):
        service.send("shown", event(id=watch.seconds))
    # An impression closes once its window of 1 s and the 2 s of grace are over.
    for watch.seconds, closed in ((7.5, 4), (8.5, 6), (9.5, 7), (10.5, 8)):
        service.learn()
        assert [counts(record) for record in records(service)] == [(closed, 8 - closed)]
    assert records(service)[0]["beta"] == 9


def test_send_has_learned_a_reward_when_it_returns():
    service = Embedded(config(**JOINED), clock=Watch().clock)
    service.send("shown", event(id=1))
    service.send("clicks", event(id=1))
    [record] = records(service)
    assert (*counts(record), record["alpha"]) == (1, 0, 2)


def test_keys_expire_as_the_clock_passes_and_leave_a_tombstone():
    watch = Watch()
    service = Embedded(config(value="v", expire_after="1m"), clock=watch.clock, publish=True)
    service.send("shown", event(v=1))
    watch.seconds = 61
    assert len(service.learn().posteriors) == len(records(service)) == 1
    watch.seconds = 64
    [(keys, values)] = service.learn().posteriors
    assert (list(keys), values.null.tolist(), records(service)) == ([b'["m","a"]'], [True], [])


def test_an_entered_backend_lets_time_pass_by_itself():
    watch = Watch()
    with MemoryBackend(config(**JOINED), watch.clock) as backend:
        backend.send("shown", event(id=1))
        assert counts(json.loads(backend.posteriors()[0])) == (0, 1)
        watch.seconds = 4
        wait_for(lambda: counts(json.loads(backend.posteriors()[0])) == (1, 0))


def test_nothing_is_rendered_or_kept_that_nobody_reads(monkeypatch):
    monkeypatch.delattr(Model, "records")
    monkeypatch.delattr(key_records, "dump")
    service = Embedded(config(**JOINED))
    service.send("shown", event(id=1))
    assert service._tasks.pending("m") == 1
    assert not service._log._unread


def test_a_topic_that_no_model_reads_is_refused():
    with pytest.raises(UsageError, match="no model reads the topic 'other'"):
        Embedded(config(value="v")).send("other", event(v=1))
