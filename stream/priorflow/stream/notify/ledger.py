"""The ledger holds every receiver's outbox, and turns them into records and back."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from priorflow.stream.notify.alert import Alert, Key, read
from priorflow.stream.notify.enrolment import Enrolment, match
from priorflow.stream.notify.outbox import Entry, Outbox, Shelf

log = logging.getLogger(__name__)

ABSENCE_SECONDS = 86400
"""A receiver that left the config keeps its outbox this long, since a roll-out may be under way."""
STRANGER_SECONDS = 600
"""For the same reason, a model that is not in this process's config is trusted this long."""
STALE_SECONDS = 86400
"""An alert that nobody took for this long counts as backfill."""
QUIET_SECONDS, FLOWING_QUIET_SECONDS = 5, 30
"""A backfill has ended once it has raised nothing for this long, as its input stands or flows."""
LATE_SECONDS = 600
"""Where events always come late, it never ends, so an alert that has stood this long is sent."""
_LIVE_SECONDS = 3600

_SETUP = b"setup"
_Name = tuple[int, Shelf, int]
_Stored = tuple[bytes, float, bytes | None]


class Ledger:
    """A ledger has no clock and no I/O.

    Its host stores `changes`, together with how far it has read the alerts, before anything is
    sent. A ledger that is made from those records goes on where the last one stopped.
    """

    def __init__(self, records: Mapping[bytes, bytes], models: Collection[str], now: float) -> None:
        """Restore a ledger, for a config with these models. Bad records raise a ValueError."""
        self._models, self._began = frozenset(models), now
        self._stored: dict[int, Enrolment] = {}
        entries = defaultdict[int, list[tuple[Shelf, Entry]]](list)
        for name, value in records.items():
            if name == _SETUP:
                self._stored = msgspec.msgpack.decode(value, type=dict[int, Enrolment])
            else:
                owner, shelf, number = msgspec.json.decode(name, type=_Name)
                entries[owner].append((shelf, _decode(number, value)))
        self._enrolled = dict(self._stored)
        self._outboxes = {n: Outbox(each.choice, entries[n]) for n, each in self._enrolled.items()}
        self._backfilled: dict[str, float] = {}
        """Each model's last backfill alert arrived at this time."""

    @property
    def backfilling(self) -> set[str]:
        """These models have held alerts."""
        return {model for each in self._outboxes.values() for model in each.held}

    def enrol(self, receivers: Sequence[Enrolment], now: float) -> list[Outbox]:
        """Return the configured receivers' outboxes. A new one gets the alerts from now on."""
        found = match(self._enrolled, receivers)
        for number, old in self._enrolled.items():
            if number not in found.values() and old.left is None:
                self._enrolled[number] = replace(old, left=now)
                log.warning("a receiver (%s) has left the config; its alerts wait a day", old.to)
        for index, receiver in enumerate(receivers):
            number = found.setdefault(index, max(self._outboxes, default=0) + 1)
            self._enrolled[number] = receiver
            self._outboxes.setdefault(number, Outbox(receiver.choice)).choice = receiver.choice
        return [self._outboxes[found[index]] for index in range(len(receivers))]

    def take(self, alert: Alert, published: float, now: float) -> None:
        if published < now - STALE_SECONDS:
            alert = alert._replace(backfill=True)
        if alert.backfill:
            self._backfilled[alert.model] = now
        for number in self._enrolled:
            self._outboxes[number].take(alert, now)

    def caught_up(self, model: str, asked: float, flowing: bool, now: float) -> None:
        """Note that the model has learned all the input that there was at the time `asked`.

        Every alert of that input must have been taken. `flowing` says that more has come lately.
        """
        if now - asked > _LIVE_SECONDS:
            return
        quiet = asked - self._backfilled.get(model, self._began)
        over = quiet >= (FLOWING_QUIET_SECONDS if flowing else QUIET_SECONDS)
        before = math.inf if over else asked - LATE_SECONDS
        self._release(model, lambda entry: entry.arrived <= before, now)

    def finish(self, now: float) -> None:
        """Queue all that is held, and wait for no roll-out, since the input has ended."""
        self._abandon_strangers(math.inf, now)
        for model in sorted(self.backfilling):
            self._release(model, lambda _: True, now)

    def forget(self, model: str, now: float, keys: Container[Key] | None = None) -> None:
        """Close the incidents of a model that was reset, or those of some of its keys."""
        for outbox in self._outboxes.values():
            outbox.abandon(model, lambda each: keys is None or each.alert.subject.key in keys, now)

    def sweep(self, now: float) -> None:
        """Close the incidents of models that left the config, and drop receivers that did."""
        if self._began < (before := now - STRANGER_SECONDS):
            self._abandon_strangers(before, now)
        for number, receiver in list(self._enrolled.items()):
            if receiver.left is not None and now - receiver.left > ABSENCE_SECONDS:
                self._outboxes[number].clear()
                del self._enrolled[number]

    def changes(self) -> dict[bytes, bytes | None]:
        """Return the records that changed since the last call, with None for a deleted one."""
        records: dict[bytes, bytes | None] = {}
        if self._enrolled != self._stored:
            self._stored = dict(self._enrolled)
            records[_SETUP] = msgspec.msgpack.encode(self._stored)
        for owner, outbox in self._outboxes.items():
            for name, entry in outbox.changes.items():
                records[msgspec.json.encode((owner, *name))] = _encode(entry) if entry else None
            outbox.changes.clear()
        return records

    def _release(self, model: str, over: Callable[[Entry], bool], now: float) -> None:
        for outbox in self._outboxes.values():
            outbox.release(model, over, now)

    def _abandon_strangers(self, before: float, now: float) -> None:
        for outbox in self._outboxes.values():
            for model in sorted({*outbox.held, *outbox.open} - self._models):
                outbox.abandon(model, lambda entry: entry.arrived < before, now)


def _encode(entry: Entry) -> bytes:
    opening = entry.opening.json if entry.opening else None
    return msgspec.msgpack.encode((entry.alert.json, entry.arrived, opening))


def _decode(number: int, value: bytes) -> Entry:
    text, arrived, opening = msgspec.msgpack.decode(value, type=_Stored)
    if (alert := read(text)) is None:
        raise ValueError("an entry holds no alert")
    return Entry(number, alert, arrived, read(opening) if opening else None)
