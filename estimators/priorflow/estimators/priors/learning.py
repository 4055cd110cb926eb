"""These kernels teach a `Tree`: each event is predicted, scored, and only then added.

A node holds its keys' evidence, each key's divided by 1 + n / κ, so that none counts for more
than κ trials. `learn` keeps that up event by event, and `pool` works it out afresh from the keys.
"""

import math
from typing import NamedTuple

import numpy as np

from priorflow.estimators.compiled import inner_kernel, kernel
from priorflow.estimators.distributions.keyed import NEVER
from priorflow.estimators.numerics.arrays import Floats, Ints
from priorflow.estimators.priors import hierarchy, ladder, selection
from priorflow.estimators.priors.hierarchy import ALPHA, HITS, MISSES, REST, Choice, Rules, Tree
from priorflow.estimators.priors.selection import COARSE, EVENTS, FINE, FIT, KEYS

_RAMP = 25_000  # events, after each of which one more is passed over between scored ones
_WIDEST_STRIDE = 64
_ROUND = 16  # scored events between two choices
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Outcomes(NamedTuple):
    """These columns hold the events. `trials`, `weights` and `times` may be empty."""

    keys: Ints
    leaves: Ints
    hits: Ints
    trials: Ints
    weights: Floats
    times: Ints


class Manner(NamedTuple):
    clock: float
    """No node's time goes past this, so that one wrong clock cannot fade all keys' prior."""
    exact: bool
    """Whether the score takes in every event, and not just a sample."""
    feeds: bool
    """Whether events are added to the nodes too, and not only to their keys."""


@kernel
def learn(
    tree: Tree, rules: Rules, scores: Floats, others: Floats, events: Outcomes, manner: Manner,
    out: Floats,
) -> None:  # fmt: skip
    """Take in events. `scores` are this shard's, and `others` the sum of the other shards'.

    If `out` has room, it gets the estimates of all the key's leaves from just before each event.
    """
    chain, added = hierarchy.scratch(rules), np.zeros((2, tree.own.shape[1]))
    table, done, at = selection.losses(scores, rules), 0, 0
    while done < len(events.leaves):
        choice = selection.choose(scores + others, rules)
        work = chain, added, table, out
        done, at = _learn_round(tree, rules, choice, scores, others, events, manner, work, done, at)
        selection.settle(scores, rules)


