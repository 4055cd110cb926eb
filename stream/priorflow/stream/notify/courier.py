"""A courier sends one receiver's messages when they are due, and again until they arrive."""

import logging
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from priorflow.stream.notify.alert import Alert
from priorflow.stream.notify.outbox import MESSAGE_ALERTS, Message, Outbox
from priorflow.stream.notify.receivers.base import Receiver, Undelivered
from priorflow.stream.notify.secrecy import unlogged
from priorflow.stream.notify.stats import ReceiverStats

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 30
_LONGEST_RETRY_AFTER = 3600

Errand = Callable[[], None]
Launch = Callable[[Errand], Future[None]]


def in_thread(errand: Errand) -> Future[None]:
    """Run an errand in a thread that, unlike an executor's, cannot hold up the process's exit."""
    result = Future[None]()

    def run() -> None:
        try:
            errand()
        except Exception as error:
            result.set_exception(error)
        else:
            result.set_result(None)

    threading.Thread(target=run, name="courier", daemon=True).start()
    return result


class Courier:
    """A courier never blocks, and has at most one request under way, so alerts stay in order.

    In each round its host calls `collect` and `prepare`, stores the ledger, and calls `depart`.
    """

    def __init__(
        self, receiver: Receiver, outbox: Outbox, stats: ReceiverStats, launch: Launch = in_thread
    ) -> None:
        self._receiver, self._outbox, self._stats, self._launch = receiver, outbox, stats, launch
        self._errand: Errand | None = None
        self._message: Message | None = None
        """The errand carries this message, or else renews the open incidents."""
        self.under_way: Future[None] | None = None
        self.trouble: str | None = None
        """The last request failed for this reason."""
        self._pause, self._resumes, self._renewed = 0.0, -math.inf, -math.inf
        self._tried: dict[str | None, float] = {}
        self._most = MESSAGE_ALERTS

    @property
    def idle(self) -> bool:
        return not (self._outbox.waiting or self._errand or self.under_way)

    def collect(self, now: float) -> None:
        """Take the outcome of the request under way, if it has one by now."""
        if self.under_way and self.under_way.done():
            error, self.under_way = self.under_way.exception(), None
            if error is None:
                self._succeeded(now)
            else:
                self._failed(error, now)
        stats, outbox = self._stats, self._outbox
        stats.waiting = sum(map(len, outbox.waiting.values()))
        stats.held = sum(map(len, outbox.held.values()))
        stats.oldest = min(outbox.oldest().values(), default=None)

    def prepare(self, now: float, hurry: bool = False) -> bool:
        """Choose what to send, and tell whether there is any. A hurry waits for no group."""
        if self.under_way or now < self._resumes:
            return False
        receiver, outbox = self._receiver, self._outbox
        limit = math.inf if hurry else now - receiver.group_for
        due: list[str | None] = [model for model, at in outbox.oldest().items() if at <= limit]
        standing: list[Alert] = []
        if receiver.renew_every and now - self._renewed >= receiver.renew_every:
            if standing := outbox.standing():
                due.append(None)
            else:
                self._renewed = now
        if not due:
            return False
        # They take turns, so that a message which is refused holds up no other model's.
        model = min(due, key=lambda each: self._tried.get(each, -math.inf))
        self._tried[model] = now
        if model is None:
            self._message, self._errand = None, partial(receiver.renew, standing, now)
        else:
            self._message = receiver.trim(outbox.message(model, self._most))
            self._errand = partial(receiver.send, self._message, now)
        return True

    def depart(self) -> None:
        if self._errand:
            errand, self._errand = self._errand, None
            self.under_way = self._launch(unlogged()(errand))

    def _succeeded(self, now: float) -> None:
        if self._message:
            self._outbox.sent(self._message)
            self._stats.delivered += len(self._message.entries)
        else:
            self._renewed = now
        if self.trouble:
            log.info("%s takes alerts again", self._receiver.name)
        self.trouble, self._pause = None, 0
        if not self._outbox.waiting:
            self._most = MESSAGE_ALERTS

    def _failed(self, error: BaseException, now: float) -> None:
        # Any other error's text may quote the URL.
        failure = error if isinstance(error, Undelivered) else Undelivered(type(error).__name__)
        if failure.reason != self.trouble:
            log.warning("cannot deliver to %s: %s; trying again", self._receiver.name, failure)
        self.trouble, self._pause = failure.reason, min(2 * self._pause or 1, _LONGEST_PAUSE)
        self._resumes = now + max(self._pause, min(failure.retry_after, _LONGEST_RETRY_AFTER))
        self._stats.failures += 1
        if failure.too_large and self._message:
            self._most = max(len(self._message.entries) // 2, 1)
