"""`--until-idle`: knowing that all the input of a given moment is published, by any worker."""

from priorflow.stream.engine.checkpoints import Control, Pause, TopicPartition
from priorflow.stream.errors import Failure
from priorflow.stream.events.times import SECOND
from priorflow.stream.kafka.state.reader import read_control
from priorflow.stream.kafka.worker.session import Session
from priorflow.stream.runtime.clock import GRACE, SYSTEM

_STANDING = 10 * SECOND  # Another worker's pause may be left from an earlier run, until it commits.


class Finish:
    """Tells when the input up to `ends` is published, by this worker or any other.

    First the sources' checkpoints must pass the inputs' ends. Then the shards' offsets must pass
    the ends that the shuffle has by then. That is repeated for each stage that sends blocks on,
    such as a join. Paused models are left out, and reported at the end.
    """

    def __init__(self, session: Session, ends: dict[TopicPartition, int]) -> None:
        self._session, self._config, self._ends = session, session.config, ends
        self._control, self._reader = Control(), session.open_reader()
        self._reader.read_from(
            session.admin.beginnings([TopicPartition(self._config.topics.control, 0)])
        )
        self._shuffle: dict[TopicPartition, int] | None = None
        self._hops = session.tasks.hops
        self._watermark = SYSTEM.now() - GRACE
        self._paused_since: dict[str, int] = {}
        self._left_out: dict[str, Pause] = {}

    def reached(self) -> bool:
        """Tell whether all is published. Raise then if a model could not read its input."""
        session = self._session
        if self._shuffle is None:
            for fetch in self._reader.poll(0.005):
                read_control(self._control, fetch)
            self._left_out = self._pauses()
            if not all(map(self._read, self._ends)):
                return False
            self._shuffle = session.admin.ends(session.admin.places([self._config.topics.shuffle]))
        marks = session.member.committed(self._shuffle, session.check)
        if all(at in marks and marks[at].offset >= end for at, end in self._shuffle.items()):
            self._shuffle, self._hops = None, self._hops - 1
        failed = [(name, p.reason) for name, p in self._left_out.items() if p.until_idle == "fail"]
        if failed and not self._hops:
            raise Failure("\n".join(f"model {name!r} cannot go on: {why}" for name, why in failed))
        return self._hops == 0

    def _pauses(self) -> dict[str, Pause]:
        tasks = self._session.tasks
        stored = {
            name: progress.paused
            for name, model in tasks.models.items()
            for progress in self._control.current(model).values()
            if progress.paused
        }
        now = SYSTEM.now()
        self._paused_since = {name: self._paused_since.get(name, now) for name in stored}
        lasting = {n: p for n, p in stored.items() if now - self._paused_since[n] > _STANDING}
        return {n: p for n, p in (lasting | tasks.paused).items() if p.until_idle != "wait"}

    def _read(self, place: TopicPartition) -> bool:
        # Not the group's offset, which knows nothing of a model that was just added.
        stored = self._control.get(place, {})
        return all(
            model.name in stored
            and stored[model.name].fingerprint == model.state_fingerprint
            and stored[model.name].offset >= self._ends[place]
            and (stored[model.name].watermark >= self._watermark or not model.needs_watermarks)
            for model in self._session.tasks.readers(place.topic)
            if model.name not in self._left_out
        )
