"""How much one commit may write, learned from how long commits take."""

import logging
import math

log = logging.getLogger(__name__)

_LARGEST = 512 << 20
_MODEST = 256 << 10  # A commit that is slow at this size is not slow because of its size.
_SMALLEST = 2 << 10
_LONGEST_TIMEOUT = 48  # seconds, which leaves time to rejoin a group that waits for 60
_QUIET_SECONDS = 60


class CommitSize:
    """Keeps commits well inside the transaction timeout, on any cluster and any share of a core.

    The size falls at once after a slow commit, and rises slowly after quick ones that were full.
    Only where the smallest commits time out too does the timeout rise, since it also is how long
    a dead worker holds readers up.
    """

    def __init__(self, timeout: float) -> None:
        self.bytes: float = _LARGEST
        self.timeout = self._usual_timeout = timeout
        self._failures = 0
        self._warned = -math.inf

    def committed(self, size: float, seconds: float, throttled: float, now: float) -> None:
        """Note a commit's estimated size, its duration, and the pause that Kafka asked for."""
        self._failures, seconds = 0, max(seconds, throttled)
        if seconds > self.timeout / 2:
            self.bytes = min(self.bytes, max(size * self.timeout / 4 / seconds, _MODEST))
        elif seconds < self.timeout / 4 and size > self.bytes / 2:
            self.bytes = min(1.25 * self.bytes, _LARGEST)
            if size > _MODEST and seconds < self._usual_timeout / 4:
                self.timeout = self._usual_timeout
        if throttled and now > self._warned + _QUIET_SECONDS:
            self._warned = now
            log.warning("Kafka has throttled this worker's writes, so it goes at its quota's pace")

    def failed(self, size: float, confirmed: int, seconds: float, throttled: float) -> None:
        """Note a commit that failed, with the bytes that Kafka had confirmed by then."""
        if seconds < self.timeout:
            return
        self._failures += 1
        if self._failures > 1 and not _MODEST < size < 2 * self.bytes:  # It cannot be cut further.
            self.timeout = max(min(2 * self.timeout, _LONGEST_TIMEOUT), self.timeout)
        self.bytes = min(self.bytes, max(min(size, confirmed) / 4, size / 256, _SMALLEST))
        log.warning(
            "a commit of about %.1f MB timed out after %.0f s%s; the next take %.1f MB at most",
            size / 1e6, seconds, ", throttled by Kafka" * bool(throttled), self.bytes / 1e6,
        )  # fmt: skip
