"""A forest keeps the ladders of one process's keys and nodes, and finds them by name."""

from collections.abc import Hashable, Iterable

import numpy as np

from priorflow.estimators.arguments import UNSEEN
from priorflow.estimators.priors import ladder
from priorflow.estimators.priors.hierarchy import Rules, Tree

Key = tuple[Hashable, ...]


class Forest:
    """All ladders are rows of one array that doubles as it fills, and a `Tree` is a view of it.

    A row is named by a link of a key's chain and a leaf, which is None for the link's total. Every
    key has the same leaves, and those that it has had no event of point to the empty row 0.
    `parents` are places in the key.
    """

    def __init__(self, rules: Rules, parents: list[int], leaves: list[Hashable]) -> None:
        self.leaves = list(leaves)
        self._parents, self._binary = parents, rules.binary
        self._rows: dict[tuple[Key | None, Hashable], int] = {}
        self._keys: dict[Key, None] = {}
        self._own = ladder.blank(16, rules.allowed.shape[1])
        self._spread_prior()

    def add(self, key: Key, leaf: Hashable) -> int:
        """Make the rows that an event needs, and return its place among the leaves."""
        if leaf not in self.leaves:
            self.leaves.insert(self.leaves.index(UNSEEN), leaf)
            self._spread_prior()
        if (key, leaf) not in self._rows:
            self._keys[key] = None
            for link in self._chain(key):
                for name in ((link, None), (link, leaf)):
                    self._rows.setdefault(name, len(self._rows) + 1)
            if len(self._rows) >= len(self._own):
                more = ladder.blank(len(self._rows), self._own.shape[1] // 2)
                self._own = np.vstack([self._own, more])
                self._spread_prior()
        return self.leaves.index(leaf)

    def tree(self, keys: Iterable[Key]) -> Tree:
        """Return the tree of these keys, which need not have been added."""
        row, paths = self._rows.get, []
        for chain in map(self._chain, keys):
            totals = [row((link, None), 0) for link in chain]
            paths += [(totals, [row((link, leaf), 0) for link in chain]) for leaf in self.leaves]
        bounds = np.arange(0, len(paths) + 1, len(self.leaves))
        return Tree(self._own, self._own[:0], np.array(paths), bounds, self._flat, self._known)

    def uprooted(self) -> Tree:
        """Empty all the nodes, and return the tree of all the keys for `learning.pool` to fill."""
        tree = self.tree(self._keys)
        self._own[np.unique(tree.paths[:, :, :-1])] = self._own[0]
        return tree

    def _chain(self, key: Key) -> list[Key | None]:
        """Name the links: all events, the model, each parent, and the key, which is longer."""
        lineage = tuple(key[place] for place in self._parents)
        return [None, *(lineage[:depth] for depth in range(len(lineage) + 1)), key]

    def _spread_prior(self) -> None:
        """Give every row the flat prior: one hit, and a miss for each other outcome."""
        self._flat = np.ones((len(self._own), 2))
        self._flat[:, 0] = 1 if self._binary else len(self.leaves) - 1
        self._known = np.ones(len(self._own), np.bool_)
