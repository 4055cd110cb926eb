"""The open windows of one model in one shard: impressions and rewards in, signed evidence out."""

from dataclasses import dataclass

import numpy as np

from priorflow.estimators.delays import BUCKETS, STEPS
from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns import Array
from priorflow.stream.engine.join import matching
from priorflow.stream.engine.join.curve import LONE_REWARD, STATUSES, UNREWARDED, JoinCheckpoint
from priorflow.stream.engine.join.log import Log
from priorflow.stream.engine.room import Room
from priorflow.stream.events.times import SECOND
from priorflow.stream.models import Model
from priorflow.stream.models.events import Events

_GROWING = 1024  # A segment takes more entries while it has fewer.
_CLOSING_BYTES = 50  # of evidence in the shuffle, for each window
_LARGEST = 1 << 15
_DELAYS_REMEMBERED = 2000
_EARLY_STEPS = 4  # While all impressions are young, a tick is this part of the oldest one's age.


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
        self.checkpoint = JoinCheckpoint()
        self._shards = model.shards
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
            state.curve(self.window), out, self.tally,
        )  # fmt: skip
        self._changes.append(out[:count])
        if count:
            state.since = min(state.since, int(out["time"][:count].min()))
        self._segment(start, arrived)

    def reopen(self, events: Events, horizon: int) -> None:
        """Take in the entries of an export, whose keys have nothing pending yet."""
        log, state, start = self.log, self.checkpoint, self.log.size
        state.horizon = horizon
        log.append(events, horizon - self.window)
        added, out = log.entries[start : log.size], np.zeros(len(events), matching.CHANGE)
        count = matching.announce(log.entries, log.weights, start, state.curve(self.window), out)
        self._changes.append(out[:count])
        closed = added["status"][added["flags"] == matching.CLOSED]
        delays = np.bincount(closed, minlength=STATUSES)
        delays[[UNREWARDED, LONE_REWARD]] = 0
        self._remember(state.counts + delays)
        self._segment(start)

    def advance(self, horizon: int, room: Room) -> None:
        """Close the windows that end before this time, as many as fit, and age the others."""
        log, state = self.log, self.checkpoint
        if horizon > state.horizon:
            state.horizon = self._reach(horizon, room)
        before = state.horizon - self.window
        curve, delays = state.curve(self.window), state.counts
        closed = []
        for segment in [segment for segment in self.segments if segment.oldest < before]:
            out = np.zeros(segment.stop - segment.start, matching.CHANGE)
            count, segment.oldest = matching.close(
                log.entries, log.weights, segment.start, segment.stop, before, curve, out, delays,
            )  # fmt: skip
            closed.append(out[:count].copy())
        if closed:
            self._remember(delays)
        aged = self._age(room) if self.ageing_due else None
        if closed:
            # A reward moves its impression to the end of the log. Among impressions of one time,
            # the successes would then close in a run, which looks like drift.
            rows = _joined(closed)
            rows["pace"] = state.paces(fitted=not self.ageing_due)[rows["pace"]]
            self._changes.append(rows[np.random.RandomState(len(rows)).permutation(len(rows))])
        if aged is not None:
            self._changes.append(aged)

    @property
    def ageing_due(self) -> bool:
        state = self.checkpoint
        if state.horizon * STEPS // self.window > state.tick * STEPS // self.window:
            return True
        return state.horizon >= max(state.tick, state.since) + self._early_step

    @property
    def _early_step(self) -> int:
        return max((self.checkpoint.tick - self.checkpoint.since) // _EARLY_STEPS, SECOND)

    def take_changes(self) -> Events | None:
        changes, self._changes = self._changes, []
        if not sum(map(len, changes)):
            return None
        rows = _joined(changes)
        numbers = {name: rows[name] for name in self._sent}
        numbers |= {name: rows[name].astype(np.float32) for name in ("waiting", "doubt")}
        return Events(self.log.labels(rows["pair"]), numbers)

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
            lone = standing & (gone["status"] == LONE_REWARD)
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
                and until - last.since <= self.window // STEPS
            ):
                last.stop, last.until, last.oldest = stop, until, NEVER
            else:
                if last and last.parts > 1 and last.stop - last.start <= _GROWING:
                    last.stored = 0  # It has grown a part at a time, and restores faster as one.
                state.segments += 1
                last = Segment(state.segments, start, stop, until, until)
                self.segments.append(last)

    def _remember(self, delays: Array) -> None:
        kept = delays * min(1, _DELAYS_REMEMBERED / max(delays.sum(), 1))
        self.checkpoint.delays = kept.astype("<f4").tobytes()

    def _age(self, room: Room) -> Array | None:
        """Weigh each open impression by the share of rewards that would have come by its age.

        Returns the changes, or None if there is no room for them.
        """
        log, state, window = self.log, self.checkpoint, self.window
        if not room.reserve(1, 1 + log.pairs * _CLOSING_BYTES):
            return None
        start = next((each.start for each in self.segments if each.oldest != -NEVER), log.size)
        old, outlived = state.curve(window), np.zeros((STATUSES, BUCKETS + 1))
        state.tick = state.horizon
        state.since = matching.survey(log.entries, start, log.size, state.tick, window, outlived)
        oldest = 1 if state.counts.any() else (state.tick - state.since) / window
        state.fit(outlived, oldest, min(self._early_step / window, 1 / STEPS), self._shards)
        out = np.zeros(log.pairs, matching.CHANGE)
        out["time"], out["pair"] = NEVER, np.arange(log.pairs)
        new = state.curve(window)
        matching.age(log.entries, log.weights, start, log.size, self._half_life, old, new, out)
        return np.asarray(out[(out["waiting"] != 0) | (out["doubt"] != 0)])


def _open_since(entries: Array) -> Array:
    is_open = (entries["flags"] == 0) & (entries["status"] != LONE_REWARD)
    return np.asarray(entries["time"][is_open])


def _joined(changes: list[Array]) -> Array:
    """Concatenate arrays of changes as raw bytes, since numpy would copy them field by field."""
    raw = [part.view(f"V{part.itemsize}") for part in changes]
    return np.concatenate(raw).view(matching.CHANGE)
