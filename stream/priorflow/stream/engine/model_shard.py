"""A model's part of a shard is a chain of stages."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import msgspec
import numpy as np

from priorflow.stream.columns import Mask
from priorflow.stream.columns.murmur import partition_of
from priorflow.stream.columns.texts import Records, Texts, concat
from priorflow.stream.engine import blocks
from priorflow.stream.engine.checkpoints import Feed, ModelCheckpoint
from priorflow.stream.engine.envelope import LostRecords, Unreadable, too_new
from priorflow.stream.engine.fingerprints import check_fingerprint, superseded
from priorflow.stream.engine.join.joiner import Joiner
from priorflow.stream.engine.learner import Learner
from priorflow.stream.engine.room import Room
from priorflow.stream.engine.stage import Stage
from priorflow.stream.errors import Failure
from priorflow.stream.events.labels import Labels
from priorflow.stream.models import Model, inputs
from priorflow.stream.models.events import TIME, EventBuffer, Events, Layout
from priorflow.stream.models.priors.pool import Pool

STAGES: tuple[type[Stage], ...] = (Joiner,)
"""These may come before a model's `Learner`, in this order."""


def hops(model: Model) -> int:
    """Count the trips that a model's events take through the shuffle."""
    return 1 + sum(stage.serves(model) for stage in STAGES)


