"""The worker that owns shard 0 delivers, from a thread with connections of its own."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress

from priorflow.stream.config import Config
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.client import RETRIABLE_ERRORS, describe, reported
from priorflow.stream.kafka.adapter.reader import Reader
from priorflow.stream.kafka.notify import store
from priorflow.stream.kafka.notify.store import Position
from priorflow.stream.kafka.notify.term import Term
from priorflow.stream.kafka.tail import Tail
from priorflow.stream.kafka.worker.stats import WorkerStats
from priorflow.stream.models import Model
from priorflow.stream.notify.receivers import open_receiver

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 60
"""`--until-idle` gives up once nothing has been delivered for this long, beyond any hold."""
_TURN_SECONDS = 0.2
_SHORTEST_PAUSE, _LONGEST_PAUSE = 2, 10
"""After an error, a worker that was replaced has time to learn so before it fences the other."""
_CLOSE_SECONDS = 5


class _Relieved(Exception):
    """The worker is stopping, or shard 0 has moved."""


class Delivery:
    """This runs a `Term` whenever it is this worker's turn, and a new one after any error.

    It shares no lock or connection with the worker, so nothing here can hold up learning.
    """

    def __init__(self, config: Config, models: Mapping[str, Model], stats: WorkerStats) -> None:
        """Check the receivers' settings."""
        self._config, self._models = config, models
        self._worker, self._stats = stats, stats.delivery
        self._receivers = [
            open_receiver(config.name, *each) for each in enumerate(config.notify, 1)
        ]
        self._thread: threading.Thread | None = None
        self._closed, self._finished = threading.Event(), threading.Event()
        self._on_finish: Callable[[], None] | None = None
        self._progress = 0, 0.0
        """So many alerts had been delivered at this time."""
        self._gave_up = False

    def start(self) -> None:
        """Start the thread. Call it before the worker can raise an alert."""
        with reported(), closing(Admin(self._config.kafka)) as admin:
            began = store.prepare(self._config, admin)
        self._thread = threading.Thread(
            target=self._run, args=[began], name="delivery", daemon=True
        )
        self._thread.start()

    def finish(self, then: Callable[[], None]) -> None:
        """Have all that is published delivered at once, and `then` called when that has ended."""
        if self._on_finish is None:
            self._progress = self._delivered, time.monotonic()
        self._on_finish = then
        if self._finished.is_set():
            then()

    def close(self) -> None:
        """Stop the thread, and raise if `finish` had to give up."""
        self._closed.set()
        if self._thread:
            thread, self._thread = self._thread, None
            thread.join(_CLOSE_SECONDS)
        if self._gave_up:
            self._gave_up = False
            left = [name for name, each in self._stats.receivers.items() if each.waiting]
            raise Failure(
                f"could not deliver all the alerts{' to ' * bool(left)}{', '.join(left)}. "
                "They are kept for the next run."
            )

    @property
    def _leads(self) -> bool:
        return TopicPartition(self._config.topics.shuffle, 0) in self._worker.positions

    @property
    def _delivered(self) -> int:
        return sum(each.delivered for each in self._stats.receivers.values())

    @property
    def _finishing(self) -> bool:
        return self._on_finish is not None and not self._finished.is_set()

    def _run(self, began: Position) -> None:
        pause = _TURN_SECONDS
        while not self._closed.wait(pause):
            started = time.monotonic()
            try:
                with suppress(_Relieved):
                    self._take_turn(began)
                pause = _TURN_SECONDS
            except Exception as error:
                self._report(error)
                lasted = time.monotonic() - started > PATIENCE_SECONDS
                pause = max(0 if lasted else min(2 * pause, _LONGEST_PAUSE), _SHORTEST_PAUSE)
            self._stats.delivering = False
            self._lose_patience()

    def _take_turn(self, began: Position) -> None:
        if self._leads:
            self._deliver(began)
        else:
            self._stats.hand_over()
            if self._finishing:
                self._see_off()

    def _deliver(self, began: Position) -> None:
        with ExitStack() as stack:
            given = self._config, self._models, self._receivers, self._stats
            term, hurry = Term(*given, began, self._check, stack), False
            log.info("delivering alerts to %s", ", ".join(self._stats.receivers))
            self._stats.delivering = True
            while self._leads and not self._closed.is_set():
                if self._finishing and not hurry:
                    term.finish()
                    hurry = True
                term.step(hurry)
                if hurry and term.idle:
                    self._conclude()
                self._lose_patience()
            term.leave()

    def _see_off(self) -> None:
        """Wait until the worker that delivers has taken the alerts, or has left its turn to us."""
        config = self._config
        with closing(Admin(config.kafka)) as admin, closing(Reader(config.kafka)) as reader:
            end, tail = Position.end(config, admin), Tail(admin, reader, [config.notify_topic])
            while self._finishing and not (self._leads or self._closed.wait(_TURN_SECONDS)):
                taken = store.load(config, tail.fetches()).position
                if taken and taken.reaches(end):
                    self._conclude()
                self._lose_patience()

    def _lose_patience(self) -> None:
        if self._finishing and self._delivered != self._progress[0]:
            self._progress = self._delivered, time.monotonic()
        hold = max((each.shortest_incident for each in self._receivers), default=0)
        if self._finishing and time.monotonic() - self._progress[1] > PATIENCE_SECONDS + hold:
            self._gave_up = True
            self._conclude()

    def _conclude(self) -> None:
        self._finished.set()
        if self._on_finish:
            self._on_finish()

    def _check(self) -> None:
        if self._closed.is_set() or not self._leads:
            raise _Relieved

    def _report(self, error: Exception) -> None:
        if self._closed.is_set() or not self._leads:
            return  # The next term has fenced this one, or the worker reports the same trouble.
        self._stats.errors += 1
        if isinstance(error, (*RETRIABLE_ERRORS, Failure)):
            log.warning("delivery starts again: %s", describe(error))
        else:
            log.error("delivery starts again after an unexpected error", exc_info=error)
