"""`priorflow broker` runs a one-node Apache Kafka in the foreground."""

import argparse
import contextlib
import signal
import tempfile
import time

from priorflow.stream.broker import LocalCluster


def main(args: argparse.Namespace) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        directory = args.dir or stack.enter_context(
            tempfile.TemporaryDirectory(prefix="priorflow-broker-")
        )
        cluster = stack.enter_context(LocalCluster(directory, port=args.port))
        print(f"ready at {cluster.bootstrap_servers}", flush=True)
        while True:
            cluster.check()
            time.sleep(0.5)
