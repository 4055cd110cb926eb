"""A posterior view answers questions about a service's posteriors, wherever they come from."""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from typing import Any

import msgspec

from priorflow.stream.config import Config
from priorflow.stream.live.choice import Choice
from priorflow.stream.live.model_view import ModelView
from priorflow.stream.live.parameters import BadArgument, Key, Label
from priorflow.stream.live.present import Present
from priorflow.stream.live.record_store import RecordStore
from priorflow.stream.models import Model, models_of
from priorflow.stream.models.priors.pool import Pool


class PosteriorView:
    """A posterior view passes each look-up or choice to the `ModelView` of the model named.

    It reads nothing itself: `LiveView` fills its stores from Kafka, and the demo fills them from
    memory. `new_store` makes the store for each model's records. Threads may share the view.
    """

    def __init__(
        self, config: Config, models: Iterable[str] | None = None, seed: int | None = None,
        new_store: Callable[[Model], RecordStore] = RecordStore,
    ) -> None:  # fmt: skip
        self.config, self._new_store, self._random = config, new_store, random.Random(seed)
        self._model_views = self._empty(models_of(config).values())
        if models is not None:
            self._model_views = {name: self.model_view(name) for name in models}
        self._heard: dict[str, tuple[Pool | None, int]] = {}
        for model_view in self._model_views.values():
            model_view.warm_up()

    def posterior(self, model: str, key: Key = None) -> dict[str, Any]:
        """Return the key's record. A key not yet seen gets its parent's or the model's prior."""
        return msgspec.json.decode(self.record(model, key), type=dict[str, Any])

    def record(self, model: str, key: Key = None) -> bytes:
        """Return the key's record as JSON, under the newest prior and faded to `as_of`."""
        return self.model_view(model).record(key)

    def records(self, model: str) -> Iterator[bytes]:
        """Return the JSON of all the model's keys at one moment, in no particular order."""
        model_view = self.model_view(model)
        chunks = map(model_view.present.records, model_view.store)
        return (bytes(record) for chunk in chunks for record in chunk.views())

    def count(self, model: str) -> int:
        """Return how many keys the model has."""
        return self.model_view(model).store.count

    def choose(
        self,
        model: str,
        key: Key = None,
        *,
        arms: Iterable[Label] | None = None,
        unit: Label | None = None,
    ) -> Choice:
        """Draw an arm by the key's shares, and return it with the exact probability of that draw.

        With `arms` it is Thompson sampling among those, which may be new to the key. A `unit`, such
        as a user's id, gets the same arm in every process for as long as the record stands.
        """
        return self.model_view(model).choose(key, arms, unit, self._random)

    def choose_many(
        self,
        model: str,
        key: Key,
        count: int,
        arms: Iterable[Label] | None = None,
        unit: Label | None = None,
    ) -> list[Choice]:
        """Draw `count` different arms, or all if there are fewer, in a shuffled order.

        Each propensity is the exact probability of that arm's being in the list. `arms` and `unit`
        work as in `choose`.
        """
        return self.model_view(model).choose_many(key, count, arms, unit, self._random)

    def model_view(self, model: str) -> ModelView:
        try:
            return self._model_views[model]
        except KeyError:
            known = ", ".join(self._model_views)
            raise BadArgument("model", f"no model {model!r}; there are {known}") from None

    def hear(self, pools: Mapping[str, Pool]) -> None:
        """Answer under copies of these pools from now on. One thread at a time may call this."""
        for name, model_view in self._model_views.items():
            pool = pools.get(name)
            if self._heard.get(name) != (heard := (pool, pool.version if pool else 0)):
                model_view.move_to(Present(model_view.model, deepcopy(pool)))
                self._heard[name] = heard

    def _empty(self, models: Iterable[Model]) -> dict[str, ModelView]:
        return {model.name: ModelView(model, self._new_store) for model in models}
