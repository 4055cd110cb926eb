"""The `priorflow` command. Each subcommand is a module here, imported only when it is called."""

import argparse
import importlib
import io
import logging
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from priorflow.stream.cli.terminal import LogFormat, inert_lines
from priorflow.stream.errors import Failure


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    # Nothing here multiplies matrices, and idle BLAS threads spin at start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler()
    handler.setFormatter(LogFormat("%(asctime)s %(message)s", "%H:%M:%S"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("priorflow").setLevel(logging.INFO)
    # kafka-python logs every retry. What it cannot mend reaches us as an exception.
    # Its DEBUG level would show passwords and payloads.
    logging.getLogger("kafka").setLevel(logging.INFO if args.debug else logging.CRITICAL + 1)
    try:
        importlib.import_module(f"{__name__}.{args.command.replace('-', '_')}").main(args)
    except Failure as failure:
        print(inert_lines(f"priorflow: {failure}"), file=sys.stderr)
        return failure.status
    except BrokenPipeError:
        # The reader, such as `head`, has what it wanted. Python would fail again on its last flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        print(inert_lines(f"priorflow: {error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="priorflow", description="Learn live rates and mixes from Kafka events or files."
    )
    parser.add_argument("--debug", action="store_true", help="log the Kafka client's own messages")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str, under: Any = commands, config: bool = True) -> Any:
        sub = under.add_parser(name, help=text, description=text)
        if config:
            sub.add_argument("-c", "--config", type=Path, required=True, help="the TOML config")
        return sub

    demo = command("demo", "learn from made-up traffic, with a live table", config=False)
    where = demo.add_mutually_exclusive_group()
    where.add_argument("--kafka", action="store_true", help="go through a real local broker")
    where.add_argument("--feed", action="store_true", help="only send traffic, to -c's cluster")
    demo.add_argument("-c", "--config", type=Path, help="with --feed: the TOML config")
    demo.add_argument("--seconds", type=_seconds, help="default 10; --feed runs until stopped")

    run = command("run", "run a worker; more copies scale out")
    run.add_argument(
        "--until-idle", action="store_true", help="exit once the present input is published"
    )

    run.add_argument(
        "--accept-loss", action="store_true", help="go on although unread input has been deleted"
    )

    replay = command("replay", "run the models over files, with no Kafka")
    replay.add_argument("files", nargs="+", metavar="FILE", help="a file, or TOPIC=FILE")
    replay.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the results")

    broker = command("broker", "run a one-node Apache Kafka on loopback", config=False)
    broker.add_argument("--port", type=int, default=9092, help="default 9092")
    broker.add_argument("--dir", type=Path, help="keep the data here; default: a temporary folder")

    send = command("send", "put a file's rows on a topic as JSON events")
    send.add_argument("topic", metavar="TOPIC")
    send.add_argument("file", metavar="FILE")

    fit = command("fit-prior", "fit a Beta prior to rows of counts", config=False)
    evaluate = command("evaluate", "estimate what another policy would have earned", config=False)
    for reader, names in ((fit, "successes trials"), (evaluate, "arm reward propensity")):
        reader.add_argument("file", metavar="FILE")
        for name in names.split():
            reader.add_argument(f"--{name}", required=True, metavar="COL", help="a column or path")
        reader.add_argument("--json", action="store_true", help="print the result as JSON")
    evaluate.add_argument(
        "--policy", required=True, metavar="P", help="uniform, arm:NAME or a JSON file of shares"
    )

    check = command("check", "try the config on a sample, or else on the cluster; changes nothing")
    check.add_argument("files", nargs="*", metavar="FILE", help="a file, or TOPIC=FILE")

    for reader in (replay, check, send, fit, evaluate):
        reader.add_argument("--encoding", default="utf-8", help="of the files; default utf-8")

    show = command("show", "print the current posteriors")
    show.add_argument("model", nargs="?", metavar="MODEL")
    show.add_argument("key", nargs="*", metavar="KEY", help="one for each path of the model's key")
    show.add_argument("--json", action="store_true", help="one record a line")
    show.add_argument("--follow", action="store_true", help="go on as posteriors change")

    state = command("state", "export, import or reset what was learned", config=False)
    actions = state.add_subparsers(dest="action", required=True, metavar="ACTION")
    export = command("export", "write learned state to standard output, as JSON Lines", actions)
    export.add_argument("model", nargs="?", metavar="MODEL", help="default: every model")
    load = command("import", "replace the state of the keys in an export", actions)
    load.add_argument("file", type=Path, metavar="FILE")
    reset = command("reset", "forget a model, or one of its keys", actions)
    reset.add_argument("model", metavar="MODEL")
    reset.add_argument("key", nargs="*", metavar="KEY", help="one for each path of the model's key")
    return parser


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
