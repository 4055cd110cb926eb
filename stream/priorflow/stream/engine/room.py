"""The room that one commit has for its records."""

import math


class Room:
    """Counts the bytes that a commit is going to write, by estimate, against its size.

    Work that does not fit waits for the next commit. The first piece always fits, so that every
    commit makes progress however small it is.
    """

    def __init__(self, size: float = math.inf) -> None:
        self.size, self.used = size, 0.0
        self.short = False
        """Whether some work was turned away."""

    def fitting(self, count: int, each: float, least: float = 0) -> int:
        """Return how many pieces of `each` bytes fit: none, or at least `least` bytes of them."""
        if self.used + count * each <= self.size:
            return count
        self.short = True
        fitting = max(int((self.size - self.used) // each), int(not self.used))
        return fitting and min(max(fitting, int(least // each)), count)

    def reserve(self, count: int, each: float, least: float = 0) -> int:
        """Take room for as many of the pieces as fit, and return how many that is."""
        count = self.fitting(count, each, least)
        self.used += count * each
        return count
