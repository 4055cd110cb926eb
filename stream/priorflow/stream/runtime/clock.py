"""The clock that a loop goes by."""

import time
from collections.abc import Callable
from typing import NamedTuple

from priorflow.stream.events.times import SECOND

GRACE = 2 * SECOND
"""How long an event may take to reach its topic before a quiet partition's time moves past it."""


class Clock(NamedTuple):
    now: Callable[[], int] = lambda: time.time_ns() // 1000
    """The date, in the unit of event times. Watermarks go by it."""
    monotonic: Callable[[], float] = lambda: time.monotonic()
    """Seconds that never go back. Commits and retries go by them."""


SYSTEM = Clock()
