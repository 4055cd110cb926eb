"""What the demo needs of the service that runs its models, and the simplest such service."""

from typing import Protocol

from priorflow.stream.columns.texts import Texts
from priorflow.stream.config import Config
from priorflow.stream.embedded.service import Embedded


class Service(Protocol):
    def send(self, topic: str, payloads: Texts) -> None: ...

    def posteriors(self) -> list[bytes]:
        """Return the records so far, sorted by model and key."""

    def alerts(self) -> list[bytes]:
        """Return the alerts so far."""

    def finish(self) -> None:
        """Wait until all that was sent is published."""


class InMemory:
    def __init__(self, config: Config) -> None:
        self._service = Embedded(config)
        self.send = self._service.send
        self._alerts: list[Texts] = []

    def posteriors(self) -> list[bytes]:
        self._alerts += self._service.learn().alerts
        return [record for records in self._service.posteriors() for record in records]

    def alerts(self) -> list[bytes]:
        return [alert for alerts in self._alerts for alert in alerts]

    def finish(self) -> None:
        self._alerts += self._service.finish().alerts
