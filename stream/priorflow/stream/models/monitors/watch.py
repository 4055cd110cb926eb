"""A watch raises the incidents of drift and of a line, and reports a key's recent events."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.estimators.monitors import findings, incidents, overdispersion, watch
from priorflow.estimators.monitors.rows import Watches
from priorflow.stream.columns import Array, Floats, Ints
from priorflow.stream.config.alerts import DriftSettings
from priorflow.stream.config.models import ModelSettings
from priorflow.stream.models.component import Alert, Component, Notice
from priorflow.stream.models.events import TIME, WEIGHT
from priorflow.stream.models.monitors import budget
from priorflow.stream.models.monitors.parts import HITS, LINE, ROUND, SEASONS, STREAM, WATCH
from priorflow.stream.models.parts import Part, State
from priorflow.stream.models.table import Table
from priorflow.stream.models.update import Update
from priorflow.stream.records import render
from priorflow.stream.records.alerts import (
    Details,
    Direction,
    OpenIncident,
    Recovered,
    Resolved,
    Threshold,
)

NONE = np.zeros(0, np.int64)
_TOTALS = (*overdispersion.POOL_FIELDS, *budget.TRAFFIC)
_DIRECTIONS = {"up": 1, "down": -1, "both": 0}


class Watch(Component, ABC):
    """A watch is kept for each rate or arm, or for each mix with a stream for each category.

    `priorflow.estimators.monitors.watch` does the work, and this turns its findings into alerts.
    Even where it is switched off, it keeps the parts that hold incidents, so as to close those.
    """

    def __init__(self, settings: ModelSettings, shards: int) -> None:
        drift, line = (
            settings.drift or DriftSettings(),
            settings.alert.line if settings.alert else 0.0,
        )
        self._every, self._shards = drift.false_alarm_every, shards
        self._terms = watch.Terms(
            bool(settings.drift),
            float(drift.min_effect),
            _DIRECTIONS[drift.direction],
            line,
            shards,
        )
        self.active = bool(settings.drift or line)
        self.watch_parts: list[Part] = [WATCH, LINE, *[ROUND] * self.active]
        self.stream_parts: list[Part] = [HITS, STREAM, SEASONS] * self.active

    @abstractmethod
    def _state(self, table: Table) -> State:
        """Return the state that has the watches' own parts."""

    @abstractmethod
    def _ids(self, table: Table, slots: Ints) -> tuple[Ints, Ints]:
        """Return these keys' watches, and for each the place of its key in `slots`."""

    @abstractmethod
    def _outcomes(self, update: Update) -> tuple[Ints | slice, watch.Outcomes]:
        """Return the events that count, and their outcomes. Weights and times are left empty."""

    @abstractmethod
    def _drift(self, table: Table, moves: Array, **common: Any) -> Details:
        """Return the alert for an opening finding and those that follow it."""

    @abstractmethod
    def _arm(self, table: Table, id: int) -> dict[str, Any]:
        """Return the field that names a watch within its key, if it needs one."""

    def _category(self, table: Table, stream: int) -> dict[str, Any]:
        return {}

    def _leader(self, table: Table, id: int) -> int:
        return id

    def _lined(self) -> dict[str, Any]:
        return {}

    def _chains(self, table: Table) -> tuple[Ints, Ints, Ints]:
        return NONE, NONE, NONE

    def detect(self, update: Update) -> list[Alert]:
        table, events = update.table, update.events
        if not (self.active and table.ordered):
            return []
        rows, outcomes = self._outcomes(update)
        times, weights = (
            each[rows] if len(each) else each for each in (events[TIME], events[WEIGHT])
        )
        totals = np.array([table.totals.get(name, 0.0) for name in _TOTALS])
        pool, traffic = np.split(totals, [len(overdispersion.POOL_FIELDS)])
        count = len(outcomes.ids)
        lengths = budget.run_lengths(
            self._every, self._shards, traffic, outcomes.trials, times, count
        )
        outcomes = outcomes._replace(weights=weights, times=times, run_lengths=lengths)
        found = watch.detect(partial(self._watches, table, pool), outcomes, self._terms)
        table.totals.update(zip(_TOTALS, totals.tolist(), strict=True))
        starts = np.flatnonzero(found["what"] != findings.MOVED)
        return [
            Alert(
                int(event if isinstance(rows, slice) else rows[event]),
                self._details(table, int(outcomes.ids[event]), moves),
                bool(moves["change"][0]),
            )
            for event, moves in zip(
                found["event"][starts], np.split(found, starts[1:]), strict=False
            )
        ]

    def incidents(self, table: Table, slots: Ints) -> list[tuple[int, OpenIncident]]:
        return [(row, each) for row, _, each in self._open(table, slots)]

    def unwatch(self, table: Table, slots: Ints, leaving: bool) -> list[Notice]:
        state, notices = self._state(table), []
        for row, id, each in list(self._open(table, slots)):
            common: Any = {
                name: getattr(each, name) for name in ("incident", "since", "arm", "category")
            }
            time, ids = int(table.rows["time"][slots[row]]), np.array([id])
            peak = each.peak if isinstance(each.peak, float) else None
            if each.type == "drift" and (leaving or not self._terms.drift):
                ended: Details = Resolved(closes="drift", outcome="unwatched", peak=peak, **common)
                state[WATCH]["open"][state.places(WATCH, ids)] = False
            elif each.type == "threshold" and (leaving or self._line_changed(table, ids)):
                ended = Recovered(
                    line=each.line, outcome="unwatched", probability=None, peak=peak, **common
                )
                state.clear_rows(ids, [LINE])
            else:
                continue
            notices.append(Notice(slots[row], time, ended))
        return notices

    def _line_changed(self, table: Table, ids: Ints) -> bool:
        state = self._state(table)
        stored = state[LINE]["line"][state.places(LINE, ids)][0]
        return not self._terms.line or stored not in (0, self._terms.line)

    def _latest(self, table: Table, ids: Ints, streams: Ints) -> Floats:
        """Return what `watch.latest` gives for these streams."""
        if not (self.active and self._state(table).places(WATCH, ids).any()):
            return np.zeros((len(ids), 4))
        return watch.latest(self._watches(table, np.zeros(0), 0), ids, streams)

    def _watches(self, table: Table, pool: Floats, spare: int) -> Watches:
        own, leaves = self._state(table), table.leaves
        return Watches(
            own[ROUND], own.sparse(WATCH, spare), own.sparse(LINE, spare), leaves[HITS],
            leaves.sparse(STREAM, spare), leaves.sparse(SEASONS, spare), self._chains(table), pool,
        )  # fmt: skip

    def _details(self, table: Table, id: int, moves: Array) -> Details | None:
        _, leaf, what, number, since, _, seen, peak, wanted, _ = moves[0].tolist()
        if what == findings.SHIFTED or not wanted:
            return None
        if what in (findings.CROSSED, findings.RECOVERED):
            common = self._common(table, id, "threshold", number, since) | self._lined()
            line = self._terms.line
            if what == findings.CROSSED:
                return Threshold(
                    line=abs(line), direction=direction(line), probability=seen, **common
                )
            return Recovered(line=abs(line), probability=seen, peak=peak, **common)
        common = self._common(table, id, "drift", number, since)
        if what == findings.OPENED:
            return self._drift(table, moves, **common)
        common |= self._category(table, leaf)
        outcome: Any = "back" if what == findings.BACK else "new_level"
        return Resolved(closes="drift", outcome=outcome, peak=peak, **common)

    def _common(self, table: Table, id: int, type: str, number: int, since: int) -> dict[str, Any]:
        """Return the fields of an incident. Release 0.1.0 left those of a line no number or start."""
        arm = self._arm(table, id)
        return {
            "incident": f"{type} {number} {arm}",
            "since": render.moment(since if number else NEVER),
        } | arm

    def _open(self, table: Table, slots: Ints) -> Iterator[tuple[int, int, OpenIncident]]:
        """Yield each open incident, after its key's place in `slots` and its watch."""
        state, (ids, rows) = self._state(table), self._ids(table, slots)
        watches, places = state[WATCH], state.places(WATCH, ids)
        for at in np.flatnonzero(watches["open"][places] & watches["wanted"][places]).tolist():
            id, own = int(ids[at]), watches[places[at]]
            common = self._common(table, id, "drift", own["incident"], own["since"])
            if self.active:
                leader = self._leader(table, id)
                stream = table.leaves[STREAM][table.leaves.places(STREAM, np.array([leader]))[0]]
                common |= self._category(table, leader) | {"peak": incidents.peak(own, stream)}
            yield (
                rows[at],
                id,
                OpenIncident(type="drift", direction=direction(own["rising"]), **common),
            )
        lines, places = state[LINE], state.places(LINE, ids)
        for at in np.flatnonzero(lines["past_line"][places]).tolist():
            id, own = int(ids[at]), lines[places[at]]
            common = self._common(table, id, "threshold", own["incident"], own["since"])
            line, (s, f) = float(own["line"]) or self._terms.line, own["spell"].tolist()
            if s + f:
                common["peak"] = findings.peak(own, s / (s + f), line > 0)
            yield (
                rows[at],
                id,
                OpenIncident(
                    type="threshold",
                    line=abs(line),
                    direction=direction(line),
                    **common | self._lined(),
                ),
            )


def direction(sign: float) -> Direction:
    return "up" if sign > 0 else "down"
