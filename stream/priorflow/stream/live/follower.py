"""A thread that reads from Kafka until it is closed, and starts again after any error."""

import logging
import threading
import time
from collections.abc import Callable, Iterator

from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.client import reported

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0


class Follower(threading.Thread):
    """`work` returns once `stopping` is set, and calls `fine` while all is well."""

    def __init__(self, name: str, work: Callable[[], None]) -> None:
        super().__init__(name=name, daemon=True)
        self._work = work
        self.problem: str | None = None
        self.stopping = threading.Event()

    def run(self) -> None:
        while not self.stopping.is_set():
            try:
                with reported():
                    self._work()
            except Exception as error:  # Nobody would notice that the thread had died.
                problem = str(error) if isinstance(error, Failure) else repr(error)
                if problem != self.problem and not self.stopping.is_set():
                    log.warning("%s will try again: %s", self.name, problem)
                self.problem = problem
                self.stopping.wait(_RETRY_SECONDS)

    def rounds(self, seconds: float) -> Iterator[float]:
        """Yield the time once in so many seconds, until it is closed. A whole round is `fine`."""
        while not self.stopping.is_set():
            began = time.monotonic()
            yield began
            self.fine()
            self.stopping.wait(began + seconds - time.monotonic())

    def fine(self) -> None:
        if self.problem:
            log.info("%s works again", self.name)
        self.problem = None

    def close(self, timeout: float) -> None:
        self.stopping.set()
        # In an outage the thread may be inside a request. It then ends when that does.
        self.join(timeout)
