"""A replay that also says what each event's key stood at just before that event."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from priorflow.estimators.compiled import kernel
from priorflow.estimators.distributions.keyed import NEVER
from priorflow.estimators.priors.hierarchy import ALPHA, HITS, MISSES, REST
from priorflow.stream.columns import Floats, Ints, bounds_of
from priorflow.stream.columns.texts import Texts, concat
from priorflow.stream.config import Config
from priorflow.stream.embedded.replay import Replay
from priorflow.stream.embedded.service import Results
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.model_shard import ModelShard
from priorflow.stream.models import Model
from priorflow.stream.models.events import LINE, TIME, TRIALS, EventBuffer, Events, Number
from priorflow.stream.models.priors.trees import Leaves
from priorflow.stream.models.update import Update
from priorflow.stream.records import render
from priorflow.stream.runtime.clock import SYSTEM

_FILE = Number("file")
_STEP, _JOINED_STEP = 8192, 2048  # events
_FOR_GOOD = 3e9  # seconds


class PredictingReplay(Replay):
    """This replay reads all the files first, and then learns their events in the order of time.

    Events of one time keep the order of the files and their lines. `take` returns the predictions
    that have been made, in that order. A join's state moves in steps, so its impressions are
    predicted a step at a time: each step has at most a hundredth of those before it.
    """

    def __init__(self, config: Config, arguments: Sequence[str], encoding: str = "utf-8") -> None:
        models = dict(config.models)
        for name, each in models.items():
            if each.join:  # As in any replay, a join remembers every id.
                join = each.join.model_copy(update={"retain": _FOR_GOOD})
                models[name] = each.model_copy(update={"join": join})
        super().__init__(config.model_copy(update={"models": models}), arguments, encoding)
        self._held: dict[tuple[str, str], EventBuffer] = defaultdict(EventBuffer)
        self._names = render.names(name for _, name in self._bound)
        self._made: list[Texts] = []
        self._next = Events({}, {})
        """The events that are to be predicted next."""

    def take(self) -> list[Texts]:
        made, self._made = self._made, []
        return made

    def run(self) -> Iterator[Results]:
        sources = self._tasks.sources
        for number, places in enumerate(self._places):
            for batch in filter(len, self._batches(number)):
                for place in places:
                    sources[place.topic].divert = partial(self._hold, number)
                    sources[place.topic].read(
                        place, 0, int(batch.positions[-1]) + 1, batch, SYSTEM.now()
                    )
                yield self.learn()
        for part in self._shard.models.values():
            if part.model.settings.topic in sources:
                yield from self._step_through(part)
        yield self.finish()

    def _hold(self, file: int, model: Model, place: TopicPartition, events: Events) -> None:
        events[_FILE] = np.full(len(events), file)
        self._held[model.name, place.topic].add(events)

    def _sorted(self, model: Model, topic: str) -> Events | None:
        buffer = self._held.pop((model.name, topic), None)
        return buffer.events().by_time() if buffer else None

    def _step_through(self, part: ModelShard) -> Iterator[Results]:
        model, join = part.model, part.model.settings.join
        events, rewards = (
            self._sorted(model, model.settings.topic),
            join and self._sorted(model, join.topic),
        )
        predicted, start, paid = model.prior and not model.policy, 0, 0
        part.table.predictions = partial(self._predict, model) if predicted and not join else None
        while events and start < len(events):
            size = min(start // 100 + 1, _JOINED_STEP) if join else _STEP
            self._next, start = events.take(slice(start, start + size)), start + size
            time = self._next.time_of(0)
            if join:
                due = int(np.searchsorted(rewards[TIME], time)) if rewards else 0
                self._feed(model, join.topic, (rewards or events).take(slice(paid, due)), time)
                self._feed(model, model.settings.topic, events.take(slice(0)), time)
                paid = due
                yield self.learn()
                if predicted:
                    self._look_up(part)
            self._feed(
                model, model.settings.topic, self._next, time if join else self._next.time_of(-1)
            )
            if not join:
                yield self.learn()
        if join and rewards:
            self._feed(model, join.topic, rewards.take(slice(paid, None)), NEVER)

    def _feed(self, model: Model, topic: str, events: Events, time: int) -> None:
        numbers = {n: c for n, c in events.numbers.items() if n not in (LINE.name, _FILE.name)}
        # A stray clock must not move the watermarks.
        known = [s.newest[at, m.name].time for s, at, m in self._timed if m is model]
        time = min(time, max(known, default=NEVER))
        self._tasks.sources[topic].feed(model, Events(events.labels, numbers).with_own_keys(), time)

    def _look_up(self, part: ModelShard) -> None:
        """Predict the next impressions from the table as it stands."""
        model, table, events = part.model, part.table, self._next.with_own_keys()
        assert model.prior
        slots = table.slots(events.labels["key"].texts)[events.labels["key"].codes]
        leaves = model.prior.leaves(table, slots)._replace(times=events[TIME])
        estimates = model.prior.estimates(table.pool, leaves)
        self._write(model, events, table.rows["n"][slots], _rates(estimates))

    def _predict(
        self, model: Model, update: Update, leaves: Leaves, keys: Ints, estimates: Floats
    ) -> None:
        events, self._next = (
            self._next.take(slice(len(update))),
            self._next.take(slice(len(update), None)),
        )
        counts = np.zeros(len(leaves.keys), np.int64)
        counts[keys] = update.table.rows["n"][update.slots]
        counts = _counts_before(counts, keys, update.events[TRIALS])
        self._write(
            model,
            events,
            counts,
            _rates(estimates) if leaves.labels is None else _mixes(leaves, keys, estimates),
        )

    def _write(self, model: Model, events: Events, counts: Ints, fields: Texts) -> None:
        times = events[TIME] if len(events[TIME]) else np.full(len(events), NEVER)
        self._made.append(
            concat(
                b'{"model":%b"source":' % model.prefix[1:], self._names.take(events[_FILE]),
                render.fill(b',"line":@,"key":', events[LINE]), events.labels["key"].spread(),
                b',"time":', render.times(times), render.fill(b',"n":@,', counts), fields, b"}",
            )
        )  # fmt: skip


def _rates(estimates: Floats) -> Texts:
    alpha, beta = (estimates[:, [ALPHA, REST]] + estimates[:, [HITS, MISSES]]).T
    total = alpha + beta
    columns = alpha / total, (alpha / total) * (beta / total) / (total + 1)
    return render.fill(b'"probability":@,"variance":@', np.column_stack(columns))


def _mixes(leaves: Leaves, keys: Ints, estimates: Floats) -> Texts:
    """Spell each event's `probabilities`, and `unseen` for what they leave."""
    assert leaves.labels is not None
    sizes = np.diff(leaves.bounds)[keys]
    bounds = bounds_of(sizes)
    labels = leaves.labels.take(
        np.arange(bounds[-1]) + (leaves.bounds[keys] - bounds[:-1]).repeat(sizes)
    )
    alphas = np.where(estimates[:, ALPHA] > 0, estimates[:, ALPHA] + estimates[:, HITS], 0)
    shares = alphas / np.add.reduceat(alphas, bounds[:-1]).repeat(sizes)
    shown = (alphas > 0) & ~labels.null
    listed = concat(b",", labels.take(shown), render.fill(b":@", shares[shown]))
    unseen = [render.fill(b',"unseen":@', shares[labels.null])] * bool(labels.null.any())
    return concat(
        b'"probabilities":{', listed.merged(bounds_of(shown)[bounds]).trim(1, 0), b"}", *unseen
    )


@kernel
def _counts_before(counts: Ints, keys: Ints, trials: Ints) -> Ints:
    before = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        before[i] = counts[keys[i]]
        counts[keys[i]] += trials[i] if len(trials) else 1
    return before
