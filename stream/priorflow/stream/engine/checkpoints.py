"""How far each task has come. A checkpoint is committed together with the task's output."""

from collections.abc import Iterable
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta, Raw, Struct, field

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns.index import last_of_each
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.engine import format1
from priorflow.stream.engine.envelope import Unreadable, pack, unpack
from priorflow.stream.engine.fingerprints import (
    Fingerprint,
    check_fingerprint,
    differences,
    generation,
    superseded,
)
from priorflow.stream.errors import Failure
from priorflow.stream.models import Model


class TopicPartition(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.partition}]"


class Pause(Struct, array_like=True, frozen=True):
    """Why a model reads nothing for now."""

    reason: str
    until_idle: Literal["fail", "wait", "skip"] = "fail"
    """What `run --until-idle` does about it."""


class Progress(Struct, array_like=True):
    """One model's checkpoint in one input partition."""

    fingerprint: Fingerprint
    topic_id: str
    partitions: int
    """The topic's partition count when the model began. Later ones are read from their start."""
    offset: int
    sent: list[Annotated[int, Meta(ge=0, le=2**62)]]
    """The number of blocks sent to each shard."""
    watermark: int = NEVER
    began: int = 0
    """The offset at which the model began."""
    counted: bool = False
    """Whether any event has become evidence."""
    paused: Pause | None = None


class Feed(Struct, array_like=True):
    """The last sequence number and watermark that a shard has from each partition of a topic."""

    partitions: int = 0
    sequences: dict[int, int] = field(default_factory=dict)
    watermarks: dict[int, int] = field(default_factory=dict)


class ModelCheckpoint(Struct, array_like=True):
    """One model's part of a shard's checkpoint."""

    state_fingerprint: Fingerprint
    output_fingerprint: Fingerprint
    """The settings under which all its keys were published. Empty while they are republished."""
    feeds: dict[str, Feed] = field(default_factory=dict)
    totals: dict[str, float] = field(default_factory=dict)
    sent: dict[str, list[int]] = field(default_factory=dict)
    """The number of blocks that a stage has sent to each shard, by the stage's feed."""
    parts: dict[str, Raw] = field(default_factory=dict)
    """What each stage keeps here, under a tag such as `join/1`."""
    records: int | None = None
    """How many state records its stages have, so that a restore notices lost ones."""

    @classmethod
    def fresh(cls, model: Model) -> ModelCheckpoint:
        return cls(model.state_fingerprint, dict(model.output_fingerprint))

    def horizon(self, topics: Iterable[str]) -> int:
        """Return the event time before which every partition of these topics has delivered."""
        feeds = [self.feeds.get(topic, Feed()) for topic in topics]
        if any(len(feed.watermarks) < max(feed.partitions, 1) for feed in feeds):
            return NEVER
        return min(min(feed.watermarks.values()) for feed in feeds)


class ShardCheckpoint(Struct, array_like=True):
    offset: int = 0
    """The offset in the shuffle partition from which to read on."""
    models: dict[str, ModelCheckpoint] = field(default_factory=dict)


class Control(dict[TopicPartition, dict[str, Progress]]):
    """The control topic's content: each model's progress, for each input partition."""

    def read(self, records: Records) -> None:
        records = records.take(last_of_each(records.keys))
        values = unpack(records.values, dict[str, Progress], format1.control)
        try:
            self.update(
                zip(
                    (msgspec.json.decode(k, type=TopicPartition) for k in records.keys),
                    values,
                    strict=True,
                )
            )
        except ValueError:
            raise Unreadable from None

    def records(self) -> Records:
        return Records(
            Texts.of([msgspec.json.encode(place) for place in self]), pack(*self.values())
        )

    def of(self, model: str) -> dict[TopicPartition, Progress]:
        return {place: models[model] for place, models in self.items() if model in models}

    def current(self, model: Model) -> dict[TopicPartition, Progress]:
        """Return a model's progress since its settings were last corrected."""
        stored = self.of(model.name).items()
        return {place: each for place, each in stored if not superseded(model, each.fingerprint)}

    def check(self, model: Model, shards: int) -> None:
        """Raise if a model has learned under other settings. The first call sets its generation."""
        stored = self.of(model.name).values()
        if model.generation is None:
            newest = max((generation(each.fingerprint) for each in stored), default=0)
            corrected = not any(each.counted for each in stored) and any(
                differences(model, each.fingerprint)
                for each in stored
                if generation(each.fingerprint) == newest
            )
            model.generation = newest + corrected
        for progress in stored:
            if progress.counted or not superseded(model, progress.fingerprint):
                check_fingerprint(model, progress.fingerprint)
            if len(progress.sent) != shards:
                raise Failure(
                    f"the state was built with shards = {len(progress.sent)}, not {shards}.\n"
                    "Set it back, or move the state to a new name with `priorflow state export`."
                )
