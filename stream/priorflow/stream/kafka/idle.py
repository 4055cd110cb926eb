"""`--until-idle`: knowing that all the input of a given moment is published, by any worker."""

from contextlib import closing

from priorflow.stream.engine.checkpoints import Control, Place
from priorflow.stream.kafka.adapter.reader import Reader
from priorflow.stream.kafka.clock import GRACE, clock
from priorflow.stream.kafka.restore import read_control
from priorflow.stream.kafka.session import Session


class Finish:
    """First the sources' checkpoints pass the inputs' ends. Then the shards pass the shuffle's,
    and once more for what a join sends on."""

    def __init__(self, session: Session, ends: dict[Place, int]) -> None:
        self._session, self._config, self._ends = session, session.config, ends
        self._control = Control()
        self._reader = session.resources.enter_context(closing(Reader(self._config.kafka)))
        self._reader.read_from(session.admin.beginnings([Place(self._config.topics.control, 0)]))
        self._shuffle: dict[Place, int] | None = None
        self._hops = session.tasks.hops
        self._watermark = clock() - GRACE

    def reached(self) -> bool:
        session = self._session
        if self._shuffle is None:
            for fetch in self._reader.poll(0.005):
                read_control(self._control, fetch)
            if not all(map(self._read, self._ends)):
                return False
            self._shuffle = session.admin.ends(session.admin.places([self._config.topics.shuffle]))
        marks = session.member.committed(self._shuffle, session.check)
        if all(at in marks and marks[at].offset >= end for at, end in self._shuffle.items()):
            self._shuffle, self._hops = None, self._hops - 1
        return self._hops == 0

    def _read(self, place: Place) -> bool:
        # Not the group's offset, which knows nothing of a model that was just added.
        stored = self._control.get(place, {})
        return all(
            name in stored
            and stored[name].offset >= self._ends[place]
            and (stored[name].watermark >= self._watermark or not model.needs_watermarks)
            for name, model in self._session.tasks.models.items()
            if place.topic in model.settings.paths
        )
