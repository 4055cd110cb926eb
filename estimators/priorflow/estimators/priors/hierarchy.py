"""A key's prior comes down a chain: from the model, through its parents, to the key.

Each link is a conjugate step, mean = (hits + κ · mean above) / (trials + κ), on the evidence of
one rung of that link's ladder. docs/predictions.md states the method, and `selection` chooses the
rungs and the strengths κ.

A *leaf* is a binary key, or one category of a key. Its chain has these rows of a `Tree`:

    0   all events, each at full weight, for the baseline
    1   the model: all keys, each weighed down by its size, so that it stands for a typical key
    …   the parents, from coarse to fine, weighed alike
    −1  the key

So the *level* `l` of a choice belongs to the link `l + 1`. At each link a leaf has two rows. For a
rate they are the same one. For a category the first counts all the node's events as misses, and the
second that category's as hits.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from priorflow.estimators.compiled import inner_kernel, kernel
from priorflow.estimators.numerics.arrays import Floats, Ints
from priorflow.estimators.priors import ladder

FEWEST_KEYS, FEWEST_TRIALS = 10, 100
"""The prior is flat until there are this many keys or, where evidence fades, this many trials."""

COLUMNS = 5
ALPHA, REST, HITS, MISSES, DISCOUNT = range(COLUMNS)
"""An estimate has the prior for a leaf and against it, then the same of its evidence, and last the
factor by which those four have been scaled down for the `doubt` about a moving parent."""

BORROWED = 20
"""A key lists up to this many categories that only other keys have had."""

_SURPRISE = 25.0  # the deviance, five standard deviations squared, past which a prior gives way
_RARE = 1e-3  # A key lists a category that only others have had, if it is at least this likely.
_EDGE = 1e-12


class Rules(NamedTuple):
    """These settings stay the same for a model's whole life."""

    allowed: NDArray[np.bool_]
    """The rungs that each level may choose from."""
    longest: float
    pooled: bool
    binary: bool
    carries: bool
    """Whether evidence is moved along with its parent's rate."""
    even: float
    """One over the number of outcomes, or 0 where new ones may come."""
    room: int = 1 << 30
    """The most categories that a key may list."""


class Choice(NamedTuple):
    rungs: Ints
    """The rung that each level uses."""
    strengths: Floats
    """The strength κ of each level's prior, on each rung."""
    bulk: float
    """The trials from which a key counts for less in how its nodes have moved."""


class Tree(NamedTuple):
    """Some keys' leaves, and the ladders along their chains.

    `paths[leaf, side, link]` is a row of `own`, whose row 0 stays empty. The first rows have a
    counterpart in `others`, with the evidence that other shards hold.
    """

    own: Floats
    others: Floats
    paths: Ints
    bounds: Ints
    """Key `k` has the leaves from `bounds[k]` to the next. An open mix's last one is `unseen`."""
    flat: Floats
    """The misses and hits that the prior of the settings gives each row."""
    known: NDArray[np.bool_]
    """Whether each row is a category that its key has had, or that the settings list."""


def rules(
    parents: int, half_life: float | None, pooled: bool, outcomes: int | None, binary: bool
) -> Rules:
    """Return a model's rules. `half_life` is infinite for never, and None for automatic."""
    rungs = ladder.AUTO_RUNGS if half_life is None else 1 + math.isfinite(half_life)
    allowed = np.ones((parents + 2, rungs), np.bool_)
    if half_life is not None:
        allowed[0, 1:] = allowed[-1, :-1] = False
    allowed[:-1, 1:] &= pooled
    longest = ladder.AUTO_LONGEST if half_life is None else half_life
    carries = binary and pooled and half_life is None
    return Rules(allowed, longest, pooled, binary, carries, 1 / outcomes if outcomes else 0.0)


@kernel
def scratch(rules: Rules) -> Floats:
    """Return room for a chain: a ladder for each link, and two more rows to work in."""
    return np.zeros((len(rules.allowed) + 3, 1 + 2 * rules.allowed.shape[1]))


