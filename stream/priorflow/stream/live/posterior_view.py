"""What can be asked of a service's posteriors, wherever they come from."""

import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from priorflow.stream.config import Config
from priorflow.stream.live.choice import Choice
from priorflow.stream.live.model_view import ModelView
from priorflow.stream.live.parameters import BadArgument, Key, Label
from priorflow.stream.live.record_store import RecordStore
from priorflow.stream.models import Model, models_of


class PosteriorView:
    """Threads may share it. `shelf` makes what holds a model's records."""

    def __init__(
        self, config: Config, models: Iterable[str] | None = None, seed: int | None = None,
        shelf: Callable[[Model], RecordStore] = RecordStore,
    ) -> None:  # fmt: skip
        self.config, self._shelf, self._random = config, shelf, random.Random(seed)
        self._catalogs = self._empty(models_of(config).values())
        if models is not None:
            self._catalogs = {name: self.catalog(name) for name in models}
        for catalog in self._catalogs.values():
            catalog.warm_up()

    def posterior(self, model: str, key: Key = None) -> dict[str, Any]:
        """The key's record. A key not yet seen gets the prior, with `n` 0."""
        return msgspec.json.decode(self.record(model, key), type=dict[str, Any])

    def record(self, model: str, key: Key = None) -> bytes:
        """The same as JSON, byte for byte as it was published."""
        return self.catalog(model).record(key)

    def records(self, model: str) -> Iterator[bytes]:
        """The JSON of all the model's keys at one moment, in no particular order."""
        return (record for chunk in self.catalog(model).shelf for record in chunk)

    def count(self, model: str) -> int:
        """How many keys the model has."""
        return self.catalog(model).shelf.count

    def choose(
        self,
        model: str,
        key: Key = None,
        *,
        arms: Iterable[Label] | None = None,
        unit: Label | None = None,
    ) -> Choice:
        """An arm, drawn by the key's shares, and the exact probability of that draw.

        `arms` limits the choice, and may name arms that the key has not had yet. A `unit`, such as
        a user's id, gets the same arm in every process for as long as the shares stand.
        """
        return self.catalog(model).choose(key, arms, unit, self._random)

    def catalog(self, model: str) -> ModelView:
        try:
            return self._catalogs[model]
        except KeyError:
            known = ", ".join(self._catalogs)
            raise BadArgument("model", f"no model {model!r}; there are {known}") from None

    def _empty(self, models: Iterable[Model]) -> dict[str, ModelView]:
        return {model.name: ModelView(model, self._shelf) for model in models}
