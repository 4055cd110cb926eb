"""These are the types of alert. Each adds its fields to those that every alert has."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from priorflow.stream.records.fields import Time

Direction = Literal["up", "down"]

OPENING, CLOSING = ("drift", "threshold", "silence"), ("resolved", "recovered")
"""An alert of one of the first types opens an incident, and one of the second closes it."""


class Details(Struct, tag_field="type", kw_only=True):
    """The base of the types of alert. A subclass gives the alert's `type` as its `tag`."""


class OfIncident(Details, kw_only=True):
    """An alert that opens or closes an incident. Those of release 0.1.0 lack the first two."""

    incident: str | UnsetType = UNSET
    since: Time | UnsetType = UNSET
    arm: str | UnsetType = UNSET


class RateDrift(OfIncident, tag="drift", kw_only=True):
    direction: Direction
    before: float
    after: float


class Move(Struct):
    before: float
    after: float


class MixDrift(OfIncident, tag="drift", kw_only=True):
    categories: dict[str, Move]


class Silence(OfIncident, tag="silence"):
    pass


class Resolved(OfIncident, tag="resolved", kw_only=True):
    closes: Literal["drift", "silence"]
    outcome: Literal["back", "new_level", "unwatched"]
    category: str | UnsetType = UNSET
    """The category whose share `peak` is."""
    peak: float | None


class Threshold(OfIncident, tag="threshold", kw_only=True):
    category: str | UnsetType = UNSET
    line: float | UnsetType = UNSET
    direction: Direction | UnsetType = UNSET
    probability: float


class Recovered(OfIncident, tag="recovered", kw_only=True):
    category: str | UnsetType = UNSET
    line: float | UnsetType = UNSET
    outcome: Literal["back", "unwatched"] = "back"
    probability: float | None
    peak: float | UnsetType | None = UNSET


class NewCategory(Details, tag="new_category"):
    category: str


class Winner(Details, tag="winner"):
    arm: str


class OpenIncident(Struct, omit_defaults=True, kw_only=True):
    """This is what a key's record says of an incident that is open."""

    incident: str
    type: str
    since: Time
    arm: str | UnsetType = UNSET
    category: str | UnsetType = UNSET
    line: float | UnsetType = UNSET
    direction: Direction | UnsetType = UNSET
    peak: float | UnsetType = UNSET


def types(base: type[Details] = Details) -> dict[str, list[type[Details]]]:
    """Return the classes that each `type` of alert may have."""
    found: dict[str, list[type[Details]]] = {}
    for details in base.__subclasses__():
        for name, classes in (
            types(details) or {str(details.__struct_config__.tag): [details]}
        ).items():
            found.setdefault(name, []).extend(classes)
    return found