@inner_kernel
def gather(chain: Floats, tree: Tree, leaf: int, time: float, longest: float) -> None:
    """Fill a chain with a leaf's hits and misses at each link, as of `time`."""
    own, others, paths, rungs = tree.own, tree.others, tree.paths, chain.shape[1] // 2
    spare = len(chain) - 2
    for link in range(paths.shape[2]):
        total, hit = paths[leaf, 0, link], paths[leaf, 1, link]
        for side in range(1 + (total != hit)):
            at, row = (spare, hit) if side else (link, total)
            for column in range(chain.shape[1]):
                chain[at, column] = 0.0
            ladder.add_faded(chain, at, own, row, time - own[row, 0], longest)
            if row < len(others):  # In a backlog, other shards may be ahead as well as behind.
                ladder.add_faded(chain, at, others, row, abs(time - others[row, 0]), longest)
        for rung in range(1, 1 + rungs):
            if total != hit:
                chain[link, rung + rungs] = chain[spare, rung + rungs]
                chain[link, rung] -= chain[spare, rung + rungs]
            chain[link, rung] = max(chain[link, rung], 0.0)


@inner_kernel
def running_rate(hits: float, trials: float, unit: float, even: float) -> float:
    """Return a share after one imagined event of weight `unit`, spread evenly or on a newcomer."""
    return _inside((hits + unit * (even if even or hits else 1.0)) / (trials + unit))


@inner_kernel
def prior(chain: Floats, rules: Rules, choice: Choice, level: int) -> tuple[float, float]:
    """Return the mean of a level's prior, and how many trials that mean rests on.

    The chain's last row gets the mean that stood while each rung's evidence came, for `carried`.
    """
    rungs, last, is_key = chain.shape[1] // 2, len(chain) - 1, level == len(choice.rungs) - 1
    trials, support = chain[0, 1] + chain[0, 1 + rungs], chain[1, 1] + chain[1, 1 + rungs]
    unit = support / trials if trials and support else 1.0
    top = typical = running_rate(chain[1, 1 + rungs], support, unit, rules.even)
    for above in range(1, level):
        rung = 0 if rungs > 2 else choice.rungs[above]
        hits, misses = chain[above + 1, 1 + rungs + rung], chain[above + 1, 1 + rung]
        strength = capped(choice.strengths[above, rung], support, above)
        typical = _step(hits, misses, typical, strength, rules.binary)
        support = capped(choice.strengths[above, 0], support, above)
        support += chain[above + 1, 1] + chain[above + 1, 1 + rungs]
    if rungs > 2 and (not is_key or is_moving(choice)):
        if is_key and not rules.carries:
            support = min(support, 1 / doubt(chain, choice))
        return _present(chain, rules, choice, level, top), min(support, trials)
    for rung in range(rungs):
        chain[last, rung] = typical
    return typical, min(support, trials)


@inner_kernel
def _present(chain: Floats, rules: Rules, choice: Choice, level: int, typical: float) -> float:
    """Return the present rate above a level, from the rungs that automatic half-lives have."""
    rungs, last = chain.shape[1] // 2, len(chain) - 1
    mean = shrunk(chain[1, 2 * rungs], chain[1, rungs], typical, 1.0)
    for rung in range(rungs):
        chain[last, rung] = mean
    for above in range(level):
        rung = choice.rungs[above]
        hits, misses = carried(chain, rules, above, rung, mean, chain[last, rung])
        mean = _step(hits, misses, mean, choice.strengths[above, rung], rules.binary and above > 0)
        for rung in range(rungs * rules.carries):
            hits, misses = carried(chain, rules, above, rung, 0.5, 0.5)
            strength = choice.strengths[above, rung]
            chain[last, rung] = shrunk(hits, misses, chain[last, rung], strength)
    return mean


@inner_kernel
def doubt(chain: Floats, choice: Choice) -> float:
    """Return one over the trials that the present rate above a key rests on, where that moves.

    A key's own evidence tells only how it differs from that rate, so the variances add up.
    """
    rungs, total = chain.shape[1] // 2, 0.0
    for level in range(len(choice.rungs) - 1):
        rung = choice.rungs[level]
        if rung > 0:
            trials = chain[level + 1, 1 + rung] + chain[level + 1, 1 + rungs + rung]
            total += 1 / (trials + choice.strengths[level, rung])
    return total


@inner_kernel
def is_moving(choice: Choice) -> bool:
    """Tell whether any level above the keys forgets."""
    moving = False
    for level in range(len(choice.rungs) - 1):
        moving |= choice.rungs[level] > 0
    return moving


