"""These kernels keep a watch's time, which neither a few late events nor a fast clock can move."""

from typing import Any

from priorflow.estimators.compiled import inner_kernel
from priorflow.estimators.monitors.terms import Round

FIELDS = [
    ("clock", "<i8"),  # the end of the last round that was not late
    ("now", "<i8"),  # the earlier of the last two such ends
    ("late_rounds", "i1"),
]

_LATE, _MOST_LATE = 60_000_000, 16  # After so many late rounds in a row, time has gone back.


@inner_kernel
def advance(watch: Any, round: Round, new: bool) -> Round:
    """Move the time on, and return the round with the present in place of any late time."""
    earliest = watch["now"] - _LATE
    late = not new and round.ended < earliest and watch["late_rounds"] < _MOST_LATE
    watch["late_rounds"] = watch["late_rounds"] + 1 if late else 0
    if not late:
        watch["now"] = round.ended if new else min(round.ended, watch["clock"])
        watch["clock"] = round.ended
    ended = watch["clock"] if late else round.ended
    began = round.began if new or round.began >= earliest else watch["now"]
    event, id, _, _, trials, weight, lined, bar = round
    return Round(event, id, min(began, ended), ended, trials, weight, lined, bar)
