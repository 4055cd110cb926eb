"""Upkeep decides when a shard's summary is built again, and which idle keys are out of date."""

from collections.abc import Sequence

import numpy as np

from priorflow.estimators.priors import selection
from priorflow.stream.columns import Ints
from priorflow.stream.columns.texts import Records
from priorflow.stream.engine import summaries
from priorflow.stream.engine.room import Room
from priorflow.stream.models import Model
from priorflow.stream.models.priors.source import PriorSource
from priorflow.stream.models.table import Table

_SMALL = 128  # keys and cells, up to which a refit costs next to nothing
_LONGEST = 1_000_000  # events in each shard between two fits
_UNFED = 2000  # events between two refits of a summary that nothing else fills
_SCANNED, _REFRESHED = 2048, 256  # keys and cells looked at in a tick, and keys published again
_ROUNDS = 4
_ROW_BYTES = 100  # about what a row's record takes beside its floats


class Upkeep:
    """Keeps one shard's summary of one model fresh, and its idle keys' records.

    A refit passes over all the keys, so it waits until the model has had a quarter more events or
    keys. Its cost for each event then stays bounded. `stale` goes round the keys a slice at a time.
    """

    def __init__(self, model: Model, prior: PriorSource, table: Table) -> None:
        self.model, self._prior, self.table = model, prior, table
        self.changes = 0
        """How many events the keys have taken, and how many keys were removed."""
        self.unsent = False
        """Whether the summary has changed since it was last sent in full."""
        self._fitted = self._built = self._keys = 0
        self._cursor, self._version = 0, -1

    def note(self, changes: int) -> None:
        self.changes += changes
        self.unsent |= changes > 0

    def refit(self, always: bool = False) -> None:
        table = self.table
        work = int(table.pool.standing.scores[selection.EVENTS]) + self.changes
        size = table.count + table.cells.index.size
        wait = min(self._fitted / (64 if size <= _SMALL else 4), _LONGEST * self.model.shards)
        fits = work - self._fitted > max(wait, size // 16) or table.count > 1.25 * self._keys
        wait = min(self._built / 64, _UNFED) + size // 4
        builds = not self._prior.feeds and self.changes - self._built > wait
        # A shard with no keys has nothing to say, once it has taken back what it said.
        speaks = (
            table.count or self.changes > self._built or (always and table.pool.heard[table.shard])
        )
        if speaks and (always or (self._prior.moves and (fits or builds))):
            for _ in range(_ROUNDS):  # The strength sets the keys' weights, and they the strength.
                before = table.pool.standing.choice.strengths[-1, 0]
                self._prior.refit(table, fits or always)
                if 0.5 < table.pool.standing.choice.strengths[-1, 0] / before < 2:
                    break
            self._built, self.unsent = self.changes, True
            if fits or always:
                self._fitted, self._keys = work, table.count

    def stale(self) -> Ints:
        """Return some idle keys whose records are out of date. Each call looks further on."""
        table, pool = self.table, self.table.pool
        if self._cursor >= table.keys.size and self._version != pool.version:
            self._cursor, self._version = 0, pool.version
        cells = max(table.cells.index.size // (table.keys.size + 1), self._prior.borrowable(pool))
        count = max(_SCANNED // (1 + cells), 1)
        slots = np.arange(self._cursor, min(self._cursor + count, table.keys.size))
        self._cursor, slots = self._cursor + len(slots), slots[table.keys.owners[slots] >= 0]
        if not (len(slots) and self._prior.moves):
            return slots[:0]
        slots = slots[self._prior.stale(table, slots)]
        if len(slots) > _REFRESHED:
            self._cursor = int(slots[_REFRESHED])
        return np.asarray(slots[:_REFRESHED])


def send(upkeeps: Sequence[Upkeep], room: Room) -> Records | None:
    """Return what has changed in some shards' summaries of one model, as far as there is room."""
    if not (senders := [each for each in upkeeps if each.unsent]):
        return None
    model, pool = senders[0].model, senders[0].table.pool
    waiting, quotas = pool.waiting(), np.zeros(model.shards, np.int64)
    for each in senders:
        count = int(waiting[each.table.shard])
        quotas[each.table.shard] = sent = room.reserve(count, _ROW_BYTES + 8 * pool.width)
        each.unsent = sent < count
    return summaries.changes(model, pool, np.array([each.table.shard for each in senders]), quotas)
