"""All the tasks of one worker, and what they commit together."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from enum import Flag
from itertools import chain
from typing import NamedTuple

from priorflow.stream.config import Config
from priorflow.stream.engine import losses, upkeep
from priorflow.stream.engine.checkpoints import Control, Pause, TopicPartition
from priorflow.stream.engine.messages import Fetch, OffsetRange, Write
from priorflow.stream.engine.model_shard import ModelShard, hops
from priorflow.stream.engine.room import Room
from priorflow.stream.engine.shard import Shard
from priorflow.stream.engine.source import Source
from priorflow.stream.engine.summaries import Summaries
from priorflow.stream.events.framed.schemas import Registry
from priorflow.stream.models import Model

_MOST_LOAD = 128 << 20  # bytes that sources hold in memory
_MOST_INBOX = 32 << 20  # bytes of blocks, which take about four times that once decoded
_MOST_EARLY = 128 << 20  # bytes of blocks that wait for another worker's older events
_MOST_LEAD = 8 << 20  # bytes of such blocks that one model sends before its worker waits
_TURN_CELLS = 2000  # about 7 ms for arms, and less for categories
_REASON_BYTES = 500


class Side(Flag):
    """A commit is for the tasks before the shuffle, for those after it, or for both."""

    SOURCES = 1
    SHARDS = 2
    BOTH = 3


class Commit(NamedTuple):
    """The writes and offsets of one transaction.

    Kafka fences a former owner only where it commits an offset, so every task that writes anything
    has one.
    """

    writes: Iterator[Write]
    offsets: dict[TopicPartition, int]
    size: float = 0
    """The estimated bytes of its largest part: the sources', the blocks' or the chores'."""


