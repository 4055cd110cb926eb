"""Whether a join's intervals hold the true rate while its first windows are open.

Each run has its own `Windows` for every shard, since the shards learn the delays apart, and one
table. The horizon is 2 s behind the events, as it is on Kafka.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.estimators.numerics.arrays import Floats
from priorflow.stream.columns.texts import Texts
from priorflow.stream.config import parse
from priorflow.stream.engine.join.curve import LONE_REWARD, UNREWARDED
from priorflow.stream.engine.join.windows import Windows
from priorflow.stream.engine.room import Room
from priorflow.stream.events.labels import Labels
from priorflow.stream.models import models_of
from priorflow.stream.models.events import Events

WINDOW, RATE, RUNS, LAG = 1800, 0.04, 40, 2
LOOKS = (60, 90, 120, 200, 330, 600, 1200, 2000)
_START = 1_700_000_000

Shape = Callable[[np.random.Generator, int], Floats]
SHAPES: dict[str, Shape] = {
    "exponential, mean 5 s": lambda random, n: random.exponential(5, n),
    "log-normal, median 20 s, sigma 1.5": lambda random, n: random.lognormal(3, 1.5, n),
    "uniform over the window": lambda random, n: random.uniform(0, WINDOW, n),
    "always 5 min": lambda random, n: np.full(n, 300.0),
    "70% in 5 s, 30% after 10 min": lambda random, n: np.where(
        random.random(n) < 0.7, random.exponential(5, n), random.normal(600, 60, n)
    ),
}


def run(
    seed: int, shape: Shape, pace: float, shards: int, looks: Sequence[int], born: int = 0
) -> Iterator[dict[str, Any]]:
    """Yield a key's record at each of its ages in `looks`. Until it is `born`, another is shown."""
    join = {"topic": "r", "id": "id", "window": f"{WINDOW}s"}
    own = {"kind": "binary", "topic": "t", "key": "k", "time": "t", "join": join, "prior": [1, 1]}
    config = parse({"name": "x", "kafka": {"shards": shards}, "models": {"m": own}})
    model, random, end = models_of(config)["m"], np.random.default_rng(seed), born + max(looks)
    table, joins, keys = model.table(), [Windows(model) for _ in range(shards)], [b'"a"', b'"b"']
    shown = np.sort(random.uniform(0, end, int(pace * end)))
    ids, delays = random.integers(1 << 62, size=len(shown)), shape(random, len(shown))
    won = np.flatnonzero(random.random(len(shown)) < RATE / np.mean(delays <= WINDOW))
    feeds = [(UNREWARDED, ids, shown), (LONE_REWARD, ids[won], (shown + delays)[won])]
    start, before = _START + random.uniform(0, WINDOW), 0
    # Time moves only in the minute before each look, in which the last tick before it falls.
    moments = {born + age for age in looks}
    steps = moments | {max(at - back, 1) for at in moments for back in (1, 20, 40, 60)}
    for now in sorted(steps):
        for status, names, times in feeds:
            due = np.flatnonzero((times >= before) & (times < now))
            for shard, windows in enumerate(joins):
                if len(rows := due[names[due] % shards == shard]):
                    labels = Labels(Texts.of(keys), (times[rows] >= born).astype(np.int32))
                    micros = ((start + times[rows]) * 1e6).astype(np.int64)
                    numbers = {"id": names[rows], "id2": names[rows] >> 8, "time": micros}
                    windows.add(Events({"key": labels}, numbers), status, NEVER)
        for windows in joins:
            if now not in moments:
                windows.advance(int((start + now - LAG) * 1e6), Room())
            elif changes := windows.take_changes():
                model.apply(table, changes.by_time())
        before = now
        if now in moments:
            yield msgspec.json.decode(model.records(table, table.slots(Texts.of(keys[1:])))[0])


def coverage() -> Iterator[list[str]]:
    """Give the percentage of intervals that hold the rate, and the median of `ml` over the rate."""
    yield ["delays", "impressions a second", *(f"{age} s" for age in LOOKS)]
    quick, *others = SHAPES
    cases = [(quick, pace, born) for born in (0, 600) for pace in (5, 50, 500)]
    cases += [(name, pace, 0) for name in others for pace in (5, 100)]
    for name, pace, born in cases:
        runs = RUNS if name == quick and not born else RUNS // 2
        found = np.array([
            [(r["interval"][0] <= RATE <= r["interval"][1], r["ml"])
             for r in run(seed, SHAPES[name], pace, 12, LOOKS, born)]
            for seed in range(runs)
        ], float) / [1, RATE]  # fmt: skip
        cells = [
            f"{100 * held.mean():.0f} ({np.median(ml[np.isfinite(ml)]):.2f})"
            if np.isfinite(ml).any()
            else f"{100 * held.mean():.0f}"
            for held, ml in found.transpose(1, 2, 0)
        ]
        yield [name + ", a later key" * bool(born), str(pace), *cells]
