"""The models over files."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from priorflow.estimators.keyed import NEVER
from priorflow.stream.config import Config
from priorflow.stream.embedded.service import Embedded, Results
from priorflow.stream.engine.checkpoints import Place
from priorflow.stream.engine.merger import Merger
from priorflow.stream.errors import UsageError
from priorflow.stream.events.batch import Batch
from priorflow.stream.events.files import EventFile

_CLOSING = 1 << 20  # windows at a time
_LOAD = 8 << 20  # Small enough to stay in the processor's cache.


class Replay(Embedded):
    """Each file is a partition of its topics. `TOPIC=FILE` binds one; a bare one feeds all but
    those of rewards."""

    def __init__(self, config: Config, arguments: Sequence[str], encoding: str = "utf-8") -> None:
        bound = [_bind(config, argument) for argument in arguments]
        counts: dict[str, int] = {}
        self._places: list[list[Place]] = []
        for topics, _ in bound:
            self._places.append([Place(topic, counts.get(topic, 0)) for topic in topics])
            counts.update({topic: counts.get(topic, 0) + 1 for topic in topics})
        for name, model in config.models.items():
            for setting in ("half_life", "expire_after", "join"):
                if model.topic in counts and getattr(model, setting) and not model.time:
                    raise UsageError(
                        f"model {name!r} has {setting} but no time. Files have no timestamps of "
                        "their own, so name the field that holds each event's time."
                    )
            unbound = [topic for topic in model.paths if topic not in counts]
            if 0 < len(unbound) < len(model.paths):
                raise UsageError(f"model {name!r} has a join, so give {unbound[0]}=FILE too")
        super().__init__(config, counts)
        self._config = config
        with ExitStack() as stack:
            self.files = [stack.enter_context(EventFile(name, encoding)) for _, name in bound]
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def run(self) -> Iterator[Results]:
        """Read all the files, merged by time. Yields after each batch."""
        # A file need not be in time order, so any impression's reward may yet come.
        joiners = [each.joiner for each in self._shard.learners.values() if each.joiner]
        for joiner in joiners:
            joiner.limit = NEVER
        merger = Merger(self._tasks, patience=math.inf)
        merger.expect((place for places in self._places for place in places), 0)
        feeds = {number: self._batches(number) for number in range(len(self.files))}
        while feeds:
            held = merger.positions.keys()
            number = min(feeds, key=lambda n: held >= set(self._places[n]))
            batch, now = next(feeds[number], None), time.time_ns() // 1000
            for place in self._places[number]:
                if batch is None:
                    merger.end(place)
                    feeds.pop(number, None)
                elif len(batch):
                    merger.add(place, 0, int(batch.positions[-1]) + 1, batch, True, now)
            merger.release(now, cut=True)
            yield self.learn() if self.load > _LOAD else Results([], [])
        yield self.finish()
        for joiner in joiners:
            for limit in joiner.windows.steps(_CLOSING):
                joiner.limit = limit
                yield self.finish()

    def _batches(self, number: int) -> Iterator[Batch]:
        paths = {path for place in self._places[number] for path in self._config.paths(place.topic)}
        return self.files[number].batches(sorted(paths))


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
