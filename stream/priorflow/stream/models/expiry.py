"""Forgetting keys that are idle in event time.

`horizon` is the time before which every source has delivered its events. Silence counts only up
to there, so a partition that lags, or a backlog after an outage, makes no key look idle.
"""

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns import Array, Ints
from priorflow.stream.columns.index import ABSENT
from priorflow.stream.models.events import TIME, Events
from priorflow.stream.models.table import Table


def idle(table: Table, span: int, horizon: int) -> Ints:
    """Return the slots of the keys that have been silent for longer than `span`."""
    live = table.live
    times = table.rows["time"][live]
    return np.asarray(live[(times != NEVER) & (times < horizon - span)])


def returning(table: Table, events: Events, span: int, horizon: int) -> tuple[Ints, Events]:
    """Return the keys that come back after a longer silence, and the events from then on."""
    keys, codes = events.labels["key"]
    slots = table.keys.find(keys)
    known = slots != ABSENT
    newest = np.full(len(keys), NEVER)
    newest[known] = table.rows["time"][slots[known]]
    returns = _returns(newest, codes, events[TIME], span, horizon)
    return slots[known & (returns >= 0)], events.take(np.arange(len(codes)) >= returns[codes])


@kernel
def _returns(newest: Ints, codes: Array, times: Ints, span: int, horizon: int) -> Ints:
    """Return for each key the last event that ends a silence longer than `span`, or −1."""
    returns = np.full(len(newest), -1)
    for i in range(len(times)):
        key = codes[i]
        if newest[key] != NEVER and newest[key] + span < min(times[i], horizon):
            returns[key] = i
        newest[key] = max(newest[key], times[i])
    return returns
