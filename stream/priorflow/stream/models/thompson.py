"""This policy shares a key's traffic among its arms, and in the end names a winner."""

import msgspec
import numpy as np

from priorflow.estimators.bandit import allocation, winner
from priorflow.estimators.compiled import kernel
from priorflow.stream.columns import Array, Floats, Ints, Mask, bounds_of
from priorflow.stream.columns.index import ABSENT
from priorflow.stream.columns.texts import Texts, concat
from priorflow.stream.config.models import BanditSettings
from priorflow.stream.models.cells import index_of
from priorflow.stream.models.component import Alert, Policy
from priorflow.stream.models.events import TIME, WEIGHT
from priorflow.stream.models.families.rates import RATE, Rates
from priorflow.stream.models.parts import Part
from priorflow.stream.models.table import Cells, Table
from priorflow.stream.models.update import Update
from priorflow.stream.records import alerts, fields, render
from priorflow.stream.records.schema import Sheet

CONTEST, CONTESTANT = Part("contest", winner.KEY_FIELDS), Part("contestant", winner.ARM_FIELDS)
_NONE = np.zeros(0, np.int64)


class ThompsonSampling(Policy):
    """Gives each arm that is not retired a share by its chance of being the best.

    Beside that it runs the winner rule on each key's outcomes. A winner must not rest on outcomes
    from before a change in any of its key's arms, so the contest starts again at each.
    """

    key_parts, parts, restarts = (CONTEST,), (CONTESTANT,), True

    def __init__(self, settings: BanditSettings, rates: Rates) -> None:
        self._settings, self._rates, self._retired = settings, rates, index_of(settings.retired)
        self.retired = settings.retired

    def prepare(self, table: Table, slots: Ints) -> None:
        self._retire(table, *table.cells.of(slots), slots)

    def detect(self, update: Update) -> list[Alert]:
        # An arm that is retired when it first appears was never anyone's rival.
        cells = update.table.cells
        new = slice(update.known_cells, cells.index.size)
        cells.state[CONTESTANT]["retired"][new] = self._is_retired(cells.index.texts.take(new))
        return []

    def restart(self, changes: Update) -> None:
        _withdraw(changes.table, changes.slots)

    def shed(self, table: Table, slot: Ints, removed: dict[Part, Array]) -> None:
        _withdraw(table, slot)

    def learn(self, update: Update) -> list[Alert]:
        table, cells, settings = update.table, update.table.cells, self._settings
        chosen, successes, trials = self._rates.outcomes(update.events)
        rows = np.arange(len(update))[chosen]
        kept = np.arange(len(rows))
        if settings.weight:
            kept = np.flatnonzero(update.events[WEIGHT][rows] > 0)
        order, keys, runs = _by_key(update.slots[rows[kept]])
        order, (members, bounds) = kept[order], cells.of(keys)
        rows = rows[order]
        self._retire(table, members, bounds, keys)
        named = _judge(
            table.state[CONTEST], keys, cells.state[CONTESTANT], members, bounds, runs,
            update.leaves[rows], successes[order], trials[order] if settings.trials else _NONE,
            update.events[TIME][rows] if settings.trials and settings.time else _NONE,
        )  # fmt: skip
        decided = np.flatnonzero(named != winner.NO_WINNER)
        if settings.weight:
            # The rule counts trials as they come, and the weights may put another arm first.
            agreed = _leads(cells, *cells.of(keys[decided]))
            _withdraw(table, keys[decided[~agreed]])
            decided = decided[agreed]
        names = map(msgspec.json.decode, _winners(cells, *cells.of(keys[decided])))
        return list(
            map(Alert, rows[named[decided]].tolist(), map(alerts.Winner, names), strict=False)
        )

    def report(self, table: Table, slots: Ints, leaves: Ints, sheet: Sheet) -> None:
        self._retire(table, leaves, sheet.leaves.bounds, slots)
        sheet[fields.WINNER] = _winners(table.cells, leaves, sheet.leaves.bounds)

    def derive(self, sheet: Sheet) -> None:
        arms = sheet.leaves
        alphas, betas = arms.numbers(fields.RATE)[:, :2].T.copy()
        active, floor = ~self._is_retired(arms.names), self._settings.floor
        arms[fields.ALLOCATION] = allocation.allocate(alphas, betas, active, arms.bounds, floor)

    def _is_retired(self, names: Texts) -> Mask:
        if not self._retired.size:
            return np.zeros(len(names), np.bool_)
        return np.asarray(self._retired.find(names) != ABSENT)

    def _retire(self, table: Table, members: Ints, bounds: Ints, slots: Ints) -> None:
        """Set the `retired` flags of these keys' arms from the settings."""
        state = table.cells.state
        was = state[CONTESTANT]["retired"][members] != 0
        if self._retired.size or was.any():
            retired = self._is_retired(table.cells.index.texts.take(members))
            state[CONTESTANT]["retired"][members] = retired
            # If an unbeaten arm retires, the contest restarts: it alone may have beaten the others.
            rival = (state[CONTESTANT]["beaten"][members] == 0) & (state[RATE]["n"][members] > 0)
            leaving = np.diff(bounds_of(retired & ~was & rival)[bounds])
            _withdraw(table, slots[leaving > 0])


def _withdraw(table: Table, slots: Ints) -> None:
    """Withdraw these keys' winners, and start the evidence for a winner afresh."""
    _restart(table.state[CONTEST], slots, table.cells.state[CONTESTANT], *table.cells.of(slots))


def _winners(cells: Cells, members: Ints, bounds: Ints) -> Texts:
    """Return each key's winner as JSON: the arm's name, or `null`."""
    found = _winning_cells(cells.state[CONTESTANT], members, bounds)
    named = found != winner.NO_WINNER
    return render.or_null(concat(cells.index.texts.take(found[named])), named)


def _leads(cells: Cells, members: Ints, bounds: Ints) -> Mask:
    """Tell whether each key's winner has the highest rate by the weighted evidence too."""
    evidence, arms = cells.state[RATE], cells.state[CONTESTANT]
    rates = _rates(evidence[members]) * (arms["retired"][members] == 0)
    winners = evidence[_winning_cells(arms, members, bounds)]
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
