"""Arms for each key: a rate for each, its share of the traffic, and in the end a winner."""

from typing import cast

import msgspec
import numpy as np

from priorflow.estimators.bandit import allocation, winner
from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions import keyed
from priorflow.stream import limits
from priorflow.stream.columns import Array, Floats, Ints, Mask, bounds_of
from priorflow.stream.columns.index import ABSENT, Index
from priorflow.stream.columns.texts import Texts, concat
from priorflow.stream.config.models import BanditSettings
from priorflow.stream.events.reading import Reading
from priorflow.stream.models import rate_watch, render, shedding, watch
from priorflow.stream.models.events import Events
from priorflow.stream.models.rates import RateModel
from priorflow.stream.models.table import Cells, Table

_KEY = np.dtype([("n", "<i8"), ("time", "<i8"), ("uncounted", "<i8"), *winner.KEY_FIELDS])
_ARM = b'"alpha":@,"beta":@,' + render.POSTERIOR + b',"p_best":@,"expected_loss":@,"share":@'
_NONE = np.zeros(0, np.int64)
_MOST = 2**62  # a count stops here, short of overflow


class Bandit(RateModel):
    LABELS = frozenset({"arm"})
    CELL_BYTES = 600
    settings: BanditSettings

    def __init__(self, name: str, settings: BanditSettings, shards: int) -> None:
        super().__init__(name, settings, shards)
        self._listed = render.names(settings.arms)
        self._retired = Index()
        self._retired.add(render.names(settings.retired))

    @property
    def most_cells(self) -> int:
        # Arms that are listed later join a key that may be full already.
        return min(self.settings.max_arms + len(self._listed), limits.CATEGORIES)

    def table(self) -> Table:
        arm = [*self.rate_dtype.descr, *winner.ARM_FIELDS, *rate_watch.fields(self)]
        return Table(_KEY, np.dtype(arm))

    def prepare(self, table: Table, slots: Ints) -> None:
        cast(Cells, table.cells).give(slots, self._listed)
        self._arms(table, slots)

    def withdraw(self, table: Table, slots: Ints) -> None:
        """Withdraw these keys' winners, and start the evidence for a winner afresh."""
        cells = cast(Cells, table.cells)
        _restart(table.rows, slots, cells.rows, *cells.of(slots))

    def _read_outcomes(self, reading: Reading, events: Events) -> None:
        super()._read_outcomes(reading, events)
        events.labels["arm"] = reading.labels(self.settings.arm, limits.CATEGORY_BYTES)

    def _update(self, table: Table, slots: Ints, events: Events) -> None:
        cells = cast(Cells, table.cells)
        first = cells.index.size
        shown = cells.add(slots, events.labels["arm"].spread(), self.settings.max_arms)
        # An arm that is retired when it first appears was never anyone's rival.
        new = slice(first, cells.index.size)
        cells.rows["retired"][new] = self._retired.find(cells.index.texts.take(new)) != ABSENT
        counts = _count(table.rows, slots, shown, events.ints("trials"), events.ints("time"))
        if not (kept := shown != ABSENT).all():
            slots, shown, counts, events = slots[kept], shown[kept], counts[kept], events.take(kept)
        alarms = rate_watch.alarms(self, table, cells.rows, shown, events)
        changes = {alarm.event: alarm.fields for alarm in alarms}
        # A winner must not rest on outcomes from before an alarm of any of its key's arms.
        for cuts, which, part in watch.stretches(slots, events, watch.events_of(alarms, "drift")):
            for at in cuts.tolist():
                arm, time = msgspec.Raw(cells.index.texts[shown[at]]), events.time_of(at)
                self.alert(table, slots[at], time, int(counts[at]), "drift", arm=arm, **changes[at])
            self.withdraw(table, slots[cuts])
            if self.settings.drift and self.settings.drift.reset:
                rate_watch.drop_evidence(self, cells.rows, shown[cuts])
            rate_watch.add_evidence(self, cells.rows, shown[which], part)
            self._contest(table, slots[which], shown[which], counts[which], part)

    def _contest(
        self, table: Table, slots: Ints, shown: Ints, counts: Ints, events: Events
    ) -> None:
        """Run the winner rule. `shown` is each event's cell, and `counts` its key's `n` by then."""
        rows, successes, trials = self.outcomes(events)
        if self.settings.weight:
            worth = events.floats("weight")[rows] > 0
            rows, successes, trials = rows[worth], successes[worth], trials[worth]
        order, keys, runs = _by_key(slots[rows])
        rows, times = rows[order], events.ints("time")
        cells, (members, bounds) = cast(Cells, table.cells), self._arms(table, keys)
        counted = self.settings.trials is not None
        named = _judge(
            table.rows, keys, cells.rows, members, bounds, runs, shown[rows], successes[order],
            trials[order] if counted else _NONE,
            times[rows] if counted and self.settings.time else _NONE,
        )  # fmt: skip
        decided = np.flatnonzero(named != winner.NO_WINNER)
        if self.settings.weight:
            # The rule counts trials as they come, and the weights may put another arm first.
            agreed = _leads(cells.rows, *cells.of(keys[decided]))
            self.withdraw(table, keys[decided[~agreed]])
            decided = decided[agreed]
        names = _winners(cells, *cells.of(keys[decided]))
        for row, name in zip(rows[named[decided]].tolist(), names, strict=True):
            time = events.time_of(row)
            self.alert(table, slots[row], time, int(counts[row]), "winner", arm=msgspec.Raw(name))

    def _arms(self, table: Table, slots: Ints) -> tuple[Ints, Ints]:
        """Set these keys' `retired` flags from the config, and return their cells and bounds."""
        cells = cast(Cells, table.cells)
        members, bounds = cells.of(slots)
        was = cells.rows["retired"][members] != 0
        if self._retired.size or was.any():
            retired = self._retired.find(cells.index.texts.take(members)) != ABSENT
            cells.rows["retired"][members] = retired
            # If an unbeaten arm retires, the contest restarts: it alone may have beaten the others.
            rival = (cells.rows["beaten"][members] == 0) & (cells.rows["n"][members] > 0)
            leaving = np.diff(bounds_of(retired & ~was & rival)[bounds])
            self.withdraw(table, slots[leaving > 0])
        return members, bounds

    def _posteriors(self, table: Table, slots: Ints) -> list[Texts | bytes]:
        cells = cast(Cells, table.cells)
        for slot, _ in shedding.shed(self, cells, slots, "n"):
            self.withdraw(table, slot)  # The contest has lost some of its arms.
        members, bounds = self._arms(table, slots)
        sizes = np.diff(bounds)
        self.fade(cells.rows, members, np.repeat(table.rows["time"][slots], sizes))
        pending, waiting = self.waiting(cells.rows, members)
        successes, failures = cells.rows["successes"][members], cells.rows["failures"][members]
        priors = self._priors(successes, failures + waiting, bounds)
        alpha, beta = np.repeat(priors.T, sizes, axis=1)
        summary = keyed.summarise_rates(successes, failures, alpha, beta + waiting)
        active = cells.rows["retired"][members] == 0
        allotted = allocation.allocate(
            alpha + successes, beta + waiting + failures, active, bounds, self.settings.floor
        )
        arms = concat(
            render.fill(b'{"n":@,', cells.rows["n"][members]),
            render.fill(_ARM, np.hstack([summary, allotted])),
            render.fill(b',"pending":@}', pending),
        )
        return [
            render.fill(b',"prior":[@,@],"winner":', priors),
            _winners(cells, members, bounds),
            render.fill(b',"uncounted":@,"arms":{', table.rows["uncounted"][slots]),
            render.members(cells.index.texts.take(members), arms, bounds),
            b"}}",
        ]

    def _priors(self, successes: Floats, failures: Floats, bounds: Ints) -> Floats:
        if self.settings.prior is None:
            return allocation.pooled_priors(successes, failures, bounds)
        return np.tile(self.settings.prior, (len(bounds) - 1, 1))


