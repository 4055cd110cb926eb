"""The shard task: blocks in; posteriors and state out."""

import math
from collections.abc import Iterator, Sequence

import msgspec

from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import Config
from priorflow.stream.engine.blocks import Block
from priorflow.stream.engine.checkpoints import Intake, Place, ShardCheckpoint
from priorflow.stream.engine.join.joiner import WINDOWS
from priorflow.stream.engine.learner import Learner
from priorflow.stream.engine.messages import Fetch, Write
from priorflow.stream.engine.seal import Unreadable, pack, unpack
from priorflow.stream.errors import Failure
from priorflow.stream.models import Model
from priorflow.stream.models.model import key_prefix

CHECKPOINT = b"checkpoint"
PARKED = b"parked "
KINDS = (PARKED, WINDOWS, b"")
"""What stands before `["model",` in the keys of a model's state records."""


class Shard:
    """One shuffle partition and the state of its keys: `restore`, `open`, then work.

    A block that is not applied by the next commit is parked in the state topic. That happens to
    a model that this worker's config lacks during a roll-out, until an owner knows it, and to a
    model with wide keys, until its turn.
    """

    def __init__(self, config: Config, models: dict[str, Model], number: int) -> None:
        self.number, self._topics = number, config.topics
        self.place = Place(config.topics.shuffle, number)
        self.checkpoint = ShardCheckpoint()
        self.learners = {name: Learner(model, number) for name, model in models.items()}
        self.whole = True
        """Whether the records restored so far end with a checkpoint, as every commit's do."""
        self.moved = False
        self._parked: dict[bytes, bytes | None] = {}
        """The changes to the parked blocks that the next commit writes."""
        self._waiting: list[tuple[str, int, bytes]] = []
        """The model, offset and record of each block that waits for its turn."""

    @property
    def waiting(self) -> bool:
        return bool(self._waiting)

    @property
    def published(self) -> int:
        """The offset before which no block waits for its turn."""
        return self._waiting[0][1] if self._waiting else self.checkpoint.offset

    @property
    def parked(self) -> list[Block]:
        """Before `open`: the blocks that it will apply."""
        try:
            return unpack(Texts.of(list(filter(None, self._parked.values()))), Block)
        except Unreadable as error:
            raise error.within(str(Place(self._topics.state, self.number))) from None

    @property
    def busy(self) -> bool:
        republishing = any(learner.republishing for learner in self.learners.values())
        return self.moved or self.waiting or republishing

    @property
    def load(self) -> int:
        """Roughly the bytes that wait for the next commit."""
        parked = sum(len(block or b"") for block in self._parked.values())
        return 4 * parked + sum(learner.load for learner in self.learners.values())

    def restore(self, records: Records) -> None:
        """Take the next records of the state partition."""
        if not len(records.keys):
            return
        self.whole = records.keys[-1] == CHECKPOINT
        try:
            checkpoints = records.keys.starts_with(CHECKPOINT)
            for checkpoint in unpack(records.values.take(checkpoints), ShardCheckpoint):
                self.checkpoint = checkpoint
            rest = records.take(~checkpoints)
            while len(rest.keys):
                rest = self._restore_alike(rest)
        except Unreadable as error:
            raise error.within(str(Place(self._topics.state, self.number))) from None

    def open(self) -> None:
        """End the restore."""
        state = str(Place(self._topics.state, self.number))
        if not self.whole:
            raise Unreadable("stands after the last checkpoint").within(state)
        for name, learner in self.learners.items():
            fresh = Intake(learner.model.meaning, learner.model.look)
            try:
                learner.open(self.checkpoint.models.setdefault(name, fresh))
            except Unreadable as error:
                raise error.within(state) from None
        parked = {key: block for key, block in self._parked.items() if block is not None}
        self._parked = dict.fromkeys(parked)
        try:
            keys = [msgspec.json.decode(key[len(PARKED) :], type=tuple[str, int]) for key in parked]
        except ValueError:
            raise Unreadable().within(state) from None
        ordered = sorted(zip((offset for _, offset in keys), parked.values(), strict=True))
        self._accept([offset for offset, _ in ordered], Texts.of([block for _, block in ordered]))
        self.moved = True  # The first commit claims the shard, and mends the group's offset.

    def receive(self, fetch: Fetch, room: float = math.inf, in_turns: bool = False) -> None:
        """Takes blocks while its load is under `room`. The rest have to be fetched again."""
        if not in_turns:
            self.take_turn()
        offsets = fetch.offsets.tolist()
        taken = self._accept(offsets, fetch.records.values, room, in_turns)
        self.checkpoint.offset, self.moved = [*offsets, fetch.stop][taken], True

    def take_turn(self) -> int:
        """Take the blocks that wait. Returns about how many cells of wide keys will change."""
        if not self._waiting:
            return 0
        waiting, self._waiting, self.moved = self._waiting, [], True
        for model, offset, _ in waiting:
            if self._parked.pop(key := _parked_key(model, offset), None) is None:
                self._parked[key] = None
        self._accept([offset for _, offset, _ in waiting], Texts.of([each[2] for each in waiting]))
        return sum(learner.cells for learner in self.learners.values() if learner.wide)

    def learn(self) -> list[Write]:
        """Apply the blocks in hand. What a join makes of them goes through the shuffle again."""
        sent = [blocks for learner in self.learners.values() for blocks in learner.learn()]
        return [Write(self._topics.shuffle, shard, records) for shard, records in sent]

    def commit(self) -> Iterator[Write]:
        """Written as it is iterated, so that a million keys need no gigabyte of records."""
        for learner in self.learners.values():
            for posteriors, state in learner.commit():
                yield Write(self._topics.posteriors, None, posteriors)
                yield Write(self._topics.state, self.number, state)
            if learner.table.alerts:
                yield Write(self._topics.alerts, None, learner.table.take_alerts())
            for segments in learner.joiner.commit() if learner.joiner else ():
                yield Write(self._topics.state, self.number, segments)
        for key, block in self._parked.items():
            yield Write(self._topics.state, self.number, Records.of(key, block))
        self._parked, self.moved = {}, False
        checkpoint = Records(Texts.of([CHECKPOINT]), pack(self.checkpoint))
        yield Write(self._topics.state, self.number, checkpoint)

    def _restore_alike(self, records: Records) -> Records:
        """Restore the records of the first one's model, and return the others."""
        first = records.keys[0]
        kind = next(kind for kind in KINDS if first.startswith(kind))
        try:
            name, _ = msgspec.json.decode(first[len(kind) :], type=tuple[str, msgspec.Raw])
        except (ValueError, RecursionError):
            raise Unreadable from None
        prefix = kind + key_prefix(name)
        alike = records.keys.starts_with(prefix)
        if not alike[0]:
            raise Unreadable
        keys, values = records.take(alike)
        learner, own = self.learners.get(name), Records(keys.trim(len(prefix), 1), values)
        if learner and kind == PARKED:
            self._parked.update(
                (key, value or None) for key, value in zip(keys, values, strict=True)
            )
        elif learner and kind == WINDOWS:
            if learner.joiner:  # Otherwise the meaning has changed, which `open` reports.
                learner.joiner.restore(own)
        elif learner:
            learner.restore(own)
        return records.take(~alike)

    def _accept(
        self, offsets: list[int], values: Texts, room: float = math.inf, in_turns: bool = False
    ) -> int:
        queued = {model for model, _, _ in self._waiting}
        try:
            for row, block in enumerate(unpack(values, Block)):
                if room < math.inf and self.load > room:
                    return row
                learner = self.learners.get(block.model)
                if learner and not (in_turns and (learner.wide or block.model in queued)):
                    learner.receive(block)
                    continue
                record = self._parked[_parked_key(block.model, offsets[row])] = values[row]
                if learner:
                    queued.add(block.model)
                    self._waiting.append((block.model, offsets[row], record))
        except Unreadable as error:
            raise error.within(str(self.place)) from None
        except Failure as failure:
            raise Failure(f"in {self.place}, {failure}") from None
        return len(offsets)


def _parked_key(model: str, offset: int) -> bytes:
    return PARKED + msgspec.json.encode([model, offset])


def settle(shards: Sequence[Shard], sent: list[Write]) -> None:
    """Hand blocks straight to all the shards, and then the blocks that their joins send on."""
    while True:
        for _, number, records in sent:
            for block in unpack(records.values, Block):
                shards[number or 0].learners[block.model].receive(block)
        if not (sent := [write for shard in shards for write in shard.learn()]):
            return
