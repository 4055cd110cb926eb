"""This is what the prior sources of all the built-in kinds have in common."""

import json
import math
import zlib
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.priors import hierarchy, ladder, learning, selection
from priorflow.estimators.priors.hierarchy import ALPHA, HITS, MISSES, REST
from priorflow.stream.columns import Array, Floats, Ints, Mask
from priorflow.stream.config.models import ModelSettings
from priorflow.stream.config.types import Bears
from priorflow.stream.models.component import Alert, Component
from priorflow.stream.models.events import TIME, WEIGHT, Events
from priorflow.stream.models.parts import Part
from priorflow.stream.models.priors import trees
from priorflow.stream.models.priors.pool import Pool
from priorflow.stream.models.priors.trees import Grown, Leaves
from priorflow.stream.models.table import Table
from priorflow.stream.models.update import Update
from priorflow.stream.records import fields, render
from priorflow.stream.records.schema import Field, Group, Sheet

_FADING = (ladder.AUTO_RUNGS - 1,)
LADDER_FIELDS = [("time", "<i8"), ("successes", "<f8", _FADING), ("failures", "<f8", _FADING)]
LADDER = Part("ladder", LADDER_FIELDS)
"""A key's evidence under each automatic half-life. For a mix, it is that of `unseen`."""
SHOWN = Part("shown", [("log_alpha", "<f4"), ("log_beta", "<f4")])
"""The mean logarithms of the posteriors that a key was last published with."""

GIVEN = Group(Field("given", Any, "The pool, and the leaves that the estimates start from."))

_STALE = 0.01  # the relative change in alpha or beta for which an idle key is published again
_FITTED = 8192  # keys, in all the shards together
_CROWD = 1000  # events that keys stand for where their shard's head is lost, for `clock.as_of`
_CHUNK = 16384  # keys