@inner_kernel
def _learn_round(
    tree: Tree, rules: Rules, choice: Choice, scores: Floats, others: Floats, events: Outcomes,
    manner: Manner, work: tuple[Floats, Floats, Floats, Floats], first: int, at: int,
) -> tuple[int, int]:  # fmt: skip
    """Take events from `first` on until it is time to choose again. Return both places then."""
    chain, added, table, out = work
    levels, rungs = rules.allowed.shape
    contested = rungs > 2 or (rules.pooled and levels + rungs > 3)
    due = min(int(scores[EVENTS] + others[EVENTS]) // _ROUND + 1, _ROUND)
    for i in range(first, len(events.leaves)):
        leaf, weight = events.leaves[i], events.weights[i] if len(events.weights) else 1.0
        trials = (events.trials[i] if len(events.trials) else 1) * weight
        hits = events.hits[i] * weight if rules.binary else trials
        time = float(events.times[i] if len(events.times) else NEVER)
        stride = min(1 + int(scores[EVENTS] + others[EVENTS]) // _RAMP, _WIDEST_STRIDE)
        sampled = int((np.uint64(scores[EVENTS]) * _GOLDEN) >> np.uint64(40)) * stride < 1 << 24
        scores[EVENTS] += 1
        if sampled or manner.exact:
            keys, rung = scores[KEYS] + others[KEYS], choice.rungs[-1]
            hierarchy.gather(chain, tree, leaf, time, rules.longest)
            mean, support = hierarchy.prior(chain, rules, choice, levels - 1)
            alpha, rest, seen, missed = hierarchy.estimate_leaf(
                chain, tree, leaf, rules, choice, keys, rung, mean, support, chain[-1, rung]
            )
            chance, usual = (alpha + seen) / (alpha + rest + seen + missed), chain[0, 1 + rungs]
            baseline = hierarchy.running_rate(usual, usual + chain[0, 1], 1.0, rules.even)
            if sampled and contested and trials > 0:
                _compete(table, chain, tree, leaf, rules, choice, keys, hits, trials - hits)
                due -= 1
            if len(out):
                key, none = events.keys[i], scores[:0]
                hierarchy.estimate_key(out, at, chain, tree, key, time, rules, choice, keys, none)
                row = at + leaf - tree.bounds[key]
                if out[row, ALPHA]:
                    given = out[row, ALPHA] + out[row, HITS]
                    chance = given / (given + out[row, REST] + out[row, MISSES])
                at += tree.bounds[key + 1] - tree.bounds[key]
            if not (
                tree.known[tree.paths[leaf, 1, -1]] or hierarchy.is_learned(chain, rules, keys)
            ):
                chance *= _part_of_unseen(tree, events.keys[i], baseline, usual + chain[0, 1] + 1)
            if trials > 0 and tree.paths[leaf, 1, 0]:  # A category that no node counts has row 0.
                share = 1.0 if manner.exact else stride
                scores[selection.SCORED] += share * trials
                scores[selection.LOSS] += share * _loss(chance, hits, trials - hits)
                scores[selection.BASELINE] += share * _loss(baseline, hits, trials - hits)
                scores[selection.PREDICTED] += share * trials * chance
                scores[selection.OBSERVED] += share * hits
        _take(tree, rules, choice, scores, manner, added, leaf, hits, trials, time)
        if not due:
            return i + 1, at
    return len(events.leaves), at


@inner_kernel
def _part_of_unseen(tree: Tree, key: int, share: float, trials: float) -> float:
    """Return a category's share of the model's trials, among the categories that a key lacks.

    A fixed prior gives all of those one probability together, which must not be credited to each.
    """
    column, lacking = 1 + tree.own.shape[1] // 2, trials
    for leaf in range(tree.bounds[key], tree.bounds[key + 1]):
        row = tree.paths[leaf, 1, 0]
        if tree.known[tree.paths[leaf, 1, -1]]:
            lacking -= tree.own[row, column] + tree.others[row, column]
    return share * trials / max(lacking, share * trials)


@inner_kernel
def _take(
    tree: Tree, rules: Rules, choice: Choice, scores: Floats, manner: Manner, added: Floats,
    leaf: int, hits: float, trials: float, time: float,
) -> None:  # fmt: skip
    """Add one event to its key, and to the nodes above it."""
    own, paths, (levels, rungs) = tree.own, tree.paths, rules.allowed.shape
    total, hit = paths[leaf, 0, levels], paths[leaf, 1, levels]
    if not tree.known[hit]:
        tree.known[hit] = True
        tree.flat[total, 0] += tree.flat[hit, 1]
    if manner.feeds and trials > 0:
        scores[KEYS] += own[total, 1] + own[total, 1 + rungs] == 0
        scores[selection.HITS] += hits
        scores[selection.MISSES] += trials - hits
    ladder.advance(own, total, time, rules.longest)
    for rung in range(1, 1 + rungs):
        share = _weight(own, total, rung, trials, choice)
        added[0, rung], added[0, rung + rungs] = trials - hits, hits
        added[1, rung], added[1, rung + rungs] = share * (trials - hits), share * hits
    for link in range(0 if manner.feeds else levels, levels + 1):
        dated = time if link == levels else min(time, manner.clock)
        total, hit = paths[leaf, 0, link], paths[leaf, 1, link]
        _add(own, total, hit, added, int(0 < link < levels), dated, rules.longest)


@kernel
def pool(tree: Tree, rules: Rules, choice: Choice, time: float) -> None:
    """Add the keys' evidence to their nodes, as of `time`."""
    own, paths, levels = tree.own, tree.paths, len(choice.rungs)
    added = np.zeros((3, own.shape[1]))
    for leaf in range(len(paths)):
        _contribution(
            added, own, paths[leaf, 0, levels], paths[leaf, 1, levels], rules, choice, time
        )
        for link in range(levels):
            rows = paths[leaf, 0, link], paths[leaf, 1, link]
            _add(own, rows[0], rows[1], added, int(link > 0), time, rules.longest)


@kernel
def fit(tree: Tree, rules: Rules, choice: Choice, scores: Floats) -> None:
    """Set each strength's negative marginal log-likelihood, from these keys' all-time counts.

    Each key is judged by a prior from which its own evidence has been taken out.
    """
    (levels, rungs), chain = rules.allowed.shape, hierarchy.scratch(rules)
    steady, costs = Choice(0 * choice.rungs, choice.strengths, choice.bulk), np.zeros(len(FINE))
    for key in range(len(tree.bounds) - 1):
        for leaf in range(tree.bounds[key], tree.bounds[key + 1]):
            hierarchy.gather(chain, tree, leaf, float(NEVER), math.inf)
            misses, hits = chain[levels, 1], chain[levels, 1 + rungs]
            for link in range(levels):
                share = _share(hits + misses, choice.strengths[-1, 0]) if link else 1.0
                chain[link, 1] = _less(chain[link, 1], share * misses)
                chain[link, 1 + rungs] = _less(chain[link, 1 + rungs], share * hits)
            mean, support = hierarchy.prior(chain, rules, steady, levels - 1)
            for k in range(len(FINE) if support else 0):
                strength = hierarchy.capped(FINE[k], support, 1)
                costs[k] -= _log_rising(strength * mean, hits)
                if rules.binary:
                    costs[k] -= _log_rising(strength * (1 - mean), misses)
                if leaf == tree.bounds[key]:
                    costs[k] += _log_rising(strength, hits + misses)
    scores[FIT : FIT + len(FINE)] = costs - costs.min()


@inner_kernel
def _compete(
    table: Floats, chain: Floats, tree: Tree, leaf: int, rules: Rules, choice: Choice, keys: float,
    hits: float, misses: float,
) -> None:  # fmt: skip
    """Charge each level's candidates for an event, under the choices of the levels above.

    A node is to predict its keys as it weighs them, so above the keys an event counts as it does in
    the node.
    """
    levels, rungs = rules.allowed.shape
    for level in range(0 if rules.pooled else levels - 1, levels):
        mean, support = hierarchy.prior(chain, rules, choice, level)
        is_key = level == levels - 1
        weight = 1.0 if is_key or rungs <= 2 else _weight(chain, levels, 2, 0.0, choice)
        capping = level * (is_key or rungs <= 2)
        for rung in range(rungs):
            if not rules.allowed[level, rung]:
                continue
            earlier = chain[-1, rung]
            seen, missed = hierarchy.carried(chain, rules, level, rung, mean, earlier)
            for k in range(len(COARSE) * (rules.pooled and (rung > 0 or 0 < level < levels - 1))):
                strength = hierarchy.capped(COARSE[k], support, capping)
                chance = hierarchy.shrunk(seen, missed, mean, strength)
                table[level, rung, k] += weight * _loss(chance, hits, misses)
            if is_key:
                alpha, rest, seen, missed = hierarchy.estimate_leaf(
                    chain, tree, leaf, rules, choice, keys, rung, mean, support, earlier
                )
                chance = (alpha + seen) / (alpha + rest + seen + missed)
            else:
                strength = hierarchy.capped(choice.strengths[level, rung], support, capping)
                chance = hierarchy.shrunk(seen, missed, mean, strength)
            table[level, rung, -1] += weight * _loss(chance, hits, misses)


@inner_kernel
def _contribution(
    added: Floats, own: Floats, total: int, hit: int, rules: Rules, choice: Choice, time: float
) -> None:
    """Put a leaf's evidence in the first row of `added`, and its part of a node in the second."""
    rungs = own.shape[1] // 2
    for column in range(own.shape[1]):
        added[0, column] = added[2, column] = 0.0
    ladder.add_faded(added, 0, own, hit, time - own[hit, 0], rules.longest)
    ladder.add_faded(added, 2, own, total, time - own[total, 0], rules.longest)
    for rung in range(1, 1 + rungs):
        share = _weight(added, 2, rung, 0.0, choice)
        added[1, rung], added[1, rung + rungs] = (
            share * added[0, rung],
            share * added[0, rung + rungs],
        )


@inner_kernel
def _add(
    own: Floats, total: int, hit: int, added: Floats, row: int, time: float, longest: float
) -> None:
    """Add a row of `added`, dated `time`, at one link. Row 0 of `own` stands for no node."""
    rungs = own.shape[1] // 2
    if hit:
        ladder.advance(own, hit, time, longest)
        ladder.add_faded(own, hit, added, row, own[hit, 0] - time, longest)
    if total != hit:
        ladder.advance(own, total, time, longest)
        ladder.add_faded(own, total, added, row, own[total, 0] - time, longest)
        for rung in range(1, 1 + rungs):  # A category's hits are misses in its node's total.
            own[total, rung] += own[total, rung + rungs]
            own[total, rung + rungs] = 0.0


@inner_kernel
def _weight(rows: Floats, key: int, column: int, more: float, choice: Choice) -> float:
    """Return the weight of a key's evidence in its nodes, on the rung of this column.

    The fading rungs of automatic half-lives all weigh a key alike, so that they can be compared.
    """
    rungs = rows.shape[1] // 2
    if rungs > 2 and column > 1:
        return _share(rows[key, 1] + rows[key, 1 + rungs] + more, choice.bulk)
    size = rows[key, column] + rows[key, column + rungs] + more
    return _share(size, choice.strengths[-1, column - 1])


@inner_kernel
def _share(size: float, strength: float) -> float:
    return strength / (strength + max(size, 0.0))


@inner_kernel
def _less(whole: float, part: float) -> float:
    """Subtract, and take what rounding leaves for nothing."""
    return whole - part if whole - part > 1e-9 * whole else 0.0


@inner_kernel
def _loss(chance: float, hits: float, misses: float) -> float:
    loss = -hits * math.log(max(chance, 1e-300)) if hits else 0.0
    return loss - misses * math.log(max(1 - chance, 1e-16)) if misses else loss


@inner_kernel
def _log_rising(start: float, count: float) -> float:
    return math.lgamma(start + count) - math.lgamma(start) if count else 0.0
