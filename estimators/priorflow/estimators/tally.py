"""A tally holds the evidence for one outcome of a `Beta` or `Dirichlet`, apart from any prior.

`distributions.keyed` holds the service's evidence, and the two share only `formulas.decay`. A keyed
row is a fixed record of floats that fades by its events' times. A tally has no time, and must be
able to take an observation back. Sending `Beta.update` through the keyed code makes it six times
slower in Python, and over ten times as a compiled call.
"""

from dataclasses import dataclass
from typing import Self

from priorflow.estimators import arguments

_ROUNDING = 1e-10


@dataclass(slots=True)
class Tally:
    """Count how often an outcome was seen, and what those observations weigh.

    Observations of weight 1 are counted apart, in an integer. An update is then one increment,
    and a rolling window of them never drifts.
    """

    units: int = 0
    others: int = 0
    others_weight: float = 0.0
    heaviest: float = 0.0  # The most that the others have weighed, which bounds their rounding.

    @property
    def count(self) -> int:
        return self.units + self.others

    @property
    def weight(self) -> float:
        return self.units + self.others_weight

    def add(self, count: int, weight: float) -> None:
        """Take in `count` observations that weigh `weight` together."""
        self.others += count
        self.others_weight += weight
        self.heaviest = max(self.heaviest, self.others_weight)

    def remove(self, outcome: object, weight: float) -> None:
        """Take out one observation, unless no such observation can be in here."""
        if weight == 1.0 and self.units:
            self.units -= 1
            return
        left = self.others_weight - weight
        slack = _ROUNDING * self.heaviest
        if not self.others or left < -slack or (self.others == 1 and left > slack):
            raise ValueError(f"can't revert {outcome!r} with weight {weight:g}: it was not seen")
        self.others -= 1
        if self.others:
            self.others_weight = max(left, 0.0)
        else:
            self.others_weight = self.heaviest = 0.0

    def merge(self, other: Tally) -> None:
        """Add another tally's observations to this one."""
        self.units += other.units
        self.add(other.others, other.others_weight)
        self.heaviest = max(self.heaviest, other.heaviest)

    def fade(self, factor: float) -> None:
        """Multiply every observation's weight by `factor`. None counts as a unit afterwards."""
        self.add(self.units, self.units)
        self.units = 0
        self.others_weight *= factor
        self.heaviest *= factor

    def save(self) -> dict[str, float]:
        """Return the count and the weight, for JSON."""
        return {"count": self.count, "weight": self.weight}

    @classmethod
    def load(cls, saved: dict[str, float]) -> Self:
        """Check what `save` returned, and make a tally of it."""
        tally = cls()
        tally.add(
            arguments.count("count", saved["count"]), arguments.amount("weight", saved["weight"])
        )
        if tally.weight and not tally.count:
            raise ValueError("there is weight without any observation")
        return tally
