"""An outbox decides which alerts one receiver gets, and keeps them until it has."""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from enum import StrEnum
from itertools import takewhile
from typing import Any, NamedTuple

from msgspec import Struct

from priorflow.stream.notify.alert import Alert, Subject, unwatched

MESSAGE_ALERTS = 1000
MESSAGE_BYTES = 1_000_000

_LASTING = ("winner", "winner_withdrawn", "sample_ratio")
"""These stand alone, but tell of a state that lasts, so a backfill's last one is still news."""


class Shelf(StrEnum):
    WAITING = "waiting"
    """The alert is to be sent."""
    HELD = "held"
    """The alert is of a backfill, and is sent if it still stands at the end."""
    OPEN = "open"
    """The alert opened an incident, which the receiver has heard of or is about to."""
    FRESH = "fresh"
    """The alert opened an incident, and was sent so lately that its closing alert must wait."""


class Entry(NamedTuple):
    number: int
    """An outbox numbers its entries in order."""
    alert: Alert
    arrived: float
    opening: Alert | None = None
    """This opened the incident that `alert` closes."""

    @property
    def strand(self) -> Hashable:
        """Entries of one strand never pass each other: an incident's, or a key's winners."""
        first = self.opening or self.alert
        if first.type in ("winner", "winner_withdrawn"):
            return first.subject._replace(type="winner")
        return (first.subject, first.incident) if first.opens else self.number


class Message(NamedTuple):
    """These alerts of one model go together, in order."""

    model: str
    entries: list[Entry]
    all_clear: bool
    """Whether the model has no open incident after them, and no closing alert left to send."""


class Choice(Struct, frozen=True):
    """A receiver wants the alerts of these models and types. None stands for all."""

    models: frozenset[str] | None = None
    types: frozenset[str] | None = None

    def wants(self, alert: Alert) -> bool:
        if self.models is not None and alert.model not in self.models:
            return False
        if alert.closes:  # With no opening sent, it is only for one who asks for closings alone.
            types = self.types or frozenset()
            return alert.type in types and alert.subject.type not in types
        return self.types is None or alert.type in self.types


