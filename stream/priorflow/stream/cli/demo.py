"""`priorflow demo`"""

import math
import sys
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import chain

from rich.live import Live
from rich.text import Text

from priorflow.stream.cli.signals import on_stop
from priorflow.stream.cli.table import table
from priorflow.stream.columns.texts import Texts
from priorflow.stream.config import load, parse
from priorflow.stream.demo import headlines, payments, shop
from priorflow.stream.demo.services import InMemory, OnKafka, Service
from priorflow.stream.errors import UsageError
from priorflow.stream.kafka.adapter.client import reported
from priorflow.stream.kafka.sender import Sender
from priorflow.stream.live.view import LiveView

_SECONDS = 10
_FEED_SPELL = 60  # seconds between changes of the error rate, in a feed with no end
_TICK = 0.1
_EVENTS = 1000  # for each topic and tick
_PULLS = 200  # fewer, so that the shares move slowly enough to watch
_MODELS = shop.MODELS | {payments.MODEL: payments.SETTINGS, headlines.MODEL: headlines.SETTINGS}


def main(args: Namespace) -> None:
    if args.feed != bool(args.config):
        raise UsageError("--feed and -c CONFIG go together")
    stop = threading.Event()
    on_stop(stop.set)
    seconds = args.seconds or (math.inf if args.feed else _SECONDS)
    spell = seconds / 2 if seconds < math.inf else _FEED_SPELL
    errors, stories = payments.Payments(math.ceil(spell / _TICK)), headlines.Headlines()

    def true_rate(model: str, key: str, part: str | None) -> float | None:
        if model == headlines.MODEL:
            return headlines.RATES.get(part or "")
        return errors.rate if model == payments.MODEL else shop.true_rate(model, key, part)

    with reported(), ExitStack() as stack:
        if args.feed:
            config, topics = load(args.config), parse({"name": "demo", "models": _MODELS}).inputs
            sender = stack.enter_context(closing(Sender(config, topics)))
            tested = config.models.keys() & {headlines.MODEL}
            view = stack.enter_context(LiveView(config, models=tested, wait=0)) if tested else None
            for _ in _ticks(sender.send, errors, stories, seconds, stop):
                stories.follow(view.records(headlines.MODEL) if view else ())
            return
        print("Starting. The first run compiles, which takes a little longer.", file=sys.stderr)
        config = parse({"name": "demo", "models": _MODELS})
        service: Service = OnKafka(config, stack) if args.kafka else InMemory(config)
        with Live(auto_refresh=False, transient=True) as live:
            for _ in _ticks(service.send, errors, stories, seconds, stop):
                stories.follow(records := service.posteriors())
                shown = table(records) + payments.describe(service.alerts())
                live.update(Text(shown), refresh=True)
        service.finish()
        print(table(service.posteriors(), true_rate) + payments.describe(service.alerts()))


def _ticks(
    send: Callable[[str, Texts], None],
    errors: payments.Payments,
    stories: headlines.Headlines,
    seconds: float,
    stop: threading.Event,
) -> Iterator[None]:
    """Counts ticks, not the clock, so that compiling takes no traffic away."""
    traffic, ticks = shop.Shop(), 0
    while ticks * _TICK < seconds and not stop.is_set():
        began = time.monotonic()
        for topic, payloads in chain(
            traffic.traffic(_EVENTS), errors.traffic(_EVENTS), stories.traffic(_PULLS)
        ):
            send(topic, payloads)
        yield
        ticks += 1
        stop.wait(began + _TICK - time.monotonic())
