"""A watch is given these: its events, and the settings under which it judges them."""

from typing import NamedTuple

import numpy as np

from priorflow.estimators.monitors.windows import Bar
from priorflow.estimators.numerics.arrays import Floats, Ints


class Outcomes(NamedTuple):
    """Events, as columns. `ids` are their watches, and `streams` those that they are hits of.

    A stream below 0 is none. The next four may be empty: for 1, 1, 1 and no time.
    """

    ids: Ints
    streams: Ints
    successes: Ints
    trials: Ints
    weights: Floats = np.zeros(0)
    times: Ints = np.zeros(0, np.int64)
    run_lengths: Floats = np.zeros(0)
    """The mean number of trials between false alarms, as of each event."""
    lined: Ints = np.zeros(0, np.int64)
    """Where a mix has a line, the stream that it is for, or −1 if the key lacks it."""


class Terms(NamedTuple):
    drift: bool
    """Whether drift is wanted. It is followed in any case, to know what is expected."""
    min_effect: float
    direction: int = 0
    """1 or −1 to want only rises or only falls."""
    line: float = 0.0
    """A rate to stay below, or minus one to stay above, or 0."""
    category: int = 0
    """A checksum of the category that the line is for."""
    sharers: int = 1
    """The number of pools that share the budget of false alarms."""
    least_score: float = 1.0
    """A watch's `score` is exact from here up."""


class Round(NamedTuple):
    """Some events of one watch, which are judged together at the last of them."""

    event: int
    id: int
    began: int
    ended: int
    trials: int
    weight: float
    lined: int
    bar: Bar
