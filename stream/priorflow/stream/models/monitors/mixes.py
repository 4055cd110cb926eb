"""These monitors are for mixes: a watch, and one for categories that come as a surprise."""

from typing import Any

import numpy as np

from priorflow.estimators.monitors import newcomers
from priorflow.estimators.monitors.terms import Outcomes
from priorflow.stream import limits
from priorflow.stream.columns import Array, Ints, bounds_of
from priorflow.stream.columns.texts import concat
from priorflow.stream.config.models import CategoricalSettings
from priorflow.stream.models.cells import CellSet
from priorflow.stream.models.component import Alert, Component
from priorflow.stream.models.events import WEIGHT
from priorflow.stream.models.monitors.parts import MET, SIGHTINGS, STREAM
from priorflow.stream.models.monitors.watch import NONE, Watch
from priorflow.stream.models.parts import State
from priorflow.stream.models.table import Table
from priorflow.stream.models.update import Update
from priorflow.stream.records import fields, render
from priorflow.stream.records.alerts import Details, MixDrift, Move, NewCategory
from priorflow.stream.records.schema import Sheet


class MixWatch(Watch):
    def __init__(self, settings: CategoricalSettings, cells: CellSet, shards: int) -> None:
        super().__init__(settings, shards)
        self.key_parts, self.parts, self._cells = self._watch_parts, self._stream_parts, cells

    def report(self, table: Table, slots: Ints, leaves: Ints, sheet: Sheet) -> None:
        cells, bounds = self._cells.of(table, slots)
        rows = np.repeat(np.arange(len(slots)), np.diff(bounds))
        latest = self._latest(table, slots[rows], cells)
        shares = np.minimum(latest[:, 2] / np.maximum(latest[:, 1], 1e-300), 1)
        shown = latest[:, 1] > 0
        if shown.any() and np.diff(bounds).max() > limits.ALERT_CATEGORIES:
            order = np.lexsort((-np.maximum(shares, latest[:, 3]), rows))
            shown[order[np.arange(len(order)) - bounds[rows] >= limits.ALERT_CATEGORIES]] = False
        counts, recent = np.bincount(rows[shown], minlength=len(slots)), Sheet(sheet.names)
        if shown.any():
            bounds, names = (
                bounds_of(counts[counts > 0]),
                table.cells.index.texts.take(cells[shown]),
            )
            recent[fields.RECENT_N] = latest[shown, 0][bounds[:-1]].astype(np.int64)
            for group, values in (
                (fields.RECENT_SHARES, shares),
                (fields.EXPECTED_SHARES, latest[:, 3]),
            ):
                members = concat(b",", names, render.fill(b":@", values[shown]))
                recent[group] = concat(b"{", members.merged(bounds).trim(1, 0), b"}")
        sheet[fields.RECENT_MIX] = counts > 0, recent

    def _state(self, table: Table) -> State:
        return table.state

    def _ids(self, table: Table, slots: Ints) -> tuple[Ints, Ints]:
        return slots, np.arange(len(slots))

    def _chains(self, table: Table) -> tuple[Ints, Ints, Ints]:
        return table.cells.chains

    def _outcomes(self, update: Update) -> tuple[Ints | slice, Outcomes]:
        outcomes = Outcomes(update.slots, update.leaves, NONE, NONE)
        if self._line_category:
            names = render.names([self._line_category]).take(np.zeros(len(update), np.int64))
            outcomes = outcomes._replace(lined=update.table.cells.index.find(names, update.slots))
        return slice(None), outcomes

    def _drift(self, table: Table, moves: Array, **common: Any) -> Details:
        order = np.argsort(-abs(moves["seen"] - moves["expected"]), kind="stable")
        largest = moves[order[: limits.ALERT_CATEGORIES]][["leaf", "expected", "seen"]].tolist()
        return MixDrift(
            categories={table.cells.name(cell): Move(*move) for cell, *move in largest}, **common
        )

    def _category(self, table: Table, stream: int) -> str:
        return table.cells.name(stream)

    def _leader(self, table: Table, id: int) -> int:
        cells = table.cells.of(np.array([id]))[0]
        return int(
            cells[table.leaves[STREAM]["leading"][table.leaves.places(STREAM, cells)].argmax()]
        )


class Newcomers(Component):
    key_parts, parts = (SIGHTINGS,), (MET,)

    def detect(self, update: Update) -> list[Alert]:
        table, cells = update.table, update.leaves
        state = table.state[SIGHTINGS], update.slots, table.leaves[MET], cells
        return [
            Alert(event, NewCategory(table.cells.name(cells[event])))
            for event in newcomers.find(*state, update.events[WEIGHT]).tolist()
            if cells[event] >= update.known_cells
        ]
