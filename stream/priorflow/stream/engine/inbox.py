"""The blocks that a shard has received and not yet applied."""

from collections import deque
from collections.abc import Container, Mapping
from dataclasses import dataclass

import msgspec

from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.engine import blocks
from priorflow.stream.engine.blocks import Block
from priorflow.stream.engine.envelope import Unreadable, pack
from priorflow.stream.engine.fingerprints import superseded
from priorflow.stream.engine.fronts import Fronts, needs_order
from priorflow.stream.engine.messages import Fetch
from priorflow.stream.engine.model_shard import ModelShard, keep_latest
from priorflow.stream.engine.room import Room
from priorflow.stream.engine.watermarks import FOR_EVER

PARKED = b"parked "

_MOST_MERGED = 16 << 20  # bytes of one model's blocks in one commit


@dataclass
class _Entry:
    offset: int
    block: Block
    size: int
    parked: bool = False
    """Whether the state topic has it."""
    cut: bool = False
    """Whether a part of it was applied since the last commit."""
    early: bool = False
    """Whether its events wait for another worker's older ones."""
    _span: tuple[int, int] | None = None

    @property
    def span(self) -> tuple[int, int]:
        """The times of its oldest and its newest event."""
        self._span = self._span or blocks.span(self.block.columns)
        return self._span

    def leave(self, rest: Block) -> None:
        """Keep only the rest of the block."""
        self.size -= self.block.columns.size - rest.columns.size
        self.block, self.cut, self._span = rest, True, None

    @property
    def key(self) -> bytes:
        return PARKED + msgspec.json.encode([self.block.model, self.offset])


