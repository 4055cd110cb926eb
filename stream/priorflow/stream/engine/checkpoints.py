"""How far each task has come. A checkpoint is committed together with the task's output."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from priorflow.estimators.keyed import NEVER
from priorflow.stream.columns.index import last_of_each
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.engine.seal import Unreadable, pack, unpack
from priorflow.stream.errors import Failure
from priorflow.stream.models import Model

JOINED = ""
"""Stands for the topic in blocks that a join sends. Its partitions are the shards."""


class Place(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.partition}]"


class Progress(Struct, array_like=True):
    """One model's way through one input partition."""

    meaning: dict[str, int]
    topic_id: str
    partitions: int
    """How many the topic had when the model began. Later ones are read from their start."""
    offset: int
    sent: list[int]
    """The number of blocks sent to each shard."""
    watermark: int = NEVER
    began: int = 0
    """The offset at which the model began."""


class Feed(Struct, array_like=True):
    """What a shard has had from the partitions of one topic."""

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


class Intake(Struct, array_like=True):
    """One model's standing in one shard."""

    meaning: dict[str, int]
    look: dict[str, int]
    """The settings under which all its keys were published. Empty while they are republished."""
    feeds: dict[str, Feed] = field(default_factory=dict)
    totals: dict[str, float] = field(default_factory=dict)
    join: JoinCheckpoint | None = None

    def horizon(self, topics: Iterable[str]) -> int:
        """The event time before which every partition of these topics has delivered."""
        feeds = [self.feeds.get(topic, Feed()) for topic in topics]
        if any(len(feed.watermarks) < max(feed.partitions, 1) for feed in feeds):
            return NEVER
        return min(min(feed.watermarks.values()) for feed in feeds)


class ShardCheckpoint(Struct, array_like=True):
    offset: int = 0
    """In the shuffle partition."""
    models: dict[str, Intake] = field(default_factory=dict)


class Control(dict[Place, dict[str, Progress]]):
    """The control topic's content: each model's progress, for each input partition."""

    def read(self, records: Records) -> None:
        records = records.take(last_of_each(records.keys))
        values = unpack(records.values, dict[str, Progress])
        try:
            self.update(
                zip((msgspec.json.decode(k, type=Place) for k in records.keys), values, strict=True)
            )
        except ValueError:
            raise Unreadable from None

    def records(self) -> Records:
        return Records(
            Texts.of([msgspec.json.encode(place) for place in self]), pack(*self.values())
        )

    def of(self, model: str) -> dict[Place, Progress]:
        return {place: models[model] for place, models in self.items() if model in models}

    def check(self, model: Model, shards: int) -> None:
        for progress in self.of(model.name).values():
            check_meaning(model, progress.meaning)
            if len(progress.sent) != shards:
                raise Failure(
                    f"the state was built with shards = {len(progress.sent)}, not {shards}.\n"
                    "Set it back, or move the state to a new name with `priorflow state export`."
                )


def check_meaning(model: Model, stored: dict[str, int]) -> None:
    if stored != model.meaning:
        changed = sorted({name for name, _ in stored.items() ^ model.meaning.items()})
        raise Failure(
            f"model {model.name!r} has learned with a different {' and '.join(changed)}, so its "
            "evidence would be misread.\nUndo the change, give the model a new name, or forget "
            f"what it learned with `priorflow state reset -c CONFIG {model.name}`."
        )
