"""Reading the shards' summaries, from which a reader has each model's newest prior and time."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing
from itertools import batched
from typing import Self

from priorflow.stream.columns.texts import Texts
from priorflow.stream.config import Config
from priorflow.stream.engine.summaries import Summaries
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.reader import Reader
from priorflow.stream.kafka.tail import Tail
from priorflow.stream.models import Model
from priorflow.stream.models.priors.pool import Pool

_CHUNK = 4096


class Priors:
    """Follows the priors topic for some models, a round at a time.

    A reader can do without that topic. While it is missing or barred, `pools` is empty and
    `problem` says why, and each round tries again.
    """

    def __init__(self, config: Config, models: Collection[Model]) -> None:
        self._topic, self._models = config.topics.priors, models
        self._tail: Tail | None = None
        self._summaries = Summaries(())
        self.problem: str | None = None
        with ExitStack() as stack:
            self._admin = stack.enter_context(closing(Admin(config.kafka)))
            self._reader = stack.enter_context(closing(Reader(config.kafka)))
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def pools(self) -> Mapping[str, Pool]:
        return self._summaries.pools

    def read(self) -> None:
        """Take in all that has been written by now."""
        try:
            if not self._tail:
                self._reader.read_from({})
                self._tail = Tail(self._admin, self._reader, [self._topic])
                self._summaries = Summaries(self._models)
            for fetch in self._tail.fetches():
                self._summaries.read(fetch.records)
            self.problem = None
        except Failure as failure:
            self._tail, self._summaries = None, Summaries(())
            self.problem = f"records are as they were published, with no newer prior: {failure}"

    def refreshed(self, records: Mapping[bytes, bytes | None]) -> dict[bytes, bytes]:
        """Return these records under the priors that were last read, by message key.

        Tombstones are left out.
        """
        found = {key: record for key, record in records.items() if record}
        for model in self._models:
            own = [key for key in found if key.startswith(model.prefix)]
            for keys in batched(own, _CHUNK, strict=False):
                published = Texts.of([found[key] for key in keys])
                fresh = model.refreshed(published, self.pools.get(model.name))
                found.update(zip(keys, fresh, strict=True))
        return found