class Tasks:
    """The sources and shards that one worker owns, with no I/O and no clock.

    The caller assigns partitions with `adopt_sources` and `adopt_shard`, fetches from `offsets`,
    and passes each fetch to its task. `commit` returns one transaction's writes and offsets, from
    the sources, the shards or both. Shards are served in turn until the commit's room is used up,
    and those that were served go to the back of the queue.

    State in memory changes before the transaction is written, and cannot be rolled back. So after a
    commit that may have failed, the only way on is a new `Tasks`, restored from Kafka.
    """

    def __init__(
        self, config: Config, models: dict[str, Model], registry: Registry | None = None
    ) -> None:
        self.config, self.models, self._registry = config, models, registry
        self.sources: dict[str, Source] = {}
        self.shards: dict[TopicPartition, Shard] = {}
        self.summaries = Summaries(models.values())
        self.priors = TopicPartition(config.topics.priors, 0)
        self.awaited: set[str] = set()
        """Input topics that were missing at the start, so that nothing in them is history."""
        self.paused: dict[str, Pause] = {}
        self.commit_size = self.chore_size = math.inf
        """A commit has `commit_size` bytes for its sources, as many for blocks, and again for
        chores, unless `chore_size` is less.
        """
        self.deferring = False
        """Whether shards put off the blocks that can wait, which saves their checkpoints."""
        self.ordering = False
        """Whether the tasks that it makes keep a backlog in time order across workers."""
        self.now = 0
        """The clock's time in microseconds, which the caller sets before a commit."""
        self._overflowed = False

    def adopt_sources(
        self, extents: Mapping[TopicPartition, OffsetRange], control: Control,
        accept_loss: bool = False, owned: Iterable[TopicPartition] | None = None,
    ) -> list[str]:  # fmt: skip
        """Own these input partitions, and no others. Call it with nothing left to commit.

        `extents` has every partition of the inputs, and by default all are owned. Models that
        cannot go on are paused. Returns the losses that were accepted.
        """
        for model in self.models.values():
            control.check(model, self.config.kafka.shards)
        self.sources, self.paused, accepted = {}, {}, []
        owned = list(extents if owned is None else filter(extents.__contains__, owned))
        for place in owned:
            if place.topic not in self.sources:
                readers = self.readers(place.topic)
                source = Source(
                    self.config, place.topic, readers, self.paused, self._registry, self.ordering
                )
                self.sources[place.topic], source.awaited = source, place.topic in self.awaited
            accepted += self.sources[place.topic].adopt(place, extents[place], control, accept_loss)
        for name, model in self.models.items():
            stored = control.current(model)
            if accept_loss:  # The other workers may be accepting theirs.
                stored = {at: p for at, p in stored.items() if at in owned or at not in extents}
            if pause := losses.pause_for(model.settings.paths, stored, extents):
                self.pause([name], pause)
        self._note_pauses()
        return accepted

    def readers(self, topic: str) -> list[Model]:
        return [model for model in self.models.values() if topic in model.settings.paths]

    def pause(self, models: Iterable[str], pause: Pause) -> None:
        reason = " ".join(pause.reason.split()).encode()[:_REASON_BYTES].decode(errors="ignore")
        self.paused.update(dict.fromkeys(models, Pause(reason, pause.until_idle)))
        self._note_pauses()

    def resume(self, models: Iterable[str]) -> None:
        for name in models:
            del self.paused[name]
        self._note_pauses()

    def _note_pauses(self) -> None:
        for source in self.sources.values():
            source.note_pauses()

    @property
    def hops(self) -> int:
        """The most trips that an event takes through the shuffle."""
        return max(map(hops, self.models.values()), default=1)

    def new_shard(self, number: int) -> Shard:
        return Shard(self.config, self.models, number, self.summaries.pools, self.ordering)

    def adopt_shard(self, shard: Shard) -> None:
        """Own a shard that has been restored to the end."""
        shard.open()
        self.shards[shard.place] = shard

    def offsets(self) -> dict[TopicPartition, list[int]]:
        """Return each partition's next offsets: one for a shard, or one per unpaused model.

        The priors topic is among them if other workers have shards too.
        """
        own = {place: [shard.inbox.position] for place, shard in self.shards.items()}
        if 0 < len(own) < self.config.kafka.shards:
            own[self.priors] = [self.summaries.position]
        return own | {
            place: source.offsets(place)
            for source in self.sources.values()
            if source.models
            for place in source.places
        }

    def committed(self) -> dict[TopicPartition, int]:
        """Return the offset of each partition as the last commit left it, if nothing has moved."""
        sources = ((source, place) for source in self.sources.values() for place in source.places)
        shards = {place: shard.inbox.published for place, shard in self.shards.items()}
        return shards | {place: source.committed(place) for source, place in sources}

    def receive(self, fetch: Fetch, now: int) -> None:
        if shard := self.shards.get(fetch.place):
            shard.receive(fetch)
            self._answer(shard)
        elif fetch.place == self.priors:
            self.summaries.read(fetch.records, {place.partition for place in self.shards})
            self.summaries.position = fetch.stop
        else:
            self.sources[fetch.place.topic].receive(fetch, now)

    def _answer(self, shard: Shard) -> None:
        """Have the models that are caught up say so, where another worker's backlog waits."""
        for name, fronts in shard.inbox.fronts.items():
            if fronts.callers:
                callers, fronts.callers = fronts.callers, set()
                source = self.sources.get(self.models[name].settings.topic)
                if source and callers - {place.partition for place in source.places}:
                    source.announce(self.models[name])

    def ahead(self, now: int) -> set[str]:
        """Return the models that should read no more until the other workers have come closer."""
        found, most = set(), min(self.commit_size, _MOST_LEAD)
        for source in self.sources.values() if self.shards else ():
            leads = {
                model.name: self._lead(source, model.name, now)
                for model in source.models
                if source.backlogs[model.name].told is not None
            }
            offsets = {
                name: [source.checkpoints[at][name].offset for at in source.places]
                for name in leads
            }
            # Models at the same offsets stop together, and the others may be waiting for one.
            awaited = [offsets[name] for name, lead in leads.items() if not lead]
            found |= {n for n, lead in leads.items() if lead > most and offsets[n] not in awaited}
        return found

    def _lead(self, source: Source, model: str, now: int) -> int:
        own = {place.partition for place in source.places}
        fronts = self.shards[min(self.shards)].inbox.fronts[model]
        return source.backlogs[model].lead(fronts.slowest_behind(own, source.partitions), now)

    def tick(self) -> None:
        """Do a second's share of the work that goes on in the background."""
        for name in self.models:
            for each in self.parts_of(name):
                each.learner.tick()
        # With no shard, a worker cannot hear that the others wait for it.
        for source in () if self.shards else self.sources.values():
            for model in source.models:
                source.announce(model)

    def parts_of(self, model: str) -> list[ModelShard]:
        """Return a model's part of each shard."""
        return [shard.models[model] for shard in self.shards.values()]

    def keys(self, model: str) -> int:
        return sum(each.table.count for each in self.parts_of(model))

    def pending(self, model: str) -> int:
        """Count a model's trials whose outcome is not known yet."""
        return sum(each.model.family.pending(each.table) for each in self.parts_of(model))

    def take_dropped(self, model: str) -> Counter[str]:
        """Return how many events a model's stages have dropped, by reason, and reset the counts."""
        stages = (stage for each in self.parts_of(model) for stage in each.stages)
        return sum((stage.take_dropped() for stage in stages), Counter())

    @property
    def busy(self) -> Side:
        """The sides that have anything to commit."""
        sources = any(source.moved for source in self.sources.values())
        shards = any(map(self._has_work, self.shards.values()))
        return Side(sources * Side.SOURCES.value | shards * Side.SHARDS.value)

    @property
    def has_chores(self) -> bool:
        return any(each.has_chores for name in self.models for each in self.parts_of(name))

    @property
    def source_room(self) -> float:
        """The bytes that the sources may still take before the next commit."""
        return min(self.commit_size, _MOST_LOAD) - sum(each.load for each in self.sources.values())

    @property
    def crowded(self) -> list[TopicPartition]:
        """The shards that should get no more blocks until they have applied some."""
        if sum(shard.inbox.size for shard in self.shards.values()) <= _MOST_INBOX:
            return []
        return [place for place, shard in self.shards.items() if shard.inbox]

    @property
    def full(self) -> bool:
        """Whether to commit before taking more."""
        return self._overflowed or self.source_room <= 0 or bool(self.crowded)

    def commit(self, side: Side = Side.BOTH, discarded: Container[str] = ()) -> Commit:
        """Do one transaction's work. Its writes may leave out the `discarded` topics."""
        blocks, chores = Room(self.commit_size), Room(min(self.commit_size, self.chore_size))
        # A commit of shards alone is a live one, in which all models wait for the slowest.
        cells = _TURN_CELLS if side is Side.SHARDS else math.inf
        writes, shards, loads = [], [], 0
        crowded = sum(shard.inbox.early for shard in self.shards.values()) > _MOST_EARLY
        for shard in filter(
            self._has_work, list(self.shards.values()) if Side.SHARDS in side else ()
        ):
            if blocks.short or chores.short:
                break
            used = blocks.used + chores.used
            taken = shard.take(blocks, cells > 0, self.now, crowded)
            writes += shard.learn(chores)
            shards.append(shard)
            served = blocks.used + chores.used > used or not (blocks.short or chores.short)
            if served and cells > 0:
                self.shards[shard.place] = self.shards.pop(shard.place)  # to the back of the queue
            cells -= taken
        writes += self._summarise(shards, chores)
        if Side.SHARDS in side:
            self._overflowed = blocks.short or chores.short
        offsets = {shard.place: shard.inbox.published for shard in shards}
        for source in self.sources.values() if Side.SOURCES in side else ():
            offsets.update({place: source.committed(place) for place in source.moved})
            loads += source.load
            writes += source.commit(discarded)
        size = max(blocks.used, chores.used, loads)
        return Commit(chain(writes, *(shard.commit(discarded) for shard in shards)), offsets, size)

    def _summarise(self, shards: list[Shard], room: Room) -> Iterator[Write]:
        """Yield the changes to these shards' summaries, once all of them have learned."""
        for name in self.models:
            upkeeps = list(filter(None, (shard.models[name].learner.upkeep for shard in shards)))
            for each in upkeeps:
                each.refit()
            if records := upkeep.send(upkeeps, room):
                yield Write(*self.priors, records)

    def _has_work(self, shard: Shard) -> bool:
        return shard.urgent if self.deferring else shard.busy
