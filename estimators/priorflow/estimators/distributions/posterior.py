"""A Beta and a Dirichlet share this base, because both are a prior beside tallies of evidence."""

import abc
import json
import math
from collections.abc import Iterable
from typing import Any, Self

from river import proba

from priorflow.estimators import arguments
from priorflow.estimators.distributions import scalar
from priorflow.estimators.tally import Tally

_FORMAT = 1


class Posterior(proba.base.Distribution):
    """Merge, fade, clone and save a conjugate posterior.

    A subclass gives its prior as `_get_params`, lists its evidence in `_tallies`, and takes more in
    `_add_tallies`. Everything here is built from those three: a clone or a loaded copy is a new
    object made from the parameters, to which the tallies are added.
    """

    def __init__(self, seed: int | None) -> None:
        super().__init__(arguments.seed(seed))

    @abc.abstractmethod
    def _tallies(self) -> Iterable[tuple[Any, Tally]]:
        """Return each outcome with its evidence."""

    @abc.abstractmethod
    def _add_tallies(self, tallies: Iterable[tuple[Any, Tally]]) -> None:
        """Add all this evidence, or else raise ValueError and add none."""

    @property
    def n_samples(self) -> int:
        """Return the number of observations, with no prior, weights or fading."""
        return sum(tally.count for _, tally in self._tallies())

    def merge(self, other: Self) -> None:
        """Add the other's evidence, and not its prior.

        >>> from priorflow.estimators import Beta
        >>> here, there = Beta(1, 1), Beta(50, 50)
        >>> there.update(True)
        >>> here.merge(there)
        >>> here
        Beta(alpha=2, beta=1)
        """
        if not isinstance(other, type(self)):
            raise ValueError(f"can't merge a {type(other).__name__} into a {type(self).__name__}")
        self._add_tallies(other._tallies())

    def fade(self, age: float, half_life: float) -> None:
        """Let `age` pass: the evidence halves with each `half_life`, and the prior stays."""
        age, half_life = arguments.amount("age", age), arguments.positive("half_life", half_life)
        factor = scalar.decay(age, half_life)
        for _, tally in self._tallies():
            tally.fade(factor)

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """Return a copy at the prior, or with `include_attributes` one with the evidence too."""
        clone = type(self)(**self._get_params() | (new_params or {}))
        if include_attributes:
            clone.merge(self)
            if clone.seed == self.seed:
                clone._rng.setstate(self._rng.getstate())
        return clone

    def to_json(self) -> str:
        """Save the prior, the seed and the evidence. A loaded copy samples anew from the seed."""
        saved = {
            "type": type(self).__name__,
            "format": _FORMAT,
            "parameters": self._get_params(),
            "evidence": [{"outcome": x, **tally.save()} for x, tally in self._tallies()],
        }
        try:
            return json.dumps(saved, allow_nan=False)
        except TypeError as error:
            raise ValueError(f"JSON can't hold these categories ({error}); use pickle") from None

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Load what `to_json` saved."""
        try:
            saved = json.loads(text)
            if (saved["type"], saved["format"]) != (cls.__name__, _FORMAT):
                raise ValueError(f"it is a {saved['type']} in format {saved['format']}")
            loaded = cls(**{name: _tuples(v) for name, v in saved["parameters"].items()})
            loaded._add_tallies(
                (_tuples(row["outcome"]), Tally.load(row)) for row in saved["evidence"]
            )
        except KeyError as error:
            raise ValueError(f"not a saved {cls.__name__}: it has no {error}") from None
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(f"not a saved {cls.__name__}: {error}") from None
        return loaded

    def _sample_log_gamma(self, shape: float) -> float:
        """Draw the log of a gamma variate. For a tiny shape the variate itself would round to 0."""
        if shape > 1.0:
            return math.log(self._rng.gammavariate(shape, 1.0))
        return math.log(self._rng.gammavariate(shape + 1.0, 1.0)) - self._rng.expovariate(shape)


def _tuples(value: Any) -> Any:
    """Turn lists back into tuples. JSON writes a tuple as a list, which can't be a category."""
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