@inner_kernel
def _step(hits: float, misses: float, mean: float, strength: float, gives_way: bool) -> float:
    strength = giving_way(strength, mean, hits, misses) if gives_way else strength
    return shrunk(hits, misses, mean, strength)


@inner_kernel
def shrunk(hits: float, misses: float, mean: float, strength: float) -> float:
    return _inside((hits + strength * mean) / (hits + misses + strength))


@inner_kernel
def capped(strength: float, support: float, level: int) -> float:
    """Weaken a prior by the doubt about its own mean: the two variances add up."""
    return strength * max(support, _EDGE) / (strength + support) if level else strength


@inner_kernel
def carried(
    chain: Floats, rules: Rules, level: int, rung: int, mean: float, earlier: float
) -> tuple[float, float]:
    """Return a level's hits and misses, with their odds moved as the mean has since `earlier`.

    Above the keys, the longest automatic half-life stands for never, since rung 0 weighs the keys
    in another way than the rungs that it is to be compared with.
    """
    rungs = chain.shape[1] // 2
    rung = rungs - 1 if not rung and rungs > 2 and level < len(rules.allowed) - 1 else rung
    hits, misses = chain[level + 1, 1 + rungs + rung], chain[level + 1, 1 + rung]
    return moved(hits, misses, mean, earlier) if rules.carries else (hits, misses)


@inner_kernel
def moved(hits: float, misses: float, mean: float, earlier: float) -> tuple[float, float]:
    if not (hits and misses) or mean == earlier:
        return hits, misses
    up, down = hits * mean / earlier, misses * (1 - mean) / (1 - earlier)
    return (hits + misses) * (up / (up + down)), (hits + misses) * (down / (up + down))


@inner_kernel
def giving_way(strength: float, mean: float, hits: float, misses: float) -> float:
    """Weaken a prior until the evidence is no more than `_SURPRISE` from it.

    However alike the other keys are, one that is clearly different must be seen to be.
    """
    trials = hits + misses
    if not trials:
        return strength
    rate, spread = hits / trials, 1 / trials + 1 / strength
    if 2 * (rate - mean) ** 2 <= _SURPRISE * spread * mean * (
        1 - mean
    ):  # This bounds the deviance.
        return strength
    deviance = 2 * (_part(rate, mean) + _part(misses / trials, 1 - mean))
    return 1 / max(deviance / _SURPRISE - 1 / trials, 1 / strength)


@inner_kernel
def is_learned(chain: Floats, rules: Rules, keys: float) -> bool:
    rungs = chain.shape[1] // 2
    trials = chain[0, 1] + chain[0, 1 + rungs]
    return rules.pooled and (keys >= FEWEST_KEYS or (rungs > 1 and trials >= FEWEST_TRIALS))


@inner_kernel
def estimate_leaf(
    chain: Floats, tree: Tree, leaf: int, rules: Rules, choice: Choice, keys: float, rung: int,
    mean: float, support: float, earlier: float,
) -> tuple[float, float, float, float]:  # fmt: skip
    """Return a leaf's estimate on a rung, given its chain and the `prior` of its level."""
    level, rungs = len(choice.rungs) - 1, chain.shape[1] // 2
    learned = is_learned(chain, rules, keys)
    hits, misses = carried(chain, rules, level, rung, mean, earlier if learned else mean)
    if not learned:
        total, hit = tree.paths[leaf, 0, level + 1], tree.paths[leaf, 1, level + 1]
        rest = tree.flat[total, 0] + (tree.flat[total, 1] - tree.flat[hit, 1])
        return tree.flat[hit, 1], rest, hits, misses
    strength = capped(choice.strengths[level, rung], support, level)
    if keys < FEWEST_KEYS:  # The prior is then mostly the key's own past.
        strength = min(strength, FEWEST_TRIALS, (chain[0, 1] + chain[0, 1 + rungs]) / 4)
    if rules.binary:
        strength = giving_way(strength, mean, hits, misses)
    return strength * mean, strength * (1 - mean), hits, misses


