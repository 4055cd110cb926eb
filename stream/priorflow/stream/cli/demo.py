"""`priorflow demo` runs models on made-up traffic.

Kafka's client and the web server are imported only where they are used.
"""

import math
import sys
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from typing import TYPE_CHECKING

from rich.live import Live
from rich.text import Text

from priorflow.stream.cli.signals import on_stop
from priorflow.stream.cli.table import table
from priorflow.stream.columns.texts import Texts
from priorflow.stream.config import Config, load, parse
from priorflow.stream.demo import headlines, payments, shop
from priorflow.stream.errors import UsageError
from priorflow.stream.serve.backends.memory import MemoryBackend

if TYPE_CHECKING:
    from priorflow.stream.demo.on_kafka import OnKafka
    from priorflow.stream.serve.http.server import Port

_SECONDS = 10
_SPELL = 20  # seconds between changes of the error rate, in a demo with no end
_TICK = 0.1
_EVENTS = 1000  # for each topic and tick
_PULLS = 200  # fewer, so that the shares move slowly enough to watch
_PORT = 8000
_MODELS = shop.MODELS | {payments.MODEL: payments.SETTINGS, headlines.MODEL: headlines.SETTINGS}


class _Traffic:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._stop = seconds, threading.Event()
        spell = seconds / 2 if seconds < math.inf else _SPELL
        self._errors = payments.Payments(math.ceil(spell / _TICK))
        self.stories = headlines.Headlines()
        on_stop(self._stop.set)

    def ticks(self, send: Callable[[str, Texts], None]) -> Iterator[None]:
        """Send a tick's traffic, and yield, until the time is up.

        Time is counted in ticks and not by the clock, so that compiling takes no traffic away.
        """
        visits, ticks = shop.Shop(), 0
        while ticks * _TICK < self._seconds and not self._stop.is_set():
            began = time.monotonic()
            for topic, payloads in chain(
                visits.traffic(_EVENTS), self._errors.traffic(_EVENTS), self.stories.traffic(_PULLS)
            ):
                send(topic, payloads)
            yield
            ticks += 1
            self._stop.wait(began + _TICK - time.monotonic())

    def table(self, records: list[bytes]) -> str:
        return table(filter(shop.is_listed, records), self.true_rate)

    def true_rate(self, model: str, key: str, part: str | None) -> float | None:
        if model == headlines.MODEL:
            return headlines.RATES.get(part or "")
        return self._errors.rate if model == payments.MODEL else shop.true_rate(model, key, part)


def main(args: Namespace) -> None:
    if args.feed != bool(args.config):
        raise UsageError("--feed and -c CONFIG go together")
    if args.feed and args.dashboard:
        raise UsageError("--feed only sends traffic; `priorflow serve` shows what comes of it")
    if args.port is not None and not args.dashboard:
        raise UsageError("--port goes with --dashboard")
    traffic = _Traffic(args.seconds or (math.inf if args.feed or args.dashboard else _SECONDS))
    config = parse({"name": "demo", "models": _MODELS})
    if args.feed:
        _feed(load(args.config), config.inputs, traffic)
        return
    print("Starting. The first run compiles, which takes a little longer.", file=sys.stderr)
    with ExitStack() as stack:
        if args.dashboard:
            from priorflow.stream.serve.http.server import Port

            port = stack.enter_context(Port("127.0.0.1", _PORT if args.port is None else args.port))
        service = _start(args, config, stack)
        with Live(auto_refresh=False, transient=True, redirect_stdout=False) as live:
            for tick, _ in enumerate(traffic.ticks(service.send)):
                if args.dashboard and not tick:  # so that the first page has something to show
                    _serve(service, port, stack)
                traffic.stories.follow(records := service.posteriors())
                shown = traffic.table(records) + payments.describe(service.alerts()[-5:])
                live.update(Text(shown, no_wrap=True), refresh=True)
        service.finish()
        print(traffic.table(service.posteriors()) + payments.describe(service.alerts()))


def _start(args: Namespace, config: Config, stack: ExitStack) -> MemoryBackend | OnKafka:
    if not args.kafka:
        return stack.enter_context(MemoryBackend(config))
    from priorflow.stream.demo.on_kafka import OnKafka
    from priorflow.stream.kafka.adapter.client import reported

    stack.enter_context(reported())
    return OnKafka(config, stack)


def _serve(service: MemoryBackend | OnKafka, port: Port, stack: ExitStack) -> None:
    from priorflow.stream.serve.app import create_app
    from priorflow.stream.serve.backends.cluster import KafkaBackend

    if isinstance(service, MemoryBackend):
        app = create_app(service)
    else:
        app = create_app(stack.enter_context(KafkaBackend(service.config)))
    stack.enter_context(port.serving(app))
    print(f"serving at {port.url}", flush=True)


def _feed(config: Config, topics: list[str], traffic: _Traffic) -> None:
    from priorflow.stream.kafka.adapter.client import reported
    from priorflow.stream.kafka.sender import Sender
    from priorflow.stream.live.view import LiveView

    with reported(), closing(Sender(config, topics)) as sender, ExitStack() as stack:
        tested = config.models.keys() & {headlines.MODEL}
        view = stack.enter_context(LiveView(config, models=tested, wait=0)) if tested else None
        for _ in traffic.ticks(sender.send):
            traffic.stories.follow(view.records(headlines.MODEL) if view else ())
