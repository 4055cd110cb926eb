"""All the tasks of one worker, and what they commit together."""

import math
from collections.abc import Iterator
from enum import Flag
from itertools import chain
from typing import NamedTuple

from priorflow.stream.columns.index import ABSENT
from priorflow.stream.config import Config
from priorflow.stream.engine.checkpoints import Control, Place
from priorflow.stream.engine.join.matching import REPEATS, STRAYS
from priorflow.stream.engine.messages import Extent, Fetch, Write
from priorflow.stream.engine.shard import Shard
from priorflow.stream.engine.source import Source
from priorflow.stream.events.framed.schemas import Registry
from priorflow.stream.models import Model

_MOST_LOAD = 128 << 20
_TURN_CELLS = 2000  # about 7 ms for arms, and less for categories


class Stage(Flag):
    SOURCES = 1
    SHARDS = 2
    BOTH = 3


class Commit(NamedTuple):
    """One transaction. Kafka fences a former owner only where it commits an offset, so every
    task that writes anything has one."""

    writes: Iterator[Write]
    offsets: dict[Place, int]


class Tasks:
    """After a commit that may have failed, the only way on is a new `Tasks`, restored."""

    def __init__(
        self, config: Config, models: dict[str, Model], registry: Registry | None = None
    ) -> None:
        self.config, self.models, self._registry = config, models, registry
        self.sources: dict[str, Source] = {}
        self.shards: dict[Place, Shard] = {}
        self.awaited: set[str] = set()
        """Input topics that were missing at the start, so that nothing in them is history."""
        self._shards_load: int | None = None
        """Their sum, kept up from the first fetch after a commit."""

    def adopt_sources(
        self, extents: dict[Place, Extent], control: Control, accept_loss: bool = False
    ) -> list[str]:
        """Own these input partitions, and no others. Call it with nothing left to commit."""
        for model in self.models.values():
            control.check(model, self.config.kafka.shards)
        self.sources, losses = {}, []
        for place, extent in extents.items():
            if place.topic not in self.sources:
                models = [m for m in self.models.values() if place.topic in m.settings.paths]
                self.sources[place.topic] = Source(self.config, place.topic, models, self._registry)
                self.sources[place.topic].awaited = place.topic in self.awaited
            losses += self.sources[place.topic].adopt(place, extent, control, accept_loss)
        return losses

    @property
    def hops(self) -> int:
        """How often an event may go through the shuffle."""
        return 1 + any(model.settings.join for model in self.models.values())

    def new_shard(self, number: int) -> Shard:
        return Shard(self.config, self.models, number)

    def adopt_shard(self, shard: Shard) -> None:
        """Own a shard that has been restored to the end."""
        shard.open()
        self.shards[shard.place], self._shards_load = shard, None

    def offsets(self) -> dict[Place, list[int]]:
        """Where to read on in each partition: an offset for each model of an input."""
        return {place: [shard.checkpoint.offset] for place, shard in self.shards.items()} | {
            place: source.offsets(place)
            for source in self.sources.values()
            for place in source.checkpoints
        }

    def receive(self, fetch: Fetch, now: int, in_turns: bool = False) -> None:
        """With `in_turns`, wide keys may wait for a later commit than the next."""
        if (shard := self.shards.get(fetch.place)) is None:
            self.sources[fetch.place.topic].receive(fetch, now)
            return
        if self._shards_load is None:
            self._shards_load = sum(each.load for each in self.shards.values())
        others = self._shards_load - shard.load
        shard.receive(fetch, _MOST_LOAD - others, in_turns)
        self._shards_load = others + shard.load

    def keys(self, model: str) -> int:
        return sum(len(shard.learners[model].table.live) for shard in self.shards.values())

    def pending(self, model: str) -> int:
        """A joined model's impressions that have no reward yet, and a window still open."""
        total = 0
        for shard in self.shards.values():
            table = shard.learners[model].table
            cells = table.cells
            index, rows = (cells.index, cells.rows) if cells else (table.keys, table.rows)
            live = index.owners[: index.size] != ABSENT
            total += int(rows["pending"][: index.size].sum(where=live))
        return total

    def take_unmatched(self, model: str) -> list[int]:
        """A join's repeats and stray rewards since the last call."""
        repeats = strays = 0
        for shard in self.shards.values():
            if joiner := shard.learners[model].joiner:
                tally = joiner.windows.tally
                repeats, strays = repeats + int(tally[REPEATS]), strays + int(tally[STRAYS])
                tally[:] = 0
        return [repeats, strays]

    @property
    def busy(self) -> Stage:
        """Those that have anything to commit."""
        sources = any(source.moved for source in self.sources.values())
        shards = any(shard.busy for shard in self.shards.values())
        return Stage(sources * Stage.SOURCES.value | shards * Stage.SHARDS.value)

    @property
    def republishing(self) -> bool:
        learners = (each for shard in self.shards.values() for each in shard.learners.values())
        return any(learner.republishing for learner in learners)

    @property
    def full(self) -> bool:
        """Whether to commit before taking more."""
        tasks: list[Source | Shard] = [*self.sources.values(), *self.shards.values()]
        return sum(task.load for task in tasks) > _MOST_LOAD

    def commit(self, stage: Stage = Stage.BOTH) -> Commit:
        self._shards_load = None
        shards = [shard for shard in self.shards.values() if shard.busy and Stage.SHARDS in stage]
        # A commit of shards alone is a live one, in which all models wait for the slowest.
        cells = _TURN_CELLS if stage is Stage.SHARDS else math.inf
        for shard in [shard for shard in shards if shard.waiting]:
            if cells > 0:
                cells -= shard.take_turn()
                self.shards[shard.place] = self.shards.pop(shard.place)  # to the back of the queue
        writes = [write for shard in shards for write in shard.learn()]
        offsets = {shard.place: shard.published for shard in shards}
        for source in self.sources.values() if Stage.SOURCES in stage else ():
            offsets.update({place: min(source.offsets(place)) for place in source.moved})
            writes += source.commit()
        return Commit(chain(writes, *(shard.commit() for shard in shards)), offsets)
