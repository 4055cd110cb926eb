"""A mix for each key: counts of categories under a Dirichlet prior."""

from typing import cast

import numpy as np

from priorflow.estimators.distributions import keyed
from priorflow.estimators.monitors import mix_drift
from priorflow.stream import limits
from priorflow.stream.columns import Floats, Ints, bounds_of
from priorflow.stream.columns.index import ABSENT, Index
from priorflow.stream.columns.texts import Texts
from priorflow.stream.config.models import CategoricalSettings
from priorflow.stream.events.labels import Labels
from priorflow.stream.events.reading import Reading
from priorflow.stream.models import mix_watch, render, shedding, watch
from priorflow.stream.models.events import Events
from priorflow.stream.models.model import Model
from priorflow.stream.models.table import UNCAPPED, Cells, Table

_KEY = np.dtype([*keyed.MIX.descr, *mix_drift.KEY_FIELDS])
_CATEGORY = np.dtype([*keyed.CATEGORY.descr, *mix_drift.CATEGORY_FIELDS])
_TEMPLATE = b'{"alpha":@,' + render.POSTERIOR + b"}"


class Categorical(Model):
    LABELS = frozenset({"category"})
    CELL_BYTES = 400
    settings: CategoricalSettings

    def __init__(self, name: str, settings: CategoricalSettings, shards: int) -> None:
        super().__init__(name, settings, shards)
        self._closed = settings.categories is not None
        self._listed = Index()
        self._listed.add(render.names(settings.listed))
        # ABSENT is −1, so a category that is not listed finds the last one.
        priors = [settings.prior.get(name, settings.concentration) for name in settings.listed]
        self._priors = np.array([*priors, settings.concentration])

    @property
    def most_cells(self) -> int:
        return max(self._listed.size, 0 if self._closed else self.settings.max_categories)

    def table(self) -> Table:
        return Table(_KEY, _CATEGORY)

    def prepare(self, table: Table, slots: Ints) -> None:
        cast(Cells, table.cells).give(slots, self._listed.texts)

    def _read_outcomes(self, reading: Reading, events: Events) -> None:
        path = self.settings.value
        found = reading.labels(path, limits.CATEGORY_BYTES)
        if self._closed:
            # Code each category by its index in the list, so that it need not be hashed again.
            found = Labels(self._listed.texts, self._listed.find(found.texts)[found.codes])
            reading.refuse(found.codes == ABSENT, path, "is not one of the model's categories")
        events.labels["category"] = found

    def _update(self, table: Table, slots: Ints, events: Events) -> None:
        cells = cast(Cells, table.cells)
        cap = UNCAPPED if self._closed else self.settings.max_categories
        known = cells.index.size
        which = cells.add(slots, events.labels["category"].spread(), cap)
        alerts = mix_watch.alarms(self, table, slots, which, events, known)
        for cuts, turn, part in watch.stretches(slots, events, watch.resets(self, alerts)):
            if len(reset := slots[cuts]):
                table.rows["unseen"][reset] = cells.rows["evidence"][cells.of(reset)[0]] = 0
            keyed.update_mixes(
                table.rows, slots[turn], cells.rows, which[turn],
                part.floats("weight"), part.ints("time"), self.half_life,
            )  # fmt: skip
        watch.publish(self, table, slots, events, alerts)

    def _posteriors(self, table: Table, slots: Ints) -> list[Texts | bytes]:
        cells = cast(Cells, table.cells)
        which, bounds = cells.of(slots)
        key_times = np.repeat(table.rows["time"][slots], np.diff(bounds))
        keyed.fade_categories(cells.rows, which, key_times, self.half_life)
        if removed := list(shedding.shed(self, cells, slots, "evidence")):
            for slot, rows in removed:
                table.rows["unseen"][slot] += rows["evidence"].sum()
            which, bounds = cells.of(slots)
        names = cells.index.texts.take(which)
        evidence, listed = cells.rows["evidence"][which], self._listed.find(names)
        if self._closed:
            # A category that was taken off the list keeps its evidence, unpublished.
            shown = listed != ABSENT
            bounds = bounds_of(shown)[bounds]
            fields = _fields(evidence[shown], self._priors[listed[shown]], bounds)
            return [*_categories(names.take(shown), fields, bounds), b"}"]
        wider = bounds + np.arange(len(bounds))  # Each key's last component is `unseen`.
        fields = _fields(
            np.insert(evidence, bounds[1:], table.rows["unseen"][slots]),
            self._priors[np.insert(listed, bounds[1:], ABSENT)],
            wider,
        )
        seen = fields.take(np.delete(np.arange(len(fields)), wider[1:] - 1))
        return [*_categories(names, seen, bounds), b',"unseen":', fields.take(wider[1:] - 1), b"}"]


def _fields(evidence: Floats, prior: Floats, bounds: Ints) -> Texts:
    summary = keyed.summarise_mixes(evidence, prior, bounds)
    return render.fill(_TEMPLATE, np.delete(summary, keyed.FIELDS.index("beta"), axis=1))


def _categories(names: Texts, fields: Texts, bounds: Ints) -> list[Texts | bytes]:
    return [b',"categories":{', render.members(names, fields, bounds), b"}"]
