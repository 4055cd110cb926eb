"""`priorflow serve` runs the HTTP API and the dashboard."""

import threading
from argparse import Namespace

from priorflow.stream.cli import heap
from priorflow.stream.cli.signals import on_stop
from priorflow.stream.config import load
from priorflow.stream.serve.app import create_app
from priorflow.stream.serve.backends.cluster import KafkaBackend
from priorflow.stream.serve.http.server import Port


def main(args: Namespace) -> None:
    config, stop = load(args.config), threading.Event()
    on_stop(stop.set)
    with Port(args.host, args.port) as port, KafkaBackend(config) as backend:
        app = create_app(backend)
        heap.tune()
        heap.trim_when_quiet()
        with port.serving(app):
            print(f"serving at {port.url}", flush=True)
            stop.wait()
