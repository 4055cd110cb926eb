"""`priorflow demo`"""

import math
import sys
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

from rich.live import Live
from rich.text import Text

from priorflow.stream.cli.signals import on_stop
from priorflow.stream.cli.table import table
from priorflow.stream.columns.texts import Texts
from priorflow.stream.config import load, parse
from priorflow.stream.demo import shop
from priorflow.stream.demo.services import InMemory, OnKafka, Service
from priorflow.stream.errors import UsageError
from priorflow.stream.kafka.adapter.client import reported
from priorflow.stream.kafka.sender import Sender

_SECONDS = 10
_TICK = 0.1
_EVENTS = 1000  # for each topic and tick


def main(args: Namespace) -> None:
    if args.feed != bool(args.config):
        raise UsageError("--feed and -c CONFIG go together")
    stop = threading.Event()
    on_stop(stop.set)
    with reported(), ExitStack() as stack:
        if args.feed:
            topics = {model["topic"] for model in shop.MODELS.values()}
            sender = stack.enter_context(closing(Sender(load(args.config), topics)))
            for _ in _ticks(sender.send, args.seconds or math.inf, stop):
                pass
            return
        print("Starting. The first run compiles, which takes a little longer.", file=sys.stderr)
        config = parse({"name": "demo", "models": shop.MODELS})
        service: Service = OnKafka(config, stack) if args.kafka else InMemory(config)
        with Live(auto_refresh=False, transient=True) as live:
            for _ in _ticks(service.send, args.seconds or _SECONDS, stop):
                live.update(Text(table(service.posteriors())), refresh=True)
        service.finish()
        print(table(service.posteriors(), shop.true_rate))


def _ticks(
    send: Callable[[str, Texts], None], seconds: float, stop: threading.Event
) -> Iterator[None]:
    """Counts ticks, not the clock, so that compiling takes no traffic away."""
    traffic, ticks = shop.Shop(), 0
    while ticks * _TICK < seconds and not stop.is_set():
        began = time.monotonic()
        for topic, payloads in traffic.traffic(_EVENTS):
            send(topic, payloads)
        yield
        ticks += 1
        stop.wait(began + _TICK - time.monotonic())
