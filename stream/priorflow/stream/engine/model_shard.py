"""One model's part of a shard."""

from collections.abc import Iterator

import msgspec
import numpy as np

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns import Ints, bounds_of
from priorflow.stream.columns.murmur import partition_of
from priorflow.stream.columns.texts import Records, Texts, concat
from priorflow.stream.engine import blocks, key_records
from priorflow.stream.engine.checkpoints import JOINED, Feed, ModelCheckpoint
from priorflow.stream.engine.envelope import LostRecords, Unreadable
from priorflow.stream.engine.join.joiner import WINDOWS, Joiner, fresh_checkpoint
from priorflow.stream.engine.meaning import check_meaning, superseded
from priorflow.stream.engine.room import Room
from priorflow.stream.errors import Failure
from priorflow.stream.events.labels import Labels
from priorflow.stream.models import Model, expiry
from priorflow.stream.models.events import EventBuffer, Events

_SLICE = 2048  # keys and cells rendered at once, so that the work stays in the processor's cache
_REPUBLISHED = 8 * _SLICE  # keys and cells in one commit
_WIDE = 64  # cells for each key, from which a model counts as wide
_SWEEPS = 64  # searches for idle keys in each span of `expire_after`
# About what a commit writes for each of these, beside the text of a key and the rows of state.
_KEY_BYTES, _CELL_BYTES, _TOMBSTONE_BYTES, _JOINING_BYTES = 400, 350, 100, 80


