"""A kind from outside the package: how many things an event brings, under a Gamma prior."""

from typing import Annotated

import numpy as np
from scipy import special

from priorflow.stream.config.models import ModelSettings, Path
from priorflow.stream.config.types import Bears, PseudoCount
from priorflow.stream.events.reading import Reading
from priorflow.stream.models import inputs
from priorflow.stream.models.component import Component
from priorflow.stream.models.events import TIME, Number
from priorflow.stream.models.kind import Composition, kind
from priorflow.stream.models.parts import Part
from priorflow.stream.records.fields import INTERVAL
from priorflow.stream.records.schema import Field, Numbers

COUNT = Number("count")
TOTALS = Part("poisson", [("n", "<i8"), ("time", "<i8"), ("total", "<i8")])
MEAN = Field("mean", float, "The count that the next event is expected to bring.")
TOTAL, POSTERIOR = Numbers(Field("total", int, "The sum of the counts.")), Numbers(MEAN, INTERVAL)


class PoissonSettings(ModelSettings):
    value: Path
    prior: Annotated[tuple[PseudoCount, PseudoCount], Bears.OUTPUT] = (1.0, 1.0)


class GammaPoisson(Component):
    parts = (TOTALS,)

    def __init__(self, settings):
        self._shape, self._rate = settings.prior

    def learn(self, update):
        rows, times = update.table.state[TOTALS], update.events[TIME]
        np.add.at(rows["n"], update.slots, 1)
        np.add.at(rows["total"], update.slots, update.events[COUNT])
        np.maximum.at(rows["time"], update.slots[: len(times)], times)
        return []

    def report(self, table, slots, leaves, sheet):
        rows = table.state[TOTALS][slots]
        shape, rate = self._shape + rows["total"], self._rate + rows["n"]
        ends = special.gammaincinv(shape[:, None], [0.025, 0.975])
        sheet[TOTAL] = rows["total"]
        sheet[POSTERIOR] = np.column_stack([shape, ends]) / rate[:, None]


@kind("poisson", PoissonSettings, TOTAL, POSTERIOR, estimate=MEAN)
def compose(settings, shards):
    count = inputs.number(COUNT, Reading.counts, settings.value)
    return Composition([count], GammaPoisson(settings))
