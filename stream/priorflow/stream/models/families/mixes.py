"""A mix counts a key's categories under a Dirichlet prior."""

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions import keyed
from priorflow.stream.columns import Array, Floats, Ints
from priorflow.stream.config.models import CategoricalSettings
from priorflow.stream.models.component import Alert, Component
from priorflow.stream.models.events import TIME, WEIGHT
from priorflow.stream.models.parts import Part
from priorflow.stream.models.table import Table
from priorflow.stream.models.update import Update
from priorflow.stream.records import fields
from priorflow.stream.records.schema import Field, Numbers, Sheet

MIX, CATEGORY = Part("mix", keyed.MIX), Part("category", keyed.CATEGORY)

# Nothing fades or resets these. A key's is that of `unseen`, with how many events were counted.
CATEGORY_COUNT = Part("category-count", [("n", "<i8"), ("weighted", "<f8")])
MIX_COUNT = Part("mix-count", [("counted", "<i8"), ("n", "<i8"), ("weighted", "<f8")])

EVIDENCE = Numbers(Field("evidence", float, "The weight of the events in this category."))
"""A prior source gives each category on a sheet this and its prior, and `unseen` too."""

_BETA = keyed.FIELDS.index("beta")


class Mixes(Component):
    """The Dirichlet-categorical family. An open mix has one more component, `unseen`."""

    key_parts, parts = (MIX, MIX_COUNT), (CATEGORY, CATEGORY_COUNT)

    def __init__(self, settings: CategoricalSettings) -> None:
        self.half_life = settings.half_life_micros
        self.restarts = bool(settings.drift and settings.drift.reset)

    def prepare(self, table: Table, slots: Ints) -> None:
        """Count the events from before the counts were kept, in the shares of the evidence."""
        keys, counts = table.state[MIX_COUNT], table.leaves[CATEGORY_COUNT]
        slots = slots[keys["counted"][slots] != table.rows["n"][slots]]
        if len(slots):
            (cells, bounds), rows = table.cells.of(slots), table.rows[slots]
            owners = np.repeat(np.arange(len(slots)), np.diff(bounds))
            keyed.fade_categories(
                table.leaves[CATEGORY], cells, rows["time"][owners], self.half_life
            )
            evidence = table.leaves[CATEGORY]["evidence"][cells]
            totals = np.maximum(np.bincount(owners, evidence, len(slots)) + rows["unseen"], 1e-300)
            counts["n"][cells] = np.rint(evidence / totals[owners] * rows["n"][owners])
            keys["n"][slots] = np.rint(rows["unseen"] / totals * rows["n"])
            counts["weighted"][cells], keys["weighted"][slots] = evidence, rows["unseen"]
            keys["counted"][slots] = rows["n"]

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
        counts = table.state[MIX_COUNT], table.leaves[CATEGORY_COUNT]
        _count(*counts, update.slots, update.leaves, events[WEIGHT])
        return []

    def shed(self, table: Table, slot: Ints, removed: dict[Part, Array]) -> None:
        rows, times = removed[CATEGORY], table.rows["time"][slot].repeat(len(removed[CATEGORY]))
        keyed.fade_categories(rows, np.arange(len(rows)), times, self.half_life)
        table.rows["unseen"][slot] += rows["evidence"].sum()
        for name in ("n", "weighted"):
            table.state[MIX_COUNT][name][slot] += removed[CATEGORY_COUNT][name].sum()

    def derive(self, sheet: Sheet) -> None:
        cells, unseen = sheet.leaves, sheet.get(fields.UNSEEN)
        evidence, prior, bounds = cells[EVIDENCE], cells[fields.SHARE_PRIOR], cells.bounds
        if unseen is not None:  # It becomes each key's last component.
            evidence = np.insert(evidence, bounds[1:], unseen[EVIDENCE])
            prior = np.insert(prior, bounds[1:], unseen[fields.SHARE_PRIOR])
            bounds = bounds + np.arange(len(bounds))
        shares = np.delete(keyed.summarise_mixes(evidence, prior, bounds), _BETA, axis=1)
        if unseen is not None:
            unseen[fields.SHARE] = shares[bounds[1:] - 1]
            shares = np.delete(shares, bounds[1:] - 1, axis=0)
        cells[fields.SHARE] = shares


@kernel
def _count(keys: Array, categories: Array, slots: Ints, cells: Ints, weights: Floats) -> None:
    for i in range(len(slots)):
        key, weight = keys[slots[i]], weights[i] if len(weights) else 0.0
        key["counted"] += 1
        if cells[i] < 0:
            key["n"], key["weighted"] = key["n"] + 1, key["weighted"] + weight
        else:
            category = categories[cells[i]]
            category["n"], category["weighted"] = category["n"] + 1, category["weighted"] + weight
