"""Proves exactly-once on real brokers, and measures recovery. Needs a JDK 25, and Maven.

Each scenario starts its own Kafka on loopback, fails if a count is wrong or a worker exits by
itself, and prints its figures as a Markdown table. `faults` is the default: it takes about twelve
minutes, 6 GB of memory and 15 GB of disk.
"""

import argparse
import contextlib
import logging
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.chaos import faults, scaling
from priorflow.stream.errors import Failure


def main(argv: list[str]) -> int:
    args = _arguments(argv)
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S", level=logging.INFO)
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    # So that a SIGTERM also stops the workers and removes the brokers' gigabytes.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as cleanup:
        folder = Path(
            args.keep or cleanup.enter_context(tempfile.TemporaryDirectory(None, "chaos"))
        )
        scenarios = {
            "faults": lambda: faults.run(
                folder, args.seed, args.faults, args.events, args.rate, args.backlog
            ),
            "failover": lambda: scaling.failover(folder, args.seed, args.runs),
            "restore": lambda: scaling.restore(folder, args.keys, args.runs),
            "outage": lambda: scaling.outage(folder, args.seed, args.seconds),
        }
        try:
            figures = scenarios[args.scenario]()
        except Failure as failure:
            print(f"FAILED: {failure}", file=sys.stderr)
            return 1
    print("| measure | result |\n| --- | --- |")
    for name, value in figures.items():
        print(f"| {name} | {value} |")
    return 0


def _arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.chaos", description=__doc__)
    add = parser.add_argument
    add(
        "scenario", nargs="?", default="faults", choices=["faults", "failover", "restore", "outage"]
    )
    add("--faults", type=int, default=200, help="faults: at least so many")
    add("--events", type=int, default=20_000_000, help="faults: at least so many, in all")
    add("--rate", type=float, default=35_000, help="faults: events a second")
    add("--backlog", type=int, default=2_000_000, help="faults: events before the first worker")
    add("--runs", type=int, default=3, help="failover, restore: times for each case")
    add("--keys", type=int, default=1_000_000, help="restore: keys in the state")
    add("--seconds", type=float, default=600, help="outage: its length")
    add("--seed", type=int, default=0, help="of the load, and of the choice of faults")
    add("--keep", metavar="DIR", help="a new folder in which to leave the logs and the topics")
    return parser.parse_args(argv)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
