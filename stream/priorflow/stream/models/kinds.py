"""These are the kinds of model that come with priorflow."""

from priorflow.stream.config.models import (
    BanditSettings,
    BinarySettings,
    CategoricalSettings,
    RateSettings,
)
from priorflow.stream.models import inputs
from priorflow.stream.models.cells import Arms, CellSet
from priorflow.stream.models.component import Component
from priorflow.stream.models.families.delayed_rates import DelayedRates
from priorflow.stream.models.families.mixes import Mixes
from priorflow.stream.models.families.rates import Rates
from priorflow.stream.models.kind import Composition, kind
from priorflow.stream.models.monitors.mix_drift import MixDriftMonitor
from priorflow.stream.models.monitors.rate_drift import RateDriftMonitor
from priorflow.stream.models.monitors.threshold import ThresholdMonitor
from priorflow.stream.models.priors import ArmPrior, FixedBeta, FixedDirichlet
from priorflow.stream.models.thompson import ThompsonSampling
from priorflow.stream.records import fields


@kind("binary", BinarySettings, fields.RATE, fields.PENDING, optional=[fields.PENDING])
def _binary(settings: BinarySettings, shards: int) -> Composition:
    rates, monitors = _watched_rates(settings, shards)
    if settings.alert:
        monitors.append(ThresholdMonitor(settings.alert, rates, settings.prior))
    return Composition(inputs.outcomes(settings), rates, FixedBeta(settings.prior), monitors)


@kind("bandit", BanditSettings, fields.ARM_PRIOR, fields.WINNER, fields.UNCOUNTED, fields.ARMS)
def _bandit(settings: BanditSettings, shards: int) -> Composition:
    rates, monitors = _watched_rates(settings, shards)
    arms, policy = Arms(settings), ThompsonSampling(settings, rates)
    read = [*inputs.outcomes(settings), inputs.label(arms.label, settings.arm)]
    return Composition(read, rates, ArmPrior(settings.prior), monitors, policy, arms)


@kind(
    "categorical", CategoricalSettings, fields.CATEGORIES, fields.UNSEEN, optional=[fields.UNSEEN]
)
def _categorical(settings: CategoricalSettings, shards: int) -> Composition:
    cap = None if settings.categories else settings.max_categories
    cells = CellSet("category", fields.CATEGORIES, settings.listed, cap, "evidence")
    read = inputs.label(cells.label, settings.value, None if cap else cells.listed)
    monitors = [MixDriftMonitor(settings.drift, shards)] if settings.drift else []
    return Composition([read], Mixes(settings), FixedDirichlet(settings), monitors, cells=cells)


def _watched_rates(settings: RateSettings, shards: int) -> tuple[Rates, list[Component]]:
    rates = DelayedRates(settings) if settings.join else Rates(settings)
    if not settings.drift:
        return rates, []
    return rates, [RateDriftMonitor(settings.drift, rates, bool(settings.weight), shards)]
