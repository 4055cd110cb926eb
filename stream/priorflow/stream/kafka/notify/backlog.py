"""A quiet alerts topic does not show that a backfill is over, but the workers' checkpoints do."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

from priorflow.stream.config import Config
from priorflow.stream.engine.checkpoints import Control
from priorflow.stream.engine.model_shard import hops
from priorflow.stream.events.times import SECOND
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.notify.checkpoints import Checkpoints
from priorflow.stream.kafka.topics.inputs import survey
from priorflow.stream.kafka.worker.until_idle import Ends, Lap
from priorflow.stream.models import Model
from priorflow.stream.notify.ledger import QUIET_SECONDS
from priorflow.stream.runtime.clock import GRACE


class CaughtUp(NamedTuple):
    """The model has published all that comes of the input which there was at the time `asked`."""

    model: str
    asked: float
    flowing: bool
    """Whether its input had grown shortly before."""


class Backlogs:
    """This follows how far all the workers have come with some models."""

    def __init__(
        self, config: Config, models: Mapping[str, Model], admin: Admin, checkpoints: Checkpoints
    ) -> None:
        self._config, self._models, self._admin = config, models, admin
        self._checkpoints = checkpoints
        self._laps: dict[str, tuple[float, Lap]] = {}
        """Each model's lap began at this time."""
        self._grown: dict[str, tuple[Ends, float]] = {}
        """Each model's input was first seen to have these ends at this time."""

    def look(self, names: set[str], now: float) -> Iterator[CaughtUp]:
        """Yield those of the named models that have finished a lap."""
        names = names & self._models.keys()
        self._laps = {name: self._laps.get(name) or self._begin(name, now) for name in names}
        control = self._checkpoints.newest() if names else Control()
        for name, (asked, lap) in list(self._laps.items()):
            if lap.advance([self._models[name]], control):
                del self._laps[name]
                yield CaughtUp(name, asked, asked - self._grown[name][1] < QUIET_SECONDS)

    def _begin(self, name: str, now: float) -> tuple[float, Lap]:
        model = self._models[name]
        ends = self._admin.ends(survey(self._admin, list(model.settings.paths)).places)
        if name not in self._grown or self._grown[name][0] != ends:
            self._grown[name] = ends, now
        committed = partial(self._admin.committed, self._config.name)
        shuffle, watermark = self._config.topics.shuffle, int(now * SECOND) - GRACE
        return now, Lap(self._admin, shuffle, committed, ends, watermark, hops(model))
