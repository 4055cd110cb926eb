"""Keeping a key's records within their bound, whatever configs the key has lived through.

Under one config a key has at most `Model.most_cells` categories or arms. It can have more after
`max_categories` or `max_arms` was lowered, or a list was changed. It keeps them all as long as its
records fit the topics, and sheds the least important beyond that.
"""

import logging
from collections.abc import Iterator

import numpy as np

from priorflow.stream import limits
from priorflow.stream.columns import Array, Ints
from priorflow.stream.columns.index import ABSENT, Index
from priorflow.stream.columns.texts import concat
from priorflow.stream.models import render
from priorflow.stream.models.model import Model
from priorflow.stream.models.table import Cells

log = logging.getLogger(__name__)


def shed(model: Model, cells: Cells, slots: Ints, worth: str) -> Iterator[tuple[Ints, Array]]:
    """Remove the cells that do not fit, and yield each such key's slot and the removed rows.

    Listed cells stay first, and then those with the most in the field `worth`.
    """
    crowded = slots[cells.counts[slots] > model.most_cells]
    if not len(crowded):
        return
    listed = Index()
    listed.add(render.names(model.settings.listed))
    room = max(model.largest_record, model.record_room) - model.head_bytes
    for slot in crowded.reshape(-1, 1):
        own = cells.of(slot)[0]
        names, rows = cells.index.texts.take(own), cells.rows[own]
        order = np.lexsort((-rows[worth], listed.find(names) == ABSENT))
        sizes = np.cumsum(names.sizes[order] + model.CELL_BYTES)
        fitting = min(int(np.searchsorted(sizes, room, side="right")), limits.CATEGORIES)
        if fitting < len(own):
            log.warning(
                "a key of model %r has outgrown its records, and loses its %d rarest of %d names",
                model.name, len(own) - fitting, len(own),
            )  # fmt: skip
            kept = np.sort(order[:fitting])
            cells.drop(slot)
            added = cells.add(slot.repeat(fitting), concat(names.take(kept)))
            cells.rows[added] = rows[kept]
            yield slot, rows[order[fitting:]]
