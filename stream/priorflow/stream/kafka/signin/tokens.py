"""Keeping a token fresh, for all the connections that sign in with it."""

import logging
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from pydantic import SecretStr

from priorflow.stream.errors import Failure

log = logging.getLogger(__name__)

# Shares of a token's life. A connection signs in again when 85 to 95% of its session has passed,
# so a token that is renewed at half its life is never offered twice on one connection.
_RENEW, _DISCARD = 0.5, 0.95
_RETRY_SECONDS = 2.0


class Token(NamedTuple):
    value: SecretStr
    seconds: float
    """How long the token is valid."""


class TokenOutage(Exception):
    """No token can be had for now, which may pass with nobody doing anything."""


class Tokens:
    """Gives the current token, and fetches a new one once half of its life has passed.

    `fetch` raises `TokenOutage`, or `Failure` where the credentials are at fault. Either is hidden
    for as long as the old token lasts. After one, the issuer is left alone for a moment, since
    each of many connections would otherwise ask again, and wait, in turn.
    """

    def __init__(self, fetch: Callable[[], Token], clock: Callable[[], float] = time.time) -> None:
        """Use the wall clock by default, since the monotonic one stops while a machine sleeps."""
        self._fetch, self._clock, self._lock = fetch, clock, threading.Lock()
        self._value = SecretStr("")
        self._renew_at = self._discard_at = 0.0
        self._error: TokenOutage | Failure | None = None

    def current(self) -> str:
        with self._lock:
            if self._clock() >= self._renew_at:
                self._renew()
            if self._error and self._clock() >= self._discard_at:
                raise type(self._error)(*self._error.args)
            return self._value.get_secret_value()

    def _renew(self) -> None:
        asked = self._clock()
        try:
            self._value, seconds = self._fetch()
        except (TokenOutage, Failure) as error:
            if self._value and str(error) != str(self._error):
                log.warning("cannot renew the token for Kafka: %s", error)
            self._error, self._renew_at = error, self._clock() + _RETRY_SECONDS
        else:
            self._error = None
            self._renew_at, self._discard_at = asked + _RENEW * seconds, asked + _DISCARD * seconds
