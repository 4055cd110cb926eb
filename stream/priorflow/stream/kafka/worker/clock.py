"""The worker's clock, in the unit of event times."""

import time

from priorflow.stream.events.times import SECOND

GRACE = 2 * SECOND
"""How long an event may take to reach its topic before a quiet partition's time moves past it."""


def clock() -> int:
    return time.time_ns() // 1000
