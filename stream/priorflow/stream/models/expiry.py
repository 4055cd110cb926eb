"""Forgetting keys that are idle in event time.

`horizon` is the time before which every source has delivered its events. Silence counts only up
to there, so a partition that lags, or a backlog after an outage, makes no key look idle.
"""

from collections.abc import Iterator

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions.keyed import NEVER
from priorflow.estimators.monitors.watch import WATCHED
from priorflow.stream.columns import Array, Ints, Mask
from priorflow.stream.columns.index import ABSENT
from priorflow.stream.columns.texts import Texts
from priorflow.stream.models.events import TIME, TRIALS, Events
from priorflow.stream.models.table import Table


def idle(table: Table, span: int, horizon: int) -> Ints:
    """Return the slots of the keys that have been silent for longer than `span`."""
    live = table.live
    times = table.rows["time"][live]
    return np.asarray(live[(times != NEVER) & (times < horizon - span)])


def lives(table: Table, events: Events, span: int, horizon: int) -> Iterator[tuple[Texts, Events]]:
    """Split events where their keys expire. Each turn is the keys to forget, and then the events.

    A life that is over, and was too short to be watched, leaves no trace and is dropped.
    """
    keys, codes = events.labels["key"]
    slots = table.keys.find(keys)
    newest = np.full(len(keys), NEVER)
    newest[slots != ABSENT] = table.rows["time"][slots[slots != ABSENT]]
    turns, expired = _turns(newest, codes, events[TIME], events[TRIALS], span, horizon)
    if not turns.any():
        yield keys.take(expired), events
        return
    order = np.argsort(turns, kind="stable")
    for turn, rows in enumerate(
        np.split(order, np.searchsorted(turns[order], np.arange(turns.max() + 1)))[1:]
    ):
        own = events.take(rows).with_own_keys()
        yield own.labels["key"].texts if turn else keys.take(expired), own


@kernel
def _turns(
    newest: Ints, codes: Array, times: Ints, trials: Ints, span: int, horizon: int
) -> tuple[Ints, Mask]:
    """Return each event's turn or −1, and mark the keys that expire before their first event."""
    expired, current = np.zeros(len(newest), np.bool_), np.full(len(newest), -1)
    lives, sizes = np.empty(len(times), np.int64), np.zeros(len(times))  # by their first events
    for i in range(len(times)):
        key = codes[i]
        returns = newest[key] != NEVER and newest[key] + span < min(times[i], horizon)
        if current[key] < 0:
            expired[key], sizes[i] = returns, WATCHED * (newest[key] != NEVER and not returns)
        if returns or current[key] < 0:
            current[key] = i
        lives[i], newest[key] = current[key], max(newest[key], times[i])
        sizes[lives[i]] += trials[i] if len(trials) else 1
    turns, taken = np.empty(len(times), np.int64), np.zeros(len(newest), np.int64)
    for i in range(len(times)):
        if lives[i] < i:
            turns[i] = turns[lives[i]]
        elif sizes[i] >= WATCHED or current[codes[i]] == i:
            turns[i] = taken[codes[i]]
            taken[codes[i]] += 1
        else:
            turns[i] = -1
    return turns, expired