@inner_kernel
def estimate_key(
    out: Floats, at: int, chain: Floats, tree: Tree, key: int, time: float, rules: Rules,
    choice: Choice, keys: float, earlier: Floats,
) -> None:  # fmt: skip
    """Write the estimates of a key's leaves from `out[at]` on. One that it hides has ALPHA 0."""
    first, count = tree.bounds[key], tree.bounds[key + 1] - tree.bounds[key]
    level, rung = len(choice.rungs) - 1, choice.rungs[-1]
    for n in range(count):
        gather(chain, tree, first + n, time, rules.longest)
        mean, support = prior(chain, rules, choice, level)
        then = (
            earlier[first + n]
            if len(earlier) and is_moving(choice)
            else chain[len(chain) - 1, rung]
        )
        found = estimate_leaf(
            chain, tree, first + n, rules, choice, keys, rung, mean, support, then
        )
        discount = 1 / (1 + sum(found) * doubt(chain, choice)) if rules.carries else 1.0
        for column in range(DISCOUNT):
            out[at + n, column] = discount * found[column]
        out[at + n, DISCOUNT] = discount
        if not tree.known[tree.paths[first + n, 1, level + 1]]:
            alpha, rest = out[at + n, ALPHA], out[at + n, REST] + out[at + n, MISSES]
            pooled = is_learned(chain, rules, keys) and chain[0, 1 + chain.shape[1] // 2] > 0
            out[at + n, ALPHA] = alpha if pooled and alpha >= _RARE * (alpha + rest) else 0.0
    if count and not rules.binary and is_learned(chain, rules, keys):
        _hide_rarest(out[at : at + count], tree, first, rules.room)
        _close_mix(out[at : at + count], rules.even == 0)


@kernel
def estimate(
    tree: Tree, times: Floats, rules: Rules, choice: Choice, keys: float, earlier: Floats
) -> Floats:
    """Return the estimate of each leaf, as of its key's time.

    Evidence that has been carried to a prior already comes with that prior's mean, as `earlier`.
    """
    out, chain, bounds = np.empty((len(tree.paths), COLUMNS)), scratch(rules), tree.bounds
    for key in range(len(times)):
        estimate_key(out, bounds[key], chain, tree, key, times[key], rules, choice, keys, earlier)
    return out


@inner_kernel
def _hide_rarest(leaves: Floats, tree: Tree, first: int, room: int) -> None:
    """Keep the likeliest of the categories that a key borrows, as far as it has room for them."""
    borrowed, room = 0, room + 1  # `unseen` takes no room.
    for n in range(len(leaves)):
        if tree.known[tree.paths[first + n, 1, -1]]:
            room -= 1
        elif leaves[n, ALPHA]:
            borrowed, leaves[n, ALPHA] = borrowed + 1, -leaves[n, ALPHA]
    for _ in range(min(borrowed, room, BORROWED)):  # Those that wait their turn are negative.
        likeliest = 0
        for n in range(len(leaves)):
            likeliest = n if leaves[n, ALPHA] < leaves[likeliest, ALPHA] else likeliest
        leaves[likeliest, ALPHA] *= -1
    for n in range(len(leaves)):
        leaves[n, ALPHA] = max(leaves[n, ALPHA], 0.0)


@inner_kernel
def _close_mix(leaves: Floats, is_open: bool) -> None:
    """Give `unseen` what the listed categories leave, and let the prior give way as a whole."""
    strength, listed = leaves[-1, ALPHA] + leaves[-1, REST], 0.0
    for n in range(len(leaves) - 1):
        listed += leaves[n, ALPHA]
    if is_open:
        leaves[-1, ALPHA] = max(leaves[-1, ALPHA], strength - listed)
    total, weakest = listed + leaves[-1, ALPHA], strength
    for n in range(len(leaves)):
        if leaves[n, ALPHA]:
            mean = _inside(leaves[n, ALPHA] / total)
            weakest = min(weakest, giving_way(strength, mean, leaves[n, HITS], leaves[n, MISSES]))
    for n in range(len(leaves)):
        leaves[n, ALPHA] *= weakest / total
        leaves[n, REST] = max(weakest - leaves[n, ALPHA], 0.0)


@inner_kernel
def _part(rate: float, mean: float) -> float:
    return rate * math.log(rate / mean) if rate else 0.0


@inner_kernel
def _inside(rate: float) -> float:
    return min(max(rate, _EDGE), 1 - _EDGE)
