"""An impression's id carries its time, so that any server can tell when its reward is late.

It has 32 hex digits: 11 of Unix milliseconds, 15 at random, and 6 of a checksum, which tells it
from an application's own ids.
"""

import secrets
import time
import zlib

_LENGTH, _TIME, _CHECK = 32, 11, 6


def undated() -> str:
    """Return an id for an impression that the caller may log at any time."""
    return secrets.token_hex(_LENGTH // 2)


def dated(now: float | None = None) -> str:
    """Return an id for an impression that is logged at this Unix time."""
    millis = int(1000 * (time.time() if now is None else now))
    body = f"{millis:0{_TIME}x}{undated()[_TIME + _CHECK :]}"
    return body + _checksum(body)


def age_of(id: str) -> float | None:
    """Return how many seconds ago a dated id was made, or None for any other.

    >>> round(age_of(dated(time.time() - 7200)) / 3600), age_of("order-7"), age_of("0" * 32)
    (2, None, None)
    """
    if len(id) != _LENGTH or id.strip("0123456789abcdef"):
        return None
    if _checksum(id[:-_CHECK]) != id[-_CHECK:]:
        return None
    return time.time() - int(id[:_TIME], 16) / 1000


def _checksum(body: str) -> str:
    return f"{zlib.crc32(body.encode()):08x}"[-_CHECK:]
