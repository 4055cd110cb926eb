"""`priorflow state`"""

import sys
from argparse import Namespace
from pathlib import Path

from priorflow.stream.cli.arguments import key_of, model_named
from priorflow.stream.config import Config, load
from priorflow.stream.engine import exports
from priorflow.stream.errors import Failure, UsageError
from priorflow.stream.kafka import maintenance
from priorflow.stream.kafka.adapter.client import reported
from priorflow.stream.kafka.export import export
from priorflow.stream.models import models_of


def main(args: Namespace) -> None:
    config = load(args.config)
    with reported():
        if args.action == "export":
            models = (
                {args.model: model_named(config, args.model)} if args.model else models_of(config)
            )
            sys.stdout.buffer.writelines(export(config, models))
        elif args.action == "import":
            _import(config, args.file)
        elif args.key:
            model = model_named(config, args.model)
            if not maintenance.reset_key(config, model, key_of(model, args.key)):
                raise Failure(f"model {model.name!r} has no such key")
            print("forgot 1 key", file=sys.stderr)
        else:
            maintenance.reset_model(config, args.model)
            print(f"forgot model {args.model!r}", file=sys.stderr)


def _import(config: Config, path: Path) -> None:
    try:
        with path.open("rb") as lines:
            exported = exports.read(lines, models_of(config))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except Failure as failure:
        raise Failure(f"cannot import {path}: {failure}") from None
    resumed = maintenance.load(config, exported)
    for name, each in exported.items():
        count = sum(table.keys.size for table in each.tables)
        start = (
            "reads on from where the export was taken"
            if name in resumed
            else "keeps its own positions"
        )
        print(f"model {name!r}: imported {count:,} keys; it {start}", file=sys.stderr)
