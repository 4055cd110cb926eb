"""The source task: input events to blocks for the shards, and rejections."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field

import msgspec
import numpy as np

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import Config
from priorflow.stream.engine import losses, outbox
from priorflow.stream.engine.backlog import SAMPLE, Backlog
from priorflow.stream.engine.checkpoints import Control, Pause, Progress, TopicPartition
from priorflow.stream.engine.fingerprints import superseded
from priorflow.stream.engine.fronts import needs_order
from priorflow.stream.engine.messages import Fetch, OffsetRange, Write
from priorflow.stream.engine.watermarks import FOR_EVER, Newest, Watermarks
from priorflow.stream.errors import SchemaUnavailable
from priorflow.stream.events.batch import Batch
from priorflow.stream.events.framed.schemas import Registry
from priorflow.stream.events.messages import MessageDecoder
from priorflow.stream.models import Model
from priorflow.stream.models.events import TIME, EventBuffer, Events


class Undecodable(Exception):
    """A fetch has to wait for its schema."""

    def __init__(self, fetch: Fetch, cause: SchemaUnavailable) -> None:
        super().__init__(str(cause))
        self.fetch, self.cause = fetch, cause


@dataclass
class EventCounts:
    """What became of the events that one model has read."""

    counted: int = 0
    passed: int = 0
    reasons: Counter[str] = field(default_factory=Counter)

    @property
    def rejected(self) -> int:
        return self.reasons.total()


class Source:
    """Reads the partitions of one input topic that this worker owns, for all the topic's models.

    `adopt` takes over a partition at its stored checkpoint, in which each model has an offset and a
    watermark of its own. `receive` decodes a fetch once. Each model whose offset lies in the fetch
    then reads it into its own buffer, and its offset moves on. `commit` empties the buffers into
    blocks for the shards, and returns those with the rejections and the checkpoints that changed,
    to be written in one transaction.

    A model that is in `paused` keeps its offsets, and the others read on.

    With `ordering`, a model that has monitors tells all shards of its front: when it is adopted,
    while it is behind, and when `announce` asks for it.
    """

    def __init__(
        self, config: Config, topic: str, models: list[Model], paused: Mapping[str, Pause],
        registry: Registry | None = None, ordering: bool = False,
    ) -> None:  # fmt: skip
        self.topic, self._models, self._paused = topic, models, paused
        self.checkpoints = Control()
        self.places: list[TopicPartition] = []
        self.awaited = False
        self.tallies = {model.name: EventCounts() for model in models}
        self.backlogs = {model.name: Backlog(ordering and needs_order(model)) for model in models}
        self.partitions = 0
        """The number of partitions that the topic has."""
        self.ends: dict[TopicPartition, Watermarks] = defaultdict(Watermarks)
        """Each partition's watermarks from asking the broker, now and then, where it ends."""
        self.outlooks: dict[tuple[TopicPartition, str], Watermarks] = {}
        """The watermarks that a scan of the backlog has found, by partition and model."""
        self.newest: dict[tuple[TopicPartition, str], Newest] = {}
        """Trackers of the newest time read, for each partition and model that a caller adds."""
        self.divert: Callable[[Model, TopicPartition, Events], None] | None = None
        """If this is set, it gets the events with their lines, and has to `feed` them later."""
        self._topics, self._shards = config.topics, config.kafka.shards
        self._decoder = MessageDecoder(config.paths(topic), registry)
        timed = (model.settings.time for model in models if model.needs_watermarks)
        self._time_decoder = MessageDecoder(sorted(set(filter(None, timed))), registry)
        self._landmarked = False
        self._buffers = {model.name: EventBuffer() for model in models}
        self._arrived: dict[str, int] = {}
        self._rejected: list[bytes] = []
        self._rejected_bytes = 0
        self._moved: dict[str, dict[TopicPartition, int]] = {model.name: {} for model in models}
        """The partitions that each model has moved in, with their watermarks at the last commit."""
        self._adopted = False
        """Whether the shards are yet to hear of these partitions from this worker."""

    @property
    def models(self) -> list[Model]:
        """The topic's models that are not paused."""
        return [model for model in self._models if model.name not in self._paused]

    def adopt(
        self, place: TopicPartition, extent: OffsetRange, control: Control, accept_loss: bool
    ) -> list[str]:
        """Take over a partition at its stored checkpoint, and return the losses accepted."""
        accepted = []
        self.partitions, self._landmarked = extent.partitions, not extent.topic_id
        self._adopted = True
        self.places.append(place)
        stored = self.checkpoints[place] = control.setdefault(place, {})
        for model in self._models:
            progress = stored.get(model.name)
            if progress is None or superseded(model, progress.fingerprint):
                sent = progress.sent if progress else [0] * self._shards
                progress = self._beginning(model, place, extent, control.current(model), sent)
            stored[model.name], progress.fingerprint = progress, model.state_fingerprint
            if progress.watermark == FOR_EVER or not model.needs_watermarks:
                progress.watermark = NEVER
            self._move(model, place)
            if (loss := losses.loss(place, progress, extent)) and accept_loss:
                losses.accept(progress, extent)
                accepted.append(f"model {model.name!r} goes on although {loss}")
            if not loss:
                progress.topic_id = extent.topic_id or progress.topic_id
            if place.partition == 0 and (accept_loss or not loss):
                self._retire(model, extent, control, accept_loss)
        self.lags(place, extent.latest, extent.latest, clearly=True)
        return accepted

    def lags(self, place: TopicPartition, stop: int, end: int, clearly: bool) -> None:
        """Note where a partition ends, for the models that have yet to read up to `stop`.

        One that is caught up falls behind only if it `clearly` lags.
        """
        for name, backlog in self.backlogs.items():
            if self.checkpoints[place][name].offset < stop and (clearly or place in backlog.ends):
                backlog.ends[place] = end

    def end_backlog(self, place: TopicPartition) -> None:
        """Have no model, and no other worker, wait for a partition that has nothing to give."""
        for model in self._models:
            if self.backlogs[model.name].ends.pop(place, None) is not None:
                self.announce(model)

    def peek(self, start: int, fetch: Fetch, now: int) -> None:
        """Move the fronts up to the events that wait their turn, from the offset `start`."""
        place, batch = fetch.place, None
        for model in self.models:
            backlog, offset = self.backlogs[model.name], self.checkpoints[place][model.name].offset
            if backlog.ordered and place in backlog.ends and offset == start:
                batch = batch or self.decode(fetch.take(slice(SAMPLE)))
                backlog.peek(place, model.times(batch, np.arange(len(batch)), now)[1])

    def announce(self, model: Model) -> None:
        """Have the next commit tell all shards, if a model is caught up."""
        backlog = self.backlogs[model.name]
        if backlog.ordered and not backlog.ends:
            backlog.due = True
            self._move_all(model)

    def offsets(self, place: TopicPartition) -> list[int]:
        """Return each unpaused model's next offset. A model that was added later may be behind."""
        return [self.checkpoints[place][model.name].offset for model in self.models]

    def committed(self, place: TopicPartition) -> int:
        """Return the offset that all models have passed, the paused ones too."""
        return min(self.checkpoints[place][model.name].offset for model in self._models)

    @property
    def moved(self) -> set[TopicPartition]:
        moved = {place for places in self._moved.values() for place in places}
        moved.update(self.places if self._announcing() else ())
        return {place for place in moved if place.partition < self.partitions}

    @property
    def load(self) -> int:
        """Roughly the bytes that wait for the next commit."""
        return self._rejected_bytes + sum(buffer.load for buffer in self._buffers.values())

    def decode(self, fetch: Fetch) -> Batch:
        return _decoded(self._decoder, fetch)

    def decode_times(self, fetch: Fetch) -> Batch:
        """Decode only the fields that watermarks go by."""
        return _decoded(self._time_decoder, fetch)

    def receive(self, fetch: Fetch, now: int, arrived: int = NEVER) -> None:
        """Read a fetch, whose events had all reached Kafka by the time `arrived`."""
        self.read(fetch.place, fetch.start, fetch.stop, self.decode(fetch), now, arrived)

    def read(
        self,
        place: TopicPartition,
        start: int,
        stop: int,
        batch: Batch,
        now: int,
        arrived: int = NEVER,
    ) -> None:
        """Give the events from `start` up to `stop` to each model whose offset is in that range."""
        stored = self.checkpoints[place]
        first = min((offset for offset in self.offsets(place) if offset >= start), default=stop)
        for row, reason in batch.unreadable.items():
            # Only the first model to come by reports it, however many read the same history.
            at = batch.positions[row]
            if first <= at < stop and not any(p.began <= at < p.offset for p in stored.values()):
                self._reject(batch, row, None, reason)
        for model in self.models:
            if start <= stored[model.name].offset < stop:
                self._learn(model, place, stop, batch, now, arrived)
        self.advance(place)

    def advance(self, place: TopicPartition) -> None:
        """Move a partition's watermarks on, as far as `ends` and `outlooks` allow."""
        timed = [model for model in self.models if model.needs_watermarks]
        offsets = [self.checkpoints[place][model.name].offset for model in timed]
        for model, offset in zip(timed, offsets, strict=True):
            self.reached(place, model, self.ends[place].at(offset))
            if outlook := self.outlooks.get((place, model.name)):
                self.reached(place, model, outlook.at(offset))
        if timed:
            self.ends[place].forget_before(min(offsets))

    def reached(self, place: TopicPartition, model: Model, time: int) -> None:
        """Note that a partition has no more events from before `time` for a model."""
        if self.checkpoints[place][model.name].watermark < time:
            self._move(model, place).watermark = time

    def feed(self, model: Model, events: Events, time: int) -> None:
        """Send on events that were diverted. None from before `time` is left."""
        for place in self.places:
            self._move(model, place)
            self.reached(place, model, time if model.needs_watermarks else NEVER)
        if len(events):
            self._buffers[model.name].add(events)

    def note_pauses(self) -> None:
        """Have the next commit store which models are paused, and why."""
        for place in self.places:
            for model in self._models:
                if self.checkpoints[place][model.name].paused != self._paused.get(model.name):
                    self._move(model, place).paused = self._paused.get(model.name)

    def commit(self, discarded: Container[str] = ()) -> list[Write]:
        for model in self._announcing():
            self._move_all(model)
        moved = sorted({place for places in self._moved.values() for place in places})
        writes = [write for model in self._models for write in self._shuffle(model)]
        if self._rejected:
            rejected = Records.unkeyed(Texts.of(self._rejected))
            writes.append(Write(self._topics.rejected, 0, rejected))
        self._rejected, self._rejected_bytes, self._adopted = [], 0, False
        if moved and self._topics.control not in discarded:
            checkpoints = Control({place: self.checkpoints[place] for place in moved})
            writes.append(Write(self._topics.control, 0, checkpoints.records()))
        return writes

    def take_tallies(self) -> dict[str, EventCounts]:
        """Return each model's event counts since the last call, and reset them.

        While any partition has uncommitted progress, it returns nothing and keeps the counts.
        """
        if any(self._moved.values()):
            return {}
        tallies, self.tallies = self.tallies, {name: EventCounts() for name in self.tallies}
        return tallies

    def _beginning(
        self, model: Model, place: TopicPartition, extent: OffsetRange,
        known: dict[TopicPartition, Progress], sent: list[int],
    ) -> Progress:  # fmt: skip
        """Return the checkpoint with which a model starts on a partition that is new to it.

        `start = "latest"` skips only the partitions that were there when the model began.
        """
        counts = [each.partitions for at, each in known.items() if at.topic == self.topic]
        first = 0 if self.awaited else min(counts, default=extent.partitions)
        skip = model.settings.start == "latest" and place.partition < first
        offset = extent.latest if skip else extent.earliest
        return Progress(model.state_fingerprint, extent.topic_id, first, offset, sent, began=offset)

    def _retire(
        self, model: Model, extent: OffsetRange, control: Control, accept_loss: bool
    ) -> None:
        """Deal with the partitions that the topic had before it was made again with fewer.

        The owner of partition 0 tells the shards not to wait for them. Should they be added
        again, they are read from their start.
        """
        for place, progress in control.current(model).items():
            gone = place.topic == self.topic and place.partition >= extent.partitions
            # A broker whose metadata lags may not know yet of a partition that was just added.
            remade = progress.topic_id != extent.topic_id if extent.topic_id else accept_loss
            if gone and remade:
                self.checkpoints[place] = control[place]
                self._move(model, place).watermark = FOR_EVER
                progress.topic_id, progress.offset, progress.began = extent.topic_id, 0, 0
                progress.paused = None

    def _move(self, model: Model, place: TopicPartition) -> Progress:
        progress = self.checkpoints[place][model.name]
        self._moved[model.name].setdefault(place, progress.watermark)
        return progress

    def _announcing(self) -> list[Model]:
        """Return the models whose next blocks speak for all of this worker's partitions."""
        return [m for m in self._models if self._moved[m.name] and self.backlogs[m.name].announces]

    def _move_all(self, model: Model) -> None:
        for place in self.places:
            self._move(model, place)

    def _learn(
        self, model: Model, place: TopicPartition, stop: int, batch: Batch, now: int, arrived: int
    ) -> None:
        tally, progress = self.tallies[model.name], self._move(model, place)
        wanted = (batch.positions >= progress.offset) & (batch.positions < stop)
        progress.offset = stop
        if self._landmarked and batch.timestamps is not None and len(batch):
            progress.topic_id = losses.landmark(batch.positions[-1], batch.timestamps[-1])
        for row, reason in batch.unreadable.items():
            tally.reasons[reason] += int(wanted[row])
            wanted[row] = False
        rows = np.flatnonzero(wanted)
        if place in (backlog := self.backlogs[model.name]).ends:
            last = model.times(batch, rows[-SAMPLE:], now)[1] if backlog.ordered else rows[:0]
            backlog.read(place, stop, last)
        events, reasons = model.read(self.topic, batch, rows, now, lines=bool(self.divert))
        for row, reason in sorted(reasons.items()):
            self._reject(batch, row, model.name, reason)
        tally.counted += len(events)
        tally.passed += len(rows) - len(events) - len(reasons)
        tally.reasons.update(reasons.values())
        if newest := self.newest.get((place, model.name)):
            all_count = len(events) == len(rows)  # Time passes with the other events too.
            newest.add(events[TIME] if all_count else model.times(batch, rows, now)[1])
        if not len(events):
            return
        if self.divert:
            self.divert(model, place, events)
            return
        self._buffers[model.name].add(events)
        progress.counted = progress.counted or self.topic == model.settings.topic
        # Old events that were loaded just now may have partners that are still being loaded.
        recent = model.window and arrived > now - model.retention
        if recent and arrived > events[TIME].max() + model.window:
            self._arrived[model.name] = max(self._arrived.get(model.name, NEVER), arrived)

    def _reject(self, batch: Batch, row: int, model: str | None, reason: str) -> None:
        self._rejected.append(msgspec.json.encode(batch.rejection(row, model, reason)))
        self._rejected_bytes += 4 * len(self._rejected[-1])  # It is copied on its way out.

    def _shuffle(self, model: Model) -> list[Write]:
        backlog = self.backlogs[model.name]
        if not self._moved[model.name]:
            return []
        buffer, self._buffers[model.name] = self._buffers[model.name], EventBuffer()
        moved, self._moved[model.name] = self._moved[model.name], {}
        origins = []
        for place, before in moved.items():
            progress = self.checkpoints[place][model.name]
            origins.append(
                outbox.Origin(place.partition, progress.sent, before, progress.watermark)
            )
        events = buffer.events() if buffer.size else None
        news = self._adopted or any(origin.after != origin.before for origin in origins)
        to_all = backlog.announces or (news and model.needs_watermarks)
        sent = outbox.send(
            model, self.topic, self.partitions, origins, events, to_all,
            self._arrived.pop(model.name, NEVER), backlog.behind, backlog.front,
        )  # fmt: skip
        writes = [Write(self._topics.shuffle, shard, records) for shard, records in sent]
        backlog.committed(sum(len(write.records.values.data) for write in writes))
        return writes


def _decoded(decoder: MessageDecoder, fetch: Fetch) -> Batch:
    try:
        return decoder.batch(*fetch.place, fetch.offsets, fetch.timestamps, fetch.records)
    except SchemaUnavailable as cause:
        raise Undecodable(fetch, cause) from None
