"""This module states what the API needs of a backend."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.live.posterior_view import PosteriorView
from priorflow.stream.serve.backends.recent_activity import RecentActivity
from priorflow.stream.serve.backends.standings import Standings


class Message(NamedTuple):
    key: bytes | None
    payload: bytes

    @property
    def size(self) -> int:
        return len(self.payload) + len(self.key or b"")


class Oversize(Exception):
    """The topic takes no message over `limit` bytes, so none of a request's was written."""

    def __init__(self, limit: int) -> None:
        self.limit = limit


def as_records(messages: Sequence[Message]) -> Records:
    keys, payloads = zip(*messages, strict=True)
    texts = Texts.of([key or b"" for key in keys])
    return Records(
        Texts(texts.data, texts.starts, texts.ends - (texts.sizes == 0)), Texts.of(payloads)
    )


class Freshness(NamedTuple):
    staleness: float
    """All that was published over this many seconds ago is known. It starts infinite."""
    problem: str | None = None


class Backend(Protocol):
    @property
    def view(self) -> PosteriorView:
        """The view keeps each model's records in a `Listing`."""

    @property
    def activity(self) -> RecentActivity: ...

    @property
    def standings(self) -> Standings:
        """The standings are empty while the workers' checkpoints cannot be read."""

    @property
    def view_freshness(self) -> Freshness: ...

    @property
    def activity_freshness(self) -> Freshness: ...

    @property
    def standings_freshness(self) -> Freshness: ...

    def open(self, topic: str) -> object:
        """Get ready to write to a topic, and make it if it is missing, with nobody waiting."""

    async def publish(self, topic: str, messages: Sequence[Message]) -> None:
        """Return once the messages are safely stored, or raise `Refusal` or `Oversize`."""