class Inbox:
    """Hands each model its blocks in order, as far as a commit has room.

    A block that waits is simply read again after a crash, unless the checkpoint has passed it.
    Then it is *parked* in the state topic. That happens to the rest of a block that was cut, to
    a model with wide keys until its turn, and to a model that this worker's config lacks during a
    roll-out, until an owner knows it.

    While several workers read a backlog, a model's `Fronts` are active. Its events are then taken
    from all of its blocks by their time, up to the slowest worker's front. The blocks' stamps still
    count in order, each once its block is empty.
    """

    def __init__(self, models: Mapping[str, ModelShard], ordering: bool = False) -> None:
        self._models = models
        self.fronts = {
            name: Fronts() for name, each in models.items() if ordering and needs_order(each.model)
        }
        self.position = 0
        """The next offset to fetch."""
        self.size = 0
        """The bytes of the blocks that wait for a commit."""
        self.early = 0
        """The bytes of those that wait for another worker."""
        self.urgent = False
        """Whether any block waits that should go into the next commit."""
        self._entries: list[_Entry] = []
        self._passed = 0
        """The checkpoint has to be at this offset or later."""
        self._unparked: deque[_Entry] = deque()
        """The early blocks that have to be parked before a later one is applied."""
        self._restored: dict[bytes, bytes] = {}
        self._changes: dict[bytes, Block | None] = {}

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def published(self) -> int:
        """The offset before which no block waits."""
        return self._entries[0].offset if self._entries else self.position

    def restore(self, records: Records) -> None:
        keep_latest(self._restored, records)

    def restored(self) -> list[Block]:
        return blocks.read(Texts.of(list(self._restored.values())))

    def open(self, offset: int) -> None:
        """End the restore, at the checkpoint's offset."""
        self.position = self._passed = offset
        for (key, value), block in zip(self._restored.items(), self.restored(), strict=True):
            try:
                model, offset = msgspec.json.decode(key[len(PARKED) :], type=tuple[str, int])
            except ValueError:
                raise Unreadable from None
            if model != block.model:
                raise Unreadable
            self._entries.append(_Entry(offset, block, len(value), parked=True))
        self._restored = {}
        self._keep(sorted(self._entries, key=lambda entry: entry.offset))
        for entry in self._entries:
            self._note(entry)

    def add(self, fetch: Fetch) -> None:
        values = fetch.records.values
        found = fetch.offsets.tolist(), blocks.read(values), values.sizes.tolist()
        for entry in map(_Entry, *found, strict=False):
            self._entries.append(entry)
            self._note(entry)
            self.size += entry.size
            self.urgent = self.urgent or self._is_urgent(entry)
        self.position = fetch.stop

    def deliver(self, room: Room, wide: bool, now: int = 0, crowded: bool = False) -> None:
        """Hand on what fits. Without `wide`, models with wide keys get nothing.

        With `crowded`, no events wait for another worker.
        """
        held = {name for name, each in self._models.items() if each.learner.wide and not wide}
        limits = {name: f.limit(now, crowded) for name, f in self.fronts.items() if f.active}
        queues: dict[str, list[_Entry]] = {}
        for entry in self._entries if limits else ():
            name = entry.block.model
            if merges := name in limits and self._counts(entry.block):
                queues.setdefault(name, []).append(entry)
            entry.early = merges and entry.span[0] > limits[name]
        self._unparked = deque(each for each in self._entries if each.early and not each.parked)
        self._deliver_whole(room, held, limits)
        for name, queue in queues.items():
            if not (room.short or name in held):
                self._merge(name, queue, limits[name], room)
        if queues:
            self._deliver_whole(room, held, limits)
        for name, limit in limits.items():
            if limit == FOR_EVER and not any(e.block.columns.labels for e in queues.get(name, ())):
                self.fronts[name].settle()

    def commit(self) -> tuple[int, list[Records]]:
        """Return the checkpoint's offset, and the changes to the parked blocks."""
        for entry in self._entries:
            if entry.cut or (entry.offset < self._passed and not entry.parked):
                self._changes[entry.key], entry.parked, entry.cut = entry.block, True, False
        changes, self._changes = self._changes, {}
        offset = next((each.offset for each in self._entries if not each.parked), self.position)
        values = (pack(block)[0] if block else None for block in changes.values())
        return offset, list(map(Records.of, changes, values, strict=False))

    def _note(self, entry: _Entry) -> None:
        name, block = entry.block.model, entry.block
        if name in self.fronts and not superseded(self._models[name].model, block.fingerprint):
            self.fronts[name].note(block, entry.offset)

    def _counts(self, block: Block) -> bool:
        """Tell whether a block has events for its model to learn."""
        model = self._models[block.model].model
        return bool(block.columns.labels) and not superseded(model, block.fingerprint)

    def _deliver_whole(self, room: Room, held: Container[str], merged: Container[str]) -> None:
        """Hand on blocks in the order of their numbers: of the `merged` models, only empty ones."""
        waiting: list[_Entry] = []
        stopped: set[tuple[str, int]] = set()
        for entry in self._entries:
            block, waits = entry.block, room.short or entry.block.model in held
            if block.model in merged:
                origins = {(block.model, stamp.partition) for stamp in block.stamps}
                if self._counts(block) or origins & stopped:
                    stopped, waits = stopped | origins, True
            if waits or not (self._park_before(entry, room) and self._deliver(entry, room)):
                waiting.append(entry)
        self._keep(waiting)

    def _merge(self, name: str, queue: list[_Entry], limit: int, room: Room) -> None:
        """Hand a model the oldest events of all its blocks, up to the time `limit`."""
        model, until, left = self._models[name], limit, min(room.size, _MOST_MERGED)
        for entry in sorted(queue, key=lambda entry: entry.span[1])[:-1]:
            if (left := left - entry.size) <= 0:
                until = min(entry.span[1], limit)
                break
        chosen = [entry for entry in queue if entry.span[0] <= until]
        if not (chosen and self._park_before(chosen[-1], room)):
            return
        model.check(entry.block for entry in self._entries if entry.block.model == name)
        rests = model.merge([entry.block for entry in chosen], until, room)
        for entry, rest in zip(chosen, rests, strict=True):
            if rest is not entry.block:
                model.learner.unordered |= not self.fronts[name].admit(entry.block, *entry.span)
                self._passed = max(self._passed, entry.offset + 1)
                entry.leave(rest)
                entry.early = bool(rest.columns.labels) and entry.span[0] > limit

    def _park_before(self, entry: _Entry, room: Room) -> bool:
        """Take room to park the early blocks before this one, and tell whether all of them fit."""
        while self._unparked and (early := self._unparked[0]).offset < entry.offset:
            if not room.reserve(1, early.size):
                return False
            self._passed = max(self._passed, self._unparked.popleft().offset + 1)
        return True

    def _deliver(self, entry: _Entry, room: Room) -> bool:
        """Hand a block to its model, or park it if the model is unknown.

        Tell whether all of the block is dealt with.
        """
        if model := self._models.get(entry.block.model):
            rest = model.receive(entry.block, room)
        elif room.reserve(1, entry.size):
            rest, self._changes[entry.key] = None, entry.block
        else:
            rest = entry.block
        if rest is entry.block:
            return False
        self._passed = max(self._passed, entry.offset + 1)
        if rest:
            entry.leave(rest)
        elif entry.parked:
            self._changes[entry.key] = None
        return rest is None

    def _keep(self, entries: list[_Entry]) -> None:
        self._entries, self.early = (
            entries,
            sum(each.size for each in filter(self._is_held, entries)),
        )
        self.size = sum(entry.size for entry in entries) - self.early
        self.urgent = any(map(self._is_urgent, entries))

    def _is_held(self, entry: _Entry) -> bool:
        """Tell whether only a later block can free it, so that it must not stop the fetching.

        An emptied block waits too, for its number's turn behind an early one.
        """
        fronts = self.fronts.get(entry.block.model)
        return entry.early or bool(fronts and fronts.active and not entry.block.columns.labels)

    def _is_urgent(self, entry: _Entry) -> bool:
        model = self._models.get(entry.block.model)
        return entry.parked or model is None or not model.can_wait(entry.block)
