"""A kind of model says which components its models have, and what their records hold."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

from priorflow.stream.config.models import SETTINGS, ModelSettings
from priorflow.stream.models.cells import CellSet
from priorflow.stream.models.component import Component, Policy
from priorflow.stream.models.inputs import Input
from priorflow.stream.models.priors.source import PriorSource
from priorflow.stream.records.fields import HEAD, PROBABILITY
from priorflow.stream.records.schema import Field, Group, Schema

S = TypeVar("S", bound=ModelSettings)


class Composition(NamedTuple):
    """The components of one model. Its first part for a key must have the fields `n` and `time`."""

    inputs: Sequence[Input]
    """What it reads of an event, beside the key, the weight and the time."""
    family: Component
    prior: PriorSource | None = None
    monitors: Sequence[Component] = ()
    policy: Policy | None = None
    cells: CellSet | None = None


class Kind(NamedTuple):
    record: Schema
    estimate: Field
    """The field that tables show beside `interval`, for the key or for each of its cells."""
    compose: Callable[[Any, int], Composition]


KINDS: dict[str, Kind] = {}


def kind[S: ModelSettings](
    name: str,
    settings: type[S],
    *groups: Group,
    optional: Collection[Group] = (),
    estimate: Field = PROBABILITY,
) -> Callable[[Callable[[S, int], Composition]], None]:
    """Register the decorated function as the kind `name`, whose records go on with `groups`.

    The function composes a model from its settings and the service's number of shards.
    """

    def register(compose: Callable[[S, int], Composition]) -> None:
        record = Schema(f"{name.title()}Record", *HEAD, *groups, optional=optional)
        SETTINGS[name], KINDS[name] = settings, Kind(record, estimate, compose)

    return register
