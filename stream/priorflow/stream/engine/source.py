"""The source task: input events to blocks for the shards, and rejections."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec
import numpy as np

from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import Config
from priorflow.stream.engine import outbox
from priorflow.stream.engine.checkpoints import Control, Place, Progress
from priorflow.stream.engine.messages import Extent, Fetch, Write
from priorflow.stream.errors import Failure
from priorflow.stream.events.batch import Batch
from priorflow.stream.events.framed.schemas import Registry
from priorflow.stream.events.messages import MessageDecoder
from priorflow.stream.models import Model
from priorflow.stream.models.events import Pile


@dataclass
class Tally:
    """What became of the events that one model has read."""

    counted: int = 0
    passed: int = 0
    reasons: Counter[str] = field(default_factory=Counter)

    @property
    def rejected(self) -> int:
        return self.reasons.total()


class Source:
    """The partitions of one input topic that this worker owns. Each payload is decoded once."""

    def __init__(
        self, config: Config, topic: str, models: list[Model], registry: Registry | None = None
    ) -> None:
        self.topic, self.models = topic, models
        self.checkpoints = Control()
        self.awaited = False
        self.tallies = {model.name: Tally() for model in models}
        self._topics, self._shards = config.topics, config.kafka.shards
        self._decoder = MessageDecoder(config.paths(topic), registry)
        self._partitions = 0
        self._piles = {model.name: Pile() for model in models}
        self._rejected: list[bytes] = []
        self._rejected_bytes = 0
        self._moved: dict[str, dict[Place, int]] = {model.name: {} for model in models}
        """The partitions that each model has moved in, with their watermarks at the last commit."""

    def adopt(self, place: Place, extent: Extent, control: Control, accept_loss: bool) -> list[str]:
        """Take over a partition where its stored checkpoint stands. Returns the losses accepted."""
        losses = []
        self._partitions = extent.partitions
        stored = self.checkpoints[place] = control.get(place, {})
        for model in self.models:
            known = control.of(model.name)
            if model.name not in stored:
                stored[model.name] = self._beginning(model, place, extent, known)
            progress = self._move(model, place)
            if model.needs_watermarks and Place(self.topic, extent.partitions) in known:
                raise Failure(
                    f"the topic {self.topic} was made again with fewer partitions, so model "
                    f"{model.name!r} would wait for the others for ever.\nGive the topic as many "
                    "as it had, or forget the model with `priorflow state reset`."
                )
            if loss := _loss(place, progress, extent):
                if not accept_loss:
                    raise Failure(
                        f"model {model.name!r} cannot go on: {loss}.\nTo keep what it learned and "
                        "read on from what is there, start once with `priorflow run --accept-loss`."
                    )
                cut = progress.topic_id == extent.topic_id and progress.offset > extent.latest
                progress.offset = extent.latest if cut else extent.earliest
                progress.topic_id = extent.topic_id
                progress.began = min(progress.began, progress.offset)
                losses.append(f"model {model.name!r} goes on although {loss}")
        return losses

    def offsets(self, place: Place) -> list[int]:
        """Where each model stands. A model that was added later is behind the others."""
        return [self.checkpoints[place][model.name].offset for model in self.models]

    @property
    def moved(self) -> set[Place]:
        return {place for places in self._moved.values() for place in places}

    @property
    def load(self) -> int:
        """Roughly the bytes that wait for the next commit."""
        return self._rejected_bytes + sum(pile.load for pile in self._piles.values())

    def decode(self, fetch: Fetch) -> Batch:
        return self._decoder.batch(*fetch.place, fetch.offsets, fetch.timestamps, fetch.records)

    def receive(self, fetch: Fetch, now: int) -> None:
        self.read(fetch.place, fetch.start, fetch.stop, self.decode(fetch), now)

    def read(self, place: Place, start: int, stop: int, batch: Batch, now: int) -> None:
        """Give a partition's events from `start` up to `stop` to each model that stands there."""
        stored = self.checkpoints[place]
        first = min((offset for offset in self.offsets(place) if offset >= start), default=stop)
        for row, reason in batch.unreadable.items():
            # Only the first model to come by reports it, however many read the same history.
            at = batch.positions[row]
            if first <= at < stop and not any(p.began <= at < p.offset for p in stored.values()):
                self._reject(batch, row, None, reason)
        for model in self.models:
            if start <= self.checkpoints[place][model.name].offset < stop:
                self._learn(model, self._move(model, place), stop, batch, now)

    def reached(self, place: Place, end: int, time: int) -> None:
        """Note that the partition has no events before `time` beyond the offset `end`."""
        for model in self.models:
            progress = self.checkpoints[place][model.name]
            if model.needs_watermarks and progress.offset >= end and progress.watermark < time:
                self._move(model, place).watermark = time

    def commit(self) -> list[Write]:
        moved = self.moved
        writes = [write for model in self.models for write in self._shuffle(model)]
        if self._rejected:
            rejected = Records.unkeyed(Texts.of(self._rejected))
            writes.append(Write(self._topics.rejected, 0, rejected))
        self._rejected, self._rejected_bytes = [], 0
        if moved:
            checkpoints = Control({place: self.checkpoints[place] for place in sorted(moved)})
            writes.append(Write(self._topics.control, 0, checkpoints.records()))
        return writes

    def take_tallies(self) -> dict[str, Tally]:
        """Those since the last call. Empty while any event in them waits for a commit."""
        if any(self._moved.values()):
            return {}
        tallies, self.tallies = self.tallies, {name: Tally() for name in self.tallies}
        return tallies

    def _beginning(
        self, model: Model, place: Place, extent: Extent, known: dict[Place, Progress]
    ) -> Progress:
        """`start = "latest"` skips only the partitions that were there when the model began."""
        counts = [progress.partitions for progress in known.values()]
        first = 0 if self.awaited else min(counts, default=extent.partitions)
        skip = model.settings.start == "latest" and place.partition < first
        offset, sent = extent.latest if skip else extent.earliest, [0] * self._shards
        return Progress(model.meaning, extent.topic_id, first, offset, sent, began=offset)

    def _move(self, model: Model, place: Place) -> Progress:
        progress = self.checkpoints[place][model.name]
        self._moved[model.name].setdefault(place, progress.watermark)
        return progress

    def _learn(self, model: Model, progress: Progress, stop: int, batch: Batch, now: int) -> None:
        tally = self.tallies[model.name]
        wanted = (batch.positions >= progress.offset) & (batch.positions < stop)
        progress.offset = stop
        for row, reason in batch.unreadable.items():
            tally.reasons[reason] += int(wanted[row])
            wanted[row] = False
        rows = np.flatnonzero(wanted)
        events, reasons = model.read(self.topic, batch, rows, now)
        for row, reason in sorted(reasons.items()):
            self._reject(batch, row, model.name, reason)
        tally.counted += len(events)
        tally.passed += len(rows) - len(events) - len(reasons)
        tally.reasons.update(reasons.values())
        if len(events):
            self._piles[model.name].add(events)
        times = events.ints("time")
        if model.needs_watermarks and len(events) < len(rows):
            times = model.times(batch, rows, now)  # Time passes with the other events too.
        progress.watermark = int(times.max(initial=progress.watermark))

    def _reject(self, batch: Batch, row: int, model: str | None, reason: str) -> None:
        self._rejected.append(msgspec.json.encode(batch.rejection(row, model, reason)))
        self._rejected_bytes += 4 * len(self._rejected[-1])  # It is copied on its way out.

    def _shuffle(self, model: Model) -> Iterator[Write]:
        pile, self._piles[model.name] = self._piles[model.name], Pile()
        moved, self._moved[model.name] = self._moved[model.name], {}
        origins = []
        for place, before in moved.items():
            progress = self.checkpoints[place][model.name]
            origins.append(
                outbox.Origin(place.partition, progress.sent, before, progress.watermark)
            )
        if origins:
            events = pile.events() if pile.size else None
            sent = outbox.send(
                model, self.topic, self._partitions, origins, events, model.needs_watermarks
            )
            yield from (Write(self._topics.shuffle, shard, records) for shard, records in sent)


def _loss(place: Place, progress: Progress, extent: Extent) -> str | None:
    if progress.topic_id != extent.topic_id:
        return f"the topic {place.topic} was deleted and made again"
    if progress.offset < extent.earliest:
        return f"{extent.earliest - progress.offset:,} offsets of {place} were deleted unread"
    if progress.offset > extent.latest:
        return f"{place} has lost its last {progress.offset - extent.latest:,} offsets"
    return None
