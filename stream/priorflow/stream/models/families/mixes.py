"""A mix counts a key's categories under a Dirichlet prior."""

import numpy as np

from priorflow.estimators.distributions import keyed
from priorflow.stream.columns import Array, Ints
from priorflow.stream.config.models import CategoricalSettings
from priorflow.stream.models.component import Alert, Component
from priorflow.stream.models.events import TIME, WEIGHT
from priorflow.stream.models.parts import Part
from priorflow.stream.models.table import Table
from priorflow.stream.models.update import Update
from priorflow.stream.records import fields
from priorflow.stream.records.schema import Field, Numbers, Sheet

MIX, CATEGORY = Part("mix", keyed.MIX), Part("category", keyed.CATEGORY)

EVIDENCE = Numbers(Field("evidence", float, "The weight of the events in this category."))
PRIOR = Numbers(Field("prior", float, "Its alpha before any evidence."))
"""A prior source gives each category on a sheet this, and `unseen` too."""

_BETA = keyed.FIELDS.index("beta")


class Mixes(Component):
    """The Dirichlet-categorical family. An open mix has one more component, `unseen`."""

    key_parts, parts = (MIX,), (CATEGORY,)

    def __init__(self, settings: CategoricalSettings) -> None:
        self.half_life, self._open = settings.half_life_micros, settings.categories is None
        self.restarts = bool(settings.drift and settings.drift.reset)

    def restart(self, changes: Update) -> None:
        table, slots = changes.table, changes.slots
        table.rows["unseen"][slots] = 0
        table.leaves[CATEGORY]["evidence"][table.cells.of(slots)[0]] = 0

    def learn(self, update: Update) -> list[Alert]:
        table, events = update.table, update.events
        keyed.update_mixes(
            table.rows, update.slots, table.leaves[CATEGORY], update.leaves, events[WEIGHT],
            events[TIME], self.half_life,
        )  # fmt: skip
        return []

    def shed(self, table: Table, slot: Ints, removed: dict[Part, Array]) -> None:
        rows, times = removed[CATEGORY], table.rows["time"][slot].repeat(len(removed[CATEGORY]))
        keyed.fade_categories(rows, np.arange(len(rows)), times, self.half_life)
        table.rows["unseen"][slot] += rows["evidence"].sum()

    def report(self, table: Table, slots: Ints, leaves: Ints, sheet: Sheet) -> None:
        times = np.repeat(table.rows["time"][slots], np.diff(sheet.leaves.bounds))
        keyed.fade_categories(table.leaves[CATEGORY], leaves, times, self.half_life)
        sheet.leaves[EVIDENCE] = table.leaves[CATEGORY]["evidence"][leaves]
        if self._open:
            sheet[fields.UNSEEN] = Sheet(sheet.names)
            sheet[fields.UNSEEN][EVIDENCE] = table.rows["unseen"][slots]

    def derive(self, sheet: Sheet) -> None:
        cells, unseen = sheet.leaves, sheet.get(fields.UNSEEN)
        evidence, prior, bounds = cells[EVIDENCE], cells[PRIOR], cells.bounds
        if unseen is not None:  # It becomes each key's last component.
            evidence = np.insert(evidence, bounds[1:], unseen[EVIDENCE])
            prior = np.insert(prior, bounds[1:], unseen[PRIOR])
            bounds = bounds + np.arange(len(bounds))
        shares = np.delete(keyed.summarise_mixes(evidence, prior, bounds), _BETA, axis=1)
        if unseen is not None:
            unseen[fields.SHARE] = shares[bounds[1:] - 1]
            shares = np.delete(shares, bounds[1:] - 1, axis=0)
        cells[fields.SHARE] = shares
