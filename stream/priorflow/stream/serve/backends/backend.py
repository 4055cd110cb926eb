"""What the API stands on: Kafka, or the same models in memory."""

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
    """All that was published over this many seconds ago is known. Infinite at first."""
    problem: str | None = None


class Backend(Protocol):
    @property
    def view(self) -> PosteriorView:
        """Its shelves are listings."""

    @property
    def news(self) -> RecentActivity: ...

    @property
    def standings(self) -> Standings:
        """It is empty while the workers' checkpoints cannot be read."""

    @property
    def view_freshness(self) -> Freshness: ...

    @property
    def news_freshness(self) -> Freshness: ...

    @property
    def standings_freshness(self) -> Freshness: ...

    def open(self, topic: str) -> object:
        """Get ready to write to a topic, and make it if it is missing, with nobody waiting."""

    async def publish(self, topic: str, messages: Sequence[Message]) -> None:
        """Returns once they are safely stored, or raises `Refusal` or `Oversize`."""