class Outbox:
    """An outbox has no clock and no I/O. Its owner stores `changes` before anything is sent."""

    def __init__(self, choice: Choice, stored: Iterable[tuple[Shelf, Entry]] = ()) -> None:
        self.choice = choice
        self.waiting: dict[str, dict[int, Entry]] = {}
        """Each model's entries are here by number, the oldest first. No model is kept empty."""
        self.held: dict[str, dict[Subject, Entry]] = {}
        self.open: dict[str, dict[Subject, Entry]] = {}
        self._fresh: dict[str, dict[Hashable, Entry]] = {}
        self._shelves: dict[Shelf, dict[str, dict[Any, Entry]]] = {
            Shelf.WAITING: self.waiting,
            Shelf.HELD: self.held,
            Shelf.OPEN: self.open,
            Shelf.FRESH: self._fresh,
        }
        self.changes: dict[tuple[Shelf, int], Entry | None] = {}
        self._subjects: dict[tuple[str, str | None], Subject] = {}
        """Each held or open incident has its subject here, by model and `incident`."""
        self._number = 0
        for shelf, entry in sorted(stored, key=lambda pair: pair[1].number):
            self._put(shelf, entry)
            self._number = entry.number
        self.changes.clear()

    def take(self, alert: Alert, now: float) -> None:
        if alert.closes:
            self._take_closing(alert, now)
        elif alert.opens:
            self._take_opening(alert, now)
        else:
            self._take_lone(alert, now)

    def release(self, model: str, over: Callable[[Entry], bool], now: float) -> None:
        """Queue the model's held alerts whose backfill is over."""
        for entry in self._those(Shelf.HELD, model, over):
            self._remove(Shelf.HELD, entry)
            self._queue(entry.alert, now)

    def abandon(self, model: str, gone: Callable[[Entry], bool], now: float) -> None:
        """Close these incidents of a model, which no monitor will, and forget these held alerts."""
        for entry in self._those(Shelf.HELD, model, gone):
            self._remove(Shelf.HELD, entry)
        for entry in self._those(Shelf.OPEN, model, gone):
            self._close(entry, unwatched(entry.alert, now), now)

    def oldest(self) -> dict[str, float]:
        """Return when each model's oldest waiting alert arrived."""
        return {model: next(iter(each.values())).arrived for model, each in self.waiting.items()}

    def message(self, model: str, most: int, apart: bool, skipped: Container[int]) -> Message:
        """Return the model's oldest alerts that may go, as many as fit in a message, if any.

        `apart` keeps a closing alert out of its opening's message. `skipped` has entries' numbers.
        """
        entries, size = list[Entry](), 0
        for entry in self._ready(model, apart, skipped):
            size += len(entry.alert.json) + 1
            if entries and (len(entries) == most or size > MESSAGE_BYTES):
                break
            entries.append(entry)
        taken = {entry.number for entry in entries}
        rest = (entry for entry in self.waiting[model].values() if entry.number not in taken)
        unclosed = model in self.open or any(entry.alert.closes for entry in rest)
        return Message(model, entries, not unclosed)

    def sent(self, message: Message) -> None:
        for entry in message.entries:
            self._remove(Shelf.WAITING, entry)

    def hold_closings(self, message: Message, now: float) -> None:
        """Hold back the closing alerts of the incidents that this message opened."""
        for entry in message.entries:
            if entry.alert.opens:
                self._put(Shelf.FRESH, self._entry(entry.alert, now))

    def free_closings(self, before: float) -> None:
        """Let go the closing alerts of the incidents that were sent by this time."""
        for entries in list(self._fresh.values()):
            for entry in list(takewhile(lambda each: each.arrived <= before, entries.values())):
                self._remove(Shelf.FRESH, entry)

    def standing(self) -> list[Alert]:
        """Return the alerts that were sent, and whose incidents are still open."""
        return [
            entry.alert
            for model, entries in self.open.items()
            for entry in entries.values()
            if entry.number not in self.waiting.get(model, ())
        ]

    def clear(self) -> None:
        for shelf, models in self._shelves.items():
            for entry in [entry for each in models.values() for entry in each.values()]:
                self._remove(shelf, entry)

    def _ready(self, model: str, apart: bool, skipped: Container[int]) -> Iterator[Entry]:
        fresh, stopped = set(self._fresh.get(model, ())), set[Hashable]()
        for entry in self.waiting[model].values():
            strand = entry.strand
            if entry.number in skipped or strand in stopped or (entry.opening and strand in fresh):
                stopped.add(strand)
            else:
                yield entry
                if apart:
                    fresh.add(strand)

    def _those(self, shelf: Shelf, model: str, chosen: Callable[[Entry], bool]) -> list[Entry]:
        return list(filter(chosen, self._shelves[shelf].get(model, {}).values()))

    def _find(self, shelf: Shelf, subject: Subject) -> Entry | None:
        return self._shelves[shelf].get(subject.model, {}).get(subject)

    def _take_closing(self, alert: Alert, now: float) -> None:
        subject = alert.subject
        if alert.incident:
            subject = self._subjects.get((alert.model, alert.incident), subject)
        held = self._find(Shelf.HELD, subject)
        entry = held or self._find(Shelf.OPEN, subject)
        # Release 0.1.0 named no incident, so its threshold goes by the subject alone.
        if entry is None or len({entry.alert.incident, alert.incident} - {None}) > 1:
            if self.choice.wants(alert) and not alert.backfill:
                self._queue(alert, now)
        elif held:
            self._remove(Shelf.HELD, entry)
        else:
            self._close(entry, alert, now)

    def _take_opening(self, alert: Alert, now: float) -> None:
        if earlier := self._find(Shelf.OPEN, alert.subject):
            if alert.incident and alert.incident == earlier.alert.incident:
                return
            self._close(earlier, unwatched(earlier.alert, now), now)
        self._supersede(alert.subject)
        self._admit(alert, now)

    def _take_lone(self, alert: Alert, now: float) -> None:
        if alert.type in _LASTING:
            winner = alert.subject._replace(type="winner")
            if alert.type == "winner_withdrawn" and self._supersede(winner):
                return
            self._supersede(alert.subject)
            withdrawal = self._find(Shelf.HELD, alert.subject._replace(type="winner_withdrawn"))
            if withdrawal and alert.type == "winner" and not alert.backfill:
                self.release(alert.model, withdrawal.__eq__, now)  # or it would follow the winner
        if alert.type in _LASTING or not alert.backfill:
            self._admit(alert, now)

    def _supersede(self, subject: Subject) -> bool:
        """Forget the subject's held alert, and tell whether it had one."""
        if entry := self._find(Shelf.HELD, subject):
            self._remove(Shelf.HELD, entry)
        return entry is not None

    def _admit(self, alert: Alert, now: float) -> None:
        if not self.choice.wants(alert):
            return
        if alert.backfill:
            self._put(Shelf.HELD, self._entry(alert, now))
        else:
            self._queue(alert, now)

    def _queue(self, alert: Alert, now: float) -> None:
        entry = self._entry(alert, now)
        self._put(Shelf.WAITING, entry)
        if alert.opens:
            self._put(Shelf.OPEN, entry)

    def _close(self, opened: Entry, closing: Alert, now: float) -> None:
        self._remove(Shelf.OPEN, opened)
        self._put(Shelf.WAITING, self._entry(closing, now, opened.alert))

    def _entry(self, alert: Alert, now: float, opening: Alert | None = None) -> Entry:
        self._number += 1
        return Entry(self._number, alert, now, opening)

    def _put(self, shelf: Shelf, entry: Entry) -> None:
        alert = entry.alert
        self.changes[shelf, entry.number] = entry
        self._shelves[shelf].setdefault(alert.model, {})[_place(shelf, entry)] = entry
        if shelf in (Shelf.HELD, Shelf.OPEN):
            self._subjects[alert.model, alert.incident] = alert.subject

    def _remove(self, shelf: Shelf, entry: Entry) -> None:
        alert, models = entry.alert, self._shelves[shelf]
        self.changes[shelf, entry.number] = None
        del models[alert.model][_place(shelf, entry)]
        if not models[alert.model]:
            del models[alert.model]
        if shelf in (Shelf.HELD, Shelf.OPEN):
            self._subjects.pop((alert.model, alert.incident), None)


def _place(shelf: Shelf, entry: Entry) -> Hashable:
    if shelf is Shelf.FRESH:
        return entry.strand
    return entry.number if shelf is Shelf.WAITING else entry.alert.subject
