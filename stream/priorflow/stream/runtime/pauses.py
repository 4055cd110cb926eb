"""Pausing the models of an input that cannot be read, and going on once it can."""

from priorflow.stream.engine.checkpoints import Pause
from priorflow.stream.engine.messages import Fetch
from priorflow.stream.engine.source import Undecodable
from priorflow.stream.engine.tasks import Tasks
from priorflow.stream.errors import RegistryOutage
from priorflow.stream.runtime.clock import Clock
from priorflow.stream.runtime.log import Unfetchable

_RETRY_SECONDS = 1


class Pauses:
    """Pauses the models whose input cannot be fetched or decoded, and retries missing schemas.

    Other reasons to pause, such as lost input, are found at a rebalance.
    """

    def __init__(self, tasks: Tasks, clock: Clock) -> None:
        self._tasks, self._clock = tasks, clock
        self._stuck: list[tuple[Fetch, list[str]]] = []
        """Each fetch that waits for its schema, and the models that it has paused."""
        self._tried = 0.0

    def begin(self, trouble: Undecodable | Unfetchable) -> None:
        """Pause the models that have yet to read the failed offsets.

        If they are not in an input topic, raise the error.
        """
        where = trouble.fetch if isinstance(trouble, Undecodable) else trouble
        if (source := self._tasks.sources.get(where.place.topic)) is None:
            raise trouble
        names = [model.name for model in source.models]
        offsets = zip(names, source.offsets(where.place), strict=True)
        # If every model is past the fetch, pause them all: only that makes a reader drop it.
        names = [name for name, offset in offsets if offset < where.stop] or names
        if isinstance(trouble, Undecodable):
            self._stuck.append((trouble.fetch, names))
            self._tried = self._clock.monotonic()
        self._tasks.pause(names, _pause(trouble))

    def retry(self) -> bool:
        """Decode the fetches again, if it is time, and tell whether any model goes on."""
        if not self._stuck or self._clock.monotonic() - self._tried < _RETRY_SECONDS:
            return False
        self._tried, stuck, self._stuck = self._clock.monotonic(), self._stuck, []
        for fetch, names in stuck:
            try:
                self._tasks.sources[fetch.place.topic].decode(fetch)
            except Undecodable as trouble:
                self._stuck.append((fetch, names))
                self._tasks.pause(names, _pause(trouble))
            else:
                self._tasks.resume(names)
        return len(self._stuck) < len(stuck)


def _pause(trouble: Undecodable | Unfetchable) -> Pause:
    passing = isinstance(trouble, Undecodable) and isinstance(trouble.cause, RegistryOutage)
    return Pause(str(trouble), "wait" if passing else "fail")
