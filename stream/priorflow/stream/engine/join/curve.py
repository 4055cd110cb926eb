"""A join's curve of delays, by which it weighs the impressions that still wait."""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from priorflow.estimators import delays
from priorflow.estimators.compiled import kernel
from priorflow.estimators.delays import BUCKETS, EDGES, FINE, STEPS
from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns import Floats, Ints
from priorflow.stream.models.families.delayed_rates import USUAL_PACE

# An impression with a reward has a status that tells the delay. From 1 to STEPS it is the step of
# the window, and after LONE_REWARD the fine bucket. Only format 1 wrote the steps 1 and 2.
UNREWARDED, LONE_REWARD = 0, STEPS + 1
STATUSES = LONE_REWARD + 1 + FINE
STATUS_OF = np.concatenate([np.arange(LONE_REWARD + 1, STATUSES), np.arange(3, STEPS + 1)])
"""The status for each bucket of delays."""

_DELAYS = np.zeros(STATUSES)
_DELAYS[STATUS_OF], _DELAYS[1:3] = (EDGES[:-1] + EDGES[1:]) / 2, (0.5 / STEPS, 1.5 / STEPS)
_FRESH = BUCKETS + 1
_SURE_AT_MOST = 0.9  # of the weight of an impression that is newer than the tick

Curve = tuple[Floats, Floats, int, int]
"""Kernels take the weights, the doubts, the tick and the window. The arrays have an item for each
edge of the buckets, and a last one for the impressions that are newer than the tick."""


def _floats(count: int, size: int) -> Meta:
    return Meta(min_length=count * size, max_length=count * size)


class JoinCheckpoint(Struct, array_like=True):
    """The arrays are narrow floats, since every commit writes them."""

    delays: Annotated[bytes, _floats(STATUSES, 4)] = bytes(4 * STATUSES)
    """How many rewards of closed windows had each status."""
    waiting: Annotated[bytes, _floats(_FRESH + 1, 4)] = np.ones(_FRESH + 1, "<f4").tobytes()
    doubt: Annotated[bytes, _floats(_FRESH + 1, 2)] = np.ones(_FRESH + 1, "<f2").tobytes()
    """The part of `waiting` that is in doubt, as a fraction of it."""
    tick: int = NEVER
    """Open impressions have been weighed by those two, as of this time."""
    horizon: int = NEVER
    """Windows that end before this time are closed."""
    segments: int = 0
    since: int = -NEVER
    """The time of the oldest impression that was open at the tick, or has come after it."""

    @property
    def counts(self) -> Floats:
        return np.frombuffer(self.delays, "<f4").astype(np.float64)

    def curve(self, window: int) -> Curve:
        waiting = np.frombuffer(self.waiting, "<f4").astype(np.float64)
        return waiting, waiting * np.frombuffer(self.doubt, "<f2"), self.tick, window

    def fit(self, outlived: Floats, oldest: float, step: float, shards: int) -> None:
        """Learn the curve anew, for a tick that the next follows after `step` of the window.

        `outlived` counts the rewards of open windows by status, and by how many buckets their
        impressions have outlived. `oldest` is the age of the oldest open impression.
        """
        outlived[:, BUCKETS] += self.counts
        reached = outlived[:, :0:-1].cumsum(axis=1)[:, ::-1]
        come_by = np.triu(reached[STATUS_OF]).sum(axis=0)
        come_by[FINE:] += reached[1:3, FINE:].sum(axis=0)
        shares, doubt = delays.arrivals(reached[STATUS_OF].diagonal().copy(), come_by, shards)
        # Rewards go on counting between ticks, while the weights stand still. In steady traffic
        # those would gain the oldest one's weight for each new impression, which so stands in.
        fresh = float(np.interp(max(oldest, step), EDGES, shares))
        sure = min(float(np.interp(step / 4, EDGES, shares - doubt)), _SURE_AT_MOST * fresh)
        shares, doubt = np.append(shares, fresh), np.append(doubt, fresh - sure)
        self.waiting = shares.astype("<f4").tobytes()
        self.doubt = (doubt / np.maximum(shares, 1e-300)).astype("<f2").tobytes()

    def paces(self, fitted: bool) -> Ints:
        """Return for each status the part of its window that a reward spares, over the usual part.

        The usual part is that of the curve if it is `fitted`, and else that of the closed windows.
        """
        if fitted:
            shares = np.frombuffer(self.waiting, "<f4")
            usual = (shares[:BUCKETS] + shares[1:_FRESH]) @ np.diff(EDGES) / 2
        else:
            usual = np.average(1 - _DELAYS, weights=self.counts + 1e-9)
        paces = np.clip(np.rint(USUAL_PACE * (1 - _DELAYS) / max(usual, 1e-9)), 1, 255)
        paces[UNREWARDED] = 0
        return np.asarray(paces, np.int64)


@kernel
def weigh(curve: Curve, time: int) -> tuple[float, float]:
    """Return what a waiting impression weighs as a failure, and the part of that in doubt."""
    waiting, doubt, tick, window = curve
    if time > tick:
        return waiting[_FRESH], doubt[_FRESH]
    age = min((tick - time) / window, 1.0)
    k = delays.bucket_of(age)
    part = (age - EDGES[k]) / (EDGES[k + 1] - EDGES[k])
    return (
        waiting[k] + part * (waiting[k + 1] - waiting[k]),
        doubt[k] + part * (doubt[k + 1] - doubt[k]),
    )
