"""How much one commit may write, learned from how long commits take."""

import logging
import math

log = logging.getLogger(__name__)

_LARGEST = 512 << 20
_MODEST = 4 << 20  # Where such a commit is slow just once, a broker or this process had a hiccup.
_SMALL = 256 << 10  # Making such a commit smaller gains little.
_SMALLEST = 2 << 10
_LONGEST_TIMEOUT = 48  # seconds, which leaves time to rejoin a group that waits for 60
_QUICK_RUN = 100  # commits, after which the usual timeout is enough again
_QUIET_SECONDS = 60


class CommitSize:
    """Keeps commits well inside the transaction timeout, on any cluster and any share of a core.

    The size falls at once after a slow commit, and rises after quick ones that were full. Under a
    quota it rises slowly, since Kafka lets a burst through and then makes the writer wait. Only
    where the smallest commits time out too does the timeout rise, since it also is how long a dead
    worker holds readers up.
    """

    def __init__(self, timeout: float) -> None:
        self.bytes: float = _LARGEST
        self.timeout = self._usual_timeout = timeout
        self._failures = self._quick = 0
        self._warned = self._throttled_at = -math.inf

    def committed(self, size: float, seconds: float, throttled: float, now: float) -> None:
        """Note a commit's estimated size, its duration, and the pause that Kafka asked for."""
        self._failures, seconds = 0, max(seconds, throttled)
        self._throttled_at = now if throttled else self._throttled_at
        factor = self.timeout / 4 / max(seconds, 1e-3)  # by which it would take the time aimed at
        if factor < 1 / 2:
            self.bytes = min(self.bytes, max(size * factor, _SMALL if throttled else _MODEST))
        elif factor > 1 and size > self.bytes / 2:
            under_quota = now < self._throttled_at + _QUIET_SECONDS
            self.bytes = min(min(factor, 1.25 if under_quota else 8) * self.bytes, _LARGEST)
        self._quick = self._quick + 1 if seconds < self._usual_timeout / 4 else 0
        if self._quick >= _QUICK_RUN:
            self.timeout = self._usual_timeout
        if throttled and now > self._warned + _QUIET_SECONDS:
            self._warned = now
            log.warning("Kafka has throttled this worker's writes, so it goes at its quota's pace")

    def failed(self, size: float, confirmed: int, seconds: float, throttled: float) -> None:
        """Note a commit that failed, with the bytes that Kafka had confirmed by then."""
        if seconds < self.timeout:
            return
        self._failures, self._quick = self._failures + 1, 0
        if self._failures > 1 and not _SMALL < size < 2 * self.bytes:  # It cannot be cut further.
            self.timeout = max(min(2 * self.timeout, _LONGEST_TIMEOUT), self.timeout)
        if self._failures > 1 or throttled or size > _MODEST:
            self.bytes = min(self.bytes, max(min(size, confirmed) / 4, size / 256, _SMALLEST))
        log.warning(
            "a commit of about %.1f MB timed out after %.0f s%s; the next take %.1f MB at most",
            size / 1e6, seconds, ", throttled by Kafka" * bool(throttled), self.bytes / 1e6,
        )  # fmt: skip
