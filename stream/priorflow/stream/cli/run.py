"""`priorflow run`"""

from argparse import Namespace

from priorflow.stream.cli import heap
from priorflow.stream.cli.signals import on_stop
from priorflow.stream.config import load


def main(args: Namespace) -> None:
    config = load(args.config)
    on_stop(_leave)  # The import takes a second, and there is nothing to commit yet.
    from priorflow.stream.kafka.worker import Worker

    heap.tune()
    heap.trim_when_quiet()
    worker = Worker(config, args.until_idle, args.accept_loss)
    on_stop(worker.stop)
    worker.run()


def _leave() -> None:
    raise SystemExit(0)
