"""A reader, and the batches of it that wait for their turn."""

from collections.abc import Callable, Iterable

from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.merger import Merger
from priorflow.stream.engine.messages import Fetch
from priorflow.stream.engine.tasks import Tasks
from priorflow.stream.runtime.clock import GRACE
from priorflow.stream.runtime.log import Reader

_MOST_LIVE_LAG = 100_000  # offsets


class OrderedReader:
    """Feeds the tasks from a `Reader`: input events through a `Merger`, and all else at once."""

    def __init__(self, reader: Reader, tasks: Tasks) -> None:
        self.reader, self.merger, self._tasks = reader, Merger(tasks), tasks
        self.active = False
        """Whether it has any partition to read."""

    @property
    def behind(self) -> bool:
        lags = (lag for place, lag in self.reader.lags.items() if place != self._tasks.priors)
        return any(lags) or bool(self.merger.positions)

    def follow(
        self, offsets: dict[TopicPartition, int], paused: Iterable[TopicPartition] = ()
    ) -> None:
        """Read these partitions, from where the tasks stand or after what is held for them."""
        self.merger.keep(offsets)
        held, self.active = self.merger.positions, bool(offsets)
        self.reader.read_from({at: max(n, held.get(at, n)) for at, n in offsets.items()})
        self.reader.hold({*paused, *self.merger.full} & offsets.keys())

    def take(self, seconds: float, clock: Callable[[], int]) -> None:
        for fetch in self.reader.poll(seconds):
            if fetch.place.topic not in self._tasks.sources:
                self._tasks.receive(fetch, clock())
                continue
            lag, source = self.reader.lags[fetch.place], self._tasks.sources[fetch.place.topic]
            source.lags(fetch.place, fetch.stop, fetch.stop + lag, _lags(fetch, lag, clock()))
            self.merger.add(*fetch[:3], fetch, lag > 0, clock())
            self.merger.release(clock())
        self.merger.release(clock())
        self.merger.give_up(clock())


def _lags(fetch: Fetch, lag: int, now: int) -> bool:
    """Tell whether a fetch clearly lags. Busy live traffic may leave a few fresh events unread."""
    if not lag or lag > _MOST_LIVE_LAG:
        return bool(lag)
    return bool(len(fetch.timestamps)) and int(fetch.timestamps[-1]) * 1000 < now - GRACE
