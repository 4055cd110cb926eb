"""The open windows of one model in one shard: impressions and rewards in, signed evidence out."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns import Array
from priorflow.stream.engine.join import matching
from priorflow.stream.engine.join.log import Log
from priorflow.stream.engine.join.matching import BUCKETS
from priorflow.stream.engine.room import Room
from priorflow.stream.models import Model
from priorflow.stream.models.events import Events

_GROWING = 1024  # A segment takes more entries while it has fewer.
_CLOSING_BYTES = 50  # of evidence in the shuffle, for each window
_LARGEST = 1 << 15
_DELAYS_REMEMBERED = 2000


class JoinCheckpoint(Struct, array_like=True):
    delays: Annotated[list[float], Meta(min_length=BUCKETS, max_length=BUCKETS)]
    """How many rewards of closed windows had each delay."""
    curve: Annotated[list[float], Meta(min_length=BUCKETS + 1, max_length=BUCKETS + 1)]
    tick: int = NEVER
    """Open impressions have been weighed by `curve`, as of this time."""
    horizon: int = NEVER
    """Windows that end before this time are closed."""
    segments: int = 0


@dataclass
class Segment:
    """A run of the log that is stored and dropped as one."""

    number: int
    start: int
    stop: int
    since: int
    """When its first entries' windows close, or when they arrived if that was later."""
    until: int
    """The same time for its last entries. The segment is kept for `retain` longer."""
    oldest: int = NEVER
    """No impression in it from before this time is open."""
    parts: int = 0
    """How many state records hold it."""
    stored: int = 0
    """How many of its entries they hold."""

    @property
    def unstored(self) -> bool:
        return self.stored < self.stop - self.start


