"""A model's view answers from the records in memory. Nothing here touches the network."""

import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from priorflow.stream.columns.texts import Texts
from priorflow.stream.live import parameters
from priorflow.stream.live.choice import Choice, Lottery, propensities
from priorflow.stream.live.parameters import BadArgument, Key, Label, PlainKey
from priorflow.stream.live.record_store import RecordStore
from priorflow.stream.models import Model

_CACHED_ARMS = 100_000
_PLACEHOLDER = b"[]"  # No key looks like it, and it stands before any name of an arm or category.


class _Arm(msgspec.Struct):
    share: float


class _Shares(msgspec.Struct):
    arms: dict[str, _Arm]


_SHARES = msgspec.json.Decoder(_Shares)


@dataclass(slots=True)
class _Ready:
    """This holds a cached lottery, with the store's version and the hash of its record."""

    version: int
    digest: int
    message_key: bytes
    lottery: Lottery


class ModelView:
    """A model's view looks up its records and chooses its arms.

    One thread puts records in `store`, and any number of threads ask. A key with no record gets the
    prior's, which is rendered once around a placeholder key. `choose` caches a lottery for each key
    and list of offered arms. When the store's version has moved, it reads the key's record again,
    and builds a new lottery only if that record has changed. The cache is emptied when it holds too
    many arms.
    """

    def __init__(
        self, model: Model, new_store: Callable[[Model], RecordStore] = RecordStore
    ) -> None:
        self.model, self.store = model, new_store(model)
        table = model.table()
        slots = table.slots(Texts.of([_PLACEHOLDER]))
        model.prepare(table, slots)
        self._before, _, self._after = model.records(table, slots)[0].partition(_PLACEHOLDER)
        self._ready: dict[tuple[PlainKey, tuple[Any, ...] | None], _Ready] = {}
        self._cached_arms = 0

    def record(self, key: Key) -> bytes:
        return self._record(msgspec.json.encode(parameters.plain_key(self.model, key)))

    def choose(
        self, key: Key, arms: Iterable[Label] | None, unit: Label | None, rng: random.Random
    ) -> Choice:
        if isinstance(arms, str | bytes):
            raise BadArgument("arms", "arms must be a list of names")
        offered = None if arms is None else tuple(arms)
        try:
            # Only text is ever cached, so a hit needs no checking, and True cannot pass for 1.
            ready = self._ready.get((key, offered))  # type: ignore[arg-type]
        except TypeError:
            ready = None
        if ready is None or ready.version != self.store.version:
            ready = self._prepare(parameters.plain_key(self.model, key), offered)
        if unit is None:
            return ready.lottery.at(rng.random())
        text = unit if type(unit) is str and unit else parameters.text(unit, "unit")
        return ready.lottery.for_unit(ready.message_key + text.encode())

    def warm_up(self) -> None:
        """Load the kernels now, so that no caller waits for them."""
        self._record(_PLACEHOLDER)
        Lottery({"?": 1.0}).for_unit(b"")

    def _prepare(self, key: PlainKey, arms: tuple[Label, ...] | None) -> _Ready:
        if (policy := self.model.policy) is None:
            raise BadArgument("model", f"model {self.model.name!r} is no bandit, so it has no arms")
        offered = arms and parameters.arm_names(arms)
        ready, version = self._ready.get((key, offered)), self.store.version
        if ready and ready.version == version:
            return ready
        encoded = msgspec.json.encode(key)
        record = self._record(encoded)
        if ready and ready.digest == hash(record):
            ready.version = version
            return ready
        shares = {name: arm.share for name, arm in _SHARES.decode(record).arms.items()}
        names = list({*(shares if offered is None else offered)}.difference(policy.retired))
        if not names:
            raise BadArgument(
                "arms",
                f"model {self.model.name!r} has no arm to choose for this key: "
                "offer one that is not retired, or list `arms` in the config",
            )
        lottery = Lottery(propensities(shares, names))
        self._cached_arms += 0 if ready else len(offered or shares) + 4
        if self._cached_arms > _CACHED_ARMS:
            self._ready, self._cached_arms = {}, 0
        ready = _Ready(version, hash(record), self.model.prefix + encoded + b"]", lottery)
        self._ready[key, offered] = ready
        return ready

    def _record(self, key: bytes) -> bytes:
        found = self.store.get(Texts.cut(key, np.array([0, len(key)])))
        return found.data.tobytes() or self._before + key + self._after
