"""`--until-idle`: knowing that all the input of a given moment is published, by any worker."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from priorflow.stream.engine.checkpoints import Control, Pause, TopicPartition
from priorflow.stream.errors import Failure
from priorflow.stream.events.times import SECOND
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.state.reader import read_control
from priorflow.stream.kafka.worker.session import Session
from priorflow.stream.models import Model
from priorflow.stream.runtime.clock import GRACE, SYSTEM

_STANDING = 10 * SECOND  # Another worker's pause may be left from an earlier run, until it commits.

Ends = dict[TopicPartition, int]


@dataclass
class Lap:
    """A lap follows the input of one moment until it is published, by any worker.

    First the sources' checkpoints must pass the inputs' ends. Then the shards' offsets must pass
    the ends that the shuffle has by then. That is repeated for each stage that sends blocks on,
    such as a join, whose windows close only as its watermark passes them.
    """

    admin: Admin
    shuffle_topic: str
    committed: Callable[[Ends], Ends]
    inputs: Ends
    watermark: int
    hops: int
    shuffle: Ends | None = None

    def advance(self, models: Iterable[Model], control: Control) -> bool:
        """Follow these models for up to one trip, and tell whether the lap is over."""
        if self.shuffle is None:
            if not all(self._read(model, control) for model in models):
                return False
            self.shuffle = self.admin.ends(self.admin.places([self.shuffle_topic]))
        marks = self.committed(self.shuffle)
        if all(marks.get(place, -1) >= end for place, end in self.shuffle.items()):
            self.shuffle, self.hops = None, self.hops - 1
        return self.hops == 0

    def _read(self, model: Model, control: Control) -> bool:
        # Not the group's offset, which knows nothing of a model that was just added.
        stored = control.of(model.name)
        return all(
            place in stored
            and stored[place].fingerprint == model.state_fingerprint
            and stored[place].offset >= end
            and (stored[place].watermark >= self.watermark or not model.needs_watermarks)
            for place, end in self.inputs.items()
            if place.topic in model.settings.paths
        )


class Finish:
    """A finish is a lap of all the models. Paused ones are left out, and reported at the end."""

    def __init__(self, session: Session, ends: Ends) -> None:
        self._session, topics = session, session.config.topics
        self._control, self._reader = Control(), session.open_reader()
        self._reader.read_from(session.admin.beginnings([TopicPartition(topics.control, 0)]))
        watermark, hops = SYSTEM.now() - GRACE, session.tasks.hops
        self._lap = Lap(session.admin, topics.shuffle, self._committed, ends, watermark, hops)
        self._paused_since: dict[str, int] = {}
        self._left_out: dict[str, Pause] = {}

    def reached(self) -> bool:
        """Tell whether all is published. Raise then if a model could not read its input."""
        if self._lap.shuffle is None:
            for fetch in self._reader.poll(0.005):
                read_control(self._control, fetch)
            self._left_out = self._pauses()
        models = self._session.tasks.models
        going = [model for name, model in models.items() if name not in self._left_out]
        over = self._lap.advance(going, self._control)
        failed = [(name, p.reason) for name, p in self._left_out.items() if p.until_idle == "fail"]
        if failed and over:
            raise Failure("\n".join(f"model {name!r} cannot go on: {why}" for name, why in failed))
        return over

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

    def _committed(self, places: Ends) -> Ends:
        marks = self._session.member.committed(places, self._session.check)
        return {place: mark.offset for place, mark in marks.items()}
