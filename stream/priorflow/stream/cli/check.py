"""`priorflow check`"""

from argparse import Namespace

from priorflow.stream.cli.progress import progress_bar
from priorflow.stream.cli.replay import counts, refuse_if_most_rejected
from priorflow.stream.cli.table import printable
from priorflow.stream.config import Config, load
from priorflow.stream.embedded.sample import Sample
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.client import reported
from priorflow.stream.kafka.checks import problems
from priorflow.stream.kafka.registry import Outage, SchemaRegistry

_REASONS = 5


def main(args: Namespace) -> None:
    config = load(args.config)
    if args.files:
        _try_files(config, args.files, args.encoding)
    else:
        _try_cluster(config)


def _try_files(config: Config, files: list[str], encoding: str) -> None:
    with Sample(config, files, encoding) as sample, progress_bar(sample.files) as advance:
        for _ in sample.run():
            advance()
    tallies = sample.tallies
    for model in config.models:
        if model not in tallies:
            print(f"{model}: no file feeds its topic")
        for name in filter(tallies.__contains__, (model, f"{model} (rewards)")):
            print(f"{name}: {counts(tallies[name])}")
            reasons = +tallies[name].reasons
            for reason, count in reasons.most_common(_REASONS):
                print(f"  {count:,} rejected: {printable(reason)}")
            if len(reasons) > _REASONS:
                print(f"  and {len(reasons) - _REASONS:,} rarer reasons")
        for hint in sample.hints(model):
            print(f"  {printable(hint)}")
    refuse_if_most_rejected(tallies, "`priorflow replay` lists each one.")


def _try_cluster(config: Config) -> None:
    with reported():
        found = problems(config)
    try:
        if config.kafka.schema_registry:
            SchemaRegistry(config.kafka.schema_registry)(1)  # "No such schema" is an answer too.
    except (Outage, Failure) as error:
        found.append(str(error))
    if found:
        raise Failure("\npriorflow: ".join(found))
    print("the config and the cluster are ready")
