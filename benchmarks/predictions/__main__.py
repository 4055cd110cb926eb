"""`python -m benchmarks.predictions` prints the log losses of docs/performance.md.

PRIORFLOW_TEST_DATA names the folder of the public data sets.
"""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from benchmarks.predictions import peers, streams
from benchmarks.predictions.replays import Setting, replay
from benchmarks.predictions.streams import Stream

Cells = dict[str, float | str]


def _priorflow(stream: Stream) -> Cells:
    ours = {setting: replay(stream, setting).predictions for setting in get_args(Setting)}
    return {"one rate": streams.running_rate(stream), **ours}


def _shuffled(stream: Stream) -> Cells:
    return {"best constant": streams.best_constant(stream), **_priorflow(stream.shuffled())}


def _peer(name: str, result: peers.Result) -> Cells:
    return {name: result.default, f"{name}, tuned": result.tuned, "best settings": result.best}


PARTS: dict[str, Callable[[Stream], Cells]] = {
    "priorflow": _priorflow,
    "vw": lambda stream: _peer("VW", peers.vowpal_wabbit(stream)),
    "river": lambda stream: _peer("river", peers.river(stream)),
    "shuffled": _shuffled,
}


def _row(*cells: float | str) -> None:
    print("|", " | ".join(c if isinstance(c, str) else f"{c:.4f}" for c in cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS, help="these tables")
    parser.add_argument("--streams", default="", metavar="TEXT", help="those with this in the name")
    args = parser.parse_args()
    folder = os.environ.get("PRIORFLOW_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        parser.error("PRIORFLOW_TEST_DATA does not name a folder of the public data sets")
    readers = streams.TUNED | {f"{name} (held out)": r for name, r in streams.HELD_OUT.items()}
    chosen = {name: read(Path(folder)) for name, read in readers.items() if args.streams in name}
    if not chosen:
        parser.error(f"no stream's name has {args.streams!r}")
    for part in args.only:
        for number, (name, stream) in enumerate(chosen.items()):
            cells = PARTS[part](stream)
            if not number:
                print()
                _row("shuffled stream" if part == "shuffled" else "stream", "events", *cells)
                _row("---", *["--:"] * (1 + len(cells)))
            _row(name, f"{len(stream.outcomes):,}", *cells.values())


if __name__ == "__main__":
    main()
