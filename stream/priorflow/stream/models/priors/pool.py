"""A pool holds what all the shards have said of one model: the sums from which its priors come."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.estimators.priors import clock, ladder, selection
from priorflow.estimators.priors.hierarchy import Choice, Rules
from priorflow.stream.columns import Floats, Ints, Mask, bounds_of, grown
from priorflow.stream.columns.index import ABSENT, Index
from priorflow.stream.columns.texts import Texts, concat
from priorflow.stream.models.table import Cells

_SLACK = 4096  # empty rows, below which their memory is not worth freeing


class Standing(NamedTuple):
    scores: Floats
    choice: Choice
    as_of: int

    @property
    def keys(self) -> float:
        return float(self.scores[selection.KEYS])


class Pool:
    """A pool has each shard's summary: a head, and its part of each node's ladder.

    A node is the model, a parent, or a category in one of those, and `nodes` numbers their names. A
    head is the shard's scores and then its newest times. A shard's summary replaces its last, so
    hearing one twice does no harm. Sums over the shards are worked out when they are asked for.

    A worker has one pool for each model. Its own shards write to it directly, and it hears of the
    others on the priors topic, as readers do of all.
    """

    FOREIGN = float(NEVER)
    """An empty row has this time while the topic has a record of it, and else 0."""

    def __init__(self, rules: Rules, shards: int, signature: int) -> None:
        self.rules, self.signature = rules, signature
        self.version = 0
        """The version goes up whenever a summary changes."""
        self.heads = np.tile([*selection.blank(rules), *[NEVER] * clock.KEPT], (shards, 1))
        self.heard = np.zeros(shards, np.bool_)
        """Whether each shard has a head under the present settings."""
        self.categories = Index()
        """The categories that nodes count, which are the first that the model has had."""
        self.width = ladder.blank(0, rules.allowed.shape[1]).shape[1]
        self._clear()

    @cached_property
    def standing(self) -> Standing:
        """The sum of the heads, and what follows from it."""
        scores = self.heads[:, : -clock.KEPT].sum(axis=0)
        times = clock.newest(self.heads[:, -clock.KEPT :].ravel())
        as_of = clock.as_of(times, scores[selection.EVENTS])
        return Standing(scores, selection.choose(scores, self.rules), as_of)

    def touch(self) -> None:
        """Note that a head or a row has changed."""
        self.version += 1
        self.__dict__.pop("standing", None)

    def scores(self, shard: int) -> Floats:
        """Return a shard's scores, as a view to change."""
        return self.heads[shard, : -clock.KEPT]

    def set_head(self, shard: int, head: Floats | None) -> None:
        empty = [*selection.blank(self.rules), *[NEVER] * clock.KEPT]
        self.heads[shard], self.heard[shard] = empty if head is None else head, head is not None
        self.touch()

    def add_times(self, shard: int, times: Ints, repeats: bool = False) -> None:
        """Note the times of events. With `repeats`, it may have had all but the newest before."""
        kept = self.heads[shard, -clock.KEPT :]
        kept[:] = clock.newest(np.concatenate([kept, times[times > kept[-repeats]]]))
        self.touch()

    def ladders(self, nodes: Ints, shard: int = ABSENT) -> tuple[Floats, Floats]:
        """Return a shard's part of each node, and the sum of the other shards' parts."""
        known = np.flatnonzero(nodes != ABSENT)
        members, bounds = self._cells.of(nodes[known])
        if not (
            filled := np.asarray(self._rows[members].any(axis=1))
        ).all():  # Their time of 0 is none.
            members, bounds = members[filled], bounds_of(filled)[bounds]
        own, others = (ladder.blank(len(nodes), self.width // 2) for _ in range(2))
        if (mine := self._shards[members] == shard).any():
            own[known.repeat(np.diff(bounds))[mine]] = self._rows[members[mine]]
            members, bounds = members[~mine], bounds_of(~mine)[bounds]
        others[known] = ladder.add_up(self._rows, members, bounds, self.rules.longest)
        return own, others

    def add(self, names: Texts) -> Ints:
        """Return the number of each node, adding those that are new."""
        nodes = self.nodes.add(names)
        self._cells.reserve(self.nodes.size)
        return nodes

    def put(self, nodes: Ints, shards: Ints, rows: Floats, sent: bool = False) -> None:
        """Replace these shards' parts of these nodes. Any that is not `sent` goes to `unsent`."""
        cells = self._cells.add(nodes, Texts.rows(shards))
        size = self._cells.index.size
        self._shards, self._unsent = grown(self._shards, size), grown(self._unsent, size)
        self._rows = grown(self._rows.ravel(), size * self.width)
        self._rows = self._rows.reshape(-1, self.width)
        self._rows[cells], self._shards[cells], self._unsent[cells] = rows, shards, not sent
        self.touch()

    def empty(self, shard: int) -> None:
        """Take a shard's parts out of all the nodes."""
        own = np.flatnonzero(self._shards[: self._cells.index.size] == shard)
        own = own[self._rows[own].any(axis=1)]
        self._unsent[own] = True
        self._rows[own] = ladder.blank(1, self.width // 2)
        self.touch()

    def waiting(self, shard: int) -> Ints:
        """Return the places of a shard's rows that have changed since they were last sent."""
        cells = np.flatnonzero(self._unsent[: self._cells.index.size])
        return np.asarray(cells[self._shards[cells] == shard])

    def unsent(self, shard: int, most: int) -> tuple[Texts, Floats]:
        """Return the names and rows of the first of those, and take them for sent."""
        cells = self.waiting(shard)[:most]
        self._unsent[cells] = False
        names, rows = self.nodes.texts.take(self._cells.index.owners[cells]), self._rows[cells]
        self._rows[cells[~rows[:, 1:].any(axis=1)]] = 0
        return names, rows

    def compact(self) -> None:
        """Free the memory of empty rows, once they are the majority. Nodes get new numbers."""
        size = self._cells.index.size
        kept = np.flatnonzero(self._rows[:size].any(axis=1) | self._unsent[:size])
        if size > 2 * len(kept) + _SLACK:
            names = concat(self.nodes.texts.take(self._cells.index.owners[kept]))
            shards, rows, unsent = self._shards[kept], self._rows[kept], self._unsent[kept]
            self._clear()
            self.put(self.add(names), shards, rows)
            self._unsent[: len(kept)] = unsent

    def _clear(self) -> None:
        self.nodes, self._cells = Index(), Cells(())
        self._rows: Floats = np.zeros((0, self.width))
        self._shards: Ints = np.zeros(0, np.int64)
        self._unsent: Mask = np.zeros(0, np.bool_)
