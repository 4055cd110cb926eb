"""Running the models over files."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import numpy as np

from priorflow.stream.config import Config
from priorflow.stream.embedded.service import Embedded, Results
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.merger import Merger
from priorflow.stream.engine.source import Source
from priorflow.stream.engine.watermarks import Outlook
from priorflow.stream.errors import UsageError
from priorflow.stream.events.batch import Batch
from priorflow.stream.events.files import EventFile
from priorflow.stream.models import Model
from priorflow.stream.runtime.clock import SYSTEM

_CHORES = 50 << 20  # bytes at a time, which is about a million windows
_LOAD = 8 << 20  # Small enough to stay in the processor's cache.


class Replay(Embedded):
    """Runs the models over files, each of which stands for a partition of its topics.

    An argument `TOPIC=FILE` binds a file to one topic. A bare `FILE` feeds every topic but those
    that hold a join's rewards.
    """

    def __init__(self, config: Config, arguments: Sequence[str], encoding: str = "utf-8") -> None:
        bound = self._bound = [_bind(config, argument) for argument in arguments]
        counts: dict[str, int] = {}
        self._places: list[list[TopicPartition]] = []
        for topics, _ in bound:
            self._places.append([TopicPartition(topic, counts.get(topic, 0)) for topic in topics])
            counts.update({topic: counts.get(topic, 0) + 1 for topic in topics})
        for name, model in config.models.items():
            for setting in ("half_life", "expire_after", "join", "silence"):
                if model.topic in counts and getattr(model, setting) and not model.time:
                    raise UsageError(
                        f"model {name!r} has {setting} but no time. Files have no timestamps of "
                        "their own, so name the field that holds each event's time."
                    )
            unbound = [topic for topic in model.paths if topic not in counts]
            if 0 < len(unbound) < len(model.paths):
                raise UsageError(f"model {name!r} has a join, so give {unbound[0]}=FILE too")
        super().__init__(config, counts, clock=None)
        self._config = config
        for each in self._shard.models.values():
            each.table.exact = True
        with ExitStack() as stack:
            self.files = [
                stack.enter_context(EventFile(name, encoding, twice=bool(self._expiring(number))))
                for number, (_, name) in enumerate(bound)
            ]
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def run(self) -> Iterator[Results]:
        """Read all the files, merged by time. Yields after each batch."""
        for number in filter(self._expiring, range(len(self.files))):
            self._look_ahead(number)
        merger = Merger(self._tasks, patience=math.inf)
        merger.expect((place for places in self._places for place in places), 0)
        feeds = {number: self._batches(number) for number in range(len(self.files))}
        ended: set[TopicPartition] = set()
        while feeds:
            held = merger.positions.keys()
            number = min(feeds, key=lambda n: held >= set(self._places[n]))
            batch, now = next(feeds[number], None), SYSTEM.now()
            for place in self._places[number]:
                if batch is None:
                    merger.end(place)
                    ended.add(place)
                    feeds.pop(number, None)
                elif len(batch):
                    merger.add(place, 0, int(batch.positions[-1]) + 1, batch, True, now)
            merger.release(now, cut=True)
            # A file need not be in time order, so any impression's reward may yet come.
            self._catch_up(ended - merger.positions.keys(), windows=False)
            load = sum(source.load for source in self._tasks.sources.values())
            yield self.learn() if load > _LOAD else Results([], [], [], [])
        self._tasks.chore_size = _CHORES
        yield self.finish()

    def _expiring(self, number: int) -> list[tuple[Source, TopicPartition, Model]]:
        """Return the models that forget keys while they read a file."""
        found = (each for each in self._timed if each[1] in self._places[number])
        return [(source, place, model) for source, place, model in found if not model.window]

    def _look_ahead(self, number: int) -> None:
        """Read a file's times, since no key may expire while older events are still to come."""
        expiring, now = self._expiring(number), SYSTEM.now()
        outlooks = [Outlook("", 0, strict=False) for _ in expiring]
        for batch in filter(len, self.files[number].batches(self._paths(number))):
            for (_, _, model), outlook in zip(expiring, outlooks, strict=True):
                rows, times = model.times(batch, np.arange(len(batch)), now)
                outlook.add(batch.positions[rows], times, int(batch.positions[-1]) + 1)
        for (source, place, model), outlook in zip(expiring, outlooks, strict=True):
            source.outlooks[place, model.name] = outlook.watermarks()
        self.files[number].rewind()

    def _batches(self, number: int) -> Iterator[Batch]:
        return self.files[number].batches(self._paths(number))

    def _paths(self, number: int) -> list[str]:
        return sorted(
            {p for place in self._places[number] for p in self._config.paths(place.topic)}
        )


def _bind(config: Config, argument: str) -> tuple[list[str], str]:
    topic, equals, name = argument.partition("=")
    if equals and topic in config.inputs:
        return [topic], name
    if equals and not Path(argument).exists() and Path(name).exists():
        raise UsageError(
            f"no model reads the topic {topic!r}; they read {', '.join(config.inputs)}"
        )
    models = config.models.values()
    rewards = {model.join.topic for model in models if model.join}
    if not (topics := sorted({model.topic for model in models} - rewards)):
        raise UsageError(f"every topic holds some join's rewards, so give {argument} as TOPIC=FILE")
    return topics, argument
