"""A model's view answers from the records in memory. Nothing here touches the network."""

import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, cast

import msgspec
import numpy as np

from priorflow.stream.columns.texts import Texts
from priorflow.stream.config.models import BanditSettings
from priorflow.stream.live import parameters
from priorflow.stream.live.choice import Choice, Lottery
from priorflow.stream.live.odds import Odds, warm_up
from priorflow.stream.live.parameters import BadArgument, Key, Label, PlainKey
from priorflow.stream.live.present import Present
from priorflow.stream.live.record_store import RecordStore
from priorflow.stream.models import Model
from priorflow.stream.models.model import NO_KEY

_CACHED_ARMS = 100_000


@dataclass(slots=True)
class _Ready:
    """This holds a cached lottery, with the store's version, its record's hash and its era."""

    version: int
    era: Present
    digest: int
    message_key: bytes
    lottery: Lottery


class ModelView:
    """A model's view looks up its records and chooses its arms.

    One thread puts records in `store`, another may call `move_to`, and any number of threads ask.
    It caches a lottery for each key, list of offered arms and count. When the store's version has
    moved, it reads the key's record again, and builds a new lottery only if that record has changed
    or a new era has begun. An era lasts while the present stays near its first. The cache is
    emptied when it holds too many arms.
    """

    def __init__(
        self, model: Model, new_store: Callable[[Model], RecordStore] = RecordStore
    ) -> None:
        self.model, self.store = model, new_store(model)
        self.present = self._era = Present(model)
        self._ready: dict[tuple[PlainKey, tuple[Any, ...] | None, int], _Ready] = {}
        self._cached_arms = 0

    def move_to(self, present: Present) -> None:
        self.present = present
        if not (self.model.policy and present.is_near(self._era)):
            self._era = present

    def record(self, key: Key) -> bytes:
        encoded = msgspec.json.encode(plain := parameters.plain_key(self.model, key))
        published = self._published(encoded)
        return self.present.record(published) if published else self.present.unseen(plain, encoded)

    def choose(
        self, key: Key, arms: Iterable[Label] | None, unit: Label | None, rng: random.Random
    ) -> Choice:
        if isinstance(arms, str | bytes):
            raise BadArgument("arms", "arms must be a list of names")
        offered = None if arms is None else tuple(arms)
        try:
            # Only text is ever cached, so a hit needs no checking, and True cannot pass for 1.
            ready = self._ready.get((key, offered, 1))  # type: ignore[arg-type]
        except TypeError:
            ready = None
        if ready is None or ready.version != self.store.version or ready.era is not self._era:
            ready = self._prepare(parameters.plain_key(self.model, key), offered, 1)
        if unit is None:
            return ready.lottery.at(rng.random())
        text = unit if type(unit) is str and unit else parameters.text(unit, "unit")
        return ready.lottery.for_unit(ready.message_key + text.encode())

    def choose_many(
        self, key: Key, count: int, arms: Iterable[Label] | None, unit: Label | None,
        rng: random.Random,
    ) -> list[Choice]:  # fmt: skip
        if (count := parameters.slate_length(count)) == 1:
            return [self.choose(key, arms, unit, rng)]
        if isinstance(arms, str | bytes):
            raise BadArgument("arms", "arms must be a list of names")
        offered = None if arms is None else tuple(arms)
        ready = self._prepare(parameters.plain_key(self.model, key), offered, count)
        if unit is None:
            return ready.lottery.slate(rng.randbytes(8))
        name = ready.message_key + parameters.text(unit, "unit").encode()
        return ready.lottery.slate(sha256(name).digest())

    def warm_up(self) -> None:
        """Load the kernels now, so that no caller waits for them."""
        self._published(NO_KEY)
        if pool := self.model.new_pool():
            pool.heard[:] = True
        present, parts = Present(self.model, pool), ("?",) * len(self.model.settings.key_paths)
        present.record(record := present.unseen(parts, msgspec.json.encode(parts)))
        if self.model.policy:
            present.for_choosing(record)
            warm_up()
            Lottery({"?": 1.0}).slate(bytes(8))
        Lottery({"?": 1.0}).for_unit(b"")

    def _prepare(self, key: PlainKey, arms: tuple[Label, ...] | None, count: int) -> _Ready:
        if (policy := self.model.policy) is None:
            raise BadArgument("model", f"model {self.model.name!r} is no bandit, so it has no arms")
        offered = None if arms is None else parameters.arm_names(arms)
        ready, version, era = self._ready.get((key, offered, count)), self.store.version, self._era
        if ready and ready.version == version and ready.era is era:
            return ready
        published = self._published(encoded := msgspec.json.encode(key))
        if ready and ready.digest == hash(published) and ready.era is era:
            ready.version = version
            return ready
        present = self.present
        record = present.for_choosing(published) if published else present.unseen(key, encoded)
        odds = Odds(record, policy.retired, cast(BanditSettings, self.model.settings).floor)
        if not (names := odds.candidates(offered)):
            raise BadArgument(
                "arms",
                f"model {self.model.name!r} has no arm to choose for this key: "
                "offer one that is not retired, or list `arms` in the config",
            )
        lottery = Lottery(odds.propensities(names, count))
        self._cached_arms += 0 if ready else len(offered or names) + 4
        if self._cached_arms > _CACHED_ARMS:
            self._ready, self._cached_arms = {}, 0
        ready = _Ready(version, era, hash(published), self.model.prefix + encoded + b"]", lottery)
        self._ready[key, offered, count] = ready
        return ready

    def _published(self, key: bytes) -> bytes:
        """Return the key's record, which is empty if it has none."""
        return self.store.get(Texts.cut(key, np.array([0, len(key)]))).data.tobytes()
