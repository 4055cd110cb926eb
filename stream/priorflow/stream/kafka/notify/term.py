"""A term is one stretch in which a worker delivers. Its connections and ledger end with it."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, closing

import msgspec

from priorflow.stream.config import Config
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.reader import Reader
from priorflow.stream.kafka.adapter.writer import Writer
from priorflow.stream.kafka.notify import store
from priorflow.stream.kafka.notify.backlog import Backlogs, CaughtUp
from priorflow.stream.kafka.notify.checkpoints import Checkpoints
from priorflow.stream.kafka.notify.feed import Feed
from priorflow.stream.kafka.notify.store import Position
from priorflow.stream.kafka.state.reader import StateReader
from priorflow.stream.models import Model
from priorflow.stream.notify.courier import Courier
from priorflow.stream.notify.enrolment import Enrolment
from priorflow.stream.notify.ledger import Ledger
from priorflow.stream.notify.receivers.base import Receiver
from priorflow.stream.notify.stats import DeliveryStats

_POLL_SECONDS, _BUSY_POLL_SECONDS = 0.25, 0.02
_UPKEEP_SECONDS = 1
_TRANSACTION_SECONDS = 30
_FAREWELL_SECONDS = 3


class Term:
    """Making a term fences the last one, in whichever worker, and restores its ledger.

    Every term has the same transactional id, and commits before each request to a receiver. So a
    term that has been replaced, and does not know it yet, sends nothing more.
    """

    def __init__(
        self, config: Config, models: Mapping[str, Model], receivers: Sequence[Receiver],
        stats: DeliveryStats, began: Position, check: Callable[[], None], stack: ExitStack,
    ) -> None:  # fmt: skip
        """`began` is where the alerts ended when the worker started. `check` may raise to stop."""
        self._config, self._check, kafka = config, check, config.kafka
        admin = stack.enter_context(closing(Admin(kafka)))
        store.prepare(config, admin)
        check()
        self._writer = stack.enter_context(
            closing(Writer(kafka, config.notify_topic, _TRANSACTION_SECONDS))
        )
        reader = stack.enter_context(closing(Reader(kafka, max_wait=_POLL_SECONDS)))
        side_reader = stack.enter_context(closing(Reader(kafka)))
        place = TopicPartition(config.notify_topic, 0)
        stored = store.load(config, StateReader(config, admin, side_reader, check).scan([place]))
        try:
            self._ledger = Ledger(stored.ledger, config.models, time.time())
        except ValueError:
            raise store.unreadable(config) from None
        checkpoints = Checkpoints(config, admin, side_reader)
        start = stored.position or stored.start or began
        self._feed = Feed(config, admin, reader, self._ledger, checkpoints, start)
        self._backlogs = Backlogs(config, models, admin, checkpoints)
        self._committed: Position | None = None
        self._caught_up: list[tuple[CaughtUp, Position]] = []
        self._looked = -math.inf

        if stored.position:
            for reset in stored.resets.values():
                self._feed.read_to(reset.position, check)
                self._ledger.forget(reset.model, time.time(), reset.keys)
            self._feed.read_to(began, check)  # A new receiver is not told of these.
        enrolments = [Enrolment.of(config.name, each) for each in config.notify]
        outboxes = self._ledger.enrol(enrolments, time.time())
        self._couriers = [
            Courier(receiver, outbox, stats.receivers[receiver.name])
            for receiver, outbox in zip(receivers, outboxes, strict=True)
        ]
        self._commit(dict.fromkeys(stored.resets))

    @property
    def idle(self) -> bool:
        """Whether every receiver has all that was queued for it."""
        return all(courier.idle for courier in self._couriers)

    def step(self, hurry: bool = False) -> None:
        """Take the new alerts, store what has changed, and send what is due."""
        busy = any(courier.under_way for courier in self._couriers)
        self._feed.poll(_BUSY_POLL_SECONDS if busy else _POLL_SECONDS)
        if time.monotonic() - self._looked >= _UPKEEP_SECONDS:
            self._upkeep()
        now, sending = time.time(), False
        for courier in self._couriers:
            courier.collect(now)
            sending |= courier.prepare(now, hurry)
        changes = self._ledger.changes()
        if sending or changes or self._feed.position != self._committed:
            self._commit(changes)
        for courier in self._couriers:
            courier.depart()

    def finish(self) -> None:
        """Queue all that has been published, since the input has ended."""
        self._feed.read_to(self._feed.end(), self._check)
        self._ledger.finish(time.time())

    def leave(self) -> None:
        """Wait briefly for the requests under way, so that the next term need not repeat them."""
        wait([each.under_way for each in self._couriers if each.under_way], _FAREWELL_SECONDS)
        for courier in self._couriers:
            courier.collect(time.time())
        if changes := self._ledger.changes():
            self._commit(changes)

    def _upkeep(self) -> None:
        ledger, position = self._ledger, self._feed.position
        for news, end in self._caught_up:
            if position.reaches(end):
                ledger.caught_up(*news, time.time())
        self._caught_up = [pair for pair in self._caught_up if not position.reaches(pair[1])]
        found = list(self._backlogs.look(ledger.backfilling, time.time()))
        end = self._feed.end()  # asked last, so that it lies past the alerts of those laps
        self._caught_up += [(news, end) for news in found]
        ledger.sweep(time.time())
        self._looked = time.monotonic()

    def _commit(self, changes: Mapping[bytes, bytes | None]) -> None:
        position = self._feed.position
        records = {**changes, **self._ledger.changes()}
        records[store.POSITION] = msgspec.msgpack.encode(position)
        self._writer.commit(store.writes(self._config, records), {}, None)
        self._committed = position
