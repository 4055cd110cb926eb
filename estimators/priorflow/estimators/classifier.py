"""Naive Bayes classifies categorical features, with a Dirichlet prior on each distribution."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from river import base

from priorflow.estimators import arguments
from priorflow.estimators.distributions import scalar

Estimate = Literal["posterior", "map", "ml"]
_Weights = dict[Any, float]


@dataclass
class _Feature:
    """This holds the evidence on one feature: by value and then label, and by label alone."""

    values: dict[Hashable, _Weights] = field(default_factory=dict)
    labels: _Weights = field(default_factory=dict)


class BayesClassifier(base.Classifier):
    """Predict by P(y | x, data) ∝ P(y | data) · Π P(xⱼ | y, data), for categorical features.

    Learning only counts: the weight of each label, and of each value of each feature under that
    label. A prediction turns those counts into rates by the chosen `estimate`, sums their
    logarithms for each label, and normalises.

    A feature that is missing, or has a value never seen with any label, says nothing and is left
    out. Every distinct number is a category of its own, so put continuous features into bins.

    Parameters
    ----------
    estimate
        "posterior" integrates over the unknown rates. "map" and "ml" plug in one value of them.
    concentration
        The prior's alpha for each label and each value of a feature. The default is 1, but 2
        for "map", because the MAP under a flat prior is just the maximum likelihood.

    Examples
    --------
    >>> model, naive = BayesClassifier(), BayesClassifier(estimate="ml")
    >>> for sky, play in [("sun", "yes"), ("rain", "no")]:
    ...     model.learn_one({"sky": sky}, play)
    ...     naive.learn_one({"sky": sky}, play)
    >>> round(model.predict_proba_one({"sky": "sun"})["yes"], 4)
    0.6667
    >>> naive.predict_proba_one({"sky": "sun"})
    {'yes': 1.0, 'no': 0.0}
    """

    def __init__(
        self, estimate: Estimate = "posterior", concentration: float | None = None
    ) -> None:
        if estimate not in get_args(Estimate):
            raise ValueError(f"estimate must be one of {get_args(Estimate)}, not {estimate!r}")
        self.estimate = estimate
        self.concentration = concentration
        default = 2.0 if estimate == "map" else 1.0
        self._alpha = arguments.positive(
            "concentration", default if concentration is None else concentration
        )
        self._labels: _Weights = {}
        self._features: dict[Hashable, _Feature] = {}

    def learn_one(self, x: Mapping[Any, Any], y: Any, w: float = 1.0) -> None:
        """Observe features and their label, worth `w` observations."""
        label, weight, present = arguments.category(y), arguments.amount("w", w), _present(x)
        if not weight:
            return
        tallies = [self._labels]
        for name, value in present:
            if name not in self._features:
                self._features[name] = _Feature()
            feature = self._features[name]
            tallies += feature.labels, feature.values.setdefault(value, {})
        for tally in tallies:
            tally[label] = tally.get(label, 0.0) + weight

    def predict_proba_one(self, x: Mapping[Any, Any], **kwargs: Any) -> dict[Any, float]:
        """Return the probability of each label seen so far."""
        known = [
            (feature, feature.values[value])
            for name, value in _present(x)
            if (feature := self._features.get(name)) and value in feature.values
        ]
        before = {y: self._log_weight(weight) for y, weight in self._labels.items()}
        after = {
            y: math.fsum([log, *(self._log_rate(y, *pair) for pair in known)])
            for y, log in before.items()
        }
        # A plug-in estimate can rule out every label. Then the features are of no help.
        for logs in (after, before, dict.fromkeys(before, 0.0)):
            if (top := max(logs.values(), default=-math.inf)) > -math.inf:
                total = math.fsum(math.exp(log - top) for log in logs.values())
                return {y: math.exp(log - top) / total for y, log in logs.items()}
        return {}

    def _weight(self, evidence: float) -> float:
        """Return the weight to which a category's estimated rate is proportional."""
        if self.estimate == "ml":
            return evidence
        alpha = self._alpha + evidence
        return scalar.excess(alpha) if self.estimate == "map" else alpha

    def _log_weight(self, evidence: float) -> float:
        weight = self._weight(evidence)
        return math.log(weight) if weight else -math.inf

    def _log_rate(self, y: Hashable, feature: _Feature, by_label: _Weights) -> float:
        """Return log P(value | y), given the evidence on that value."""
        if self.estimate == "map" and self._alpha < 1.0:  # Excesses cut off at 0 don't add up.
            whole = math.fsum(self._weight(v.get(y, 0.0)) for v in feature.values.values())
        else:
            whole = feature.labels.get(y, 0.0) + len(feature.values) * self._weight(0.0)
        if not whole:
            return -math.log(len(feature.values))
        return self._log_weight(by_label.get(y, 0.0)) - math.log(whole)

    @property
    def _multiclass(self) -> bool:
        return True

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        return ({"estimate": estimate} for estimate in get_args(Estimate))


def _present(x: Mapping[Any, Any]) -> list[tuple[Hashable, Hashable]]:
    features = arguments.mapping("x", x)
    return [(name, value) for name, value in features.items() if not arguments.is_missing(value)]
