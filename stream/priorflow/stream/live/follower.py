"""A follower is a thread that reads from Kafka until it is closed, and retries after any error."""

import logging
import threading
import time
from collections.abc import Callable, Iterator

from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.client import reported

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0


class Follower(threading.Thread):
    """A follower calls `work` in a thread, and calls it again a second after any error.

    `work` must return once `stopping` is set, and call `fine` while all is well. From an error
    until that call, `problem` says what went wrong. The same error is logged only once in a row.
    """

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
        """Yield the time at this interval until closed, and call `fine` after each whole round."""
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
