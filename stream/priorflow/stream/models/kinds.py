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
from priorflow.stream.models.monitors.mixes import MixWatch, Newcomers
from priorflow.stream.models.monitors.rates import RateWatch
from priorflow.stream.models.monitors.silence import SilenceMonitor
from priorflow.stream.models.priors.mixes import MixPrior
from priorflow.stream.models.priors.rates import ArmPrior, RatePrior
from priorflow.stream.models.thompson import ThompsonSampling
from priorflow.stream.records.fields import (
    ARMS,
    AS_OF,
    CATEGORIES,
    DISCOUNT,
    PENDING,
    PRIOR,
    RATE,
    RECENT,
    RECENT_MIX,
    SUCCESSES,
    UNCOUNTED,
    UNSEEN,
    WATCHED,
    WINNER,
)


# `pending` comes with a join and `discount` with "auto". Older records lack the others.
@kind(
    "binary",
    BinarySettings,
    AS_OF,
    SUCCESSES,
    PRIOR,
    DISCOUNT,
    RATE,
    PENDING,
    RECENT,
    *WATCHED,
    optional=[AS_OF, SUCCESSES, PRIOR, DISCOUNT, PENDING, RECENT, *WATCHED],
)
def _binary(settings: BinarySettings, shards: int) -> Composition:
    rates, monitors = _watched_rates(settings, shards)
    return Composition(
        inputs.outcomes(settings), rates, RatePrior(settings, rates, shards), monitors
    )


@kind(
    "bandit",
    BanditSettings,
    AS_OF,
    PRIOR,
    WINNER,
    UNCOUNTED,
    ARMS,
    RECENT,
    *WATCHED,
    optional=[AS_OF, RECENT, *WATCHED],
)
def _bandit(settings: BanditSettings, shards: int) -> Composition:
    rates, monitors = _watched_rates(settings, shards)
    arms, policy = Arms(settings), ThompsonSampling(settings, rates)
    read = [*inputs.outcomes(settings), inputs.label(arms.label, settings.arm)]
    return Composition(read, rates, ArmPrior(settings, rates, shards), monitors, policy, arms)


@kind(
    "categorical",
    CategoricalSettings,
    AS_OF,
    CATEGORIES,
    UNSEEN,
    RECENT_MIX,
    *WATCHED,
    optional=[AS_OF, UNSEEN, RECENT_MIX, *WATCHED],
)
def _categorical(settings: CategoricalSettings, shards: int) -> Composition:
    cap = None if settings.categories else settings.max_categories
    alert = settings.alert
    lined = [alert.category] if alert and alert.category else []  # It must always find room.
    cells = CellSet("category", CATEGORIES, [*settings.listed, *lined], cap, "evidence")
    read = inputs.label(cells.label, settings.value, None if cap else cells.listed)
    monitors = [SilenceMonitor(settings), MixWatch(settings, cells, shards)]
    monitors += [Newcomers()] * bool(settings.drift)
    return Composition(
        [read], Mixes(settings), MixPrior(settings, cells, shards), monitors, cells=cells
    )


def _watched_rates(settings: RateSettings, shards: int) -> tuple[Rates, list[Component]]:
    rates = DelayedRates(settings) if settings.join else Rates(settings)
    return rates, [SilenceMonitor(settings), RateWatch(settings, rates, shards)]
