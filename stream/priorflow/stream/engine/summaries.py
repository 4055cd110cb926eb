"""The priors topic carries each shard's summary of each model, to all workers and readers.

A head has the key `["model",shard]`, and a row `["model",shard,node]`. A value is a checksum of the
model's settings, and then floats. A shard builds its summary afresh whenever it is restored, so a
record that is foreign, damaged or from other settings is simply taken for an empty one.
"""

from collections.abc import Container, Iterable

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.stream.columns import Bytes, Floats, Ints, Mask
from priorflow.stream.columns.index import last_of_each
from priorflow.stream.columns.texts import Records, Texts, chain, concat
from priorflow.stream.engine.envelope import intact, seal
from priorflow.stream.models import Model
from priorflow.stream.models.priors.pool import ALL_EVENTS, Pool
from priorflow.stream.records import render

_ZERO, _NINE = b"09"
_LARGEST = 1e100


class Summaries:
    """This holds a `Pool` for each model that has a prior source, and fills them from the topic."""

    def __init__(self, models: Iterable[Model]) -> None:
        made = [(model, model.new_pool()) for model in models]
        self.pools = {model.name: pool for model, pool in made if pool}
        self._prefixes = {model.name: model.prefix for model, _ in made}
        self.position = 0
        """The next offset to read."""

    def read(self, records: Records, owned: Container[int] = ()) -> None:
        """Take in records, except those of the `owned` shards, of which the pools know better."""
        for name, pool in self.pools.items():
            prefix = self._prefixes[name]
            keys, values = records.take(records.keys.starts_with(prefix))
            if len(keys):
                latest = Records(keys.trim(len(prefix), 1), values).take(last_of_each(keys))
                _read(pool, latest, [n not in owned for n in range(len(pool.heads))])


def changes(model: Model, pool: Pool, senders: Ints, quotas: Ints) -> Records:
    """Return the records of each shard's changed rows, up to its quota, and the senders' heads."""
    shards, names, rows = pool.unsent(quotas)
    signature = pool.signature.to_bytes(4, "little")
    numbers = render.fill(b"@", np.concatenate([shards, senders]))
    count, ends = len(names), np.zeros(len(senders), np.int64)
    names = Texts(names.data, np.append(names.starts, ends), np.append(names.ends, ends))
    commas = Texts(b",", 0 * names.starts, (np.arange(len(names)) < count).astype(np.int64))
    values = seal(signature, chain([Texts.rows(rows), Texts.rows(pool.heads[senders])]))
    values.ends = values.ends.copy()
    values.ends[:count][~rows[:, 1:].any(axis=1)] = -1
    return Records(concat(model.prefix, numbers, commas, names, b"]"), values)


def _read(pool: Pool, records: Records, wanted: list[bool]) -> None:
    keys = records.keys
    shards, ends = _numbers(keys.data, keys.starts, keys.ends, len(wanted))
    kept = np.array([*wanted, False])[shards]
    heads, rows = (
        np.flatnonzero(kept & (ends == keys.ends)),
        np.flatnonzero(kept & (ends < keys.ends)),
    )
    if len(heads):
        found = _floats(pool, records.values.take(heads), pool.heads.shape[1])
        for shard, head, sound in zip(shards[heads].tolist(), *found, strict=True):
            pool.set_head(shard, head if sound else None)
    if len(rows):
        names = Texts(keys.data, ends[rows] + 1, keys.ends[rows])
        ladders, sound = _floats(pool, records.values.take(rows), pool.width)
        ladders[:, 1:] = np.maximum(ladders[:, 1:], 0)
        ladders[~sound, 0] = pool.FOREIGN * ~records.values.null[rows][~sound]
        pool.put(pool.add(names), shards[rows], ladders, sent=True)
        counted = names.take(sound & names.starts_with(ALL_EVENTS + b","))
        pool.categories.add(counted.trim(len(ALL_EVENTS) + 1, 0))
        pool.compact()


def _floats(pool: Pool, values: Texts, width: int) -> tuple[Floats, Mask]:
    """Return each value's floats, and whether it is sound. Those that are not give zeros."""
    floats, sound = np.zeros((len(values), width)), values.sizes == 9 + 8 * width
    sized = values.take(sound)
    sound[sound] = intact(sized) & sized.trim(1, 0).starts_with(
        pool.signature.to_bytes(4, "little")
    )
    floats[sound] = concat(values.take(sound).trim(5, 4)).data.view("<f8").reshape(-1, width)
    sound &= (abs(floats) < _LARGEST).all(axis=1)
    return np.where(sound[:, None], floats, 0.0), sound


@kernel
def _numbers(data: Bytes, starts: Ints, ends: Ints, limit: int) -> tuple[Ints, Ints]:
    """Return the number that each text begins with, or else `limit`, and where its digits end."""
    numbers, stops = np.zeros(len(starts), np.int64), starts.copy()
    for row in range(len(starts)):
        while stops[row] < ends[row] and _ZERO <= data[stops[row]] <= _NINE:
            numbers[row] = min(10 * numbers[row] + data[stops[row]] - _ZERO, limit)
            stops[row] += 1
        numbers[row] = numbers[row] if stops[row] > starts[row] else limit
    return numbers, stops
