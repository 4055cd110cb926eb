"""Every kind of receiver offers this to a courier."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from priorflow.stream.config.notify import NotifySettings
from priorflow.stream.notify.alert import Alert
from priorflow.stream.notify.outbox import Message


class Undelivered(Exception):
    """A request failed. The reason is logged, so it quotes neither the URL nor the answer."""

    def __init__(self, reason: str, retry_after: float = 0, refused: bool = False) -> None:
        """`refused` says that the alerts may be at fault, so that others could be taken."""
        super().__init__(reason)
        self.reason, self.retry_after, self.refused = reason, retry_after, refused


class Receiver(ABC):
    """Making a receiver checks its URL. Its methods block, and raise unless the alerts arrived."""

    renew_every: float | None = None
    """The receiver must hear of the open incidents again after this many seconds."""
    shortest_incident: float = 0
    """The receiver gets a closing alert no sooner than this many seconds after the opening one."""

    def __init__(self, service: str, name: str, settings: NotifySettings) -> None:
        self.service, self.name, self.group_for = service, name, settings.group_for

    def trim(self, message: Message) -> Message:
        """Return as much of a message's beginning as may go in one request."""
        return message

    @abstractmethod
    def send(self, message: Message, now: float) -> None: ...

    def renew(self, openings: Sequence[Alert], now: float) -> None:
        raise NotImplementedError