class PriorSource(Component, ABC):
    """A prior source fades each leaf's evidence to the model's time, and finds its prior.

    It does so with a `Pool`, even under a fixed prior, for the model's time and score. `learn`
    predicts each event before it adds it to the shard's summary. `refit` builds that summary again
    from the keys, so it needs no state of its own, and follows expiry, imports and new settings.

    `derive` works from the table in a worker, and from published records in a reader.
    """

    borrows = False
    """Whether a key's record may list categories that only other keys have had."""

    def __init__(
        self, settings: ModelSettings, shards: int, outcomes: int | None, binary: bool, pooled: bool
    ) -> None:
        self._settings, self._shards, self.auto = settings, shards, settings.half_life == "auto"
        self._parents = list(map(settings.key_paths.index, settings.parent_paths))
        half_life = None if self.auto else settings.half_life_micros
        pooled = pooled and bool(settings.key or settings.half_life)
        self.rules = hierarchy.rules(len(self._parents), half_life, pooled, outcomes, binary)
        self.moves = settings.pooled or bool(settings.half_life)
        """Whether a key's record can change with no event of its own."""
        self.feeds = not settings.join
        """Whether each event goes into the summary as it comes. If not, `refit` alone fills it."""
        self.key_parts = [*[LADDER] * self.auto, *[SHOWN] * self.moves]

    @abstractmethod
    def leaves(self, table: Table, slots: Ints) -> Leaves:
        """Return the evidence of these keys, as it is to be published."""

    @abstractmethod
    def recalled(self, sheet: Sheet, times: Ints, pool: Pool) -> Leaves:
        """Return the evidence in published records, which stands as of `times`."""

    @abstractmethod
    def fill(self, sheet: Sheet, leaves: Leaves, estimates: Floats) -> None:
        """Put the priors and the faded evidence on the sheet, for the family."""

    @abstractmethod
    def observe(self, update: Update) -> None:
        """Predict and score the events, and add them to the summary and the keys' ladders."""

    def new_pool(self) -> Pool:
        known = [self._settings.fingerprint(bears) for bears in (Bears.STATE, Bears.OUTPUT)]
        signature = zlib.crc32(json.dumps(known, sort_keys=True).encode())
        return Pool(self.rules, self._shards, signature)

    def learn(self, update: Update) -> list[Alert]:
        table = update.table
        table.pool.heard[table.shard] = True
        table.pool.add_times(table.shard, self._new_times(update.events))
        self.observe(update)
        table.pool.touch()
        return []

    def refit(self, table: Table, fits: bool) -> None:
        """Build the shard's summary from its keys. With `fits`, judge the prior's strength too."""
        pool, shard, live = table.pool, table.shard, table.live
        scores, sizes = pool.scores(shard), table.rows["n"][live]
        scores[selection.EVENTS] = scores[selection.EVENTS] or min(sizes.sum(dtype=float), _CROWD)
        pool.add_times(shard, table.rows["time"][live], repeats=True)
        pool.heard[shard], (_, choice, as_of) = True, pool.standing
        pool.empty(shard)
        scores[[selection.KEYS, selection.HITS, selection.MISSES]] = 0
        rungs = self.rules.allowed.shape[1]
        for start in range(0, len(live), _CHUNK):
            leaves = self.leaves(table, live[start : start + _CHUNK])
            grown = self._grow(pool, leaves, shard)
            learning.pool(grown.tree, self.rules, choice, float(as_of))
            trees.store(pool, grown, shard)
            misses, hits = leaves.rows[:, 1], leaves.rows[:, 1 + rungs]
            scores[selection.KEYS] += np.count_nonzero(np.bincount(leaves.owners, hits + misses))
            scores[[selection.HITS, selection.MISSES]] += hits.sum(), misses.sum()
        if fits and self.rules.pooled:
            # A key with one trial says nothing of the spread, and one with 100 nearly all it can.
            worth = np.cumsum(np.clip(sizes - 1, 0, 100) + (not self.feeds))
            most = max(_FITTED // self._shards, 256)
            marks = np.linspace(0, worth[-1] if len(worth) else 0, most, endpoint=False)
            chosen = (
                live
                if len(live) <= most
                else live[np.unique(np.searchsorted(worth, marks, "right")) % len(live)]
            )
            learning.fit(
                self._grow(pool, self.leaves(table, chosen))[0], self.rules, choice, scores
            )
        pool.compact()
        pool.touch()

    def report(self, table: Table, slots: Ints, leaves: Ints, sheet: Sheet) -> None:
        given = self.published(table, slots)
        sheet[GIVEN] = table.pool, given, (estimates := self.estimates(table.pool, given))
        if self.moves:
            shown = table.state[SHOWN]
            shown["log_alpha"][slots], shown["log_beta"][slots] = _outline(given.bounds, estimates)

    def borrowable(self, pool: Pool) -> int:
        """Return how many categories of other keys are weighed for each key's record."""
        return pool.categories.size * self.borrows

    def published(self, table: Table, slots: Ints) -> Leaves:
        """Return the leaves that these keys' records may show."""
        return self.leaves(table, slots)

    def recall(self, sheet: Sheet, pool: Pool) -> None:
        """Ready a sheet of published records for `derive`, as `report` does for a table."""
        faded, own = (
            np.array([render.micros(getattr(each, name)) for each in sheet.source or ()])
            for name in ("as_of", "time")
        )
        # A record may come before the summary that was written with it.
        sheet[fields.AS_OF] = render.times(np.maximum(faded, pool.standing.as_of))
        given = self.recalled(sheet, np.maximum(faded, own), pool)
        sheet[GIVEN] = pool, given, self.estimates(pool, given)

    def derive(self, sheet: Sheet) -> None:
        pool, given, estimates = sheet[GIVEN]
        sheet.setdefault(fields.AS_OF, render.time(pool.standing.as_of))
        self.fill(sheet, given, estimates)

    def stale(self, table: Table, slots: Ints) -> Mask:
        """Mark the keys whose published posteriors are no longer near the present ones."""
        given, shown = self.published(table, slots), table.state[SHOWN][slots]
        alphas, betas = _outline(given.bounds, self.estimates(table.pool, given))
        moved = np.maximum(abs(alphas - shown["log_alpha"]), abs(betas - shown["log_beta"]))
        return np.asarray(moved > _STALE)

    def estimates(self, pool: Pool, leaves: Leaves) -> Floats:
        """Return each leaf's prior and evidence, as of the model's time or else its key's."""
        standing, tree = pool.standing, self._grow(pool, leaves)[0]
        times = np.maximum(leaves.times, standing.as_of).astype(np.float64)
        choice, earlier = standing.choice, leaves.earlier
        return hierarchy.estimate(tree, times, self.rules, choice, standing.keys, earlier)

    def describe(self, pool: Pool) -> dict[str, Any]:
        """Return the model's shortest half-life in seconds, that of each level, and its score."""
        (scores, choice, _), rules = pool.standing, self.rules
        spans = [
            ladder.half_life(n, rules.allowed.shape[1], rules.longest / 1e6)
            for n in choice.rungs.tolist()
        ]
        shortest = min(filter(None, spans), default=None)
        return {"half_life": shortest, "half_lives": spans, "score": selection.score(scores, rules)}

    def _new_times(self, events: Events) -> Ints:
        return events[TIME]

    def _grow(self, pool: Pool, leaves: Leaves, *shard: int) -> Grown:
        return trees.grow(pool, leaves, self._parents, *shard)

    def _ladders(
        self, times: Array, lasting: Floats, evidence: Floats, stored: Array | None
    ) -> Floats:
        """Return ladders from pairs of hits and misses, and from the rows of a part like LADDER.

        `lasting` is what a fixed half-life has not faded.
        """
        rungs = self.rules.allowed.shape[1]
        rows = np.empty((len(times), 1 + 2 * rungs))
        rows[:, 0], rows[:, 1 : 1 + rungs], rows[:, 1 + rungs :] = (
            times,
            evidence[:, 1:],
            evidence[:, :1],
        )
        if stored is not None:
            rows[:, 0] = stored["time"]
            rows[:, 2 : 1 + rungs], rows[:, 2 + rungs :] = stored["failures"], stored["successes"]
        elif math.isfinite(self._settings.half_life_micros):
            rows[:, 1 + rungs], rows[:, 1] = lasting.T
        return rows

    def _learn(self, update: Update, leaves: Leaves, outcomes: tuple[Ints, ...]) -> Floats:
        """Run the events through the leaves, and return the leaves' ladders afterwards.

        `outcomes` has each event's key and leaf among `leaves`, its hits and its trials.
        """
        table, pool, events = update.table, update.table.pool, update.events
        tree, nodes, _ = grown = self._grow(pool, leaves, table.shard)
        scores = pool.scores(table.shard)
        others = pool.standing.scores - scores
        sizes = (
            np.diff(leaves.bounds)[outcomes[0]]
            if table.predictions is not None
            else np.zeros(0, np.int64)
        )
        out = np.empty((sizes.sum(), hierarchy.COLUMNS))
        keys, places, hits, trials = outcomes
        learning.learn(
            tree, self.rules, scores, others,
            learning.Outcomes(keys, places, hits, trials, events[WEIGHT], events[TIME]),
            learning.Manner(float(pool.standing.as_of), table.exact, self.feeds), out,
        )  # fmt: skip
        trees.store(pool, grown, table.shard)
        if table.predictions is not None:
            table.predictions(update, leaves, keys, out)
        return tree.own[len(nodes) : len(nodes) + len(leaves.rows)]


def keep(part: Array, ids: Ints, rows: Floats) -> None:
    """Write the fading rungs of ladders back to a part like LADDER."""
    rungs = rows.shape[1] // 2
    part["time"][ids] = rows[:, 0]
    part["failures"][ids] = np.maximum(rows[:, 2 : 1 + rungs], 0)
    part["successes"][ids] = rows[:, 2 + rungs :]


@kernel
def _outline(bounds: Ints, estimates: Floats) -> tuple[Floats, Floats]:
    """Return each key's mean logarithm of its leaves' alphas, and of their betas."""
    alphas, betas = np.zeros(len(bounds) - 1), np.zeros(len(bounds) - 1)
    for key in range(len(alphas)):
        shown = 0
        for leaf in range(bounds[key], bounds[key + 1]):
            if estimates[leaf, ALPHA]:
                shown += 1
                alphas[key] += math.log(estimates[leaf, ALPHA] + estimates[leaf, HITS])
                betas[key] += math.log(max(estimates[leaf, REST] + estimates[leaf, MISSES], 1e-30))
        alphas[key], betas[key] = alphas[key] / max(shown, 1), betas[key] / max(shown, 1)
    return alphas, betas
