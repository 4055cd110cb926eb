"""Finding out how far event time has come in the input partitions."""

import logging
from collections.abc import Callable, Mapping
from itertools import product

import numpy as np

from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.messages import OffsetRange
from priorflow.stream.engine.tasks import Tasks
from priorflow.stream.engine.watermarks import STRETCH, Outlook
from priorflow.stream.events.times import SECOND
from priorflow.stream.runtime.clock import GRACE
from priorflow.stream.runtime.log import Log, Reader

log = logging.getLogger(__name__)

Outlooks = dict[tuple[TopicPartition, str], Outlook]
"""The scans by partition and model. A worker keeps them through errors, so none starts again."""

_PATIENCE = 2 * SECOND
_SHARDS_A_SECOND = 12
_SPAN = 60 * SECOND  # for a model that needs watermarks with neither a window nor `expire_after`


class Lookahead:
    """Gives the sources what they need to move their watermarks.

    Every second or so it asks where the partitions end: when a source has read that far, its time
    is that of the question. A backlog that was there before the first question has no such marks,
    so it is scanned for its times, while the models that need them wait.
    """

    def __init__(self, tasks: Tasks, log: Log, now: Callable[[], int], outlooks: Outlooks) -> None:
        self._tasks, self._log, self._now, self._outlooks = tasks, log, now, outlooks
        self._reader: Reader | None = None
        self._goals: dict[tuple[TopicPartition, str], int] = {}
        # Each answer goes to every shard, whose checkpoint grows with their number too.
        self._period = max(tasks.config.kafka.shards * SECOND // _SHARDS_A_SECOND, SECOND)
        self._planned = self._probed = self._heard = 0

    @property
    def waiting(self) -> set[str]:
        """The models that should not read yet. An open transaction holds none of them up."""
        stalled = self._now() - self._heard > _PATIENCE
        return set() if stalled else {name for _, name in self._goals}

    def plan(self, extents: Mapping[TopicPartition, OffsetRange], asked: int) -> None:
        """Begin to scan the backlogs in `extents`, the offset ranges as of the time `asked`."""
        self._goals, self._planned, self._heard = {}, asked - GRACE, self._now()
        for source in self._tasks.sources.values():
            timed = [model for model in source.models if model.needs_watermarks]
            for place, model in product(filter(extents.__contains__, source.places), timed):
                progress, extent = source.checkpoints[place][model.name], extents[place]
                source.ends[place].add(extent.latest, self._planned)
                # Without a scan, time stands still up to the end. A short way costs little.
                span = min(filter(None, (model.window, model.expire_after)), default=_SPAN)
                if extent.latest - progress.offset <= STRETCH or progress.watermark > asked - span:
                    continue
                outlook = self._outlooks.get((place, model.name))
                same = outlook and extent.topic_id and outlook.topic_id == extent.topic_id
                if not (outlook and same and outlook.start <= progress.offset <= outlook.stop):
                    outlook = Outlook(extent.topic_id, progress.offset, strict=bool(model.window))
                self._outlooks[place, model.name] = outlook
                self._goals[place, model.name] = extent.latest
        for key in self._outlooks.keys() - self._goals.keys():
            del self._outlooks[key]
        if self._goals:
            log.info("scanning the backlog's event times for %s", ", ".join(sorted(self.waiting)))

    def step(self) -> bool:
        """Go on scanning, ask for the ends if it is time, and tell whether models wait for it."""
        if self._now() - self._probed >= self._period:
            self._probe()
        if self._goals:
            self._scan()
        return bool(self.waiting)

    def _probe(self) -> None:
        self._probed = self._now()
        sources = self._tasks.sources
        timed = [s for s in sources.values() if any(m.needs_watermarks for m in s.models)]
        for place, end in self._log.ends(at for source in timed for at in source.places).items():
            sources[place.topic].ends[place].add(end, self._probed - GRACE)
            sources[place.topic].advance(place)

    def _scan(self) -> None:
        starts: dict[TopicPartition, int] = {}
        for (place, name), goal in list(self._goals.items()):
            outlook, source = self._outlooks[place, name], self._tasks.sources[place.topic]
            if outlook.stop >= goal:
                source.outlooks[place, name] = outlook.watermarks(self._planned)
            if outlook.stop >= goal or name in self._tasks.paused:
                del self._goals[place, name]
            else:
                starts[place] = min(outlook.stop, starts.get(place, goal))
        if not self._goals:
            log.info("scanned the backlog")
        reader = self._reader = self._reader or self._log.open_reader()
        reader.read_from(starts)
        for fetch in reader.poll(0.01 * bool(self.waiting)):
            source = self._tasks.sources[fetch.place.topic]
            batch = source.decode_times(fetch)
            for model in source.models:
                if (fetch.place, model.name) in self._goals:
                    rows, times = model.times(batch, np.arange(len(batch)), self._now())
                    outlook = self._outlooks[fetch.place, model.name]
                    outlook.add(batch.positions[rows], times, fetch.stop)
            self._heard = self._now()
