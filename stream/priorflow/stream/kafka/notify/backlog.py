"""A quiet alerts topic does not show that a backfill is over, but the workers' checkpoints do."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from priorflow.stream.config import Config
from priorflow.stream.engine.checkpoints import Control, TopicPartition
from priorflow.stream.engine.model_shard import hops
from priorflow.stream.events.times import SECOND
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.notify.checkpoints import Checkpoints
from priorflow.stream.kafka.topics.inputs import survey
from priorflow.stream.models import Model
from priorflow.stream.notify.ledger import QUIET_SECONDS
from priorflow.stream.runtime.clock import GRACE

Ends = dict[TopicPartition, int]


class CaughtUp(NamedTuple):
    """The model has published all that comes of the input which there was at the time `asked`."""

    model: str
    asked: float
    flowing: bool
    """Whether its input had grown shortly before."""


@dataclass
class _Lap:
    """A lap follows the input of one moment through the sources, and each trip of the shuffle."""

    asked: float
    inputs: Ends
    hops: int
    shuffle: Ends | None = None


class Backlogs:
    """This follows how far all the workers have come with some models."""

    def __init__(
        self, config: Config, models: Mapping[str, Model], admin: Admin, checkpoints: Checkpoints
    ) -> None:
        self._config, self._models, self._admin = config, models, admin
        self._checkpoints = checkpoints
        self._laps: dict[str, _Lap] = {}
        self._grown: dict[str, tuple[Ends, float]] = {}
        """Each model's input was first seen to have these ends at this time."""

    def look(self, names: set[str], now: float) -> Iterator[CaughtUp]:
        """Yield those of the named models that have finished a lap."""
        names = names & self._models.keys()
        self._laps = {name: self._laps.get(name) or self._begin(name, now) for name in names}
        control = self._checkpoints.newest() if names else Control()
        for name, lap in list(self._laps.items()):
            if self._advance(self._models[name], lap, control):
                del self._laps[name]
                yield CaughtUp(name, lap.asked, lap.asked - self._grown[name][1] < QUIET_SECONDS)

    def _begin(self, name: str, now: float) -> _Lap:
        model = self._models[name]
        ends = self._admin.ends(survey(self._admin, list(model.settings.paths)).places)
        if name not in self._grown or self._grown[name][0] != ends:
            self._grown[name] = ends, now
        return _Lap(now, ends, hops(model))

    def _advance(self, model: Model, lap: _Lap, control: Control) -> bool:
        admin = self._admin
        if lap.shuffle is None and not self._read(model, lap, control):
            return False
        while lap.hops:
            lap.shuffle = lap.shuffle or admin.ends(admin.places([self._config.topics.shuffle]))
            marks = admin.committed(self._config.name, lap.shuffle)
            if any(marks.get(place, 0) < end for place, end in lap.shuffle.items()):
                return False
            lap.shuffle, lap.hops = None, lap.hops - 1
        return True

    def _read(self, model: Model, lap: _Lap, control: Control) -> bool:
        stored = control.current(model)
        # A join's windows close only as its time passes them.
        watermark = lap.asked * SECOND - GRACE
        return all(
            place in stored
            and stored[place].offset >= end
            and (stored[place].watermark >= watermark or not model.needs_watermarks)
            for place, end in lap.inputs.items()
        )
