"""Reading the published posteriors."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Self

from priorflow.stream.columns.index import last_of_each
from priorflow.stream.columns.murmur import partition_of
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import Config
from priorflow.stream.engine.checkpoints import Place
from priorflow.stream.engine.messages import Fetch
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.client import Setback
from priorflow.stream.kafka.adapter.reader import Reader
from priorflow.stream.kafka.restore import Archive

Changes = dict[bytes, bytes | None]
"""Records by message key, with None for a key that was forgotten."""


class Output:
    """The records whose message keys begin with `prefix`. `whole` says that it is a whole key."""

    def __init__(self, config: Config, prefix: bytes = b"", whole: bool = False) -> None:
        self._prefix, topic = prefix, config.topics.posteriors
        with ExitStack() as stack:
            admin = self._admin = stack.enter_context(closing(Admin(config.kafka)))
            self._found = admin.topics([topic])
            if not self._found:
                raise Failure(f"the topic {topic} does not exist yet; `priorflow run` makes it")
            self._places = [Place(topic, n) for n in range(self._found[topic].partitions)]
            if whole:
                self._places = [
                    self._places[partition_of(Texts.of([prefix]), len(self._places))[0]]
                ]
            self._reader = stack.enter_context(closing(Reader(config.kafka, max_wait=0.4)))
            self._archive = Archive(config, admin, self._reader)
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def current(self) -> dict[bytes, bytes]:
        found = self._latest(self._archive.scan(self._places))
        return {key: record for key, record in found.items() if record is not None}

    def changes(self, seconds: float) -> Changes:
        """What was published since `current` or the last call, waiting up to `seconds` for any."""
        return self._latest(self._reader.poll(seconds))

    def rewind(self) -> None:
        """Make `poll` start from the beginning."""
        self._reader.read_from(self._admin.beginnings(self._places))

    def poll(self, seconds: float) -> Iterator[Records]:
        """The next records of every model, in the order of each partition."""
        return (fetch.records for fetch in self._reader.poll(seconds))

    def ends(self) -> dict[Place, int]:
        """How far `poll` has to come for all that is published by now."""
        found = self._admin.topics(self._found)
        # Fetches go by name, so they would read on in a topic that was deleted and made again.
        if [info[:2] for info in found.values()] != [info[:2] for info in self._found.values()]:
            raise Setback(f"the topic {self._places[0].topic} was deleted or got more partitions")
        return self._admin.ends(self._places)

    def has_reached(self, ends: Mapping[Place, int]) -> bool:
        return all(self._reader.positions[place] >= end for place, end in ends.items())

    def _latest(self, fetches: Iterator[Fetch]) -> Changes:
        found: Changes = {}
        for fetch in fetches:
            records = fetch.records.take(fetch.records.keys.starts_with(self._prefix))
            keys, values = records.take(last_of_each(records.keys))
            found.update(zip(keys, (value or None for value in values), strict=True))
        return found
