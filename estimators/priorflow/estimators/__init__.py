"""This package learns Beta and Dirichlet posteriors, and works with river.

The public classes are in the modules at this level, and the folders hold the functions and kernels
under them. A pickle names a class's module and its attributes, so neither may be renamed: that goes
for `tally.Tally` and `arguments.UNSEEN` too.

The public names load on first use, and no folder's `__init__` imports anything. Importing river
takes over a second, and the streaming side needs only the kernels.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from priorflow.estimators.arguments import UNSEEN as UNSEEN
    from priorflow.estimators.bandit.comparison import expected_loss as expected_loss
    from priorflow.estimators.bandit.comparison import prob_best as prob_best
    from priorflow.estimators.bandit.off_policy import evaluate_policy as evaluate_policy
    from priorflow.estimators.beta import Beta as Beta
    from priorflow.estimators.classifier import BayesClassifier as BayesClassifier
    from priorflow.estimators.dirichlet import Dirichlet as Dirichlet
    from priorflow.estimators.distributions.moments import sample_mean as sample_mean
    from priorflow.estimators.distributions.moments import sample_variance as sample_variance
    from priorflow.estimators.drift import CategoryDrift as CategoryDrift
    from priorflow.estimators.drift import RateDrift as RateDrift
    from priorflow.estimators.likelihoods import Bernoulli as Bernoulli
    from priorflow.estimators.likelihoods import Binomial as Binomial
    from priorflow.estimators.likelihoods import Categorical as Categorical
    from priorflow.estimators.likelihoods import Multinomial as Multinomial
    from priorflow.estimators.pooled import PooledClassifier as PooledClassifier
    from priorflow.estimators.predictive import BetaBinomial as BetaBinomial
    from priorflow.estimators.predictive import DirichletMultinomial as DirichletMultinomial
    from priorflow.estimators.priors.empirical_bayes import fit_prior as fit_prior
    from priorflow.estimators.priors.shrinkage import gaussian_map as gaussian_map
    from priorflow.estimators.priors.shrinkage import laplace_map as laplace_map
    from priorflow.estimators.thompson import ThompsonSampling as ThompsonSampling

_MODULES = {
    "UNSEEN": "arguments",
    "BayesClassifier": "classifier",
    "Bernoulli": "likelihoods",
    "Beta": "beta",
    "BetaBinomial": "predictive",
    "Binomial": "likelihoods",
    "Categorical": "likelihoods",
    "CategoryDrift": "drift",
    "Dirichlet": "dirichlet",
    "DirichletMultinomial": "predictive",
    "Multinomial": "likelihoods",
    "PooledClassifier": "pooled",
    "RateDrift": "drift",
    "ThompsonSampling": "thompson",
    "evaluate_policy": "bandit.off_policy",
    "expected_loss": "bandit.comparison",
    "fit_prior": "priors.empirical_bayes",
    "gaussian_map": "priors.shrinkage",
    "laplace_map": "priors.shrinkage",
    "prob_best": "bandit.comparison",
    "sample_mean": "distributions.moments",
    "sample_variance": "distributions.moments",
}
__all__ = list(_MODULES)

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})
