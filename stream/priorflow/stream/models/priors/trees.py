"""These functions find the nodes above some keys, and build the `Tree` that kernels work on."""

from typing import NamedTuple

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.priors import ladder
from priorflow.estimators.priors.hierarchy import Tree
from priorflow.stream.columns import Bytes, Floats, Ints, Mask
from priorflow.stream.columns.index import ABSENT
from priorflow.stream.columns.texts import Texts, concat
from priorflow.stream.events.labels import renumber
from priorflow.stream.models.priors.pool import Pool

ALL_EVENTS, MODEL = b"null", b"[]"
"""These name the first two nodes of every chain. A parent's name lists its parts of the key."""

_QUOTE, _BACKSLASH = b'"\\'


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


def grow(pool: Pool, leaves: Leaves, parents: list[int], shard: int = ABSENT) -> tuple[Tree, Ints]:
    """Return the leaves' tree, and the node of each of its first rows.

    `parents` are places in the key. With a `shard`, nodes that are new are added to the pool. The
    leaves' rows follow those of the nodes.
    """
    look_up = pool.nodes.find if shard == ABSENT else pool.add
    count, labels = len(leaves.rows), leaves.labels
    owners = leaves.owners if parents or labels is not None else np.zeros(count, np.int64)
    names = [Texts.of([ALL_EVENTS]), Texts.of([MODEL]), *_parents(leaves.keys, parents)]
    # Each link has a column of nodes for its totals, and for a mix another for its categories.
    columns = [look_up(each) for each in names]
    if labels is not None:
        counted = np.flatnonzero(pool.categories.find(labels) != ABSENT)
        for link, each in enumerate(names):
            node = each.take(owners[counted]) if link > 1 else each[0]
            columns.append(np.full(count, ABSENT))
            columns[-1][counted] = look_up(concat(node, b",", labels.take(counted)))
    used, codes = renumber(np.concatenate([[ABSENT], *columns]) + 1, pool.nodes.size + 1)
    found = np.split(codes[1:], np.cumsum([len(column) for column in columns[:-1]]))

    own, others = pool.ladders(used - 1, shard)
    rows, flat = [own, leaves.rows], [np.zeros((len(own), 2)), leaves.flat]
    paths = np.empty((count, 2, len(names) + 1), np.int64)
    paths[:, :, -1] = len(own) + np.arange(count)[:, None]
    for link in range(len(names)):
        paths[:, :, link] = found[link][owners, None] if link > 1 else found[link]
    known = np.ones(len(own) + count + len(leaves.keys), np.bool_)
    if labels is not None and leaves.known is not None:
        paths[:, 1, :-1] = np.column_stack(found[len(names) :])
        paths[:, 0, -1], known[len(own) : len(own) + count] = (
            len(own) + count + owners,
            leaves.known,
        )
        totals = ladder.add_up(leaves.rows, np.arange(count), leaves.bounds, pool.rules.longest)
        totals[:, 1:] = np.roll(totals[:, 1:], totals.shape[1] // 2, axis=1)  # hits to misses
        alphas = np.bincount(owners, leaves.flat[:, 1] * leaves.known, len(totals))
        rows, flat = [*rows, totals], [*flat, np.column_stack([alphas, 0 * alphas])]
    tree = Tree(np.vstack(rows), others, paths, leaves.bounds, np.vstack(flat), known)
    return tree, used - 1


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
