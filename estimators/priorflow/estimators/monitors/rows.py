"""A watch keeps these rows. The service has them for each key, and a river detector has one set."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from priorflow.estimators.compiled import inner_kernel
from priorflow.estimators.monitors import clock, expectation, incidents, overdispersion, windows
from priorflow.estimators.numerics.arrays import Floats, Ints, Rows

ROUND_FIELDS = [("trials", "<i8"), ("weight", "<f8"), ("began", "<i8"), ("streams", "<i2")]
"""Each rate or mix gathers its events into rounds, and these are the sums of the open one.

`streams` is how many the last one had.
"""
HIT_FIELDS = [("hits", "<f8")]
"""Each rate or category has this much of the open round's weight."""

WATCH_FIELDS = [
    *clock.FIELDS,
    ("hour", "<i8"),
    ("learned", "<i8"),  # The hours before this one have been learned.
    ("hours", "<i8"),  # that have passed since it began
    ("hour_weight", "<f4", (2,)),  # of all this hour's events, and of those in an incident
    ("seen", "<i8"),  # trials
    ("score", "<f4"),
    ("recent_trials", "<i8", (2,)),  # in the newest stretch, and in the one before
    ("recent_weight", "<f8", (2,)),
    ("recent_began", "<i8"),
    *incidents.FIELDS,
]
STREAM_FIELDS = [
    *windows.FIELDS,
    *overdispersion.FIELDS,
    *expectation.FIELDS,
    ("recent_hits", "<f8", (2,)),
    ("leading", "i1"),
]


class Sparse(NamedTuple):
    """Rows that only some ids have. `places` has each id's row, or 0, where the row stays blank."""

    places: NDArray[np.int32]
    rows: Rows
    used: Ints
    """Its one item counts the rows that are taken."""


class Watches(NamedTuple):
    """The state of many watches. Watches and their streams both go by ids.

    `chains` has each watch's count of streams, its newest stream, and each stream's next older one.
    Where they are empty, each watch has one stream, with its own id.
    """

    rounds: Rows
    watches: Sparse
    lines: Sparse
    hits: Rows
    streams: Sparse
    seasons: Sparse
    chains: tuple[Ints, Ints, Ints]
    pool: Floats


@inner_kernel
def claim(sparse: Sparse, id: int) -> Any:
    """Return an id's own row. The caller has made sure that there is room for a new one."""
    if not sparse.places[id]:
        sparse.places[id] = sparse.used[0]
        sparse.used[0] += 1
    return sparse.rows[sparse.places[id]]


@inner_kernel
def row(sparse: Sparse, id: int) -> Any:
    return sparse.rows[sparse.places[id]]


@inner_kernel
def spare(sparse: Sparse) -> int:
    return int(len(sparse.rows) - sparse.used[0])
