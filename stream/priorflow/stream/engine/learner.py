"""One model's part of a shard."""

from collections.abc import Iterator

import numpy as np

from priorflow.estimators.keyed import NEVER
from priorflow.stream.columns import Ints, bounds_of
from priorflow.stream.columns.murmur import partition_of
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.engine import blocks, rows
from priorflow.stream.engine.checkpoints import JOINED, Feed, Intake, check_meaning
from priorflow.stream.engine.join.joiner import Joiner
from priorflow.stream.engine.seal import Unreadable
from priorflow.stream.errors import Failure
from priorflow.stream.events.labels import Labels
from priorflow.stream.models import Model, expiry
from priorflow.stream.models.events import Events, Pile

_SLICE = 2048  # keys and cells rendered at once, so that the work stays in the processor's cache
_REPUBLISHED = 8  # slices in one commit
_CELL_LOAD = 32  # as if bytes, which lets a commit have four million
_WIDE = 64  # cells for each key
_SWEEPS = 64  # in each `expire_after`


class Learner:
    def __init__(self, model: Model, shard: int) -> None:
        join = model.settings.join
        self.joiner = Joiner(model, join, shard) if join else None
        self.model, self.table, self.pile = model, model.table(), Pile()
        self.intake = Intake(model.meaning, model.look)
        self._stale: list[Ints] = []
        self._swept = NEVER

    @property
    def republishing(self) -> bool:
        return self.intake.look != self.model.look

    @property
    def load(self) -> int:
        piles = [self.pile, *(self.joiner.piles.values() if self.joiner else ())]
        # Every cell of a changed key is published, and all within one transaction's time.
        return sum(pile.load for pile in piles) + _CELL_LOAD * self.cells

    @property
    def wide(self) -> bool:
        """Whether its keys take long enough to publish to hold other models up."""
        return self._width >= _WIDE

    @property
    def cells(self) -> int:
        """About how many the keys in hand have."""
        return self._width * self.pile.keys

    @property
    def _width(self) -> int:
        cells, keys = self.table.cells, self.table.keys.size
        return max(self.model.width, cells.index.size // keys if cells and keys else 0)

    @property
    def horizon(self) -> int:
        return self.intake.horizon([JOINED if self.joiner else self.model.settings.topic])

    def restore(self, records: Records) -> None:
        rows.load(self.table, records)
        if records.values.null.any() or self.table.cells:
            self.table.compact()

    def open(self, intake: Intake) -> None:
        check_meaning(self.model, intake.meaning)
        self.intake, self.table.totals = intake, intake.totals
        if self.joiner:
            self.joiner.open(intake)
        if self.republishing:
            intake.look = {}
            self.model.prepare(self.table, self.table.live)
            self._stale = self.slices(self.table.live)

    def receive(self, block: blocks.Block) -> None:
        check_meaning(self.model, block.meaning)
        feed = self.intake.feeds.setdefault(block.topic, Feed())
        feed.partitions = max(feed.partitions, block.partitions)
        for stamp in block.stamps:
            expected = feed.sequences.get(stamp.partition, 0) + 1
            if stamp.sequence != expected:
                raise Failure(
                    f"model {block.model!r} got block {stamp.sequence} of {block.topic}"
                    f"[{stamp.partition}] where {expected} was due, so one of the service's topics "
                    "has lost records.\nRelearn it with `priorflow state reset`."
                )
            feed.sequences[stamp.partition] = stamp.sequence
            feed.watermarks[stamp.partition] = stamp.watermark
        if block.columns.labels:
            events = blocks.decode(block.columns)
            # A file may have no times, but a join cannot do without.
            numbers = set(events.numbers) if self.joiner else {"time", *events.numbers}
            if (set(events.labels), numbers) != self.model.columns_from(block.topic):
                raise Unreadable
            joining = self.joiner.piles if self.joiner else {}
            joining.get(block.topic, self.pile).add(events)

    def learn(self) -> list[tuple[int, Records]]:
        """Apply the blocks in hand, merged by time. Returns a join's blocks for each shard."""
        pile, self.pile = self.pile, Pile()
        span, horizon = self.model.expire_after, self.horizon
        if pile.size:
            events = pile.events().by_time()
            if span:
                events = expiry.restart(self.table, events, span, horizon)
            self.model.apply(self.table, events)
        if span and horizon > self._swept + span // _SWEEPS:
            self.sweep()
        return self.joiner.learn(self.intake.horizon(self.joiner.piles)) if self.joiner else []

    def sweep(self) -> None:
        if self.model.expire_after:
            self._swept = self.horizon
            expiry.sweep(self.table, self.model.expire_after, self._swept)
            if not self._stale:  # It holds slots, which compacting would change.
                self.table.compact()

    def commit(self) -> Iterator[tuple[Records, Records]]:
        """The posteriors and the state of each key that changed."""
        for slots in self._stale[:_REPUBLISHED]:
            self.table.changed[slots[self.table.keys.owners[slots] >= 0]] = True
        del self._stale[:_REPUBLISHED]
        if not self._stale:
            self.intake.look = self.model.look
        forgotten, changed = self.table.take_changes()
        for keys in forgotten:
            tombstones = Records(self.model.message_keys(keys), Texts.nulls(len(keys)))
            yield tombstones, tombstones
        for slots in self.slices(changed):
            keys = self.model.message_keys(self.table.keys.texts.take(slots))
            posteriors = self.model.records(self.table, slots)
            yield Records(keys, posteriors), Records(keys, rows.dump(self.table, slots))

    def slices(self, slots: Ints) -> list[Ints]:
        cells = self.table.cells
        if cells is None:
            return [slots[start : start + _SLICE] for start in range(0, len(slots), _SLICE)]
        numbers = bounds_of(cells.counts[slots] + 1)[:-1] // _SLICE
        return np.split(slots, np.flatnonzero(np.diff(numbers)) + 1) if len(slots) else []


def rehearse(model: Model) -> None:
    """Compile or load a model's kernels, which takes longer than a transaction may stay open."""
    labels, numbers = model.columns
    events = Events(
        dict.fromkeys(labels, Labels.each(Texts.of([b'"?"']))),
        dict.fromkeys(numbers, np.ones(1, np.int64)),
    )
    learner = Learner(model, 0)
    learner.pile.add(events)
    learner.learn()
    for posteriors, _ in learner.commit():
        partition_of(posteriors.keys, 1)
