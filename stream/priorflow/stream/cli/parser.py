"""This module declares the commands and their options."""

import argparse
import math
import os
from pathlib import Path
from typing import Any

_LOOPBACK = "127.0.0.1"
_HOST_HELP = f"default {_LOOPBACK}; other addresses need PRIORFLOW_TOKEN or PRIORFLOW_READ_TOKEN"


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="priorflow", description="Learn live rates and mixes from Kafka events or files."
    )
    _add_log_options(top)
    top.set_defaults(debug=False, log_format=os.environ.get("PRIORFLOW_LOG_FORMAT") or "plain")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str, under: Any = commands, config: bool = True) -> Any:
        sub = under.add_parser(name, help=text, description=text)
        if config:
            sub.add_argument("-c", "--config", type=Path, required=True, help="the TOML config")
        _add_log_options(sub)
        return sub

    demo = command("demo", "learn from made-up traffic, with a live table", config=False)
    where = demo.add_mutually_exclusive_group()
    where.add_argument("--kafka", action="store_true", help="go through a real local broker")
    where.add_argument("--feed", action="store_true", help="only send traffic, to -c's cluster")
    demo.add_argument("-c", "--config", type=Path, help="with --feed: the TOML config")
    demo.add_argument("--dashboard", action="store_true", help="serve the dashboard and the API")
    demo.add_argument("--port", type=_port, help="with --dashboard: default 8000")
    demo.add_argument(
        "--seconds", type=_seconds, help="default 10; --dashboard and --feed run until stopped"
    )

    run = command("run", "run a worker; more copies scale out")
    run.add_argument(
        "--until-idle", action="store_true", help="exit once the present input is published"
    )
    run.add_argument(
        "--accept-loss", action="store_true", help="go on although unread input has been deleted"
    )
    run.add_argument("--metrics-port", type=_port, metavar="P", help="serve metrics and probes")
    run.add_argument("--metrics-host", default=_LOOPBACK, metavar="H", help=_HOST_HELP)

    serve = command("serve", "serve the HTTP API and the dashboard")
    serve.add_argument("--host", default=_LOOPBACK, help=_HOST_HELP)
    serve.add_argument("--port", type=_port, default=8000, help="default 8000; 0 takes a free one")

    replay = command("replay", "run the models over files, with no Kafka")
    replay.add_argument("files", nargs="+", metavar="FILE", help="a file, or TOPIC=FILE")
    replay.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the results")
    replay.add_argument(
        "--predictions",
        action="store_true",
        help="also write each event's prediction, made before it",
    )

    broker = command("broker", "run a one-node Apache Kafka on loopback", config=False)
    broker.add_argument("--port", type=int, default=9092, help="default 9092")
    broker.add_argument("--dir", type=Path, help="keep the data here; default: a temporary folder")

    send = command("send", "put a file's rows on a topic as JSON events")
    send.add_argument("topic", metavar="TOPIC")
    send.add_argument("file", metavar="FILE")

    fit = command("fit-prior", "fit a Beta prior to rows of counts", config=False)
    evaluate = command("evaluate", "estimate what another policy would have earned", config=False)
    for reader, names in ((fit, "successes trials"), (evaluate, "arm propensity")):
        reader.add_argument("file", metavar="FILE")
        for name in names.split():
            reader.add_argument(f"--{name}", required=True, metavar="COL", help="a column or path")
        reader.add_argument("--json", action="store_true", help="print the result as JSON")
    rewards = evaluate.add_mutually_exclusive_group()
    rewards.add_argument("--reward", metavar="COL", help="a column or path with a yes or a no")
    rewards.add_argument("--rewards", metavar="FILE", help="the ids that were rewarded")
    evaluate.add_argument(
        "--amount", metavar="COL", help="what each row earned; with --rewards, in that file"
    )
    evaluate.add_argument("--id", metavar="COL", help="with --rewards: the id, in both files")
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
    return top


def _add_log_options(under: argparse.ArgumentParser) -> None:
    """Add the options for logging, which may stand before the command or after it."""
    under.add_argument(
        "--log-format", type=_log_format, default=argparse.SUPPRESS, metavar="plain|json",
        help="default: PRIORFLOW_LOG_FORMAT, or else plain",
    )  # fmt: skip
    under.add_argument(
        "--debug", action="store_true", default=argparse.SUPPRESS,
        help="log the Kafka client's own messages",
    )  # fmt: skip


def _log_format(text: str) -> str:
    """Unlike `choices`, this checks the default too, which comes from the environment."""
    if text.lower() not in ("plain", "json"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither plain nor json")
    return text.lower()


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) <= 65535):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port, from 0 to 65535")
    return int(text)


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
