"""The settings of each kind of model."""

import json
import math
import re
import zlib
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from priorflow.stream import limits
from priorflow.stream.config.alerts import Drift, DriftSettings, ThresholdSettings
from priorflow.stream.config.types import (
    Count,
    Duration,
    FieldPath,
    Match,
    Number,
    PseudoCount,
    Section,
    Topic,
    text_of,
)

MESSAGE_KEY = "$key"


def checksum(setting: Any) -> int:
    return zlib.crc32(json.dumps(setting, sort_keys=True).encode())


def _category(value: Any) -> Any:
    finite = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    text = text_of(value) if finite else value
    if not isinstance(text, str) or not text:
        raise ValueError("expected a name")
    if len(json.dumps(text, ensure_ascii=False).encode()) - 2 > limits.CATEGORY_BYTES:
        raise ValueError(f"a name takes at most {limits.CATEGORY_BYTES:,} bytes")
    return text


def _pooled(value: Any) -> Any:
    if isinstance(value, str) and value != "pooled":
        raise ValueError('expected "pooled" or [alpha, beta]')
    return None if value == "pooled" else value


Category = Annotated[str, BeforeValidator(_category)]
KeyPaths = Annotated[list[FieldPath], Field(min_length=1, max_length=limits.KEY_PARTS)]


class JoinSettings(Section):
    topic: Topic
    id: FieldPath
    window: Duration
    retain: Duration | None = None
    """How long an id is remembered after its window. None stands for one more `window`."""

    @property
    def retention(self) -> float:
        return self.retain or self.window


class ModelSettings(Section):
    """The settings that every kind of model has."""

    MEANING: ClassVar[tuple[str, ...]] = (
        "kind", "topic", "key", "value", "where", "success", "trials", "weight", "time", "arm",
        "join",
    )  # fmt: skip
    """The settings that decide what an event counts as. A change invalidates stored evidence."""

    LOOK: ClassVar[tuple[str, ...]] = (
        "prior", "categories", "concentration", "arms", "retired", "floor",
    )  # fmt: skip
    """The settings that shape the published records. A change has every key published again."""

    topic: Topic
    key: FieldPath | KeyPaths | None = None
    value: FieldPath | None = None
    join: JoinSettings | None = None
    where: dict[FieldPath, Match] = Field(default_factory=dict)
    time: FieldPath | None = None
    time_format: str | None = None
    half_life: Duration | None = None
    weight: FieldPath | None = None
    start: Literal["earliest", "latest"] = "earliest"
    expire_after: Duration | None = None
    drift: Drift = Field(default_factory=DriftSettings)

    @model_validator(mode="after")
    def _format_has_a_field(self) -> Self:
        if self.time_format and not self.time:
            raise ValueError("time_format needs time, the field that it reads")
        try:
            if spelling := self.time_format:
                datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(spelling), spelling)
        except (re.error, ValueError):
            raise ValueError(
                "time_format has a directive twice, or one that strptime lacks; "
                "%m is the month and %M the minute"
            ) from None
        return self

    @property
    def key_paths(self) -> list[str]:
        return [self.key] if isinstance(self.key, str) else self.key or []

    @property
    def outcome_paths(self) -> list[str | None]:
        """The fields that only this kind of model reads, with None for each that is not set."""
        return [self.value]

    @property
    def listed(self) -> list[str]:
        """The categories or arms that every key has from the start."""
        return []

    @property
    def paths(self) -> dict[str, list[str]]:
        """The fields that the model reads, by topic."""
        shared = [self.time, self.join.id if self.join else None]
        named = [*self.outcome_paths, self.weight]
        paths = {self.topic: [*self.key_paths, *filter(None, named + shared), *self.where]}
        return paths | ({self.join.topic: list(filter(None, shared))} if self.join else {})

    def fingerprint(self, names: tuple[str, ...]) -> dict[str, int]:
        """Return a checksum for each of the named settings that has a value."""
        values = self.model_dump(include=set(names), exclude={"join": {"retain"}})
        return {
            name: checksum(values[name]) for name in names if values.get(name) not in (None, {})
        }


class RateSettings(ModelSettings):
    """The settings that binary and bandit models share."""

    success: Match = None
    trials: FieldPath | None = None

    @property
    def outcome_paths(self) -> list[str | None]:
        return [self.value, self.trials]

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
        return self


class BinarySettings(RateSettings):
    kind: Literal["binary"]
    prior: tuple[PseudoCount, PseudoCount] = (1.0, 1.0)
    alert: ThresholdSettings | None = None


class BanditSettings(RateSettings):
    kind: Literal["bandit"]
    arm: FieldPath
    prior: Annotated[tuple[PseudoCount, PseudoCount] | None, BeforeValidator(_pooled)] = None
    """Every arm's alpha and beta, or None for a prior that is pooled from the key's arms."""
    arms: list[Category] = Field(default_factory=list, max_length=limits.CATEGORIES)
    retired: list[Category] = Field(default_factory=list, max_length=limits.CATEGORIES)
    max_arms: Annotated[Count, Field(le=limits.CATEGORIES)] = 1000
    floor: Annotated[Number, Field(ge=0, le=1)] = 0.01

    @property
    def outcome_paths(self) -> list[str | None]:
        return [*super().outcome_paths, self.arm]

    @property
    def listed(self) -> list[str]:
        return self.arms

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len(set(self.arms)) < len(self.arms):
            raise ValueError("arms lists a name twice")
        return self


class CategoricalSettings(ModelSettings):
    kind: Literal["categorical"]
    value: FieldPath
    categories: Annotated[list[Category], Field(min_length=1)] | None = None
    concentration: PseudoCount = 1.0
    prior: dict[Category, PseudoCount] = Field(default_factory=dict)
    max_categories: Annotated[Count, Field(le=limits.CATEGORIES)] = 256

    @property
    def listed(self) -> list[str]:
        return self.categories or list(self.prior)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.join:
            raise ValueError("only binary and bandit models take join")
        if len(set(self.listed)) < len(self.listed):
            raise ValueError("categories lists a name twice")
        if stray := sorted(set(self.prior) - set(self.listed)):
            raise ValueError(f"prior names {stray[0]!r}, which categories lacks")
        if len(self.listed) > limits.CATEGORIES:
            raise ValueError(f"a model takes at most {limits.CATEGORIES:,} categories")
        return self


AnySettings = Annotated[
    BinarySettings | BanditSettings | CategoricalSettings, Field(discriminator="kind")
]
