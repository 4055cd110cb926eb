"""The join is a stage: it holds windows, stores them, and sends their evidence on."""

from collections import Counter
from collections.abc import Iterator

import msgspec
import numpy as np
from msgspec import Raw, Struct

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns import Mask
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.engine import blocks, outbox
from priorflow.stream.engine.envelope import Unreadable, pack, unpack
from priorflow.stream.engine.join.curve import LONE_REWARD, STATUSES, UNREWARDED, JoinCheckpoint
from priorflow.stream.engine.join.log import STATUS
from priorflow.stream.engine.join.windows import Segment, Windows
from priorflow.stream.engine.room import Room
from priorflow.stream.engine.stage import Stage
from priorflow.stream.events.times import SECOND
from priorflow.stream.models import Model, inputs
from priorflow.stream.models.events import EventBuffer, Events, Layout

_EVENT_BYTES = 80  # about what a commit writes for one, beside the text of its key


class Part(Struct, array_like=True):
    """A state record, under the key `windows ["model",[segment,part]]`."""

    until: int
    columns: blocks.Columns


class Joiner(Stage):
    """A joiner connects one model's `Windows` in one shard to the shuffle and to the state topic.

    Impressions and rewards come to the shard of their id, and wait in buffers. `learn` matches
    them, closes windows as far as the watermarks of both topics allow, and returns the evidence as
    blocks for the shards of the keys. `commit` stores only the entries that are new, as further
    parts of their segments, and deletes the parts of expired segments. `open` rebuilds the log from
    the stored parts.
    """

    PREFIX, OUTPUT, TAG = b"windows ", "@join", "join/2"

    def __init__(self, model: Model, shard: int, feeds: dict[str, Layout]) -> None:
        super().__init__(model, shard, feeds)
        self.windows = Windows(model)
        self._buffers = {topic: EventBuffer() for topic in feeds}
        self._arrived = NEVER
        """The latest `arrived` among the blocks that have gone into the buffers."""
        self._behind = False
        """Whether the evidence that it has yet to send comes of a backlog."""
        self._records = 0
        self._dropped: list[Segment] = []

    @classmethod
    def serves(cls, model: Model) -> bool:
        return model.settings.join is not None

    @property
    def has_chores(self) -> bool:
        """Whether windows wait to be closed or aged."""
        return self.horizon > self.windows.checkpoint.horizon or self.windows.ageing_due

    @property
    def records(self) -> int:
        return self._records

    def open(self, stored: dict[bytes, bytes]) -> None:
        """Rebuild the windows from the stored parts, whose keys are `[segment,part]` in JSON."""
        windows, log = self.windows, self.windows.log
        try:
            if kept := self.checkpoint.parts.get(self.TAG):
                windows.checkpoint = msgspec.msgpack.decode(kept, type=JoinCheckpoint)
            keys = {msgspec.json.decode(key, type=tuple[int, int]): key for key in stored}
        except ValueError, RecursionError:
            raise Unreadable from None
        state, shards = windows.checkpoint, self.model.shards
        if len(self.checkpoint.sent.setdefault(self.OUTPUT, [0] * shards)) != shards:
            raise Unreadable
        numbers = np.concatenate([state.counts, *state.curve(windows.window)[:2]])
        if not (np.isfinite(numbers) & (numbers >= 0)).all():
            raise Unreadable
        self._records = len(keys)
        for (number, index), key in sorted(keys.items()):
            [part] = unpack(Texts.of([stored.pop(key)]), Part)
            if not windows.segments or windows.segments[-1].number != number:
                windows.segments.append(Segment(number, log.size, 0, part.until, part.until))
            if index != (segment := windows.segments[-1]).parts:
                raise Unreadable
            if part.columns.labels:
                log.append(entries(self.model, part.columns), state.horizon - windows.window)
            segment.stop, segment.until, segment.parts = log.size, part.until, index + 1
            segment.stored = segment.stop - segment.start

    def can_wait(self, block: blocks.Block) -> bool:
        """Tell whether a block has impressions, and so no outcome."""
        return block.topic == self.model.settings.topic

    def take(self, block: blocks.Block, events: Events, room: Room) -> Mask | None:
        keys = events.labels["key"].texts
        each = _EVENT_BYTES + 2 * len(keys.data) / len(keys)
        # Cutting a block means storing its rest, so take at least the block's size in work.
        count = room.reserve(len(events), each, block.columns.size)
        self._arrived = max(self._arrived, block.arrived)
        if count:
            self._behind |= block.behind
            self._buffers[block.topic].add(events.take(slice(count)))
        return np.arange(len(events)) < count

    def learn(self, room: Room) -> list[tuple[int, Records]]:
        """Match the buffered events, close the windows that fit, and return each shard's blocks."""
        model, windows, before = self.model, self.windows, self.windows.checkpoint.horizon
        for topic, buffer in self._buffers.items():
            if buffer.size:
                shown = topic == model.settings.topic
                status = UNREWARDED if shown else LONE_REWARD
                windows.add(buffer.events().by_time(), status, self._arrived)
                self._buffers[topic] = EventBuffer()
        windows.advance(self.horizon, room)
        changes, state = windows.take_changes(), windows.checkpoint
        self._dropped += [segment for segment in windows.expire() if segment.parts]
        # Evidence takes its impression's time, so it can be a window older than the horizon.
        marks = before - windows.window, state.horizon - windows.window
        origin = outbox.Origin(self.shard, self.checkpoint.sent[self.OUTPUT], *marks)
        to_all = model.expire_after is not None and self._announces(before, state.horizon)
        behind, self._behind = self._behind, self._behind and self.has_chores
        feed = self.OUTPUT, model.shards
        return list(outbox.send(model, *feed, [origin], changes, to_all, behind=behind))

    def commit(self) -> Iterator[tuple[None, Records]]:
        """Yield the state records that add the new entries, and delete the expired ones."""
        self.checkpoint.parts[self.TAG] = Raw(msgspec.msgpack.encode(self.windows.checkpoint))
        dropped, self._dropped = self._dropped, []
        for segment in dropped:
            self._records -= segment.parts
            yield None, Records(self._keys(segment, 0, segment.parts), Texts.nulls(segment.parts))
        for segment in [each for each in self.windows.segments if each.unstored]:
            new = self.windows.log.stored(segment.start + segment.stored, segment.stop)
            parts = [Part(segment.until, part) for part in (blocks.encode(new) if new else ())]
            had, first = segment.parts, segment.parts if segment.stored else 0
            segment.parts, segment.stored = first + len(parts), segment.stop - segment.start
            self._records += segment.parts - had
            if parts:
                yield None, Records(self._keys(segment, first, segment.parts), pack(*parts))
            if surplus := self._keys(segment, segment.parts, had):
                yield None, Records(surplus, Texts.nulls(len(surplus)))

    def take_dropped(self) -> Counter[str]:
        repeats, strays = self.windows.tally.tolist()
        self.windows.tally[:] = 0
        return Counter(repeat=repeats, stray=strays)

    def _announces(self, before: int, after: int) -> bool:
        """Tell whether this move of the horizon is one that every shard is to hear of.

        Keys expire by it. The shards take turns of a second, or the cost would be their square.
        """
        period, phase = max((self.model.shards - 1) * SECOND, 1), self.shard * SECOND
        return (after - phase) // period > (before - phase) // period

    def _keys(self, segment: Segment, first: int, stop: int) -> Texts:
        prefix = self.PREFIX + self.model.prefix
        return Texts.of([b"%b[%d,%d]]" % (prefix, segment.number, n) for n in range(first, stop)])


def entries(model: Model, columns: blocks.Columns) -> Events:
    """Decode and check stored entries of the log."""
    stored, read = blocks.decode(columns), model.inputs[model.settings.topic]
    if stored.layout != inputs.layout_of(read) | Layout.of(STATUS):
        raise Unreadable
    if not 0 <= stored[STATUS].min() <= stored[STATUS].max() < STATUSES:
        raise Unreadable
    return stored
