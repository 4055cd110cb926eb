"""The learner is a model's last stage. It holds the keys that hash to its shard."""

import logging
from collections.abc import Iterator

import numpy as np

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.estimators.priors.hierarchy import BORROWED
from priorflow.stream.columns import Ints, Mask, bounds_of
from priorflow.stream.columns.index import ABSENT
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.engine import key_records
from priorflow.stream.engine.blocks import Block
from priorflow.stream.engine.room import Room
from priorflow.stream.engine.stage import Stage
from priorflow.stream.engine.upkeep import Upkeep
from priorflow.stream.events.times import SECOND
from priorflow.stream.models import Model, expiry
from priorflow.stream.models.events import SUCCESSES, TIME, EventBuffer, Events, Layout
from priorflow.stream.models.priors.pool import Pool
from priorflow.stream.models.table import Table

log = logging.getLogger(__name__)

_SLICE = 2048  # keys and cells rendered at once, so that the work stays in the processor's cache
_REPUBLISHED = 8 * _SLICE  # keys and cells in one commit
_WIDE = 64  # cells for each key, from which a model counts as wide
_FIRST_PIECE = 8  # events
_BACKFILL = 3600 * SECOND
_SWEEPS = 64  # searches for idle keys in each span of `expire_after`
# About what a commit writes for each of these, beside the text of a key and the rows of state.
_KEY_BYTES, _CELL_BYTES, _TOMBSTONE_BYTES = 400, 350, 100


