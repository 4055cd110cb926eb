"""These are the types of alert. Each adds its fields to those that every alert has."""

from msgspec import UNSET, Struct, UnsetType


class Details(Struct, tag_field="type", kw_only=True):
    """The base of the types of alert. A subclass gives the alert's `type` as its `tag`."""


class RateDrift(Details, tag="drift", kw_only=True):
    arm: str | UnsetType = UNSET
    direction: str
    before: float
    after: float


class Move(Struct):
    before: float
    after: float


class MixDrift(Details, tag="drift"):
    categories: dict[str, Move]


class NewCategory(Details, tag="new_category"):
    category: str


class Threshold(Details, tag="threshold"):
    probability: float


class Recovered(Details, tag="recovered"):
    probability: float


class Winner(Details, tag="winner"):
    arm: str


def types() -> dict[str, list[type[Details]]]:
    """Return the classes that each `type` of alert may have."""
    found: dict[str, list[type[Details]]] = {}
    for details in Details.__subclasses__():
        found.setdefault(str(details.__struct_config__.tag), []).append(details)
    return found
