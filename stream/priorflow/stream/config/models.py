"""The settings of each kind of model."""

import json
import math
import re
import zlib
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PlainValidator,
    WrapValidator,
    model_validator,
)

from priorflow.stream import limits
from priorflow.stream.config.alerts import AlertSettings, Drift, DriftSettings
from priorflow.stream.config.types import (
    Bears,
    Category,
    Count,
    Duration,
    FieldPath,
    Match,
    Number,
    PseudoCount,
    Section,
    Topic,
    seconds,
)

MESSAGE_KEY = "$key"


def _pooled(value: Any) -> Any:
    if isinstance(value, str) and value != "pooled":
        raise ValueError('expected "pooled" or [alpha, beta]')
    return None if value == "pooled" else value


def _half_life(value: Any) -> Any:
    try:
        return value if value == "auto" else seconds(value)
    except ValueError as error:
        raise ValueError(f'{error}, or "auto"') from None


def _pooled_or_table(value: Any, as_table: Callable[[Any], Any]) -> Any:
    if isinstance(value, str) and value != "pooled":
        raise ValueError('expected "pooled" or { category = alpha }')
    return value if value == "pooled" else as_table(value)


HalfLife = Annotated[float | Literal["auto"], PlainValidator(_half_life)]
Names = Annotated[list[Category], Field(max_length=limits.CATEGORIES)]
KeyPaths = Annotated[list[FieldPath], Field(min_length=1, max_length=limits.KEY_PARTS)]


PATH = object()
"""This marks a setting that names a field of the events in the model's `topic`."""

Path = Annotated[FieldPath, Bears.STATE, PATH]
OptionalPath = Annotated[FieldPath | None, Bears.STATE, PATH]


class Declared(Section):
    """A table of settings, each of which says what it `Bears` on."""

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        for name, field in cls.model_fields.items():
            if not any(isinstance(mark, Bears) for mark in field.metadata):
                raise TypeError(f"{cls.__name__}.{name} must say what it bears on")

    def marked(self, mark: object) -> dict[str, Any]:
        """Return the settings that have this mark and a value. Unset ones count for nothing."""
        names = [name for name, field in type(self).model_fields.items() if mark in field.metadata]
        values = {name: getattr(self, name) for name in names}
        return {
            name: value.marked(mark) if isinstance(value, Declared) else value
            for name, value in values.items()
            if value not in (None, {})
        }

    def fingerprint(self, bears: Bears) -> dict[str, int]:
        """Return a checksum of each setting that bears on this."""
        return {
            name: zlib.crc32(json.dumps(value, sort_keys=True).encode())
            for name, value in self.marked(bears).items()
        }


class JoinSettings(Declared):
    topic: Annotated[Topic, Bears.STATE]
    id: Annotated[FieldPath, Bears.STATE]
    window: Annotated[Duration, Bears.STATE]
    retain: Annotated[Duration | None, Bears.NOTHING] = None
    """How long an id is remembered after its window. None stands for one more `window`."""

    @property
    def retention(self) -> float:
        return self.retain or self.window


class ModelSettings(Declared):
    """The settings that every kind of model has."""

    kind: Annotated[str, Bears.STATE]
    topic: Annotated[Topic, Bears.STATE]
    key: Annotated[FieldPath | KeyPaths | None, Bears.STATE] = None
    value: OptionalPath = None
    join: Annotated[JoinSettings | None, Bears.STATE] = None
    where: Annotated[dict[FieldPath, Match], Bears.STATE] = Field(default_factory=dict)
    time: OptionalPath = None
    time_format: Annotated[str | None, Bears.STATE] = None
    half_life: Annotated[HalfLife | None, Bears.OUTPUT] = None
    parent: Annotated[FieldPath | KeyPaths | None, Bears.OUTPUT] = None
    weight: OptionalPath = None
    start: Annotated[Literal["earliest", "latest"], Bears.NOTHING] = "earliest"
    expire_after: Annotated[Duration | None, Bears.NOTHING] = None
    drift: Annotated[Drift, Bears.NOTHING] = Field(default_factory=DriftSettings)
    alert: Annotated[AlertSettings | None, Bears.NOTHING] = None
    metrics: Annotated[Count | None, Field(le=limits.METRIC_KEYS), Bears.NOTHING] = None

    @model_validator(mode="after")
    def _joins_only_rates(self) -> Self:
        if self.join and not isinstance(self, RateSettings):
            raise ValueError("only binary and bandit models take join")
        return self

    @model_validator(mode="after")
    def _format_has_a_field(self) -> Self:
        if self.time_format and not self.time:
            raise ValueError("time_format needs time, the field that it reads")
        try:
            if spelling := self.time_format:
                datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(spelling), spelling)
        except re.error, ValueError:
            raise ValueError(
                "time_format has a directive twice, or one that strptime lacks; "
                "%m is the month and %M the minute"
            ) from None
        return self

    @property
    def key_paths(self) -> list[str]:
        return [self.key] if isinstance(self.key, str) else self.key or []

    @model_validator(mode="after")
    def _parents_are_in_the_key(self) -> Self:
        parents, paths = self.parent_paths, self.key_paths
        if parents and not (len({*parents}) == len(parents) and {*parents} < {*paths}):
            raise ValueError(
                "parent names some of key's paths, each once, and not all: "
                'key = ["category", "item"] may have parent = "category"'
            )
        if parents and not self.pooled:
            raise ValueError("parent needs the pooled prior, so leave prior and concentration out")
        return self

    @property
    def parent_paths(self) -> list[str]:
        return [self.parent] if isinstance(self.parent, str) else self.parent or []

    @property
    def pooled(self) -> bool:
        """Whether the prior is learned from the keys."""
        return False

    @property
    def silence(self) -> bool:
        return bool(self.alert and self.alert.silence)

    @property
    def half_life_micros(self) -> float:
        """The fixed half-life, which is infinite if there is none."""
        return math.inf if self.half_life in (None, "auto") else float(self.half_life or 0) * 1e6

    @property
    def paths(self) -> dict[str, list[str]]:
        """The fields that the model reads, by topic."""
        ids = [self.join.id] if self.join else []
        paths = {self.topic: [*self.key_paths, *self.marked(PATH).values(), *ids, *self.where]}
        return paths | ({self.join.topic: [*filter(None, [self.time]), *ids]} if self.join else {})

    @property
    def matches(self) -> dict[str, tuple[str, Any]]:
        """The path and the `Match` of each setting that has one, by the setting's name."""
        return {f"where.{path}": (path, match) for path, match in self.where.items()}


