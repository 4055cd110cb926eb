"""How far each task has come. A checkpoint is committed together with the task's output."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct, field

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns.index import last_of_each
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.engine.envelope import Unreadable, pack, unpack
from priorflow.stream.engine.meaning import check_meaning, differences, generation, superseded
from priorflow.stream.errors import Failure
from priorflow.stream.models import Model

JOINED = ""
"""Stands for the topic in blocks that a join sends. Its partitions are the shards."""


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

    meaning: dict[str, int]
    topic_id: str
    partitions: int
    """The topic's partition count when the model began. Later ones are read from their start."""
    offset: int
    sent: list[int]
    """The number of blocks sent to each shard."""
    watermark: int = NEVER
    began: int = 0
    """The offset at which the model began."""
    counted: bool | None = None
    """Whether any event has become evidence. Like `time_format`, it is None where not known."""
    time_format: int | None = None
    """The checksum of the model's `time_format` setting."""
    paused: Pause | None = None

    @property
    def has_counted(self) -> bool:
        return any(self.sent) if self.counted is None else self.counted


class Feed(Struct, array_like=True):
    """The last sequence number and watermark that a shard has from each partition of a topic."""

    partitions: int = 0
    sequences: dict[int, int] = field(default_factory=dict)
    watermarks: dict[int, int] = field(default_factory=dict)


class JoinCheckpoint(Struct, array_like=True):
    sent: list[int]
    """The number of blocks sent to each shard."""
    delays: list[float]
    """How many rewards of closed windows had each delay."""
    curve: list[float]
    tick: int = NEVER
    """Open impressions have been weighed by `curve`, as of this time."""
    horizon: int = NEVER
    """Windows that end before this time are closed."""
    segments: int = 0


class ModelCheckpoint(Struct, array_like=True):
    """One model's part of a shard's checkpoint."""

    meaning: dict[str, int]
    look: dict[str, int]
    """The settings under which all its keys were published. Empty while they are republished."""
    feeds: dict[str, Feed] = field(default_factory=dict)
    totals: dict[str, float] = field(default_factory=dict)
    join: JoinCheckpoint | None = None
    records: int | None = None
    """How many state records hold its keys and windows, so that a restore notices lost ones."""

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
        values = unpack(records.values, dict[str, Progress])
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
        return {place: each for place, each in stored if not superseded(model, each.meaning)}

    def check(self, model: Model, shards: int) -> None:
        """Raise if a model has learned under other settings. The first call sets its generation."""
        stored = self.of(model.name).values()
        if model.generation is None:
            newest = max((generation(each.meaning) for each in stored), default=0)
            corrected = not any(each.has_counted for each in stored) and any(
                differences(model, each.meaning, each.time_format)
                for each in stored
                if generation(each.meaning) == newest
            )
            model.generation = newest + corrected
        for progress in stored:
            if progress.has_counted or not superseded(model, progress.meaning):
                check_meaning(model, progress.meaning, progress.time_format)
            if len(progress.sent) != shards:
                raise Failure(
                    f"the state was built with shards = {len(progress.sent)}, not {shards}.\n"
                    "Set it back, or move the state to a new name with `priorflow state export`."
                )
