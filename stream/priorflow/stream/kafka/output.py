"""Reading the published posteriors."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Self

import numpy as np

from priorflow.stream.columns.index import last_of_each
from priorflow.stream.columns.murmur import partition_of
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import Config
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.messages import Fetch
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.client import RetriableError
from priorflow.stream.kafka.adapter.reader import Reader
from priorflow.stream.kafka.foreign import report_foreign
from priorflow.stream.kafka.state.reader import StateReader
from priorflow.stream.models import models_of
from priorflow.stream.models.published import Posteriors

Changes = dict[bytes, bytes | None]
"""Records by message key, with None for a key that was forgotten."""


class Output:
    """Reads the records of the config's models, or only of some `models`, or of one message `key`.

    Whatever else is on the topic is passed over, so callers may trust the shape of what they get.
    """

    def __init__(
        self, config: Config, models: Collection[str] | None = None, key: bytes | None = None
    ) -> None:
        known, topic = models_of(config), config.topics.posteriors
        wanted = known.keys() if models is None else models
        self._key, self._posteriors = key, Posteriors(known[name] for name in wanted)
        self._unwanted = [model.prefix for name, model in known.items() if name not in wanted]
        with ExitStack() as stack:
            admin = self._admin = stack.enter_context(closing(Admin(config.kafka)))
            self._found = admin.topics([topic])
            if not self._found:
                raise Failure(f"the topic {topic} does not exist yet; `priorflow run` makes it")
            self._places = [TopicPartition(topic, n) for n in range(self._found[topic].partitions)]
            if key:
                self._places = [self._places[partition_of(Texts.of([key]), len(self._places))[0]]]
            self._reader = stack.enter_context(closing(Reader(config.kafka, max_wait=0.4)))
            self._state_reader = StateReader(config, admin, self._reader)
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def current(self) -> dict[bytes, bytes]:
        found = self._latest(self._state_reader.scan(self._places))
        return {key: record for key, record in found.items() if record is not None}

    def changes(self, seconds: float) -> Changes:
        """Return what was published since `current` or the last call. It waits up to `seconds`."""
        return self._latest(self._reader.poll(seconds))

    def rewind(self) -> None:
        """Make `poll` start from the beginning."""
        self._reader.read_from(self._admin.beginnings(self._places))

    def poll(self, seconds: float) -> Iterator[Records]:
        """Yield the next records, in the order of each partition."""
        return map(self._sift, self._reader.poll(seconds))

    def ends(self) -> dict[TopicPartition, int]:
        """Return the offsets that `poll` must reach to have read all that is published by now."""
        found = self._admin.topics(self._found)
        # Fetches go by name, so they would read on in a topic that was deleted and made again.
        if [info[:2] for info in found.values()] != [info[:2] for info in self._found.values()]:
            raise RetriableError(
                f"the topic {self._places[0].topic} was deleted or got more partitions"
            )
        return self._admin.ends(self._places)

    def has_reached(self, ends: Mapping[TopicPartition, int]) -> bool:
        return all(self._reader.positions[place] >= end for place, end in ends.items())

    def _sift(self, fetch: Fetch) -> Records:
        keys = fetch.records.keys
        wanted = keys.starts_with(self._key or b"")
        for prefix in self._unwanted:
            wanted &= ~keys.starts_with(prefix)
        fetch = fetch.take(np.flatnonzero(wanted))
        sound = self._posteriors.sound(fetch.records)
        report_foreign(fetch, ~sound, "posterior")
        return fetch.records.take(sound)

    def _latest(self, fetches: Iterator[Fetch]) -> Changes:
        found: Changes = {}
        for records in map(self._sift, fetches):
            keys, values = records.take(last_of_each(records.keys))
            found.update(zip(keys, (value or None for value in values), strict=True))
        return found
