"""These kernels tell when a mix meets a category that comes as a surprise."""

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.numerics.arrays import Floats, Ints, Rows

KEY_FIELDS = [
    ("watched", "<f8"),  # the weight of all events
    ("singles", "<i4"),  # categories met only once
    ("since_new", "<i4"),  # events since a category was first met, up to _RARE
]
CATEGORY_FIELDS = [("met", "i1")]

_RARE = 500  # A newcomer is surprising where fewer than one in this many events should bring one.
_MAX_SINGLETONS = 10  # categories met only once, past which newcomers in a row are not surprising


@kernel
def find(keys: Rows, slots: Ints, categories: Rows, cells: Ints, weights: Floats) -> Ints:
    """Return the events that are a surprising first sight of their category."""
    found, size = np.empty(min(len(slots), len(categories)), np.int64), 0
    for i in range(len(slots)):
        key = keys[slots[i]]
        if cells[i] >= 0 and categories[cells[i]]["met"] < 2:
            categories[cells[i]]["met"] += 1
            if categories[cells[i]]["met"] == 2:
                key["singles"] = max(np.int64(key["singles"]) - 1, 0)
            else:
                # Good and Turing: newcomers are about as common as categories that were met once.
                rare = (key["singles"] + 1) * _RARE <= key["watched"]
                if rare and (key["singles"] < _MAX_SINGLETONS or key["since_new"] >= _RARE):
                    found[size], size = i, size + 1
                key["singles"], key["since_new"] = key["singles"] + 1, 0
        key["since_new"] = min(key["since_new"] + 1, _RARE)
        key["watched"] += weights[i] if len(weights) else 1.0
    return found[:size]
