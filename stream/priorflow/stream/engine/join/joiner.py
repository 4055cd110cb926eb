"""A joined model's first stop in a shard: its windows, how they are stored, and what they send."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from priorflow.estimators.keyed import NEVER
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config.models import JoinSettings
from priorflow.stream.engine import blocks, outbox
from priorflow.stream.engine.checkpoints import JOINED, Intake, JoinCheckpoint
from priorflow.stream.engine.join import matching
from priorflow.stream.engine.join.windows import Segment, Windows
from priorflow.stream.engine.seal import Unreadable, pack, unpack
from priorflow.stream.models import Model
from priorflow.stream.models.events import Events, Pile

WINDOWS = b"windows "


class Part(Struct, array_like=True):
    """A state record, under the key `windows ["model",[segment,part]]`."""

    until: int
    columns: blocks.Columns


class Joiner:
    def __init__(self, model: Model, join: JoinSettings, shard: int) -> None:
        self._model, self._join, self._shard = model, join, shard
        self.piles = {topic: Pile() for topic in model.settings.paths}
        self.windows = Windows(model, join, _fresh(model))
        self.limit = -NEVER
        """No window that ends later is closed, whatever the watermarks say."""
        self._restored: dict[tuple[int, int], bytes] = {}
        self._dropped: list[Segment] = []

    def restore(self, records: Records) -> None:
        """The keys are those of `Part`, from `[segment` to `part]`."""
        for key, value in zip(*records, strict=True):
            try:
                place = msgspec.json.decode(key, type=tuple[int, int])
            except (ValueError, RecursionError):
                raise Unreadable from None
            self._restored.pop(place, None)
            if value:
                self._restored[place] = value

    def open(self, intake: Intake) -> None:
        windows, log = self.windows, self.windows.log
        state = windows.checkpoint = intake.join = intake.join or windows.checkpoint
        sizes = len(state.sent), len(state.curve), len(state.delays)
        if sizes != (self._model.shards, matching.BUCKETS + 1, matching.BUCKETS):
            raise Unreadable
        for number, part in sorted(self._restored):
            [stored] = unpack(Texts.of([self._restored.pop((number, part))]), Part)
            if not windows.segments or windows.segments[-1].number != number:
                windows.segments.append(Segment(number, log.size, 0, stored.until, stored.until))
            if stored.columns.labels:
                log.append(entries(self._model, stored.columns), state.horizon - windows.window)
            segment = windows.segments[-1]
            segment.stop, segment.parts, segment.changed = log.size, part + 1, False

    def learn(self, horizon: int) -> list[tuple[int, Records]]:
        """Match what is in hand, and return the blocks for each shard."""
        windows, before = self.windows, self.windows.checkpoint.horizon
        for topic, pile in self.piles.items():
            if pile.size:
                status = matching.LONE_REWARD if topic == self._join.topic else matching.UNREWARDED
                windows.add(pile.events().by_time(), status)
                self.piles[topic] = Pile()
        windows.advance(min(horizon, self.limit))
        changes, state = windows.take_changes(), windows.checkpoint
        self._dropped += [segment for segment in windows.expire() if segment.parts]
        # Evidence takes its impression's time, so it can be a window older than the horizon.
        marks = before - windows.window, state.horizon - windows.window
        origin = outbox.Origin(self._shard, state.sent, *marks)
        to_all = self._model.expire_after is not None and state.horizon > before
        return list(outbox.send(self._model, JOINED, len(state.sent), [origin], changes, to_all))

    def commit(self) -> Iterator[Records]:
        """State records for the segments that changed."""
        dropped, self._dropped = self._dropped, []
        for segment in dropped:
            yield Records(self._keys(segment), Texts.nulls(segment.parts))
        for segment in [segment for segment in self.windows.segments if segment.changed]:
            stored = self.windows.log.stored(segment.start, segment.stop)
            parts = list(blocks.encode(stored)) if stored else []
            parts += [blocks.Columns()] * (segment.parts - len(parts))
            segment.parts, segment.changed = len(parts), False
            if parts:
                yield Records(self._keys(segment), pack(*(Part(segment.until, p) for p in parts)))

    def _keys(self, segment: Segment) -> Texts:
        prefix = WINDOWS + self._model.prefix
        return Texts.of([b"%b[%d,%d]]" % (prefix, segment.number, n) for n in range(segment.parts)])


def entries(model: Model, columns: blocks.Columns) -> Events:
    """Stored entries of the log, checked."""
    stored, (labels, numbers) = blocks.decode(columns), model.columns_from(model.settings.topic)
    if (set(stored.labels), set(stored.numbers)) != (labels, numbers | {"status"}):
        raise Unreadable
    if not 0 <= stored.ints("status").min() <= stored.ints("status").max() <= matching.LONE_REWARD:
        raise Unreadable
    return stored


def _fresh(model: Model) -> JoinCheckpoint:
    return JoinCheckpoint(
        [0] * model.shards, [0.0] * matching.BUCKETS, [0.0] * (matching.BUCKETS + 1)
    )