class RateSettings(ModelSettings):
    """The settings that binary and bandit models share."""

    success: Annotated[Match, Bears.STATE] = None
    trials: OptionalPath = None
    prior: Annotated[
        tuple[PseudoCount, PseudoCount] | None, BeforeValidator(_pooled), Bears.OUTPUT
    ] = None
    """Alpha and beta, or None for a pooled prior."""

    @property
    def pooled(self) -> bool:
        return self.prior is None

    @property
    def matches(self) -> dict[str, tuple[str, Any]]:
        if self.value is None or self.success is None:
            return super().matches
        return super().matches | {"success": (self.value, self.success)}

    @model_validator(mode="after")
    def _one_outcome(self) -> Self:
        if self.value is None and self.join is None:
            raise ValueError("value, or else join, is required")
        if self.join and (self.value or self.trials or self.success is not None):
            raise ValueError(
                "with join, a reward is the success: leave value, success and trials out"
            )
        if self.join and self.join.topic == self.topic:
            raise ValueError("join.topic must be another topic than topic")
        if self.trials and self.success is not None:
            raise ValueError("with trials, value is a count of successes, so leave success out")
        if self.alert and self.alert.category:
            raise ValueError("only a categorical model takes alert.category")
        return self


class BinarySettings(RateSettings):
    """The settings of a model with one rate for each key."""


class BanditSettings(RateSettings):
    arm: Path
    arms: Annotated[Names, Bears.OUTPUT] = Field(default_factory=list)
    retired: Annotated[Names, Bears.OUTPUT] = Field(default_factory=list)
    max_arms: Annotated[Count, Field(le=limits.CATEGORIES), Bears.NOTHING] = 1000
    floor: Annotated[Number, Field(ge=0, le=1), Bears.OUTPUT] = 0.01

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len(set(self.arms)) < len(self.arms):
            raise ValueError("arms lists a name twice")
        if self.parent or self.half_life == "auto":
            raise ValueError('only binary and categorical models take parent or half_life = "auto"')
        return self


class CategoricalSettings(ModelSettings):
    value: Path
    categories: Annotated[list[Category] | None, Field(min_length=1), Bears.OUTPUT] = None
    concentration: Annotated[PseudoCount | None, Bears.OUTPUT] = None
    prior: Annotated[dict[Category, PseudoCount], WrapValidator(_pooled_or_table), Bears.OUTPUT] = (
        Field(default_factory=dict)
    )
    """Single categories' alphas, or the text "pooled"."""
    max_categories: Annotated[Count, Field(le=limits.CATEGORIES), Bears.NOTHING] = 256

    @property
    def alphas(self) -> dict[str, float]:
        return self.prior if isinstance(self.prior, dict) else {}

    @property
    def pooled(self) -> bool:
        return isinstance(self.prior, str) or not (self.prior or self.concentration)

    @property
    def listed(self) -> list[str]:
        """The categories that every key has from the start."""
        return self.categories or list(self.alphas)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(self.listed)) < len(self.listed):
            raise ValueError("categories lists a name twice")
        if stray := sorted(set(self.alphas) - set(self.listed)):
            raise ValueError(f"prior names {stray[0]!r}, which categories lacks")
        if len(self.listed) > limits.CATEGORIES:
            raise ValueError(f"a model takes at most {limits.CATEGORIES:,} categories")
        return self

    @model_validator(mode="after")
    def _alerts_fit_a_mix(self) -> Self:
        if self.drift and self.drift.direction != "both":
            raise ValueError("as one share rises another falls, so leave drift.direction out")
        if self.alert and self.alert.line:
            if not self.alert.category:
                raise ValueError("alert needs category, the one whose share the line is for")
            if self.categories and self.alert.category not in self.categories:
                raise ValueError("alert.category is not one of categories")
        return self


SETTINGS: dict[str, type[ModelSettings]] = {
    "binary": BinarySettings,
    "bandit": BanditSettings,
    "categorical": CategoricalSettings,
}
"""The class of each kind's settings. Registering another kind adds to it."""


def _known_kind(kind: str) -> str:
    if kind not in SETTINGS:
        from importlib.metadata import entry_points  # slow, and seldom needed

        for point in entry_points(group="priorflow.kinds", name=kind):
            point.load()
    if kind not in SETTINGS:
        raise ValueError(f"expected one of {', '.join(map(repr, SETTINGS))}")
    return kind


class _Kind(BaseModel):
    kind: Annotated[str, AfterValidator(_known_kind)]


def _of_its_kind(table: Any) -> Any:
    if not isinstance(table, dict):
        raise ValueError("expected a table of settings")
    return SETTINGS[_Kind.model_validate(table).kind].model_validate(table)


AnySettings = Annotated[ModelSettings, PlainValidator(_of_its_kind)]
