"""This prior source serves mixes."""

import numpy as np

from priorflow.estimators.priors import ladder
from priorflow.estimators.priors.hierarchy import ALPHA, HITS
from priorflow.stream.columns import Array, Floats, Ints, bounds_of
from priorflow.stream.columns.index import ABSENT
from priorflow.stream.columns.texts import Texts, chain, concat
from priorflow.stream.config.models import CategoricalSettings
from priorflow.stream.events.labels import renumber
from priorflow.stream.models.cells import CellSet, index_of
from priorflow.stream.models.families.mixes import CATEGORY, CATEGORY_COUNT, EVIDENCE, MIX_COUNT
from priorflow.stream.models.parts import Part
from priorflow.stream.models.priors import source
from priorflow.stream.models.priors.evidence import of_mixes
from priorflow.stream.models.priors.pool import Pool
from priorflow.stream.models.priors.source import LADDER, LADDER_FIELDS, PriorSource
from priorflow.stream.models.priors.trees import Grown, Leaves
from priorflow.stream.models.table import Table
from priorflow.stream.models.update import Update
from priorflow.stream.records import fields
from priorflow.stream.records.schema import Sheet

CATEGORY_LADDER = Part("category-ladder", LADDER_FIELDS)


class MixPrior(PriorSource):
    """A key has the Dirichlet prior of the settings, or else one from its parents and the model.

    A key's leaves are its own categories, then those that only other keys have had, and last
    `unseen`. A closed list has only the first.
    """

    def __init__(self, settings: CategoricalSettings, cells: CellSet, shards: int) -> None:
        closed = settings.categories and len(settings.categories)
        super().__init__(settings, shards, closed or None, False, settings.pooled)
        self._cells, self._open, self._named = cells, not closed, index_of(list(settings.alphas))
        # ABSENT is −1, so a category that is not named finds the last one.
        self._alphas = np.array([*settings.alphas.values(), settings.concentration or 1.0])
        self.rules = self.rules._replace(room=cells.most)
        self.borrows = self._open and self.rules.pooled
        self.parts = [CATEGORY_LADDER] * self.auto
        self.restarts = self.auto and bool(settings.drift and settings.drift.reset)

    def leaves(self, table: Table, slots: Ints) -> Leaves:
        return self._stored(table, slots, *self._cells.of(table, slots))[0]

    def published(self, table: Table, slots: Ints) -> Leaves:
        return self._widened(self.leaves(table, slots), table.pool)[0]

    def recalled(self, sheet: Sheet, times: Ints, pool: Pool) -> Leaves:
        cells = sheet.leaves
        others = sheet[fields.UNSEEN].source if self._open else ()
        found = [*(cells.source or ()), *others]
        owners = np.repeat(np.arange(len(times)), np.diff(cells.bounds))
        owners = np.append(owners, np.arange(len(others)))
        given = np.array([(each.alpha, each.prior, each.ml) for each in found], np.float64)
        hits = of_mixes(given.reshape(-1, 3), owners, len(times))
        counts = np.array([each.n for each in found], np.int64)
        own = (hits > 0) | (counts > 0)
        own[: len(cells.names)] |= self._cells.listed.find(cells.names) != ABSENT
        own[len(cells.names) :] = True
        evidence = np.column_stack([hits, 0 * hits])
        rows = self._ladders(times[owners], evidence, evidence, None)
        labels = chain([cells.names, Texts.nulls(len(times) * self._open)])
        order = np.flatnonzero(own)[np.argsort(owners[own], kind="stable")]
        leaves = self._leaves(sheet.names, times, owners[order], rows[order], labels.take(order))
        return self._widened(leaves._replace(counts=counts[order]), pool)[0]

    def fill(self, sheet: Sheet, leaves: Leaves, estimates: Floats) -> None:
        assert leaves.labels is not None
        unseen = leaves.labels.null
        shown = ~unseen & (estimates[:, ALPHA] > 0)
        cells = Sheet(leaves.labels.take(shown), bounds_of(shown)[leaves.bounds])
        sheet.cells = sheet[fields.CATEGORIES] = cells
        if self._open:
            sheet[fields.UNSEEN] = Sheet(sheet.names)
        for part, rows in [(cells, shown), (sheet.get(fields.UNSEEN), unseen)][: 1 + self._open]:
            assert part is not None
            part[fields.N], part[EVIDENCE] = leaves.counts[rows], estimates[rows, HITS]
            part[fields.SHARE_PRIOR] = estimates[rows, ALPHA]

    def observe(self, update: Update) -> None:
        table = update.table
        slots, keys = renumber(update.slots, table.keys.size)
        cells, bounds = self._cells.of(table, slots)
        leaves, places = self._stored(table, slots, cells, bounds)
        if table.predictions is not None:
            self._admit(table.pool, leaves)
            leaves, moved = self._widened(leaves, table.pool)
            places = moved[places]
        # Renumbering the cells before the events' own gives each event's place among the cells.
        at = renumber(np.concatenate([cells, update.leaves]) + 1, table.cells.index.size + 1)[1]
        at = np.where(update.leaves == ABSENT, len(cells) + keys, at[len(cells) :])
        if not (listed := at < len(places)).all():  # It was read under an earlier list.
            update, keys, at = update.take(np.flatnonzero(listed)), keys[listed], at[listed]
        none = np.zeros(0, np.int64)
        rows = self._learn(update, leaves, (keys, places[at], none, none))
        if self.auto:
            source.keep(table.leaves[CATEGORY_LADDER], cells, rows[places[: len(cells)]])
            source.keep(
                table.state[LADDER], slots[: len(slots) * self._open], rows[places[len(cells) :]]
            )

    def restart(self, changes: Update) -> None:
        table, slots = changes.table, changes.slots
        table.state.put(slots, {LADDER: LADDER.blank})
        table.leaves.put(table.cells.of(slots)[0], {CATEGORY_LADDER: CATEGORY_LADDER.blank})

    def _grow(self, pool: Pool, leaves: Leaves, *shard: int) -> Grown:
        if shard:
            self._admit(pool, leaves)
        return super()._grow(pool, leaves, *shard)

    def _admit(self, pool: Pool, leaves: Leaves) -> None:
        """Have the pool count these leaves' categories, as far as it has room."""
        assert leaves.labels is not None
        named = leaves.labels.take(~leaves.labels.null)
        counts = np.array([pool.categories.size])
        pool.categories.add(named, np.zeros(len(named), np.int64), counts, self._cells.most)

    def _stored(self, table: Table, slots: Ints, cells: Ints, bounds: Ints) -> tuple[Leaves, Ints]:
        """Return the keys' own leaves, and the leaf of each cell and then of each `unseen`."""
        others, state = slots[: len(slots) * self._open], table.leaves

        def both(of_cells: Array, of_keys: Array) -> Array:
            return np.concatenate([of_cells[cells], of_keys[others]])

        counts = both(state[CATEGORY_COUNT]["n"], table.state[MIX_COUNT]["n"])
        weights = both(state[CATEGORY_COUNT]["weighted"], table.state[MIX_COUNT]["weighted"])
        hits = both(state[CATEGORY]["evidence"], table.rows["unseen"])
        lasting = weights if self._settings.weight else counts
        rows = self._ladders(
            both(state[CATEGORY]["time"], table.rows["time"]), np.column_stack([lasting, 0 * hits]),
            np.column_stack([hits, 0 * hits]),
            both(state[CATEGORY_LADDER], table.state[LADDER]) if self.auto else None,
        )  # fmt: skip
        owners = np.append(
            np.repeat(np.arange(len(slots)), np.diff(bounds)), np.arange(len(others))
        )
        order = np.argsort(owners, kind="stable")
        names = table.cells.index.texts
        starts, ends = (
            np.append(side[cells], 0 * others + end)
            for side, end in ((names.starts, 0), (names.ends, -1))
        )
        labels = Texts(names.data, starts[order], ends[order])
        keys, times = table.keys.texts.take(slots), table.rows["time"][slots]
        leaves = self._leaves(keys, times, owners[order], rows[order], labels)
        known = (counts > 0)[order] | (hits > 0)[order] | labels.null
        if self._cells.listed.size:
            known |= self._cells.listed.find(labels) != ABSENT
        return leaves._replace(known=known, counts=counts[order]), _inverse(order)

    def _leaves(
        self, keys: Texts, times: Ints, owners: Ints, rows: Floats, labels: Texts
    ) -> Leaves:
        alphas = self._alphas[self._named.find(labels) if self._named.size else 0 * owners]
        bounds, flat = (
            np.searchsorted(owners, np.arange(len(keys) + 1)),
            np.column_stack([0 * alphas, alphas]),
        )
        return Leaves(keys, times, bounds, rows, flat, labels, np.ones(len(rows), np.bool_))

    def _widened(self, leaves: Leaves, pool: Pool) -> tuple[Leaves, Ints]:
        """Add the pool's categories that a key lacks. Return the old leaves' places too."""
        count, size, labels = len(leaves.keys), self.borrowable(pool), leaves.labels
        assert labels is not None and leaves.known is not None
        complete = size < self._cells.most and len(labels) == count * (size + 1)
        if complete or not size:
            return leaves, np.arange(len(labels))
        lacking = np.ones((count, size + 1), np.bool_)
        lacking[leaves.owners, pool.categories.find(labels)] = lacking[:, ABSENT] = False
        keys, extra = np.nonzero(lacking)
        owners = np.append(leaves.owners, keys)
        order = np.argsort(2 * owners + np.append(labels.null, 0 * keys), kind="stable")
        rows = np.vstack([leaves.rows, ladder.blank(len(keys), leaves.rows.shape[1] // 2)])
        own = concat(labels)  # `chain` would copy the names of all the shard's cells.
        names = chain(
            [Texts(own.data, own.starts, own.ends - labels.null), pool.categories.texts.take(extra)]
        )
        wider = self._leaves(
            leaves.keys, leaves.times, owners[order], rows[order], names.take(order)
        )
        known, counts = np.append(leaves.known, keys < 0), np.append(leaves.counts, 0 * keys)
        return wider._replace(known=known[order], counts=counts[order]), _inverse(order)[
            : len(labels)
        ]


def _inverse(order: Ints) -> Ints:
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places
