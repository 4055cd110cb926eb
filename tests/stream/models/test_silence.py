import json

import numpy as np
import pytest

from priorflow.stream.columns.texts import Texts
from priorflow.stream.embedded.service import Embedded
from priorflow.stream.runtime.clock import Clock
from tests.stream.models.watched import START, config, run, seconds, types

MINUTE, HOUR, DAY = 60, 3600, 86400
ON = {"alert": {"silence": True}, "drift": False}


def arrivals(span, per_minute, seed=0):
    random = np.random.default_rng(seed)
    return np.sort(random.random(int(span / MINUTE * per_minute))) * span


def events(**keys):
    found = [
        {"k": key, "v": 0, "arm": "x", "ts": START + t}
        for key, times in keys.items()
        for t in times.tolist()
    ]
    return sorted(found, key=lambda event: event["ts"])


class Live:
    """A service in memory, with a clock that the test moves."""

    def __init__(self):
        self.now, self.alerts = 0.0, []
        clock = Clock(now=lambda: int((START + self.now) * 1e6), monotonic=lambda: self.now)
        self._service = Embedded(config(**ON), clock=clock)

    def wait(self, seconds, late=None, keys="a"):
        """Let time pass. If `late` is given, five events come every 10 s, that many seconds old."""
        for _ in range(seconds // 10):
            self.now += 10
            if late is not None:
                self.send(self.now - late - np.arange(5.0) * 2, keys)
            self.alerts += [json.loads(a) for texts in self._service.learn().alerts for a in texts]

    def send(self, times, keys="a"):
        self._service.send(
            "t",
            Texts.of([json.dumps(each).encode() for each in events(**dict.fromkeys(keys, times))]),
        )


@pytest.mark.parametrize("batch", [500, 10**9])
@pytest.mark.parametrize("kind", [{}, {"kind": "categorical"}, {"kind": "bandit", "arm": "arm"}])
def test_a_silence_opens_when_it_is_clear_and_closes_with_the_next_event(kind, batch):
    times = arrivals(20 * HOUR, 5)
    kept = times[(times < 10 * HOUR) | (times > 16 * HOUR)]
    (opened, closed), _ = run(events(a=kept, b=arrivals(20 * HOUR, 5, 1)), batch, **ON, **kind)
    assert (opened["type"], opened["key"], closed["type"]) == ("silence", "a", "resolved")
    assert seconds(opened, "since") == pytest.approx(times[times < 10 * HOUR][-1], abs=1e-3)
    assert 10 * HOUR < seconds(opened) < 10 * HOUR + 15 * MINUTE
    assert opened["n"] == (times < 10 * HOUR).sum()
    assert seconds(closed) == pytest.approx(times[times > 16 * HOUR][0], abs=1e-3)
    assert (closed["incident"], closed["closes"]) == (opened["incident"], "silence")


def test_a_silence_that_lasts_is_in_the_record():
    [alert], records = run(events(a=arrivals(HOUR, 5), b=arrivals(2 * HOUR, 5)), **ON)
    assert [record["incidents"] for record in records] == [["silence"], []]
    assert records[0]["open_incidents"][0]["incident"] == alert["incident"]


def test_closing_time_is_a_silence_only_until_it_has_been_seen():
    times = arrivals(28 * DAY, 2)
    hours = (START + times) / HOUR
    times = times[(hours % 24 > 8.5) & (hours % 24 < 17.5) & (hours // 24 % 7 < 5)]
    alerts, _ = run(events(a=times), **ON)
    assert alerts
    assert max(map(seconds, alerts)) < 9 * DAY


def test_events_that_come_in_batches_are_no_silence():
    times = np.add.outer(np.arange(48) * HOUR, np.arange(200) / 100).ravel()
    assert len(run(events(a=times), **ON)[0]) <= 2  # The first gap cannot be known.


def test_a_fast_clock_does_not_hide_a_silence():
    found = events(a=arrivals(HOUR, 5), b=arrivals(2 * HOUR, 5, 1))
    at = [event["k"] for event in found].index("a", 300)
    found[at]["ts"] += DAY
    alerts, _ = run(found, 100, **ON)
    assert [(alert["type"], seconds(alert) // HOUR) for alert in alerts][-1] == ("silence", 1)


@pytest.mark.parametrize("late", [0, 3 * HOUR])
def test_the_clock_finds_a_silence_however_late_the_events_always_are(late):
    live = Live()
    live.wait(20 * MINUTE, late)
    assert live.alerts == []
    live.wait(3 * MINUTE)
    assert [(alert["type"], alert["backfill"]) for alert in live.alerts] == [("silence", False)]
    live.wait(MINUTE, late)
    assert types(live.alerts) == ["silence", "resolved"]


def test_a_key_that_catches_up_after_a_silence_alerts_only_once():
    live = Live()
    live.wait(20 * MINUTE, 0, keys="ab")
    live.wait(30 * MINUTE, 0, keys="b")
    for behind in range(30 * MINUTE, 0, -10):
        live.wait(10, 0, keys="b")
        live.send(live.now - behind - np.arange(10.0) * 2)
    opened, closed = live.alerts
    assert (closed["incident"], closed["outcome"]) == (opened["incident"], "back")
    assert seconds(opened) <= seconds(closed)


def test_an_older_event_leaves_a_silence_open_under_its_id():
    live = Live()
    live.wait(20 * MINUTE, 0)
    live.wait(10 * MINUTE)
    live.send(np.array([20 * MINUTE - 90.0]))
    live.wait(20, 0)
    assert len({alert["incident"] for alert in live.alerts}) == 1
    assert types(live.alerts) == ["silence", "resolved"]


def test_old_events_that_come_once_do_not_hold_time_back():
    live = Live()
    live.wait(10)
    live.send(arrivals(HOUR, 5) - 7 * HOUR)
    live.wait(30)
    assert [(alert["type"], alert["backfill"]) for alert in live.alerts] == [("silence", True)]
