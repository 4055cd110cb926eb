"""A watch raises the incidents of drift and of a line, and reports a key's recent events."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from msgspec import UNSET, UnsetType

from priorflow.estimators.monitors import findings, incidents, overdispersion, watch
from priorflow.estimators.monitors.rows import Watches
from priorflow.estimators.monitors.terms import Outcomes, Terms
from priorflow.stream.columns import Array, Floats, Ints, Mask
from priorflow.stream.config.alerts import DriftSettings
from priorflow.stream.config.models import ModelSettings
from priorflow.stream.models.component import Alert, Component
from priorflow.stream.models.events import TIME, WEIGHT
from priorflow.stream.models.monitors import budget
from priorflow.stream.models.monitors.parts import HITS, LINE, ROUND, SEASONS, STREAM, WATCH
from priorflow.stream.models.parts import State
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
        drift, alert = settings.drift or DriftSettings(), settings.alert
        self._every, self._line_category = (
            drift.false_alarm_every,
            alert.category if alert else None,
        )
        self._terms = Terms(
            bool(settings.drift), float(drift.min_effect), _DIRECTIONS[drift.direction],
            alert.line if alert else 0.0, zlib.crc32((self._line_category or "").encode()), shards,
        )  # fmt: skip
        self._active = bool(settings.drift or self._terms.line)
        self._watch_parts = [WATCH, LINE, *[ROUND] * self._active]
        self._stream_parts = [HITS, STREAM, SEASONS] * self._active

    @abstractmethod
    def _state(self, table: Table) -> State:
        """Return the state that has the watches' own parts."""

    @abstractmethod
    def _ids(self, table: Table, slots: Ints) -> tuple[Ints, Ints]:
        """Return these keys' watches, and for each the place of its key in `slots`."""

    @abstractmethod
    def _outcomes(self, update: Update) -> tuple[Ints | slice, Outcomes]:
        """Return the events that count, and their outcomes. Weights and times are left empty."""

    @abstractmethod
    def _drift(self, table: Table, moves: Array, **common: Any) -> Details:
        """Return the alert for an opening finding and those that follow it."""

    def _arm(self, table: Table, id: int) -> str | UnsetType:
        """Return the name of a watch within its key, if it needs one."""
        return UNSET

    def _category(self, table: Table, stream: int) -> str | UnsetType:
        """Return the name of a stream within its watch, if it needs one."""
        return UNSET

    def _leader(self, table: Table, id: int) -> int:
        return id

    def _chains(self, table: Table) -> tuple[Ints, Ints, Ints]:
        return NONE, NONE, NONE

    def detect(self, update: Update) -> list[Alert]:
        if not (self._active and update.table.ordered):
            return []
        table, (rows, outcomes) = update.table, self._outcomes(update)
        times, weights = (_of(rows, update.events[column]) for column in (TIME, WEIGHT))
        totals = np.array([table.totals.get(name, 0.0) for name in _TOTALS])
        pool, traffic = np.split(totals, [len(overdispersion.POOL_FIELDS)])
        outcomes = outcomes._replace(weights=weights, times=times)
        lengths = budget.run_lengths(self._every, self._terms.sharers, traffic, outcomes)
        state = partial(self._watches, table, pool)
        found = watch.detect(state, outcomes._replace(run_lengths=lengths), self._terms)
        table.totals.update(zip(_TOTALS, totals.tolist(), strict=True))
        alerts = []
        for moves in np.split(found, np.flatnonzero(found["what"] != findings.MOVED))[1:]:
            at, time, change = moves[["event", "time", "change"]][0].tolist()
            details = self._details(table, int(outcomes.ids[at]), moves)
            event = at if isinstance(rows, slice) else int(rows[at])
            time = max(time, update.events.time_of(event))  # A late event does not date an alert.
            alerts.append(Alert(event, details, change and self._terms.drift, time))
        return alerts

    def incidents(self, table: Table, slots: Ints) -> list[tuple[int, OpenIncident]]:
        ids, rows = self._ids(table, slots)
        found = chain(self._open_drifts(table, ids), self._open_lines(table, ids))
        return [(rows[at], incident) for at, incident in found]

    def unwatch(self, table: Table, slots: Ints, leaving: bool) -> list[tuple[int, Details]]:
        state, (ids, rows) = self._state(table), self._ids(table, slots)
        drifts = np.flatnonzero(self._outdated(state, ids) | leaving)
        lines = np.flatnonzero(self._redrawn(state, ids) | leaving)
        ended: list[tuple[int, Details]] = [
            (rows[drifts[at]], Resolved(closes="drift", **_unwatched(each)))
            for at, each in self._open_drifts(table, ids[drifts])
        ]
        ended += [
            (rows[lines[at]], Recovered(line=each.line, probability=None, **_unwatched(each)))
            for at, each in self._open_lines(table, ids[lines])
        ]
        void = state.places(WATCH, ids[drifts])
        void = void[state[WATCH]["open"][void] != 0]
        state[WATCH]["void"][void], state[WATCH]["wanted"][void] = True, False
        state.clear_rows(ids[lines], [LINE])
        if not self._active:
            state.clear_rows(ids, [WATCH])
        return ended

    def _outdated(self, state: State, ids: Ints) -> Mask:
        """Mark the watches whose incident is wanted now and was not, or the other way round."""
        own = state[WATCH][["rising", "wanted"]][state.places(WATCH, ids)]
        wanted = self._terms.direction * (own["rising"] - 0.5) >= 0
        return np.asarray((wanted & self._terms.drift) != own["wanted"])

    def _redrawn(self, state: State, ids: Ints) -> Mask:
        """Mark the watches whose line is gone or another. Release 0.1.0 did not store its line."""
        own, terms = state[LINE][["line", "category"]][state.places(LINE, ids)], self._terms
        same = (own["line"] == terms.line) & (own["category"] == terms.category)
        return np.asarray(~(same | (own["line"] == 0)) | (not terms.line))

    def _latest(self, table: Table, ids: Ints, streams: Ints) -> Floats:
        """Return what `watch.latest` gives for these streams."""
        if not (self._active and self._state(table).places(WATCH, ids).any()):
            return np.zeros((len(ids), 4))
        return watch.latest(self._watches(table, np.zeros(0), 0), ids, streams)

    def _watches(self, table: Table, pool: Floats, spare: int) -> Watches:
        own, leaves = self._state(table), table.leaves
        return Watches(
            own[ROUND], own.sparse(WATCH, spare), own.sparse(LINE, spare), leaves[HITS],
            leaves.sparse(STREAM, spare), leaves.sparse(SEASONS, spare), self._chains(table), pool,
        )  # fmt: skip

    def _details(self, table: Table, id: int, moves: Array) -> Details | None:
        """Return the alert for a finding, which the categories that moved with it follow."""
        found, line = moves[0], self._terms.line
        what, seen, peak = found[["what", "seen", "peak"]].tolist()
        if what == findings.SHIFTED or not found["wanted"]:
            return None
        if what in (findings.CROSSED, findings.RECOVERED):
            common = self._identity(table, id, "threshold", found)
            common |= {
                "category": self._line_category or UNSET,
                "line": abs(line),
                "probability": seen,
            }
            if what == findings.CROSSED:
                return Threshold(direction=direction(line), **common)
            return Recovered(peak=peak, **common)
        common = self._identity(table, id, "drift", found)
        if what == findings.OPENED:
            return self._drift(table, moves, **common)
        common |= {"category": self._category(table, found["leaf"]), "peak": peak}
        return Resolved(
            closes="drift", outcome="back" if what == findings.BACK else "new_level", **common
        )

    def _identity(self, table: Table, id: int, type: str, row: Any) -> dict[str, Any]:
        """Return the fields that name an incident. One of release 0.1.0 has no number or start."""
        arm, number = self._arm(table, id), int(row["incident"])
        since = render.moment(row["since"]) if number else None
        return {"incident": f"{type} {number} {arm or ''}", "since": since, "arm": arm}

    def _open_drifts(self, table: Table, ids: Ints) -> Iterator[tuple[int, OpenIncident]]:
        """Yield these watches' open incidents of drift, each after its place in `ids`."""
        state, leaves = self._state(table), table.leaves
        watches, places = state[WATCH], state.places(WATCH, ids)
        for at in np.flatnonzero(watches["open"][places] & watches["wanted"][places]).tolist():
            own = watches[places[at]]
            common = self._identity(table, ids[at], "drift", own)
            if self._active:
                leader = self._leader(table, ids[at])
                [stream] = leaves[STREAM][leaves.places(STREAM, np.array([leader]))]
                common |= {
                    "category": self._category(table, leader),
                    "peak": incidents.peak(own, stream),
                }
            yield at, OpenIncident(type="drift", direction=direction(own["rising"]), **common)

    def _open_lines(self, table: Table, ids: Ints) -> Iterator[tuple[int, OpenIncident]]:
        """Yield these watches' open incidents of the line, each after its place in `ids`."""
        lines, places = self._state(table)[LINE], self._state(table).places(LINE, ids)
        for at in np.flatnonzero(lines["past_line"][places]).tolist():
            own = lines[places[at]]
            line, (s, f) = float(own["line"]) or self._terms.line, own["spell"].tolist()
            common = self._identity(table, ids[at], "threshold", own)
            common |= {"peak": findings.peak(own, s / (s + f), line > 0)} if s + f else {}
            if self._line_category and own["category"] == self._terms.category:
                common["category"] = self._line_category
            yield (
                at,
                OpenIncident(type="threshold", line=abs(line), direction=direction(line), **common),
            )


def direction(sign: float) -> Direction:
    return "up" if sign > 0 else "down"


def _of(rows: Ints | slice, column: Array) -> Array:
    return column[rows] if len(column) else column


def _unwatched(incident: OpenIncident) -> dict[str, Any]:
    """Return the fields of the alert that closes an incident which is no longer watched."""
    common = {name: getattr(incident, name) for name in ("incident", "since", "arm", "category")}
    return common | {
        "outcome": "unwatched",
        "peak": None if incident.peak is UNSET else incident.peak,
    }
