"""A courier sends one receiver's messages when they are due, and again until they arrive."""

import logging
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from priorflow.stream.notify.alert import Alert
from priorflow.stream.notify.outbox import MESSAGE_ALERTS, Entry, Message, Outbox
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

    A message that is refused is halved, and an alert that is refused alone is set aside. None is
    given up, since a wrong URL or token may look the same.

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
        self._aside: dict[int, Entry] = {}
        """These entries were refused alone. They are here by number, the next to try first."""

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
        outbox.free_closings(now - receiver.shortest_incident)
        limit = math.inf if hurry else now - receiver.group_for
        due: list[str | None] = [model for model, at in outbox.oldest().items() if at <= limit]
        standing: list[Alert] = []
        if receiver.renew_every and now - self._renewed >= receiver.renew_every:
            if standing := outbox.standing():
                due.append(None)
            else:
                self._renewed = now
        # They take turns, so that a message which fails holds up no other model's.
        for model in sorted(due, key=lambda each: self._tried.get(each, -math.inf)):
            if model is None:
                self._message, self._errand = None, partial(receiver.renew, standing, now)
            else:
                apart = receiver.shortest_incident > 0
                message = outbox.message(model, self._most, apart, self._aside)
                if not message.entries or message.entries[0].arrived > limit:
                    continue
                self._load(receiver.trim(message), now)
            self._tried[model] = now
            return True
        self._most = MESSAGE_ALERTS
        if entry := next(iter(self._aside.values()), None):
            self._load(Message(entry.alert.model, [entry], all_clear=False), now)
        return entry is not None

    def depart(self) -> None:
        if self._errand:
            errand, self._errand = self._errand, None
            self.under_way = self._launch(unlogged()(errand))

    def _load(self, message: Message, now: float) -> None:
        self._message, self._errand = message, partial(self._receiver.send, message, now)

    def _succeeded(self, now: float) -> None:
        if message := self._message:
            self._outbox.sent(message)
            if self._receiver.shortest_incident:
                self._outbox.hold_closings(message, now)
            self._stats.delivered += len(message.entries)
            self._aside.pop(message.entries[0].number, None)
            self._most = min(2 * self._most, MESSAGE_ALERTS)
        else:
            self._renewed = now
        if self.trouble:
            log.info("%s takes alerts again", self._receiver.name)
        self.trouble, self._pause = None, 0

    def _failed(self, error: BaseException, now: float) -> None:
        # Any other error's text may quote the URL.
        failure = error if isinstance(error, Undelivered) else Undelivered(type(error).__name__)
        if failure.reason != self.trouble:
            log.warning("cannot deliver to %s: %s; trying again", self._receiver.name, failure)
        if failure.refused and self._message and self._narrow(self._message):
            self._pause = 0
        self.trouble, self._pause = failure.reason, min(2 * self._pause or 1, _LONGEST_PAUSE)
        self._resumes = now + max(self._pause, min(failure.retry_after, _LONGEST_RETRY_AFTER))
        self._stats.failures += 1

    def _narrow(self, message: Message) -> bool:
        """Halve a refused message or set its one alert aside, and tell whether that is news."""
        first, *others = message.entries
        if others:
            self._most = len(message.entries) // 2
            return True
        known = self._aside.pop(first.number, None)
        self._aside[first.number] = first
        if not known:
            name, alert = self._receiver.name, first.alert
            log.warning(
                "%s refuses the alert %r of %r; others go first", name, alert.id, alert.model
            )
        return not known
