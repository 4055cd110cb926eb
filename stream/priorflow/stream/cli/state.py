"""`priorflow state` exports, imports and resets what the models have learnt."""

import sys
from argparse import Namespace
from pathlib import Path

from priorflow.stream.cli.arguments import key_of, model_named
from priorflow.stream.cli.terminal import inert_json
from priorflow.stream.config import Config, load
from priorflow.stream.engine import imports
from priorflow.stream.errors import Failure, UsageError
from priorflow.stream.kafka.adapter.client import reported
from priorflow.stream.kafka.state import maintenance
from priorflow.stream.kafka.state.export import export
from priorflow.stream.kafka.state.maintenance import Sequel
from priorflow.stream.models import models_of

_SEQUELS = {
    Sequel.RESUMES: "it reads on from where the export was taken",
    Sequel.SKIPS: (
        "it has read on since the export, and these keys now lack those events.\n"
        "To count them again, run `priorflow state reset` and then import once more."
    ),
    Sequel.UNRELATED: "the export is from other topics, so its place in the input is unchanged",
}


def main(args: Namespace) -> None:
    config = load(args.config)
    with reported():
        if args.action == "export":
            models = (
                {args.model: model_named(config, args.model)} if args.model else models_of(config)
            )
            sys.stdout.buffer.writelines(map(inert_json, export(config, models)))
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
            exported = imports.read(lines, models_of(config))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except Failure as failure:
        raise Failure(f"cannot import {path}: {failure}") from None
    sequels = maintenance.load(config, exported)
    for name, each in exported.items():
        count = sum(table.keys.size for table in each.tables)
        print(
            f"model {name!r}: imported {count:,} keys; {_SEQUELS[sequels[name]]}", file=sys.stderr
        )
