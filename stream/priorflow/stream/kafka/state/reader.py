"""Reading the stored checkpoints and state back."""

from collections.abc import Callable, Iterator

from priorflow.stream.config import Config
from priorflow.stream.engine.checkpoints import Control, TopicPartition
from priorflow.stream.engine.envelope import Unreadable
from priorflow.stream.engine.messages import Fetch
from priorflow.stream.engine.shard import Shard
from priorflow.stream.engine.tasks import Tasks
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.reader import Reader

OnProgress = Callable[[float], None]
"""A callback that is given the share of the offsets that have been read."""


def unwatched(_: float) -> None:
    pass


class StateReader:
    """Reads checkpoints and state from the service's compacted topics.

    `check` is called while it reads, and may raise to stop it.
    """

    def __init__(
        self, config: Config, admin: Admin, reader: Reader,
        check: Callable[[], None] = lambda: None, restoring: OnProgress = unwatched,
    ) -> None:  # fmt: skip
        self._restoring = restoring
        self._topics, self._admin, self._reader, self._check = config.topics, admin, reader, check

    def scan(
        self, places: list[TopicPartition], progress: OnProgress = unwatched
    ) -> Iterator[Fetch]:
        """Yield all that these partitions hold now, from their beginnings."""
        starts = self._admin.beginnings(places)
        self._reader.read_from(starts)
        ends = self._admin.ends(places)
        total = sum(ends.values()) - sum(starts.values())
        for fetch in self._reader.until(ends, self._check):
            yield fetch
            left = sum(max(end - self._reader.positions[at], 0) for at, end in ends.items())
            progress(1 - left / max(total, 1))

    def control(self) -> Control:
        control = Control()
        for fetch in self.scan([TopicPartition(self._topics.control, 0)]):
            read_control(control, fetch)
        self._reader.read_from({})
        return control

    def summaries(self, tasks: Tasks) -> None:
        """Give the tasks all that the priors topic holds, from its beginning."""
        for fetch in self.scan([tasks.priors]):
            tasks.receive(fetch, 0)
        tasks.summaries.position = self._reader.positions[tasks.priors]
        self._reader.read_from({})

    def restore(self, shards: list[Shard], agree: Callable[[], bool] = lambda: True) -> None:
        """Restore each shard up to the end of a commit, even while its owner goes on writing.

        It reads on until `agree` returns true as well, or there is no more.
        """
        places = {TopicPartition(self._topics.state, shard.number): shard for shard in shards}
        for fetch in self.scan(list(places), self._restoring):
            places[fetch.place].restore(fetch.records)
        # A fetch may end inside a transaction that was committed after the scan began.
        while not (all(shard.whole for shard in shards) and agree()):
            cut = [place for place, shard in places.items() if not shard.whole]
            ends = self._admin.ends(cut or places)
            if all(self._reader.positions[place] >= end for place, end in ends.items()):
                break  # Not cut but damaged, which opening the shard reports.
            self._reader.hold(places.keys() - ends.keys())
            for fetch in self._reader.until(ends, self._check):
                places[fetch.place].restore(fetch.records)
        self._reader.read_from({})


def read_control(control: Control, fetch: Fetch) -> None:
    try:
        control.read(fetch.records)
    except Unreadable as error:
        raise error.within(fetch.place.topic) from None
