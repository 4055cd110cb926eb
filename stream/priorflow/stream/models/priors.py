"""A prior source gives each posterior on a sheet its prior. State never holds one."""

import numpy as np

from priorflow.estimators.bandit import allocation
from priorflow.stream.config.models import CategoricalSettings
from priorflow.stream.models.cells import index_of
from priorflow.stream.models.component import Component
from priorflow.stream.models.families import mixes, rates
from priorflow.stream.records import fields
from priorflow.stream.records.schema import Sheet


class FixedBeta(Component):
    """Every key has the alpha and beta of the settings."""

    def __init__(self, prior: tuple[float, float]) -> None:
        self._prior = prior

    def derive(self, sheet: Sheet) -> None:
        sheet[rates.PRIOR] = np.full((len(sheet.names), 2), self._prior)


class ArmPrior(Component):
    """A key's arms share one prior: that of the settings, or else one pooled from those arms."""

    def __init__(self, prior: tuple[float, float] | None) -> None:
        self._prior = prior

    def derive(self, sheet: Sheet) -> None:
        arms = sheet.leaves
        if self._prior is None:
            successes, failures, waiting = arms[rates.EVIDENCE].T.copy()
            priors = allocation.pooled_priors(successes, failures + waiting, arms.bounds)
        else:
            priors = np.full((len(sheet.names), 2), self._prior)
        sheet[fields.ARM_PRIOR] = priors
        arms[rates.PRIOR] = np.repeat(priors, np.diff(arms.bounds), axis=0)


class FixedDirichlet(Component):
    """A category has its number in the table `prior`, and any other has `concentration`."""

    def __init__(self, settings: CategoricalSettings) -> None:
        self._named = index_of(list(settings.prior))
        # ABSENT is −1, so a category that is not named finds the last one.
        self._priors = np.array([*settings.prior.values(), settings.concentration])

    def derive(self, sheet: Sheet) -> None:
        sheet.leaves[mixes.PRIOR] = self._priors[self._named.find(sheet.leaves.names)]
        if fields.UNSEEN in sheet:
            sheet[fields.UNSEEN][mixes.PRIOR] = self._priors[-1:].repeat(len(sheet.names))
