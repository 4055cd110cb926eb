"""Pausing the models of an input that cannot be read, and going on once it can."""

import time

from priorflow.stream.engine.checkpoints import Pause
from priorflow.stream.engine.messages import Fetch
from priorflow.stream.engine.source import Undecodable
from priorflow.stream.engine.tasks import Tasks
from priorflow.stream.errors import RegistryOutage
from priorflow.stream.kafka.adapter.reader import Unfetchable

_RETRY_SECONDS = 1


class Pauses:
    """Handles the troubles that only reading shows. A rebalance finds the others."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._stuck: dict[str, tuple[Fetch, list[str]]] = {}
        """For each topic: the fetch that waits for its schema, and the models that it paused."""
        self._tried = 0.0

    def begin(self, trouble: Undecodable | Unfetchable) -> None:
        """Pause the readers of the troubled topic. Raise it again if it is not an input."""
        topic = trouble.fetch.place.topic if isinstance(trouble, Undecodable) else trouble.topic
        if topic not in self._tasks.sources:
            raise trouble
        names = [model.name for model in self._tasks.sources[topic].models]
        if isinstance(trouble, Undecodable):
            self._stuck[topic], self._tried = (trouble.fetch, names), time.monotonic()
        self._tasks.pause(names, _pause(trouble))

    def retry(self) -> bool:
        """Decode the fetches again, if it is time, and tell whether any model goes on."""
        if not self._stuck or time.monotonic() - self._tried < _RETRY_SECONDS:
            return False
        self._tried, before = time.monotonic(), len(self._stuck)
        for topic, (fetch, names) in list(self._stuck.items()):
            try:
                self._tasks.sources[topic].decode(fetch)
            except Undecodable as trouble:
                self._tasks.pause(names, _pause(trouble))
            else:
                del self._stuck[topic]
                self._tasks.resume(names)
        return len(self._stuck) < before


def _pause(trouble: Undecodable | Unfetchable) -> Pause:
    passing = isinstance(trouble, Undecodable) and isinstance(trouble.cause, RegistryOutage)
    return Pause(str(trouble), "wait" if passing else "fail")
