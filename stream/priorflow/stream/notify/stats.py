"""These figures tell how delivery is going. One thread writes them, and any may read."""

from collections.abc import Sequence
from dataclasses import dataclass

from priorflow.stream.config.notify import NotifySettings


def receiver_name(number: int, settings: NotifySettings) -> str:
    """Name a receiver for logs and metrics, by its kind and its place in the config."""
    return f"{settings.to}-{number}"


@dataclass
class ReceiverStats:
    delivered: int = 0
    failures: int = 0
    waiting: int = 0
    held: int = 0
    oldest: float | None = None
    """The oldest waiting alert arrived at this time."""

    def waited(self, now: float) -> float:
        oldest = self.oldest
        return 0 if oldest is None else max(now - oldest, 0)


class DeliveryStats:
    def __init__(self, receivers: Sequence[NotifySettings]) -> None:
        self.receivers = {receiver_name(*each): ReceiverStats() for each in enumerate(receivers, 1)}
        self.delivering = False
        self.errors = 0
        """The alerts or the ledger could not be read or stored this many times."""

    def hand_over(self) -> None:
        """Clear what another process reports from now on."""
        for each in self.receivers.values():
            each.waiting, each.held, each.oldest = 0, 0, None
