"""A finding is something that a monitor's kernel has noticed, as a row of an array."""

import math
from typing import Any

import numpy as np

from priorflow.estimators.compiled import kernel

OPENED, MOVED, SHIFTED, BACK, SETTLED, CROSSED, RECOVERED = range(7)
"""A drift opens, with further categories that moved, and shifts a little. It ends as the rate is
back or has settled at a new level. A line is crossed, and the rate recovers.
"""

FINDING = np.dtype([
    ("event", "<i8"),
    ("time", "<i8"),
    ("leaf", "<i8"),
    ("what", "<i8"),
    ("incident", "<i8"),
    ("since", "<i8"),
    ("expected", "<f8"),
    ("seen", "<f8"),
    ("peak", "<f8"),
    ("wanted", "?"),  # whether it is in a direction that was asked for
    ("change", "?"),  # whether the rate has surely changed just now
])  # fmt: skip

SPELL_FIELDS = [
    ("incident", "<i8"),  # a number that tells it from the key's others
    ("since", "<i8"),
    ("spell", "<f8", (2,)),  # the successes and failures since it began
    ("chunk", "<f4", (2,)),
    ("peak", "<f8"),  # the worst rate of a chunk, as its distance from the better end
]
"""A monitor keeps these fields of its open incident."""

_CHUNK, _CHUNK_OUTCOMES = 100, 25
_ERRORS = 2.5  # standard errors, or the worst of many chunks would be mostly chance


@kernel
def number(watch: Any) -> int:
    """Return a number that no other incident of this key has, even after the key has expired."""
    return int(watch["seen"] * 1_000_003 ^ watch["clock"]) >> 2


@kernel
def begin_spell(state: Any, number: int, since: int, s: float, f: float) -> None:
    state["incident"], state["since"], state["peak"] = number, since, 0.0
    state["spell"][0], state["spell"][1] = s, f
    state["chunk"][0] = state["chunk"][1] = 0


@kernel
def note_peak(state: Any, s: float, f: float, rising: bool) -> None:
    """Follow the worst rate, over chunks that are large enough to have one."""
    chunk = state["chunk"]
    s, f = chunk[0] + s, chunk[1] + f
    if s + f >= _CHUNK and (min(s, f) >= _CHUNK_OUTCOMES or s + f >= 10 * _CHUNK):
        surely = ((s if rising else f) - _ERRORS * math.sqrt(s * f / (s + f))) / (s + f)
        state["peak"], s, f = max(state["peak"], surely), 0.0, 0.0
    chunk[0], chunk[1] = s, f


@kernel
def peak(state: Any, rate: float, rising: bool) -> float:
    """Return the worst rate of an incident whose `rate` as a whole is known."""
    return float(max(state["peak"], rate) if rising else min(1 - state["peak"], rate))


@kernel
def write(found: Any, what: int, event: int, leaf: int, state: Any) -> None:
    """Start a finding about the incident in `state`."""
    found["what"], found["event"], found["leaf"] = what, event, leaf
    found["incident"], found["since"] = state["incident"], state["since"]
    found["wanted"], found["change"] = True, False