def _winners(cells: Cells, members: Ints, bounds: Ints) -> Texts:
    """Return each key's winner as JSON: the arm's name, or `null`."""
    found = _winning_cells(cells.rows, members, bounds)
    named = found != winner.NO_WINNER
    return render.or_null(concat(cells.index.texts.take(found[named])), named)


def _leads(arms: Array, members: Ints, bounds: Ints) -> Mask:
    """Tell whether each key's winner has the highest rate by the weighted evidence too."""
    rates = _rates(arms[members]) * (arms["retired"][members] == 0)
    winners = arms[_winning_cells(arms, members, bounds)]
    return np.asarray(_rates(winners) >= np.maximum.reduceat(rates, bounds[:-1]))


def _rates(arms: Array) -> Floats:
    return np.asarray(arms["successes"] / np.maximum(arms["successes"] + arms["failures"], 1e-300))


def _by_key(slots: Ints) -> tuple[Ints, Ints, Ints]:
    """Return a stable order that groups events by slot, the distinct slots, and their bounds."""
    # numpy sorts 16 bits or fewer in linear time.
    order = np.argsort(slots.astype(np.min_scalar_type(slots.max(initial=0))), kind="stable")
    starts = np.flatnonzero(np.diff(slots[order], prepend=ABSENT))
    return order, slots[order[starts]], np.append(starts, len(slots))


@kernel
def _count(keys: Array, slots: Ints, shown: Ints, trials: Ints, times: Ints) -> Ints:
    """Count events for their keys, and give the key's `n` after each."""
    counts = np.empty(len(slots), np.int64)
    for i in range(len(slots)):
        key, count = keys[slots[i]], trials[i] if len(trials) else 1
        if shown[i] == ABSENT:
            key["uncounted"] = min(key["uncounted"] + count, _MOST)
        else:
            key["n"] = min(key["n"] + count, _MOST)
        if len(times):
            key["time"] = max(key["time"], times[i])
        counts[i] = key["n"]
    return counts


@kernel
def _judge(
    keys: Array, slots: Ints, arms: Array, members: Ints, bounds: Ints, runs: Ints, shown: Ints,
    successes: Ints, trials: Ints, times: Ints,
) -> Ints:  # fmt: skip
    """Run the winner rule, and return each key's outcome that named a winner, or NO_WINNER."""
    named = np.empty(len(slots), np.int64)
    for k in range(len(slots)):
        start, end = runs[k], runs[k + 1]
        at = winner.update(
            keys[slots[k]], arms, members[bounds[k] : bounds[k + 1]], shown[start:end],
            successes[start:end], trials[start:end], times[start:end],
        )  # fmt: skip
        named[k] = at if at == winner.NO_WINNER else start + at
    return named


@kernel
def _restart(keys: Array, slots: Ints, arms: Array, members: Ints, bounds: Ints) -> None:
    for k in range(len(slots)):
        winner.restart(keys[slots[k]], arms, members[bounds[k] : bounds[k + 1]])


@kernel
def _winning_cells(arms: Array, members: Ints, bounds: Ints) -> Ints:
    found = np.empty(len(bounds) - 1, np.int64)
    for k in range(len(found)):
        at = winner.winner(arms, members[bounds[k] : bounds[k + 1]])
        found[k] = at if at == winner.NO_WINNER else members[bounds[k] + at]
    return found
