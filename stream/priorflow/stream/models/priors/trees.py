"""These functions find the nodes above some keys, and build the `Tree` that kernels work on."""

from typing import NamedTuple

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions.keyed import NEVER
from priorflow.estimators.priors import ladder
from priorflow.estimators.priors.hierarchy import Tree
from priorflow.stream.columns import Bytes, Floats, Ints, Mask
from priorflow.stream.columns.index import ABSENT
from priorflow.stream.columns.texts import Texts, concat
from priorflow.stream.models.priors.pool import ALL_EVENTS, MODEL, Pool, Storage

_QUOTE, _BACKSLASH = b'"\\'
_NONE = np.zeros(0, np.bool_)


class Leaves(NamedTuple):
    """Some keys' own evidence: a ladder for each rate or category."""

    keys: Texts
    times: Ints
    """The time of each key's newest event."""
    bounds: Ints
    rows: Floats
    flat: Floats
    """The misses and hits that the prior of the settings gives each leaf."""
    labels: Texts | None = None
    """Each category's name, which is null for `unseen`."""
    known: Mask | None = None
    """Whether each category is the key's own."""
    counts: Ints = np.zeros(0, np.int64)
    """How many events each category has had."""
    earlier: Floats = np.zeros(0)
    """The mean of the prior that each leaf was published with, if these come from records."""

    @property
    def owners(self) -> Ints:
        return np.repeat(np.arange(len(self.keys)), np.diff(self.bounds))


class Grown(NamedTuple):
    tree: Tree
    """The rows of the nodes come first in it, and those of the leaves next."""
    nodes: Ints
    cells: Ints
    """Where the pool has the shard's part of each node, or ABSENT."""


def grow(pool: Pool, leaves: Leaves, parents: list[int], shard: int = ABSENT) -> Grown:
    """Return the leaves' tree. `parents` are places in the key.

    With a `shard`, the tree's own rows are that shard's, and new nodes are added to the pool.
    """
    look_up = pool.nodes.find if shard == ABSENT else pool.add
    names, labels, known = _parents(leaves.keys, parents), leaves.labels, leaves.known
    totals = np.empty((len(leaves.keys), len(parents)), np.int64)
    for level, each in enumerate(names):
        totals[:, level] = look_up(each)
    hits = np.full((0 if labels is None else len(labels), len(parents) + 2), ABSENT)
    if labels is not None:
        numbers, categories = pool.categories.find(labels), pool.categories.texts
        counted = np.flatnonzero(numbers != ABSENT)
        for link, node in enumerate((ALL_EVENTS, MODEL)):
            hits[counted, link] = look_up(concat(node + b",", categories))[numbers[counted]]
        for link, each in enumerate(names, 2):
            owners = each.take(leaves.owners[counted])
            hits[counted, link] = look_up(concat(owners, b",", labels.take(counted)))
    given = leaves.bounds, leaves.rows, leaves.flat, _NONE if known is None else known
    made = _grow(pool.storage, totals, hits, *given, shard, pool.rules.longest)
    return Grown(Tree(*made[:6]), *made[6:])


def store(pool: Pool, grown: Grown, shard: int) -> None:
    """Put the shard's rows of a tree's nodes back in the pool."""
    new = _store(pool.storage, grown.tree.own, grown.cells)
    if len(new):
        pool.put(grown.nodes[new], np.full(len(new), shard), grown.tree.own[new])
    pool.touch()


