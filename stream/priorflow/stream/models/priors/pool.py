"""A pool holds what all the shards have said of one model: the sums from which its priors come."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions.keyed import NEVER
from priorflow.estimators.priors import clock, ladder, selection
from priorflow.estimators.priors.hierarchy import Choice, Rules
from priorflow.stream.columns import Floats, Ints, Mask, grown
from priorflow.stream.columns.index import Index
from priorflow.stream.columns.texts import Texts, concat
from priorflow.stream.models.table import Cells

ALL_EVENTS, MODEL = b"null", b"[]"
"""These name nodes 0 and 1, which begin every chain. A parent's name lists its parts of the key."""

_SLACK = 4096  # empty rows, below which their memory is not worth freeing


class Standing(NamedTuple):
    scores: Floats
    choice: Choice
    as_of: int

    @property
    def keys(self) -> float:
        return float(self.scores[selection.KEYS])


class Storage(NamedTuple):
    """A pool's arrays, for kernels. Each node has a linked list of cells, one for each shard."""

    counts: Ints
    newest: Ints
    older: Ints
    shards: Ints
    rows: Floats
    unsent: Mask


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
        self._rows: Floats
        self._shards: Ints
        self._unsent: Mask
        self._clear()

    @cached_property
    def standing(self) -> Standing:
        """The sum of the heads, and what follows from it."""
        scores, as_of = _sum(self.heads)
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
        clock.keep_newest(kept, times, kept[-1] if repeats else float(NEVER))
        self.touch()

    @property
    def storage(self) -> Storage:
        return Storage(*self._cells.chains, self._shards, self._rows, self._unsent)

    def total(self, node: int) -> Floats:
        """Return a node's ladder, summed over the shards."""
        cells, bounds = self._cells.of(np.array([node]))
        return np.asarray(ladder.add_up(self._rows, cells, bounds, self.rules.longest)[0])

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

    def waiting(self) -> Ints:
        """Count each shard's rows that have changed since they were last sent."""
        size = self._cells.index.size
        return np.bincount(self._shards[:size][self._unsent[:size]], minlength=len(self.heads))

    def unsent(self, quotas: Ints) -> tuple[Ints, Texts, Floats]:
        """Take each shard's quota of rows for sent, and return their shards, names and rows."""
        cells = _within(self._unsent[: self._cells.index.size], self._shards, quotas.copy())
        names, rows = self.nodes.texts.take(self._cells.index.owners[cells]), self._rows[cells]
        self._rows[cells[~rows[:, 1:].any(axis=1)]] = 0
        return self._shards[cells], names, rows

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
        self.add(Texts.of([ALL_EVENTS, MODEL]))
        self._rows = np.zeros((0, self.width))
        self._shards = np.zeros(0, np.int64)
        self._unsent = np.zeros(0, np.bool_)


@kernel
def _sum(heads: Floats) -> tuple[Floats, int]:
    scores, times = np.zeros(heads.shape[1] - clock.KEPT), np.full(clock.KEPT, float(NEVER))
    for head in heads:
        for at in range(len(scores)):
            scores[at] += head[at]
        clock.keep_newest(times, head[len(scores) :], float(NEVER))
    return scores, clock.as_of(times, scores[selection.EVENTS])


@kernel
def _within(unsent: Mask, shards: Ints, quotas: Ints) -> Ints:
    cells, count = np.empty(quotas.sum(), np.int64), 0
    for cell in range(len(unsent)):
        if unsent[cell] and quotas[shards[cell]]:
            quotas[shards[cell]] -= 1
            cells[count], unsent[cell], count = cell, False, count + 1
    return cells[:count]
