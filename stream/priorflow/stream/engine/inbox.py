"""The blocks that a shard has received and not yet applied."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.engine import blocks
from priorflow.stream.engine.blocks import Block
from priorflow.stream.engine.envelope import Unreadable, pack
from priorflow.stream.engine.messages import Fetch
from priorflow.stream.engine.model_shard import ModelShard, keep_latest
from priorflow.stream.engine.room import Room

PARKED = b"parked "


@dataclass
class _Entry:
    offset: int
    block: Block
    size: int
    parked: bool = False
    """Whether the state topic has it."""
    cut: bool = False
    """Whether a part of it was applied since the last commit."""

    @property
    def key(self) -> bytes:
        return PARKED + msgspec.json.encode([self.block.model, self.offset])


class Inbox:
    """Hands each model its blocks in order, as far as a commit has room.

    A block that waits is simply read again after a crash, unless the checkpoint has passed it.
    Then it is *parked* in the state topic. That happens to the rest of a block that was cut, to
    a model with wide keys until its turn, and to a model that this worker's config lacks during a
    roll-out, until an owner knows it.
    """

    def __init__(self, models: Mapping[str, ModelShard]) -> None:
        self._models = models
        self.position = 0
        """The next offset to fetch."""
        self.size = 0
        """The bytes of the blocks that wait."""
        self.urgent = False
        """Whether any block waits that should go into the next commit."""
        self._entries: list[_Entry] = []
        self._passed = 0
        """The checkpoint has to be at this offset or later."""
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

    def add(self, fetch: Fetch) -> None:
        values = fetch.records.values
        found = fetch.offsets.tolist(), blocks.read(values), values.sizes.tolist()
        for entry in map(_Entry, *found, strict=False):
            self._entries.append(entry)
            self.size += entry.size
            self.urgent = self.urgent or self._is_urgent(entry)
        self.position = fetch.stop

    def deliver(self, room: Room, wide: bool) -> None:
        """Hand on what fits. Without `wide`, models with wide keys get nothing."""
        held = {name for name, each in self._models.items() if each.learner.wide and not wide}
        waiting = []
        for entry in self._entries:
            if room.short or entry.block.model in held or not self._deliver(entry, room):
                waiting.append(entry)
        self._keep(waiting)

    def commit(self) -> tuple[int, list[Records]]:
        """Return the checkpoint's offset, and the changes to the parked blocks."""
        for entry in self._entries:
            if entry.cut or (entry.offset < self._passed and not entry.parked):
                self._changes[entry.key], entry.parked, entry.cut = entry.block, True, False
        changes, self._changes = self._changes, {}
        offset = next((each.offset for each in self._entries if not each.parked), self.position)
        values = (pack(block)[0] if block else None for block in changes.values())
        return offset, list(map(Records.of, changes, values, strict=False))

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
            entry.block, entry.cut = rest, True
        elif entry.parked:
            self._changes[entry.key] = None
        return rest is None

    def _keep(self, entries: list[_Entry]) -> None:
        self._entries, self.size = entries, sum(entry.size for entry in entries)
        self.urgent = any(map(self._is_urgent, entries))

    def _is_urgent(self, entry: _Entry) -> bool:
        model = self._models.get(entry.block.model)
        return entry.parked or model is None or not model.can_wait(entry.block)