@kernel
def _grow(
    storage: Storage, totals: Ints, hits: Ints, bounds: Ints, rows: Floats, alphas: Floats,
    own_categories: Mask, shard: int, longest: float,
) -> tuple[Floats, Floats, Ints, Ints, Floats, Mask, Ints, Ints]:  # fmt: skip
    """Build a tree from each key's parents, and for a mix from each leaf's nodes."""
    links, is_mix = totals.shape[1] + 2, len(hits) > 0
    places = np.zeros(len(storage.counts) + 1, np.int32)  # by node, and last for ABSENT
    nodes, count = np.full(3 + totals.size + hits.size, ABSENT), 1
    paths = np.empty((len(rows), 2, links + 1), np.int64)
    for key in range(len(totals)):
        for leaf in range(bounds[key], bounds[key + 1]):
            for link in range(links):
                node = totals[key, link - 2] if link > 1 else link
                for side in range(2):
                    node = hits[leaf, link] if side and is_mix else node
                    if node != ABSENT and not places[node]:
                        places[node], nodes[count], count = count, node, count + 1
                    paths[leaf, side, link] = places[node]

    size = count + len(rows) + len(totals) * is_mix
    own, others = np.zeros((size, rows.shape[1])), np.zeros((count, rows.shape[1]))
    own[:, 0] = others[:, 0] = NEVER
    cells = np.full(count, ABSENT)
    for at in range(1, count):
        cell = storage.newest[nodes[at]]
        for _ in range(storage.counts[nodes[at]]):
            if storage.shards[cell] == shard:
                cells[at] = cell
            if (
                storage.rows[cell, 0]
                or storage.rows[cell, 1]
                or storage.rows[cell, rows.shape[1] // 2 + 1]
            ):
                into = own if storage.shards[cell] == shard else others
                ladder.merge(into, at, storage.rows, cell, longest)
            cell = storage.older[cell]

    flat, known, rungs = np.zeros((size, 2)), np.ones(size, np.bool_), rows.shape[1] // 2
    for key in range(len(totals)):
        total = count + len(rows) + key
        for leaf in range(bounds[key], bounds[key + 1]):
            at = count + leaf
            paths[leaf, 0, links], paths[leaf, 1, links] = total if is_mix else at, at
            flat[at, 0], flat[at, 1] = alphas[leaf, 0], alphas[leaf, 1]
            for column in range(rows.shape[1]):
                own[at, column] = rows[leaf, column]
            if is_mix:
                known[at] = own_categories[leaf]
                flat[total, 0] += alphas[leaf, 1] * known[at]
                ladder.merge(own, total, rows, leaf, longest)
        for rung in range(
            1, 1 + rungs * is_mix
        ):  # A category's hits are misses in its key's total.
            own[total, rung], own[total, rung + rungs] = own[total, rung + rungs], 0.0
    return own, others, paths, bounds, flat, known, nodes[:count], cells


@kernel
def _store(storage: Storage, own: Floats, cells: Ints) -> Ints:
    """Write back the rows that have changed, and return those that have no cell yet."""
    new, count = np.empty(len(cells), np.int64), 0
    for at in range(1, len(cells)):
        cell, changed = cells[at], False
        for column in range(1, own.shape[1]):
            changed |= own[at, column] != (0.0 if cell == ABSENT else storage.rows[cell, column])
        if changed and cell == ABSENT:
            new[count], count = at, count + 1
        elif changed:
            storage.unsent[cell] = True
            for column in range(own.shape[1]):
                storage.rows[cell, column] = own[at, column]
    return new[:count]


def _parents(keys: Texts, places: list[int]) -> list[Texts]:
    """Return the names of the keys' parents, at each level."""
    pieces: list[Texts | bytes] = []
    names = []
    for place in places:
        part = Texts(keys.data, *_part(keys.data, keys.starts, keys.ends, place))
        pieces += [b"," if pieces else b"[", part]
        names.append(concat(*pieces, b"]"))
    return names


@kernel
def _part(data: Bytes, starts: Ints, ends: Ints, place: int) -> tuple[Ints, Ints]:
    """Return the span of one string in each JSON list of strings. A list that lacks it gets `]`."""
    firsts, lasts = ends - 1, ends.copy()
    for row in range(len(starts)):
        at, quotes = starts[row], 0
        while at < ends[row] and quotes < 2 * place + 2:
            if data[at] == _QUOTE:
                firsts[row] = at if quotes == 2 * place else firsts[row]
                lasts[row] = at + 1 if quotes == 2 * place + 1 else lasts[row]
                quotes += 1
            at += 1 + (data[at] == _BACKSLASH)
    return firsts, lasts
