"""These kernels learn how a ratio varies over the day and the week, in UTC.

The ratio is the odds of a success, or the events in an hour. A table has its two sums for each hour
of the day, for each six-hour block of the week, and for all times. At some hour, the ratio is
expected to be its block's, times that hour's usual ratio to its own quarter of the day.
"""

from typing import Any

from priorflow.estimators.compiled import kernel

HOUR = 3_600_000_000
"""An hour in microseconds. Hours are numbered from 1970."""
WEEK = 168

_BLOCK = 6  # hours
_BLOCKS, _ALL, _OPEN_BLOCK, _PLACES = 24, 52, 53, 54  # The hours of the day have the first places.
FIELDS = [
    ("above", "<f4", (_PLACES,)),
    ("below", "<f4", (_PLACES,)),
    ("odd", "<i8"),
    ("block", "i1"),
]
"""The ratio is `above` over `below`. A bit of `odd` marks a place that was last in an incident."""

_HALF_LIFE = 4 * WEEK


@kernel
def factor(table: Any, hour: int, prior: float, odds: bool) -> float:
    """Return the ratio that is expected at this hour, over that of all times.

    Each part is shrunk towards 1 by `prior` imagined counts.
    """
    above, below, day, block = table["above"], table["below"], hour % 24, _block(hour)
    all_above, all_below = float(above[_ALL]), float(below[_ALL])
    quarter_above, quarter_below = _quarter(table, day)
    quarter = _shrunk(quarter_above, quarter_below, all_above, all_below, prior, odds)
    own = _shrunk(above[day], below[day], quarter_above, quarter_below, prior, odds)
    return (
        quarter
        * own
        * _shrunk(above[block], below[block], quarter * all_above, all_below, prior, odds)
    )


@kernel
def evidence(table: Any, hour: int) -> float:
    """Return about the inverse variance of the logarithm of this hour's block's ratio."""
    above, below = float(table["above"][_block(hour)]), float(table["below"][_block(hour)])
    return above * below / (above + below) if above > 0 else 0.0


@kernel
def has_seen(table: Any, hour: int) -> bool:
    return bool(table["above"][_block(hour)] + table["below"][_block(hour)] > 0)


@kernel
def mean(table: Any) -> float:
    """Return the ratio of all times, which is NaN at first."""
    return float(table["above"][_ALL]) / float(table["below"][_ALL])


@kernel
def add(table: Any, hour: int, above: float, below: float) -> None:
    """Learn from an ordinary hour. Its block waits for `turn`, or it would follow a slow change."""
    for at in (hour % 24, _OPEN_BLOCK, _ALL):
        table["above"][at] += above
        table["below"][at] += below
    table["odd"] &= ~(1 << hour % 24 | 1 << _block(hour))
    table["block"] = _block(hour)


@kernel
def add_odd(table: Any, hour: int, above: float, below: float, age: int) -> None:
    """Note an hour that was spent in an incident. It is learned only if that has become its habit.

    That is so where another incident had the same hour the day before, or the same block the week
    before. It then replaces what the table had. The incident is `age` hours old.
    """
    day, block, odd = hour % 24, _block(hour), table["odd"]
    if odd >> day & 1 and age < 24 - _BLOCK:
        old_above, old_below = _quarter(table, day)
        _restate(table, day, above, below)
        table["above"][_OPEN_BLOCK] += above
        table["below"][_OPEN_BLOCK] += below
        table["block"], (new_above, new_below) = block, _quarter(table, day)
        if min(old_above, old_below, new_above, new_below) > 0:
            for at in range(_BLOCKS + day // _BLOCK, _ALL, 24 // _BLOCK):
                _scale(table, at, new_above * old_below / (new_below * old_above))
    elif odd >> block & 1 and hour % _BLOCK == _BLOCK - 1:
        own = _shrunk(table["above"][day], table["below"][day], *_quarter(table, day), 1.0, True)
        _restate(table, block, above / own, below)
    table["odd"] = odd | 1 << day | (hour % _BLOCK == _BLOCK - 1) << block


@kernel
def turn(table: Any, hour: int, passed: int) -> None:
    """Move on to an hour, as so many have passed."""
    share, last = 0.5 ** (passed / _HALF_LIFE), table["block"]
    if _BLOCKS <= last < _ALL and last != _block(hour):
        for sums in (table["above"], table["below"]):
            sums[last], sums[_OPEN_BLOCK] = sums[last] + sums[_OPEN_BLOCK], 0
    for at in range(_PLACES):
        table["above"][at] *= share
        table["below"][at] *= share


@kernel
def shift(table: Any, ratio: float) -> None:
    """Multiply the ratios at all times by this, as the level has changed. 0 empties the table."""
    for at in range(_PLACES):
        if ratio > 0:
            _scale(table, at, ratio)
        else:
            table["above"][at] = table["below"][at] = 0


@kernel
def _block(hour: int) -> int:
    return _BLOCKS + hour % WEEK // _BLOCK


@kernel
def _quarter(table: Any, day: int) -> tuple[float, float]:
    above = below = 0.0
    for at in range(day - day % _BLOCK, day - day % _BLOCK + _BLOCK):
        above, below = above + table["above"][at], below + table["below"][at]
    return above, below


@kernel
def _shrunk(
    above: float, below: float, all_above: float, all_below: float, prior: float, odds: bool
) -> float:
    """Return one ratio over another. Of `odds`, the rarer side says how much is known."""
    if not (all_above > 0 and all_below > 0):
        return 1.0
    scale = max(all_above, all_below) if odds else all_below
    return (above * all_below / scale + prior) / (below * all_above / scale + prior)


@kernel
def _restate(table: Any, at: int, above: float, below: float) -> None:
    """Give a place the ratio of these sums, and at least their weight."""
    times = max((table["above"][at] + table["below"][at]) / (above + below), 1.0)
    table["above"][at], table["below"][at] = above * times, below * times


@kernel
def _scale(table: Any, at: int, ratio: float) -> None:
    above, below = table["above"][at] * ratio, float(table["below"][at])
    if above + below > 0:
        _restate(table, at, above / max(ratio, 1.0), below / max(ratio, 1.0))
