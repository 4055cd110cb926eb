"""`priorflow run`"""

import logging
from argparse import Namespace
from contextlib import ExitStack

from priorflow.stream.cli import heap
from priorflow.stream.cli.signals import on_stop
from priorflow.stream.config import load
from priorflow.stream.kafka.vitals import OUTCOMES, Vitals

log = logging.getLogger(__name__)


def main(args: Namespace) -> None:
    config = load(args.config)
    on_stop(_leave)  # The imports take seconds, and there is nothing to commit yet.
    vitals, watched = Vitals(config), args.metrics_port is not None
    with ExitStack() as stack:
        if watched:
            from priorflow.stream.serve.server import listening
            from priorflow.stream.serve.worker_metrics import create_app

            app = create_app(vitals)
            url = stack.enter_context(listening(app, args.metrics_host, args.metrics_port))
            log.info("metrics at %s/metrics", url)
        from priorflow.stream.kafka.lookout import lookout
        from priorflow.stream.kafka.worker import Worker

        heap.tune()
        heap.trim_when_quiet()
        worker = Worker(config, args.until_idle, args.accept_loss, vitals)
        if watched:
            stack.enter_context(lookout(config, vitals))
        on_stop(worker.stop)
        worker.run()
    for model, topic in sorted({labels[:2] for labels, count in vitals.events.items() if count}):
        log.info(
            "%s: %s counted, %s passed over, %s rejected, of %s", model,
            *(f"{vitals.events[model, topic, outcome]:,}" for outcome in OUTCOMES), topic,
        )  # fmt: skip


def _leave() -> None:
    raise SystemExit(0)
