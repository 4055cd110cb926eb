"""`priorflow check` tries a config on files, or on the cluster and its newest events."""

from argparse import Namespace
from collections.abc import Callable, Iterable

from priorflow.stream.cli.progress import progress_bar
from priorflow.stream.cli.replay import counts, refuse_if_most_rejected
from priorflow.stream.cli.terminal import printable
from priorflow.stream.config import Config, load
from priorflow.stream.embedded.sample import Sample
from priorflow.stream.embedded.service import Embedded
from priorflow.stream.engine.source import EventCounts, Undecodable
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.client import reported
from priorflow.stream.kafka.checks import newest, problems
from priorflow.stream.kafka.registry import SchemaRegistry
from priorflow.stream.notify.receivers import open_receiver

_REASONS = 5


def main(args: Namespace) -> None:
    config = load(args.config)
    _try_receivers(config)
    if args.files:
        _try_files(config, args.files, args.encoding)
    else:
        _try_cluster(config)


def _try_receivers(config: Config) -> None:
    """Check each receiver's URL, where the environment gives it. Nothing is sent."""
    for number, settings in enumerate(config.notify, 1):
        if settings.unset:
            print(
                f"notify {number}: not checked, since {settings.unset} is not set. `run` needs it"
            )
        else:
            open_receiver(config.name, number, settings)


def _try_files(config: Config, files: list[str], encoding: str) -> None:
    with Sample(config, files, encoding) as sample, progress_bar(sample.files) as advance:
        for _ in sample.run():
            advance()
    _report(config, sample.tallies, sample.hints)
    refuse_if_most_rejected(sample.tallies, "`priorflow replay` lists each one.")


def _try_cluster(config: Config) -> None:
    registry = None
    with reported():
        found = problems(config)
        try:
            if config.kafka.schema_registry:
                registry = SchemaRegistry(config.kafka.schema_registry)
                registry.probe()
            sample = Embedded(config, registry=registry, clock=None)
            for fetch in () if found else newest(config):
                sample.append(fetch.place.topic, fetch.records.values, fetch.records.keys)
        except (Failure, Undecodable) as error:
            found.append(str(error))
    if found:
        raise Failure("\npriorflow: ".join(found))
    print("of the newest events:")
    _report(config, sample.tallies, lambda _: ())
    refuse_if_most_rejected(sample.tallies, "Check the paths in the config.")
    print("the config and the cluster are ready")


def _report(
    config: Config, tallies: dict[str, EventCounts], hints: Callable[[str], Iterable[str]]
) -> None:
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
        for hint in hints(model):
            print(f"  {printable(hint)}")
