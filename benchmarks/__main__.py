"""Measures priorflow and its peers on one real broker. Needs a JDK 25, and Maven.

Each case starts one worker, warms it, gives it one backlog for each run, and checks its final
posteriors against numpy. The whole is sized for about 50 minutes, and 20 GB of free disk.
One case, quickly:  python -m benchmarks throughput -w keyed -s priorflow --runs 1
"""

import argparse
import json
import logging
import platform
import signal
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil

from benchmarks import report
from benchmarks.plan import Plan, Row
from benchmarks.sections import (
    files,
    footprint,
    join,
    latency,
    live_join,
    serving,
    stages,
    throughput,
)
from benchmarks.systems import ROOT, SYSTEMS
from benchmarks.workloads import CLIFFS, THROUGHPUT
from priorflow.stream.errors import Failure

SECTIONS: dict[str, Callable[[Plan], Iterator[Row]]] = {
    "throughput": throughput.throughput,
    "latency": latency.latency,
    "cliffs": throughput.cliffs,
    "keys": footprint.keys,
    "backlog": footprint.backlog,
    "idle": footprint.idle,
    "join": join.join,
    "live-join": live_join.live_join,
    "choices": serving.choices,
    "requests": serving.requests,
    "stages": stages.stages,
    "replay": files.replay,
    "startup": files.startup,
}

log = logging.getLogger("benchmarks")


def main() -> int:
    args = _arguments()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S", level=logging.INFO)
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    # So that a SIGTERM also stops the worker and removes the broker's gigabytes.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    results = json.loads(args.report.read_text()) if args.report else _measure(args)
    sections = {name: [Row(**row) for row in rows] for name, rows in results["sections"].items()}
    for name, rows in sections.items():
        print(f"## {name}\n\n{report.table(name, rows)}\n")
    if args.chart and sections.get("throughput"):
        from benchmarks import chart  # matplotlib is slow to import

        chart.draw(sections["throughput"], args.chart)
    for name, message in results["failures"].items():
        print(f"{name} failed: {message}", file=sys.stderr)
    return 1 if results["failures"] else 0


def _measure(args: argparse.Namespace) -> dict[str, Any]:
    plan = Plan(args.runs, args.scale, args.port, args.systems, args.workloads)
    results: dict[str, Any] = {
        "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "arguments": sys.argv[1:],
        "machine": {
            "platform": platform.platform(),
            "cores": psutil.cpu_count(),
            "memory_gb": round(psutil.virtual_memory().total / 2**30),
            "python": platform.python_version(),
        },
        "sections": {},
        "failures": {},
    }
    args.out.parent.mkdir(parents=True, exist_ok=True)
    with plan.cleanup:
        for name in args.sections or SECTIONS:
            try:
                for row in SECTIONS[name](plan):
                    results["sections"].setdefault(name, []).append(asdict(row))
                    log.info("%s %s", name, report.table(name, [row]).splitlines()[-1])
            except Failure as failure:
                log.error("%s failed; going on", name)
                results["failures"][name] = str(failure)
            finally:
                args.out.write_text(json.dumps(results, indent=1) + "\n")
    log.info("wrote %s", args.out)
    return results


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; default: all")
    workloads = [*THROUGHPUT, *CLIFFS, *files.FORMATS]
    for short, name, choices in (("-w", "--workloads", workloads), ("-s", "--systems", SYSTEMS)):
        add(short, name, nargs="+", choices=choices, metavar="NAME", help="of %(choices)s")
    add("--runs", type=int, default=3, help="default: %(default)s")
    add(
        "--scale", type=float, default=1, help="multiplies sizes and warm-up; below 1, a trial only"
    )
    add("--port", type=int, help="use the `priorflow broker` on this port, and start none")
    add("--out", type=Path, default=ROOT / "benchmarks/results/latest.json", help="for the results")
    add("--report", type=Path, metavar="RESULTS", help="measure nothing; show earlier results")
    add("--chart", type=Path, metavar="SVG", help="draw the throughput section")
    args = parser.parse_args()
    if unknown := set(args.sections) - SECTIONS.keys():
        parser.error(f"no section {min(unknown)!r}; there are {', '.join(SECTIONS)}")
    if args.runs < 1 or not args.scale > 0:
        parser.error("--runs and --scale must be above 0")
    return args


if __name__ == "__main__":
    sys.exit(main())