class ModelShard:
    """Holds one model's keys in one shard, and the windows of its join.

    A commit goes through `receive` for each block that it has room for, then `learn`, and then
    `commit`. Chores that no block asks for (closing windows, forgetting idle keys, and publishing
    all keys again) take their room in `learn`, and go on in the next commit where it runs out.
    """

    def __init__(self, model: Model, shard: int) -> None:
        join = model.settings.join
        self.joiner = Joiner(model, join, shard) if join else None
        self.model, self.table, self.buffer = model, model.table(), EventBuffer()
        self.intake = ModelCheckpoint(model.meaning, model.look)
        self._windows: dict[bytes, bytes] = {}
        """The restored records of a join's windows. Those that `open` leaves are to be deleted."""
        self._stale = np.zeros(0, np.int64)
        self._swept, self._reserved = NEVER, 0.0

    @property
    def republishing(self) -> bool:
        return self.intake.look != self.model.look

    @property
    def has_chores(self) -> bool:
        closing = self.joiner is not None and self.joiner.behind(self.intake)
        return closing or self.republishing or self._sweep_due

    @property
    def wide(self) -> bool:
        """Whether its keys take long enough to publish to hold other models up."""
        return self._width >= _WIDE

    @property
    def cells(self) -> int:
        """About how many cells belong to the keys that have events in the buffer."""
        return self._width * self.buffer.keys

    @property
    def horizon(self) -> int:
        """The event time before which all of the model's evidence has reached this shard."""
        return self.intake.horizon([JOINED if self.joiner else self.model.settings.topic])

    def restore(self, records: Records) -> None:
        key_records.load(self.table, records)
        if records.values.null.any() or self.table.cells:
            self.table.compact()

    def restore_windows(self, records: Records) -> None:
        for key, value in zip(*records, strict=True):
            self._windows.pop(key, None)
            if value:
                self._windows[key] = value

    def open(self, intake: ModelCheckpoint) -> None:
        """End the restore: check the state against its checkpoint and the model's settings."""
        model, found = self.model, self.table.count + len(self._windows)
        if intake.records not in (None, found):
            raise LostRecords(f"{found:,} of model {model.name!r} are left of {intake.records:,}")
        unused = not self._windows and not any(f.watermarks for f in intake.feeds.values())
        corrected = superseded(model, intake.meaning) or (
            unused and intake.meaning != model.meaning
        )
        if corrected := corrected and not self.table.count:
            _begin_again(intake, model)
        check_meaning(model, intake.meaning)
        self.intake, self.table.totals = intake, intake.totals
        if self.joiner:
            self.joiner.open(intake, {} if corrected else self._windows)
        if self.republishing:
            self.republish()

    def republish(self) -> None:
        """Have the next commits publish every key."""
        self.intake.look, self._stale = {}, self.table.live
        self.model.prepare(self.table, self._stale)

    def can_wait(self, block: blocks.Block) -> bool:
        """Tell whether a block holds only the passing of time, or impressions with no reward."""
        join, successes = self.model.settings.join, block.columns.numbers.get("successes")
        if not block.columns.labels or (join and block.topic == self.model.settings.topic):
            return True
        return bool(
            block.topic == JOINED
            and successes
            and not (successes.base or successes.data.strip(b"\0"))
        )

    def receive(self, block: blocks.Block, room: Room) -> blocks.Block | None:
        """Take as much of a block as there is room for, and return the rest of it, if any."""
        stale = superseded(self.model, block.meaning)
        if not stale and block.meaning != self.intake.meaning:
            check_meaning(self.model, block.meaning)
        feed = self.intake.feeds.setdefault(block.topic, Feed())
        for stamp in block.stamps:
            expected = feed.sequences.get(stamp.partition, 0) + 1
            if stamp.sequence != expected:
                raise Failure(
                    f"model {block.model!r} got block {stamp.sequence} of {block.topic}"
                    f"[{stamp.partition}] where {expected} was due, so one of the service's topics "
                    "has lost records.\nRelearn it with `priorflow state reset`."
                )
        if block.columns.labels and not stale and (rest := self._take(block, room)):
            return rest  # The stamps stay with the rest, and count once all the events are in.
        for stamp in block.stamps:
            feed.sequences[stamp.partition] = stamp.sequence
            if not stale:
                feed.partitions = max(feed.partitions, block.partitions)
                feed.watermarks[stamp.partition] = stamp.watermark
        return None

    def learn(self, room: Room) -> list[tuple[int, Records]]:
        """Apply the buffered events in time order, do the chores, and return a join's blocks."""
        buffer, self.buffer, self._reserved = self.buffer, EventBuffer(), 0
        if buffer.size:
            events = buffer.events().by_time()
            if span := self.model.expire_after:
                events = expiry.restart(self.table, events, span, self.horizon)
            self.model.apply(self.table, events)
        sent = self.joiner.learn(self.intake, room) if self.joiner else []
        if self._sweep_due:
            self.sweep(room)
        if self.republishing:
            self._republish_some(room)
        return sent

    def sweep(self, room: Room) -> None:
        """Forget the idle keys, or as many as there is room for."""
        if self.model.expire_after:
            idle = expiry.idle(self.table, self.model.expire_after, self.horizon)
            count = room.reserve(len(idle), _TOMBSTONE_BYTES)
            self.table.forget(idle[:count])
            if count == len(idle):
                self._swept = self.horizon
            if not len(self._stale):  # It holds slots, which compacting would change.
                self.table.compact()

    def commit(self) -> Iterator[tuple[Records | None, Records]]:
        """Yield pairs of posteriors and state records, for the keys that changed or were forgotten.

        The records of a join's windows come last, with None for their posteriors.
        """
        forgotten, changed = self.table.take_changes()
        for keys in forgotten:
            tombstones = Records(self.model.message_keys(keys), Texts.nulls(len(keys)))
            yield tombstones, tombstones
        for slots in self.slices(changed):
            keys = self.model.message_keys(self.table.keys.texts.take(slots))
            posteriors = self.model.records(self.table, slots)
            yield Records(keys, posteriors), Records(keys, key_records.dump(self.table, slots))
        if self._windows:
            keys = concat(WINDOWS + self.model.prefix, Texts.of(list(self._windows)), b"]")
            self._windows = {}
            yield None, Records(keys, Texts.nulls(len(keys)))
        for parts in self.joiner.commit() if self.joiner else ():
            yield None, parts
        self.intake.records = self.table.count + (self.joiner.records if self.joiner else 0)

    def slices(self, slots: Ints) -> list[Ints]:
        cells = self.table.cells
        if cells is None:
            return [slots[start : start + _SLICE] for start in range(0, len(slots), _SLICE)]
        numbers = bounds_of(cells.counts[slots] + 1)[:-1] // _SLICE
        return np.split(slots, np.flatnonzero(np.diff(numbers)) + 1) if len(slots) else []

    @property
    def _width(self) -> int:
        cells, keys = self.table.cells, self.table.keys.size
        return max(self.model.width, cells.index.size // keys if cells and keys else 0)

    @property
    def _sweep_due(self) -> bool:
        span = self.model.expire_after
        return span is not None and self.horizon > self._swept + span // _SWEEPS

    def _take(self, block: blocks.Block, room: Room) -> blocks.Block | None:
        if room.used >= room.size:
            room.short = True
            return block
        events = blocks.decode(block.columns)
        # A file may have no times, but a join cannot do without.
        numbers = set(events.numbers) if self.joiner else {"time", *events.numbers}
        if (set(events.labels), numbers) != self.model.columns_from(block.topic):
            raise Unreadable
        keys, codes = events.labels["key"]
        # Cutting a block means storing its rest, so take at least the block's size in work.
        text, least = len(keys.data) / len(keys), block.columns.size
        if self.joiner and block.topic in self.joiner.buffers:
            count = room.reserve(len(events), _JOINING_BYTES + 2 * text, least)
            fits = None if count == len(events) else np.arange(len(events)) < count
            buffer = self.joiner.buffers[block.topic]
            self.joiner.arrived = max(self.joiner.arrived, block.arrived)
        else:
            # A key is published once however many events it has, so a block is cut between keys.
            buffer, each, fits = self.buffer, self._key_bytes(events) + 2 * text, None
            if room.used + len(keys) * each > room.size:
                new = np.cumsum(buffer.lacks(keys))
                count = room.fitting(int(new[-1]), each, least)
                fits = None if count == new[-1] else (new <= count)[codes]
        if fits is not None and not fits.any():
            return block
        buffer.add(events if fits is None else _part(events, np.flatnonzero(fits)))
        if buffer is self.buffer:
            reserved, self._reserved = self._reserved, max(buffer.keys * each, self._reserved)
            room.used += self._reserved - reserved
        if fits is None or fits.all():
            return None
        rest = blocks.columns_of(events.take(np.flatnonzero(~fits)))
        return msgspec.structs.replace(block, columns=rest)

    def _key_bytes(self, events: Events | None = None) -> float:
        """Estimate what a commit writes for a key. New keys get their cells from these events."""
        table, width = self.table, float(self._width)
        if table.cells is None:
            return _KEY_BYTES + table.rows.itemsize
        if (
            events
            and (keys := max(self.buffer.keys, len(events.labels["key"].texts))) > table.count
        ):
            names = max(len(events.labels[name].texts) for name in self.model.LABELS)
            width = max(width, min(names, (self.buffer.size + len(events)) / keys))
        return _KEY_BYTES + table.rows.itemsize + width * (_CELL_BYTES + table.cells.rows.itemsize)

    def _republish_some(self, room: Room) -> None:
        most = min(len(self._stale), max(_REPUBLISHED // (self._width + 1), 1))
        slots, self._stale = np.split(self._stale, [room.reserve(most, self._key_bytes())])
        self.table.changed[slots[self.table.keys.owners[slots] >= 0]] = True
        if not len(self._stale):
            self.intake.look = dict(self.model.look)


def _part(events: Events, chosen: Ints) -> Events:
    """Return some of the events, with no keys but their own."""
    part = events.take(chosen)
    used, codes = part.labels["key"].used()
    part.labels["key"] = Labels(part.labels["key"].texts.take(used), codes)
    return part


def _begin_again(intake: ModelCheckpoint, model: Model) -> None:
    """Start under corrected settings. Only the numbering of blocks and segments goes on."""
    intake.meaning, intake.totals = model.meaning, {}
    intake.feeds = {topic: Feed(0, feed.sequences) for topic, feed in intake.feeds.items()}
    if old := intake.join:
        intake.join = fresh_checkpoint(model)
        intake.join.sent, intake.join.segments = old.sent, old.segments


def warm_up(model: Model) -> None:
    """Compile or load a model's kernels, which takes longer than a transaction may stay open."""
    labels, numbers = model.columns
    events = Events(
        dict.fromkeys(labels, Labels.each(Texts.of([b'"?"']))),
        dict.fromkeys(numbers, np.ones(1, np.int64)),
    )
    learner = ModelShard(model, 0)
    learner.buffer.add(events)
    learner.learn(Room())
    for _, state in learner.commit():
        partition_of(state.keys, 1)
