"""`priorflow run` runs a worker."""

import logging
import os
from argparse import Namespace
from contextlib import ExitStack

from priorflow.stream.cli import heap
from priorflow.stream.cli.signals import on_stop
from priorflow.stream.config import load
from priorflow.stream.kafka.worker.stats import OUTCOMES, WorkerStats

log = logging.getLogger(__name__)


def main(args: Namespace) -> None:
    config = load(args.config)
    on_stop(_leave)  # The imports take seconds, and there is nothing to commit yet.
    stats, watched = WorkerStats(config), args.metrics_port is not None
    with ExitStack() as stack:
        if watched:
            from priorflow.stream.serve.http.server import listening
            from priorflow.stream.serve.worker_metrics import create_app

            app = create_app(stats)
            url = stack.enter_context(listening(app, args.metrics_host, args.metrics_port))
            log.info("metrics at %s/metrics", url)
        from priorflow.stream.kafka.worker.lag_monitor import lag_monitor
        from priorflow.stream.kafka.worker.worker import Worker

        heap.tune()
        heap.trim_when_quiet()
        worker = Worker(config, args.until_idle, args.accept_loss, stats)
        if watched:
            stack.enter_context(lag_monitor(config, stats))
        on_stop(worker.stop)
        worker.run()
    for model, topic in sorted({labels[:2] for labels, count in stats.events.items() if count}):
        log.info(
            "%s: %s counted, %s passed over, %s rejected, of %s", model,
            *(f"{stats.events[model, topic, outcome]:,}" for outcome in OUTCOMES), topic,
        )  # fmt: skip


def _leave() -> None:
    os._exit(0)  # An import that SystemExit interrupts may swallow it, and the worker would go on.