class ModelShard:
    """A model shard hands each block to the stage that reads its feed, and keeps the checkpoint.

    It does for all stages what makes them exact: it checks each block's fingerprint and number,
    notes the watermarks, and counts the state records so that a restore notices lost ones.
    """

    def __init__(self, model: Model, shard: int, pool: Pool | None = None) -> None:
        self.model, self.checkpoint = model, ModelCheckpoint.fresh(model)
        self.stages: list[Stage] = []
        feeds = {topic: inputs.layout_of(read) for topic, read in model.inputs.items()}
        for stage in STAGES:
            if stage.serves(model):
                self.stages.append(stage(model, shard, feeds))
                feeds = {stage.OUTPUT: model.layout}
        self.learner = Learner(model, shard, feeds, pool)
        self.stages.append(self.learner)
        self.table = self.learner.table
        self._readers = {feed: stage for stage in self.stages for feed in stage.feeds}
        self._stored: dict[bytes, dict[bytes, bytes]] = defaultdict(dict)
        """The restored records by prefix. Those that `open` leaves here are to be deleted."""

    @property
    def has_chores(self) -> bool:
        return any(stage.has_chores for stage in self.stages)

    def restore(self, prefix: bytes, records: Records) -> None:
        """Take state records, whose keys have lost `prefix` and the model's name."""
        if prefix == Learner.PREFIX:
            self.learner.restore(records)
        else:
            keep_latest(self._stored[prefix], records)

    def open(self, checkpoint: ModelCheckpoint) -> None:
        """End the restore: check the state against its checkpoint and the model's settings."""
        model, keys, stored = self.model, self.table.count, checkpoint.state_fingerprint
        found = keys + sum(map(len, self._stored.values()))
        if checkpoint.records not in (None, found):
            count = checkpoint.records
            raise LostRecords(f"{found:,} of model {model.name!r} are left of {count:,}")
        unused = not found and not any(feed.watermarks for feed in checkpoint.feeds.values())
        changed = superseded(model, stored) or (unused and stored != model.state_fingerprint)
        corrected = changed and not keys
        if corrected:  # Only the numbering of blocks goes on.
            checkpoint.totals, checkpoint.parts = {}, {}
            checkpoint.feeds = {name: Feed(0, f.sequences) for name, f in checkpoint.feeds.items()}
        else:
            check_fingerprint(model, stored)
        for tag in checkpoint.parts.keys() - {stage.TAG for stage in self.stages}:
            raise too_new(f"the part {tag!r:.60}")
        self.checkpoint, checkpoint.state_fingerprint = checkpoint, model.state_fingerprint
        for stage in self.stages:
            stage.checkpoint = checkpoint
            stage.open({} if corrected else self._stored.pop(stage.PREFIX, {}))

    def can_wait(self, block: blocks.Block) -> bool:
        """Tell whether a block holds only the passing of time, or nothing urgent for its stage."""
        stage = self._readers.get(block.topic)
        return not block.columns.labels or (stage is not None and stage.can_wait(block))

    def receive(self, block: blocks.Block, room: Room) -> blocks.Block | None:
        """Take as much of a block as there is room for, and return the rest of it, if any."""
        stale = superseded(self.model, block.fingerprint)
        feed = self.checkpoint.feeds.setdefault(block.topic, Feed())
        self._check(block, feed.sequences)
        if block.columns.labels and not stale and (rest := self._take(block, room)):
            return rest  # The stamps stay with the rest, and count once all the events are in.
        for stamp in block.stamps:
            feed.sequences[stamp.partition] = stamp.sequence
            if not stale:
                feed.partitions = max(feed.partitions, block.partitions)
                feed.watermarks[stamp.partition] = stamp.watermark
        return None

    def check(self, waiting: Iterable[blocks.Block]) -> None:
        """Raise unless `receive` would accept these blocks, one after the other."""
        sequences = {name: dict(feed.sequences) for name, feed in self.checkpoint.feeds.items()}
        for block in waiting:
            self._check(block, had := sequences.setdefault(block.topic, {}))
            had.update((stamp.partition, stamp.sequence) for stamp in block.stamps)

    def merge(self, chosen: list[blocks.Block], until: int, room: Room) -> list[blocks.Block]:
        """Hand the learner the events of checked blocks up to a time, and return each one's rest.

        They go as one, so where the room runs out, a key has either all of them or none. A rest
        keeps its stamps for `receive`, even with no events left.
        """
        if room.used >= room.size:
            room.short = True
            return chosen
        decoded, buffer = [self._decode(block)[0] for block in chosen], EventBuffer()
        due = [events[TIME] <= until for events in decoded]
        for events, rows in zip(decoded, due, strict=True):
            buffer.add(events if rows.all() else events.take(rows).with_own_keys())
        sample = max(chosen, key=lambda block: (block.behind, block.columns.size))
        if (fits := self.learner.take(sample, buffer.events(), room)) is not None:
            for rows in due:
                count = np.count_nonzero(rows)
                rows[rows.copy()], fits = fits[:count], fits[count:]
        return list(map(_without, chosen, decoded, due, strict=True))

    def learn(self, room: Room) -> list[tuple[int, Records]]:
        """Have each stage apply what it took, and return the blocks that they send on."""
        return [sent for stage in self.stages for sent in stage.learn(room)]

    def commit(self) -> Iterator[tuple[Records | None, Records]]:
        """Yield the stages' posteriors and state records, and bring the checkpoint up to date."""
        while self._stored:
            prefix, left = self._stored.popitem()
            if left:
                keys = concat(prefix + self.model.prefix, Texts.of(list(left)), b"]")
                yield None, Records(keys, Texts.nulls(len(keys)))
        for stage in self.stages:
            yield from stage.commit()
        self.checkpoint.records = sum(stage.records for stage in self.stages)

    def _check(self, block: blocks.Block, sequences: Mapping[int, int]) -> None:
        stale = superseded(self.model, block.fingerprint)
        if not stale and block.fingerprint != self.checkpoint.state_fingerprint:
            check_fingerprint(self.model, block.fingerprint)
        for stamp in block.stamps:
            expected = sequences.get(stamp.partition, 0) + 1
            if stamp.sequence != expected:
                raise Failure(
                    f"model {block.model!r} got block {stamp.sequence} of {block.topic}"
                    f"[{stamp.partition}] where {expected} was due, so one of the service's topics "
                    "has lost records.\nRelearn it with `priorflow state reset`."
                )

    def _take(self, block: blocks.Block, room: Room) -> blocks.Block | None:
        if room.used >= room.size:
            room.short = True
            return block
        events, stage = self._decode(block)
        fits = stage.take(block, events, room)
        return None if fits is None or fits.all() else _without(block, events, fits)

    def _decode(self, block: blocks.Block) -> tuple[Events, Stage]:
        """Return a block's events, and the stage that reads them."""
        events, stage = blocks.decode(block.columns), self._readers.get(block.topic)
        # A file may have no times, but a window cannot do without.
        layout = events.layout | (Layout() if self.model.window else Layout.of(TIME))
        if stage is None or layout != stage.feeds[block.topic]:
            raise Unreadable
        return events, stage


def _without(block: blocks.Block, events: Events, taken: Mask) -> blocks.Block:
    """Return the rest of a block, which is the block itself if nothing was taken."""
    if not taken.any():
        return block
    columns = blocks.Columns() if taken.all() else blocks.columns_of(events.take(~taken))
    return msgspec.structs.replace(block, columns=columns)


def keep_latest(stored: dict[bytes, bytes], records: Records) -> None:
    """Apply records to a dict as compaction would."""
    for key, value in zip(*records, strict=True):
        stored.pop(key, None)
        if value:
            stored[key] = value


def warm_up(model: Model) -> None:
    """Compile or load a model's kernels, which takes longer than a transaction may stay open."""
    labels = dict.fromkeys(model.layout.labels, Labels.each(Texts.of([b'"?"'])))
    learner = Learner(model, 0, {model.settings.topic: model.layout})
    learner.buffer.add(Events(labels, dict.fromkeys(model.layout.numbers, np.ones(1, np.int64))))
    learner.learn(Room())
    learner.refit(always=True)
    learner.tick()
    for _, state in learner.commit():
        partition_of(state.keys, 1)
