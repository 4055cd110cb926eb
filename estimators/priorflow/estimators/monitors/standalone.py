"""This module holds watches outside the service: for the river detectors, and for benchmarks."""

from typing import Any

import numpy as np

from priorflow.estimators.monitors import overdispersion, rows, seasons, thresholds
from priorflow.estimators.monitors.rows import Sparse, Watches
from priorflow.estimators.numerics.arrays import Floats, Rows


def blank(count: int, categories: int | None = None) -> Watches:
    """Return so many watches, each of a rate or of a mix, with room for all their rows.

    Category `c` of watch `w` is the stream `w * categories + c`.
    """
    width = 1 if categories is None else categories
    ids = np.arange(0 if categories is None else count)

    def sparse(size: int, fields: Any) -> Sparse:
        room = np.zeros(size + width + 1, fields)
        return Sparse(np.zeros(size, np.int32), room, np.ones(1, np.int64))

    return Watches(
        np.zeros(count, rows.ROUND_FIELDS),
        sparse(count, rows.WATCH_FIELDS),
        sparse(count, thresholds.FIELDS),
        np.zeros(count * width, rows.HIT_FIELDS),
        sparse(count * width, rows.STREAM_FIELDS),
        sparse(count * width, seasons.FIELDS),
        (np.full(len(ids), width), (ids + 1) * width - 1, np.arange(len(ids) * width) - 1),
        np.zeros(len(overdispersion.POOL_FIELDS)),
    )


class Single:
    """One watch of events that have no times: of a rate, or of a mix once it is widened."""

    def __init__(self) -> None:
        self.state = blank(1)

    @property
    def score(self) -> float:
        return float(self.state.watches.rows["score"][1])

    def widen(self, categories: int) -> None:
        old, self.state = self.state, blank(1, categories)
        for source, target in zip(_arrays(old), _arrays(self.state), strict=True):
            target[: len(source)] = source[: len(target)]

    def inherit(self, streams: Rows, pool: Floats) -> None:
        """Take over the fields of the same names from other rows, one for each stream."""
        places, own, used = self.state.streams
        places[:], used[:] = 1 + np.arange(len(streams)), 1 + len(streams)
        for name in {*(own.dtype.names or ())} & {*(streams.dtype.names or ())}:
            own[name][places] = streams[name]
        self.state.pool[: len(pool)] = pool


def _arrays(state: Watches) -> list[Rows]:
    return [state.rounds, *state.watches, state.hits, *state.streams, state.pool]
