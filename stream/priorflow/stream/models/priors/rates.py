"""These prior sources serve rates: those of binary keys, and those of a bandit's arms."""

import numpy as np

from priorflow.estimators.bandit import allocation
from priorflow.estimators.priors import hierarchy, ladder, selection
from priorflow.estimators.priors.hierarchy import DISCOUNT
from priorflow.stream.columns import Floats, Ints
from priorflow.stream.columns.texts import Texts
from priorflow.stream.config.models import RateSettings
from priorflow.stream.events.labels import renumber
from priorflow.stream.models.events import SUCCESSES, TIME, Events
from priorflow.stream.models.families.delayed_rates import PENDING
from priorflow.stream.models.families.rates import ESTIMATE, RATE, Rates, pairs
from priorflow.stream.models.priors import source
from priorflow.stream.models.priors.evidence import of_rates
from priorflow.stream.models.priors.pool import Pool
from priorflow.stream.models.priors.source import LADDER, PriorSource
from priorflow.stream.models.priors.trees import Leaves
from priorflow.stream.models.table import Table
from priorflow.stream.models.update import Update
from priorflow.stream.records import fields
from priorflow.stream.records.schema import Sheet


class RatePrior(PriorSource):
    """A binary key has the Beta prior of the settings, or else one from its parents and the model.

    With a join, the summary takes in open windows too. Scores and automatic half-lives go by closed
    ones, since those alone come in an order that says nothing of their outcomes.
    """

    def __init__(self, settings: RateSettings, rates: Rates, shards: int) -> None:
        super().__init__(settings, shards, 2, True, settings.pooled and self._chains)
        self._rates, self.flat = rates, settings.prior or (1.0, 1.0)
        self.restarts = rates.restarts and self.auto

    _chains = True

    def leaves(self, table: Table, slots: Ints) -> Leaves:
        ids, bounds = (
            table.cells.of(slots) if table.has_cells else (slots, np.arange(len(slots) + 1))
        )
        state, evidence = table.leaves, self._rates.evidence(table, ids)
        lasting, stored = evidence, state[LADDER][ids] if self.auto else None
        if self.rules.allowed.shape[1] == 2:
            lasting = (
                np.maximum(self._rates.all_time(table, ids) - pairs(state[RATE], ids), 0) + evidence
            )
        if stored is not None and not self.feeds:
            unsettled = np.maximum(evidence - pairs(state[self._rates.settled], ids), 0)
            stored["successes"] += unsettled[:, :1]
            stored["failures"] += unsettled[:, 1:]
            stored["time"] = state[RATE]["time"][ids]
        rows = self._ladders(state[RATE]["time"][ids], lasting, evidence, stored)
        return self._leaves(table.keys.texts.take(slots), table.rows["time"][slots], bounds, rows)

    def recalled(self, sheet: Sheet, times: Ints, pool: Pool) -> Leaves:
        bounds = np.arange(len(times) + 1) if sheet.cells is None else sheet.cells.bounds
        priors, sizes = sheet[fields.PRIOR].repeat(np.diff(bounds), axis=0), np.diff(bounds)
        alphas, betas, mls = (
            np.array([getattr(each, name) for each in sheet.leaves.source or ()], np.float64)
            for name in ("alpha", "beta", "ml")
        )
        found = of_rates(np.column_stack([alphas, betas, priors, mls]))
        if self.rules.carries:
            found[:, :2] /= sheet[fields.DISCOUNT][:, None]
        rows = self._ladders(times.repeat(sizes), found[:, :2], found[:, :2], None)
        return self._leaves(sheet.names, times, bounds, rows)._replace(earlier=found[:, 2].copy())

    def blank(self, keys: Texts) -> Leaves:
        """Return a leaf with no evidence for each of these keys."""
        rows = ladder.blank(len(keys), self.rules.allowed.shape[1])
        return self._leaves(keys, rows[:, 0].astype(np.int64), np.arange(len(keys) + 1), rows)

    def fill(self, sheet: Sheet, leaves: Leaves, estimates: Floats) -> None:
        sheet.leaves[ESTIMATE] = estimates[:, :DISCOUNT].copy()
        if self.rules.carries:
            sheet[fields.DISCOUNT] = estimates[:, DISCOUNT].copy()

    def observe(self, update: Update) -> None:
        table, (successes, trials) = update.table, self._rates.settling(update.events)
        if not self.feeds:
            settling = np.flatnonzero(successes | trials)
            update, successes, trials = update.take(settling), successes[settling], trials[settling]
        slots, places = renumber(update.slots, table.keys.size)
        settled = table.state[self._rates.settled]
        evidence, times = pairs(settled, slots), settled["time"][slots]
        lasting = (
            self._rates.all_time(table, slots) if self.rules.allowed.shape[1] == 2 else evidence
        )
        rows = self._ladders(
            times, lasting, evidence, table.state[LADDER][slots] if self.auto else None
        )
        leaves = self._leaves(table.keys.texts.take(slots), times, np.arange(len(slots) + 1), rows)
        rows = self._learn(update, leaves, (places, places, successes, trials))
        if self.auto:
            source.keep(table.state[LADDER], slots, rows)

    def restart(self, changes: Update) -> None:
        changes.table.state.put(changes.slots, {LADDER: LADDER.blank})

    def _new_times(self, events: Events) -> Ints:
        """Leave out the events in which a join only repeats an impression's time."""
        if not self._settings.join:
            return events[TIME]
        return np.asarray(events[TIME][(events[PENDING] > 0) | (events[SUCCESSES] > 0)])

    def _leaves(self, keys: Texts, times: Ints, bounds: Ints, rows: Floats) -> Leaves:
        return Leaves(keys, times, bounds, rows, np.full((len(rows), 2), self.flat[::-1]))


class ArmPrior(RatePrior):
    """A key's arms share one prior: that of the settings, or else one pooled from those arms.

    The typical arm of the model's other keys counts as one more arm. Arms are not scored.
    """

    _chains = False

    def __init__(self, settings: RateSettings, rates: Rates, shards: int) -> None:
        super().__init__(settings, rates, shards)
        self.feeds = False

    def observe(self, update: Update) -> None:
        update.table.pool.scores(update.table.shard)[selection.EVENTS] += len(update)

    def estimates(self, pool: Pool, leaves: Leaves) -> Floats:
        estimates = super().estimates(pool, leaves)
        estimates[:, :2] = self._priors(pool, leaves, estimates).repeat(
            np.diff(leaves.bounds), axis=0
        )
        return estimates

    def fill(self, sheet: Sheet, leaves: Leaves, estimates: Floats) -> None:
        super().fill(sheet, leaves, estimates)
        sheet[fields.PRIOR] = self._priors(sheet[source.GIVEN][0], leaves, estimates)

    def _priors(self, pool: Pool, leaves: Leaves, estimates: Floats) -> Floats:
        if not self._settings.pooled:
            return np.full((len(leaves.keys), 2), self.flat)
        successes, failures = estimates[:, 2:DISCOUNT].T.copy()
        return allocation.pooled_priors(successes, failures, leaves.bounds, self.usual(pool))

    def usual(self, pool: Pool) -> tuple[float, float]:
        """Return the successes and failures of the model's typical arm."""
        typical = pool.total(1)
        usual = typical[1 + len(typical) // 2], typical[1]
        return usual if pool.standing.keys >= hierarchy.FEWEST_KEYS else (0.0, 0.0)