class Windows:
    """Matches one model's impressions with their rewards, for the ids that hash to one shard.

    `add` matches new events against the `Log` of remembered ids. An impression starts as pending,
    and a reward within its window makes it a success at once. `advance` moves event time on: it
    closes the windows that have ended, which makes their pending impressions failures, and it
    weighs those that still wait by their age. Each step yields signed changes to the evidence of a
    key or arm, which `take_changes` collects.

    The log is divided into segments. `expire` drops the oldest ones once they are `retain` past
    their windows. Until then a reward that is delivered late can still take a failure back.
    """

    def __init__(self, model: Model) -> None:
        self.checkpoint = JoinCheckpoint([0.0] * BUCKETS, [0.0] * (BUCKETS + 1))
        self.window, self._retain = model.window, model.retention
        self._half_life, self._sent = model.settings.half_life_micros, sorted(model.layout.numbers)
        self.log = Log(model.cells.label if model.cells else None, bool(model.settings.weight))
        self.segments: list[Segment] = []
        self.tally = np.zeros(2, np.int64)
        """The counts of repeated ids, and of rewards with no impression in their window."""
        self._changes: list[Array] = []

    def add(self, events: Events, status: int, arrived: int) -> None:
        """Match new events: impressions if `status` is UNREWARDED, rewards if it is LONE_REWARD."""
        log, state = self.log, self.checkpoint
        log.stage(events, status)
        out, start = np.zeros(len(events), matching.CHANGE), log.size
        log.size, count = matching.match(
            log.entries, log.weights, log.table, log.first, log.size, len(events), self.window,
            np.array(state.curve), state.tick, out, self.tally,
        )  # fmt: skip
        self._changes.append(out[:count])
        self._segment(start, arrived)

    def reopen(self, events: Events, horizon: int) -> None:
        """Take in the entries of an export, whose keys have nothing pending yet."""
        self.checkpoint.horizon = horizon
        start = self.log.size
        self.log.append(events, horizon - self.window)
        added = self.log.entries[start : self.log.size]
        waiting = added[(added["flags"] == 0) & (added["status"] == matching.UNREWARDED)]
        out = np.zeros(len(waiting), matching.CHANGE)
        out["time"], out["pair"], out["pending"] = waiting["time"], waiting["pair"], 1
        self._changes.append(out)
        self._segment(start)

    def advance(self, horizon: int, room: Room) -> None:
        """Close the windows that end before this time, as many as fit, and age the others."""
        log, state = self.log, self.checkpoint
        if horizon > state.horizon:
            state.horizon = self._reach(horizon, room)
        before = state.horizon - self.window
        curve, delays = np.array(state.curve), np.array(state.delays)
        closed = []
        for segment in [segment for segment in self.segments if segment.oldest < before]:
            out = np.zeros(segment.stop - segment.start, matching.CHANGE)
            count, segment.oldest = matching.close(
                log.entries, log.weights, segment.start, segment.stop, before, self.window,
                curve, state.tick, out, delays,
            )  # fmt: skip
            closed.append(out[:count].copy())
        if closed:
            # A reward moves its impression to the end of the log. Among impressions of one time,
            # the successes would then close in a run, which looks like drift.
            rows = _joined(closed)
            self._changes.append(rows[np.random.RandomState(len(rows)).permutation(len(rows))])
        state.delays = (delays * min(1, _DELAYS_REMEMBERED / max(delays.sum(), 1))).tolist()
        if self.ageing_due and room.reserve(1, 1 + log.pairs * _CLOSING_BYTES):
            self._age()

    @property
    def ageing_due(self) -> bool:
        state = self.checkpoint
        return state.horizon * BUCKETS // self.window > state.tick * BUCKETS // self.window

    def take_changes(self) -> Events | None:
        changes, self._changes = self._changes, []
        if not sum(map(len, changes)):
            return None
        rows = _joined(changes)
        return Events(self.log.labels(rows["pair"]), {name: rows[name] for name in self._sent})

    def expire(self) -> list[Segment]:
        """Drop and return the segments that are past `retain`.

        Call `take_changes` first, since this may renumber the pairs that the changes refer to.
        """
        count, log = 0, self.log
        while (
            count < len(self.segments)
            and self.segments[count].until + self._retain < self.checkpoint.horizon
        ):
            count += 1
        dropped, self.segments[:count] = self.segments[:count], []
        if dropped:
            gone, log.first = log.entries[log.first : dropped[-1].stop], dropped[-1].stop
            standing = gone["flags"] & matching.SUPERSEDED == 0
            lone = standing & (gone["status"] == matching.LONE_REWARD)
            self.tally[matching.STRAYS] += np.count_nonzero(lone)
            if shift := log.compact():
                for segment in self.segments:
                    segment.start, segment.stop = segment.start - shift, segment.stop - shift
        return dropped

    def _reach(self, horizon: int, room: Room) -> int:
        """Return how far towards a horizon time can move with the room that there is."""
        before = horizon - self.window
        due = [self.log.entries[s.start : s.stop] for s in self.segments if s.oldest < before]
        if room.used + (most := sum(map(len, due)) * _CLOSING_BYTES) <= room.size:
            room.used += most
            return horizon
        times = np.concatenate([np.zeros(0, np.int64), *map(_open_since, due)])
        times = times[times < before]
        count = room.reserve(len(times), _CLOSING_BYTES)
        if count == len(times):
            return horizon
        last = int(np.partition(times, count - 1)[count - 1]) if count else NEVER
        room.used += (np.count_nonzero(times <= last) - count) * _CLOSING_BYTES  # Ties go together.
        return max(last + 1 + self.window, self.checkpoint.horizon)

    def _segment(self, first: int, arrived: int = NEVER) -> None:
        state, last = self.checkpoint, self.segments[-1] if self.segments else None
        for start in range(first, self.log.size, _LARGEST):
            stop = min(start + _LARGEST, self.log.size)
            # What comes after its window is kept for `retain` too, as its partner may be late.
            newest = int(self.log.entries["time"][start:stop].max())
            until = max(newest + self.window, state.horizon, arrived, last.until if last else NEVER)
            if (
                last
                and stop - last.start <= _GROWING
                and until - last.since <= self.window // BUCKETS
            ):
                last.stop, last.until, last.oldest = stop, until, NEVER
            else:
                if last and last.parts > 1 and last.stop - last.start <= _GROWING:
                    last.stored = 0  # It has grown a part at a time, and restores faster as one.
                state.segments += 1
                last = Segment(state.segments, start, stop, until, until)
                self.segments.append(last)

    def _age(self) -> None:
        """Weigh each open impression by the share of rewards that would have come by its age."""
        log, state = self.log, self.checkpoint
        # Only closed windows tell the delays, as open ones lack the slow rewards. One imagined
        # reward, spread evenly, serves until there are real ones.
        counts = np.cumsum([0, *(np.array(state.delays) + 1 / BUCKETS)])
        curve = counts / counts[-1]
        start = next((each.start for each in self.segments if each.oldest != -NEVER), log.size)
        out = np.zeros(log.pairs, matching.CHANGE)
        out["time"], out["pair"] = NEVER, np.arange(log.pairs)
        matching.age(
            log.entries, log.weights, start, log.size, self.window, self._half_life,
            np.array(state.curve), state.tick, curve, state.horizon, out,
        )  # fmt: skip
        self._changes.append(out[out["waiting"] != 0])
        state.curve, state.tick = curve.tolist(), state.horizon


def _open_since(entries: Array) -> Array:
    is_open = (entries["flags"] == 0) & (entries["status"] != matching.LONE_REWARD)
    return np.asarray(entries["time"][is_open])


def _joined(changes: list[Array]) -> Array:
    """Concatenate arrays of changes as raw bytes, since numpy would copy them field by field."""
    raw = [part.view(f"V{part.itemsize}") for part in changes]
    return np.concatenate(raw).view(matching.CHANGE)
