"""This monitor tells when a key has fallen silent, and when it is heard again."""

from typing import Any

import numpy as np

from priorflow.estimators.monitors import silence
from priorflow.estimators.monitors.rows import Sparse
from priorflow.stream.columns import Ints
from priorflow.stream.config.models import ModelSettings
from priorflow.stream.events.times import SECOND
from priorflow.stream.models.component import Alert, Component, Notice
from priorflow.stream.models.events import TIME, TRIALS
from priorflow.stream.models.monitors.parts import GAPS, VOLUME
from priorflow.stream.models.table import Table
from priorflow.stream.models.update import Update
from priorflow.stream.records import render
from priorflow.stream.records.alerts import Details, OpenIncident, Resolved, Silence

_LATE, _HABIT, _PATIENCE = 30 * SECOND, 60 * SECOND, 15 * SECOND


class SilenceMonitor(Component):
    """Silence counts up to the horizon, less how late the model's events usually come.

    So a pipeline that always runs an hour behind raises nothing. Old events that come only once are
    no habit, and stop holding time back as soon as they end.
    """

    def __init__(self, settings: ModelSettings) -> None:
        self._active = settings.silence
        self.key_parts = (GAPS, VOLUME) if self._active else (GAPS,)

    def detect(self, update: Update) -> list[Alert]:
        table, times, trials = update.table, update.events[TIME], update.events[TRIALS]
        if not (self._active and len(times)):
            return []
        rows = np.flatnonzero(trials > 0) if len(trials) else np.arange(len(times))
        slots = update.slots[rows]
        heard, counts = np.unique(slots, return_counts=True)
        places = table.state.claim(GAPS, heard)
        table.state.claim(
            VOLUME, heard[table.state[GAPS]["events"][places] + counts >= silence.WATCHED]
        )
        self._note_lateness(table, int(times.max()))
        now, alerts = table.horizon - self._lateness(table), []
        ended = silence.observe(*_parts(table), slots, times[rows], table.horizon, now)
        for at, last, due, was_open in ended.tolist():
            if not was_open:
                alerts.append(Alert(int(rows[at]), Silence(**_common(last)), time=due))
            alerts.append(
                Alert(int(rows[at]), _resolved(last, "back"), time=max(due, times[rows[at]]))
            )
        return alerts

    def time_passes(self, table: Table) -> list[Notice]:
        lateness = self._lateness(table)
        table.backfill_before -= lateness
        slots = silence.sweep(*_parts(table), table.live, table.horizon - lateness)
        own = table.state[GAPS][table.state.places(GAPS, slots)][["last", "due"]].tolist()
        return [
            Notice(slot, due, Silence(**_common(last)))
            for slot, (last, due) in zip(slots, own, strict=True)
        ]

    def incidents(self, table: Table, slots: Ints) -> list[tuple[int, OpenIncident]]:
        return [
            (row, OpenIncident(type="silence", **_common(last)))
            for row, last in _open(table, slots)
        ]

    def unwatch(self, table: Table, slots: Ints, leaving: bool) -> list[tuple[int, Details]]:
        if self._active and not leaving:
            return []
        found = _open(table, slots)
        table.state.clear_rows(slots, [GAPS])
        return [(row, _resolved(last, "unwatched")) for row, last in found]

    def _lateness(self, table: Table) -> int:
        totals, heard = table.totals, table.totals.get("heard", table.horizon)
        if heard - totals.get("late_since", heard) < _HABIT and table.horizon - heard > _PATIENCE:
            return 0
        return int(
            min(totals.get("lateness", 0), max(table.horizon - table.pool.standing.as_of, 0))
        )

    def _note_lateness(self, table: Table, newest: int) -> None:
        totals, lateness = (
            table.totals,
            max(table.horizon - max(newest, table.pool.standing.as_of), 0),
        )
        if totals.get("lateness", 0) < _LATE:
            totals["late_since"] = float(table.horizon)
        totals["lateness"], totals["heard"] = float(lateness), float(table.horizon)


def _parts(table: Table) -> tuple[Sparse, Sparse]:
    return table.state.sparse(GAPS), table.state.sparse(VOLUME)


def _open(table: Table, slots: Ints) -> list[tuple[int, int]]:
    """Return the place in `slots` of each key that is silent, and the time of its last event."""
    gaps, places = table.state[GAPS], table.state.places(GAPS, slots)
    rows = np.flatnonzero(gaps["open"][places])
    return list(zip(rows.tolist(), gaps["last"][places[rows]].tolist(), strict=True))


def _common(last: int) -> dict[str, Any]:
    return {"incident": f"silence {last}", "since": render.moment(last)}


def _resolved(last: int, outcome: Any) -> Resolved:
    return Resolved(closes="silence", outcome=outcome, peak=None, **_common(last))
