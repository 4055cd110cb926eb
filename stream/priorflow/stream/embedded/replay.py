"""The models over files."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from priorflow.stream.config import Config
from priorflow.stream.embedded.service import Embedded, Results
from priorflow.stream.engine.checkpoints import Place
from priorflow.stream.errors import UsageError
from priorflow.stream.events.batch import Batch
from priorflow.stream.events.files import EventFile

_LOAD = 8 << 20  # Small enough to stay in the processor's cache.


class Replay(Embedded):
    """Each file is a partition of its topics. `TOPIC=FILE` binds one; a bare one feeds them all."""

    def __init__(self, config: Config, arguments: Sequence[str], encoding: str = "utf-8") -> None:
        bound = [_bind(config, argument) for argument in arguments]
        counts: dict[str, int] = {}
        self._places: list[list[Place]] = []
        for topics, _ in bound:
            self._places.append([Place(topic, counts.get(topic, 0)) for topic in topics])
            counts.update({topic: counts.get(topic, 0) + 1 for topic in topics})
        for name, model in config.models.items():
            for setting in ("half_life", "expire_after"):
                if model.topic in counts and getattr(model, setting) and not model.time:
                    raise UsageError(
                        f"model {name!r} has {setting} but no time. Files have no timestamps of "
                        "their own, so name the field that holds each event's time."
                    )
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
        """Read all the files, the one furthest behind in time first. Yields after each batch."""
        feeds = {number: self._batches(number) for number in range(len(self.files))}
        while feeds:
            number = min(feeds, key=lambda n: max(map(self.watermark, self._places[n])))
            batch = next(feeds[number], None)
            if batch is None:
                del feeds[number]
                continue
            for place in self._places[number]:
                self.read(place, batch)
            yield self.learn() if self.load > _LOAD else Results([], [])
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
    return config.inputs, argument
