"""A joined model's first stop in a shard: its windows, how they are stored, and what they send."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config.models import JoinSettings
from priorflow.stream.engine import blocks, outbox
from priorflow.stream.engine.checkpoints import JOINED, JoinCheckpoint, ModelCheckpoint
from priorflow.stream.engine.envelope import Unreadable, pack, unpack
from priorflow.stream.engine.join import matching
from priorflow.stream.engine.join.windows import Segment, Windows
from priorflow.stream.engine.room import Room
from priorflow.stream.events.times import SECOND
from priorflow.stream.models import Model
from priorflow.stream.models.events import EventBuffer, Events

WINDOWS = b"windows "


class Part(Struct, array_like=True):
    """A state record, under the key `windows ["model",[segment,part]]`."""

    until: int
    columns: blocks.Columns


class Joiner:
    """Connects one model's `Windows` in one shard to the shuffle and to the state topic.

    Impressions and rewards come to the shard of their id, and wait in `buffers`. `learn` matches
    them, closes windows as far as the watermarks of both topics allow, and returns the evidence as
    blocks for the shards of the keys. `commit` stores only the entries that are new, as further
    parts of their segments, and deletes the parts of expired segments. `open` rebuilds the log from
    the stored parts.
    """

    def __init__(self, model: Model, join: JoinSettings, shard: int) -> None:
        self._model, self._join, self._shard = model, join, shard
        self.buffers = {topic: EventBuffer() for topic in model.settings.paths}
        self.arrived = NEVER
        """The latest `arrived` among the blocks that have gone into the buffers."""
        self.windows = Windows(model, join, fresh_checkpoint(model))
        self.limit = -NEVER
        """A cap on the horizon. No window that ends later closes, whatever the watermarks say."""
        self.records = 0
        """How many state records hold the windows."""
        self._dropped: list[Segment] = []

    def open(self, intake: ModelCheckpoint, stored: dict[bytes, bytes]) -> None:
        """Rebuild the windows from the stored parts, whose keys are `[segment,part]` in JSON."""
        windows, log = self.windows, self.windows.log
        state = windows.checkpoint = intake.join = intake.join or windows.checkpoint
        sizes = len(state.sent), len(state.curve), len(state.delays)
        if sizes != (self._model.shards, matching.BUCKETS + 1, matching.BUCKETS):
            raise Unreadable
        try:
            keys = {msgspec.json.decode(key, type=tuple[int, int]): key for key in stored}
        except (ValueError, RecursionError):
            raise Unreadable from None
        self.records = len(keys)
        for (number, index), key in sorted(keys.items()):
            [part] = unpack(Texts.of([stored.pop(key)]), Part)
            if not windows.segments or windows.segments[-1].number != number:
                windows.segments.append(Segment(number, log.size, 0, part.until, part.until))
            if index != (segment := windows.segments[-1]).parts:
                raise Unreadable
            if part.columns.labels:
                log.append(entries(self._model, part.columns), state.horizon - windows.window)
            segment.stop, segment.until, segment.parts = log.size, part.until, index + 1
            segment.stored = segment.stop - segment.start

    def behind(self, intake: ModelCheckpoint) -> bool:
        """Tell whether windows wait to be closed or aged."""
        return self._horizon(intake) > self.windows.checkpoint.horizon or self.windows.ageing_due

    def learn(self, intake: ModelCheckpoint, room: Room) -> list[tuple[int, Records]]:
        """Match the buffered events, close the windows that fit, and return each shard's blocks."""
        windows, before = self.windows, self.windows.checkpoint.horizon
        for topic, buffer in self.buffers.items():
            if buffer.size:
                status = matching.LONE_REWARD if topic == self._join.topic else matching.UNREWARDED
                windows.add(buffer.events().by_time(), status, self.arrived)
                self.buffers[topic] = EventBuffer()
        windows.advance(self._horizon(intake), room)
        changes, state = windows.take_changes(), windows.checkpoint
        self._dropped += [segment for segment in windows.expire() if segment.parts]
        # Evidence takes its impression's time, so it can be a window older than the horizon.
        marks = before - windows.window, state.horizon - windows.window
        origin = outbox.Origin(self._shard, state.sent, *marks)
        to_all = self._model.expire_after is not None and self._announces(before, state.horizon)
        return list(outbox.send(self._model, JOINED, len(state.sent), [origin], changes, to_all))

    def commit(self) -> Iterator[Records]:
        """Give the state records that add the new entries, and delete the expired ones."""
        dropped, self._dropped = self._dropped, []
        for segment in dropped:
            self.records -= segment.parts
            yield Records(self._keys(segment, 0, segment.parts), Texts.nulls(segment.parts))
        for segment in [each for each in self.windows.segments if each.unstored]:
            new = self.windows.log.stored(segment.start + segment.stored, segment.stop)
            parts = [Part(segment.until, part) for part in (blocks.encode(new) if new else ())]
            had, first = segment.parts, segment.parts if segment.stored else 0
            segment.parts, segment.stored = first + len(parts), segment.stop - segment.start
            self.records += segment.parts - had
            if parts:
                yield Records(self._keys(segment, first, segment.parts), pack(*parts))
            if surplus := self._keys(segment, segment.parts, had):
                yield Records(surplus, Texts.nulls(len(surplus)))

    def _horizon(self, intake: ModelCheckpoint) -> int:
        return min(intake.horizon(self.buffers), self.limit)

    def _announces(self, before: int, after: int) -> bool:
        """Tell whether this move of the horizon is one that every shard is to hear of.

        Keys expire by it. The shards take turns of a second, or the cost would be their square.
        """
        period, phase = max((self._model.shards - 1) * SECOND, 1), self._shard * SECOND
        return (after - phase) // period > (before - phase) // period

    def _keys(self, segment: Segment, first: int, stop: int) -> Texts:
        prefix = WINDOWS + self._model.prefix
        return Texts.of([b"%b[%d,%d]]" % (prefix, segment.number, n) for n in range(first, stop)])


def entries(model: Model, columns: blocks.Columns) -> Events:
    """Decode and check stored entries of the log."""
    stored, (labels, numbers) = blocks.decode(columns), model.columns_from(model.settings.topic)
    if (set(stored.labels), set(stored.numbers)) != (labels, numbers | {"status"}):
        raise Unreadable
    if not 0 <= stored.ints("status").min() <= stored.ints("status").max() <= matching.LONE_REWARD:
        raise Unreadable
    return stored


def fresh_checkpoint(model: Model) -> JoinCheckpoint:
    return JoinCheckpoint(
        [0] * model.shards, [0.0] * matching.BUCKETS, [0.0] * (matching.BUCKETS + 1)
    )
