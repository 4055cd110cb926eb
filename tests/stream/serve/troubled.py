"""Models of each kind, and events that open and close their incidents."""

import json
from itertools import count

from priorflow.stream.columns.texts import Texts
from priorflow.stream.config import parse
from priorflow.stream.serve.backends.memory import MemoryBackend

START = 1_700_000_000
_RATE = {"value": "failed", "trials": "n", "time": "ts", "metrics": 20}
MODELS = {
    "errors": _RATE | {"kind": "binary", "topic": "calls", "key": "host", "alert": {"above": 0.3}},
    "all": _RATE | {"kind": "binary", "topic": "calls", "drift": False},
    "status": {"kind": "categorical", "topic": "requests", "key": ["service", "region"],
               "value": "status", "time": "ts", "metrics": 20},
    "routes": _RATE | {"kind": "bandit", "topic": "routed", "key": "shop", "arm": "route"},
}  # fmt: skip


class Troubled:
    """This sends a second's events at a time to a backend in memory."""

    def __init__(self, models=MODELS):
        self.backend = MemoryBackend(parse({"name": "shop", "models": models}))
        self._seconds = count(START)

    def send(self, topic, events, seconds=1):
        timed = [
            json.dumps(event | {"ts": now}).encode()
            for _, now in zip(range(seconds), self._seconds, strict=False)
            for event in events
        ]
        self.backend.send(topic, Texts.of(timed))

    def calls(self, failures, seconds):
        """Each host has so many failures in 100 calls a second."""
        events = [{"host": host, "failed": each, "n": 100} for host, each in failures.items()]
        self.send("calls", events, seconds)

    def break_each_kind(self):
        """Leave a drift open in each model that watches, and a threshold too for the host `a`."""
        for failed in (10, 60):
            seconds = 50 if failed == 10 else 10
            self.calls({"a": failed, "b": 10}, seconds)
            statuses = [500] * failed + [200] * (100 - failed)
            requests = [
                {"service": "pay", "region": "eu", "status": statuses[37 * n % 100]}
                for n in range(100)
            ]
            self.send("requests", requests, seconds)
            routes = {"old": 10, "new": failed}.items()
            routed = [{"shop": "s", "route": r, "failed": each, "n": 100} for r, each in routes]
            self.send("routed", routed, seconds)