class Learner(Stage):
    """A learner applies events to a model's table, and publishes the keys that changed.

    Its chores are to forget idle keys, to send its summary, and to publish keys again: all after a
    change of settings, and idle ones whose prior or fading has moved on.
    """

    def __init__(
        self, model: Model, shard: int, feeds: dict[str, Layout], pool: Pool | None = None
    ) -> None:
        super().__init__(model, shard, feeds)
        self.table, self.buffer = model.table(pool, shard), EventBuffer()
        self.upkeep = Upkeep(model, model.prior, self.table) if model.prior else None
        self._stale = np.zeros(0, np.int64)
        self._swept, self._reserved, self._behind = NEVER, 0.0, False

    @property
    def republishing(self) -> bool:
        return self.checkpoint.output_fingerprint != self.model.output_fingerprint

    @property
    def has_chores(self) -> bool:
        unsent = self.upkeep is not None and self.upkeep.unsent
        return unsent or self.republishing or bool(len(self._stale)) or self._sweep_due

    @property
    def records(self) -> int:
        return self.table.count

    @property
    def wide(self) -> bool:
        """Whether its keys take long enough to publish to hold other models up."""
        return self._width >= _WIDE

    @property
    def cells(self) -> int:
        """About how many cells belong to the keys that have events in the buffer."""
        return self._width * self.buffer.keys

    def restore(self, records: Records) -> None:
        """Load key records as they are read, since there may be millions."""
        key_records.load(self.model, self.table, records)
        if records.values.null.any() or self.table.has_cells:
            self.table.compact()

    def open(self, stored: dict[bytes, bytes]) -> None:
        self.table.totals = self.checkpoint.totals
        if self.republishing:
            self.republish()
        self.refit(always=True)

    def refit(self, always: bool = False) -> None:
        """Build its summary again, if that is due."""
        if self.upkeep:
            self.upkeep.refit(always)

    def tick(self) -> None:
        """Look after the summary, and queue some idle keys to be published again."""
        self.refit()
        if self.upkeep and not len(self._stale):
            self._stale = self.upkeep.stale()

    def republish(self) -> None:
        """Have the next commits publish every key."""
        self.checkpoint.output_fingerprint, self._stale = {}, self.table.live
        self.model.prepare(self.table, self._stale)
        self.model.unwatch(self.table, self._stale)

    def can_wait(self, block: Block) -> bool:
        """Tell whether a block is from a join, and has no success."""
        successes = block.columns.numbers.get(SUCCESSES.name)
        return bool(
            self.model.window and successes and not (successes.base or successes.data.strip(b"\0"))
        )

    def take(self, block: Block, events: Events, room: Room) -> Mask | None:
        """Cut the block between keys, since a key is published once however many events it has."""
        keys, codes = events.labels["key"]
        each, fits = self._key_bytes(events) + 2 * len(keys.data) / len(keys), None
        if room.used + len(keys) * each > room.size:
            new = np.cumsum(self.buffer.lacks(keys))
            if (count := room.fitting(int(new[-1]), each, block.columns.size)) < new[-1]:
                fits = (new <= count)[codes]
        if fits is None or fits.any():
            self._behind |= block.behind
            self.buffer.add(events if fits is None else events.take(fits).with_own_keys())
            reserved, self._reserved = self._reserved, max(self.buffer.keys * each, self._reserved)
            room.used += self._reserved - reserved
        return fits

    def learn(self, room: Room) -> list[tuple[int, Records]]:
        buffer, self.buffer, self._reserved = self.buffer, EventBuffer(), 0
        table, moved = self.table, self._time_moved
        if self.unordered and table.ordered:
            log.warning(
                "model %r could not wait for another worker, so shard %d raises no drift or "
                "threshold alerts for a part of its backlog", self.model.name, self.shard,
            )  # fmt: skip
        table.horizon, table.ordered, self.unordered = self.horizon, not self.unordered, False
        # Where alerts wait for the clock, a worker that keeps up raises them as their time comes.
        late, self._behind = self._behind or self.model.window, False
        long_ago = self.now - _BACKFILL - self.model.window
        table.backfill_before = long_ago if late else NEVER
        for events in self._pieces(buffer.events().by_time()) if buffer.size else ():
            self._apply(events)
        table.backfill_before = long_ago
        if moved:
            self.model.time_passes(table)
        table.backfill_before -= (self.model.expire_after or 0) // _SWEEPS
        if self._sweep_due:
            self.sweep(room)
        if self.republishing or len(self._stale):
            self._republish_some(room)
        return []

    def sweep(self, room: Room) -> None:
        """Forget the idle keys, or as many as there is room for."""
        if self.model.expire_after:
            idle = expiry.idle(self.table, self.model.expire_after, self.horizon)
            count = room.reserve(len(idle), _TOMBSTONE_BYTES)
            self.model.forget(self.table, idle[:count])
            self._note(count)
            if count == len(idle):
                self._swept = self.horizon
            if not len(self._stale):  # It holds slots, which compacting would change.
                self.table.compact()

    def commit(self) -> Iterator[tuple[Records | None, Records]]:
        forgotten, changed = self.table.take_changes()
        for keys in forgotten:
            tombstones = Records(self.model.message_keys(keys), Texts.nulls(len(keys)))
            yield tombstones, tombstones
        for slots in self.slices(changed):
            keys = self.model.message_keys(self.table.keys.texts.take(slots))
            posteriors = self.model.records(self.table, slots)
            yield Records(keys, posteriors), Records(keys, key_records.dump(self.table, slots))

    def slices(self, slots: Ints) -> list[Ints]:
        if not self.table.has_cells:
            return [slots[start : start + _SLICE] for start in range(0, len(slots), _SLICE)]
        numbers = bounds_of(self.table.cells.counts[slots] + 1 + self._borrowable)[:-1] // _SLICE
        return np.split(slots, np.flatnonzero(np.diff(numbers)) + 1) if len(slots) else []

    def _apply(self, events: Events) -> None:
        span, table = self.model.expire_after, self.table
        turns = expiry.lives(table, events, span, self.horizon) if span else [(None, events)]
        for expired, own in turns:
            if expired:
                slots = table.keys.find(expired)
                self.model.forget(table, slots[slots != ABSENT])
            self.model.apply(table, own)
            self._note(len(own))

    def _note(self, changes: int) -> None:
        if self.upkeep:
            self.upkeep.note(changes)

    def _pieces(self, events: Events) -> Iterator[Events]:
        """Yield the events whole, or in a replay with the refits that a worker would have had.

        To be predicted, no event may be dropped for a key's expiry later in the same piece.
        """
        if not (self.table.exact and self.upkeep):
            yield events
            return
        start, times, span = 0, events[TIME], self.model.expire_after
        arrivals = _arrivals(self.table, events)
        while start < len(events):
            stop = start + max(self.upkeep.changes // 4, _FIRST_PIECE)
            later = arrivals[np.searchsorted(arrivals, start) + self.table.count // 4 :]
            stop = min(stop, int(later[0]) + 1) if len(later) else stop
            if span and self.table.predictions:
                stop = min(stop, int(np.searchsorted(times, times[start] + span, side="right")))
            yield events.take(slice(start, stop)).with_own_keys()
            self.refit()
            start = stop

    @property
    def _width(self) -> int:
        if not self.model.cells:
            return 0
        mean = self.table.cells.index.size // max(self.table.keys.size, 1)
        return max(self.model.cells.listed.size, mean, min(self._borrowable, mean + BORROWED))

    @property
    def _borrowable(self) -> int:
        return self.model.prior.borrowable(self.table.pool) if self.model.prior else 0

    @property
    def _time_moved(self) -> bool:
        return self.model.settings.silence and self.horizon > self.table.horizon

    @property
    def _sweep_due(self) -> bool:
        span = self.model.expire_after
        return span is not None and self.horizon > self._swept + span // _SWEEPS

    def _key_bytes(self, events: Events | None = None) -> float:
        """Estimate what a commit writes for a key. New keys get their cells from these events."""
        table, cells, width = self.table, self.model.cells, float(self._width)
        if cells and events:
            keys = max(self.buffer.keys, len(events.labels["key"].texts))
            names, count = len(events.labels[cells.label].texts), self.buffer.size + len(events)
            borrowed = BORROWED * bool(self.model.prior and self.model.prior.borrows)
            width = max(width, min(names, count / keys + borrowed)) if keys > table.count else width
        cell_bytes = _CELL_BYTES + table.cells.state.mean_bytes
        return _KEY_BYTES + table.state.mean_bytes + width * cell_bytes

    def _republish_some(self, room: Room) -> None:
        most = min(len(self._stale), max(_REPUBLISHED // (self._width + 1), 1))
        slots, self._stale = np.split(self._stale, [room.reserve(most, self._key_bytes())])
        self.table.changed[slots[self.table.keys.owners[slots] >= 0]] = True
        if not len(self._stale):
            self.checkpoint.output_fingerprint = dict(self.model.output_fingerprint)


def _arrivals(table: Table, events: Events) -> Ints:
    """Return the rows at which keys that the table lacks first come."""
    keys, codes = events.labels["key"]
    firsts = np.full(len(keys), len(codes))
    np.minimum.at(firsts, codes, np.arange(len(codes)))
    return np.sort(np.extract(table.keys.find(keys) == ABSENT, firsts)).astype(np.int64)
