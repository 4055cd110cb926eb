"""The sources' checkpoints tell which models the service has, and how far each has read."""

from priorflow.stream.config import Config
from priorflow.stream.engine.checkpoints import Control
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.reader import Reader
from priorflow.stream.kafka.state.reader import read_control
from priorflow.stream.kafka.tail import Tail


class Checkpoints:
    def __init__(self, config: Config, admin: Admin, reader: Reader) -> None:
        self._configured, self._control = set(config.models), Control()
        self._tail = Tail(admin, reader, [config.topics.control])

    def newest(self) -> Control:
        for fetch in self._tail.fetches():
            read_control(self._control, fetch)
        return self._control

    def own(self, models: set[str]) -> set[str]:
        """Return those of the models that are this service's.

        During a roll-out other workers have other models, and other services may share a topic.
        """
        if models <= self._configured:
            return models
        return models & self._configured.union(*self.newest().values())
