"""A tail follows some of the service's topics, a round at a time."""

from collections.abc import Iterator

from priorflow.stream.engine.messages import Fetch
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.client import RetriableError
from priorflow.stream.kafka.adapter.reader import Reader


class Tail:
    """A tail reads these topics whole, or only the newest `offsets` of each partition."""

    def __init__(
        self, admin: Admin, reader: Reader, topics: list[str], offsets: int | None = None
    ) -> None:
        self._admin, self._reader, self._offsets = admin, reader, offsets
        self._ids = {name: info.id for name, info in admin.topics(topics).items()}
        if missing := sorted(set(topics) - self._ids.keys()):
            raise Failure(f"the topic {missing[0]} does not exist yet; `priorflow run` makes it")

    def fetches(self) -> Iterator[Fetch]:
        """Yield what has been written since the last call, up to now."""
        extents = self._admin.extents(self._admin.places(self._ids))
        # On a cluster with no topic ids, a new topic shows only by being shorter.
        shorter = any(self._reader.positions.get(at, 0) > e.latest for at, e in extents.items())
        if shorter or self._ids != {at.topic: extent.topic_id for at, extent in extents.items()}:
            raise RetriableError("one of the service's topics was deleted")
        starts = {}
        for place, extent in extents.items():
            oldest = extent.latest - self._offsets if self._offsets else 0
            starts[place] = max(self._reader.positions.get(place, 0), extent.earliest, oldest)
        self._reader.read_from(starts)
        return self._reader.until({place: extent.latest for place, extent in extents.items()})
