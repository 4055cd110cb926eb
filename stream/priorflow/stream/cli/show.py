"""`priorflow show` prints the posteriors under the newest priors, and can follow their changes."""

import sys
import threading
from argparse import Namespace
from collections.abc import Mapping

import msgspec

from priorflow.stream.cli.arguments import key_of, model_named
from priorflow.stream.cli.signals import on_stop
from priorflow.stream.cli.table import table
from priorflow.stream.cli.terminal import inert_json
from priorflow.stream.config import load
from priorflow.stream.kafka.adapter.client import reported
from priorflow.stream.kafka.output import Output
from priorflow.stream.kafka.priors import Priors
from priorflow.stream.models import models_of

_KEY = msgspec.json.Decoder(tuple[str, str | list[str] | None])


def main(args: Namespace) -> None:
    config, models, key = load(args.config), None, None
    if args.model:
        model, models = model_named(config, args.model), [args.model]
        key = model.prefix + key_of(model, args.key) + b"]" if args.key else None
    wanted = [each for name, each in models_of(config).items() if name in (models or config.models)]
    with reported(), Output(config, models, key) as output, Priors(config, wanted) as priors:
        if not _show(output.current(), priors, args.json):
            whose = f" for {' '.join(map(repr, [args.model, *args.key]))}" if args.model else ""
            print(f"no posteriors yet{whose}", file=sys.stderr)
        if args.follow:
            stop = threading.Event()
            on_stop(stop.set)
            while not stop.wait(0 if args.json else 1):
                _show(output.changes(0.2), priors, args.json)


def _show(published: Mapping[bytes, bytes | None], priors: Priors, as_json: bool) -> bool:
    if not any(published.values()):
        return False
    known = priors.problem
    priors.read()
    if priors.problem not in (None, known):
        print(priors.problem, file=sys.stderr)
    found = priors.refreshed(published)
    records = [found[key] for key in sorted(found, key=_order)]
    if as_json:
        sys.stdout.buffer.writelines(inert_json(record) + b"\n" for record in records)
    else:
        print(table(records))
    sys.stdout.flush()
    return True


def _order(message_key: bytes) -> tuple[str, list[str]]:
    model, key = _KEY.decode(message_key)
    return model, [key] if isinstance(key, str) else key or []
