"""The shard task: blocks in; posteriors and state out."""

from collections.abc import Container, Iterator, Mapping

import msgspec

from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import Config
from priorflow.stream.engine import format1
from priorflow.stream.engine.blocks import Block
from priorflow.stream.engine.checkpoints import ShardCheckpoint, TopicPartition
from priorflow.stream.engine.envelope import LostRecords, Unreadable, pack, unpack
from priorflow.stream.engine.inbox import PARKED, Inbox
from priorflow.stream.engine.messages import Fetch, Write
from priorflow.stream.engine.model_shard import STAGES, ModelShard
from priorflow.stream.engine.room import Room
from priorflow.stream.errors import Failure
from priorflow.stream.models import Model
from priorflow.stream.models.model import key_prefix
from priorflow.stream.models.priors.pool import Pool

CHECKPOINT = b"checkpoint"
PREFIXES = (PARKED, *(stage.PREFIX for stage in STAGES), b"")
"""One of these comes before `["model",` in a state key. A model's own keys have none."""


class Shard:
    """One partition of the shuffle topic, and the state of the keys that hash to it.

    It has a `ModelShard` for each model, and an `Inbox` of blocks that wait. It starts with
    `restore` for each fetch of its state partition, and then `open`. From there on `receive` puts
    blocks in the inbox, and each commit has three steps: `take` hands the models the blocks that
    fit, `learn` applies them, and `commit` yields the records to write. The last of those is always
    the checkpoint, which is how a restore knows that it has read a whole commit.
    """

    def __init__(
        self, config: Config, models: dict[str, Model], number: int, pools: Mapping[str, Pool],
        ordering: bool = False,
    ) -> None:  # fmt: skip
        self.number, self._topics = number, config.topics
        self.place = TopicPartition(config.topics.shuffle, number)
        self.checkpoint = ShardCheckpoint()
        self.models = {
            name: ModelShard(model, number, pools.get(name)) for name, model in models.items()
        }
        self.inbox = Inbox(self.models, ordering)
        self.stored = False
        """Whether the state topic has a checkpoint of this shard."""
        self.whole = True
        """Whether the records restored so far end with a checkpoint, as every commit's do."""
        self.moved = False
        """Whether it has changed since its last commit."""
        self._state = TopicPartition(config.topics.state, number)

    @property
    def urgent(self) -> bool:
        """Whether it has work that should not wait for a later commit."""
        chores = any(model.has_chores for model in self.models.values())
        return self.moved or self.inbox.urgent or chores

    @property
    def busy(self) -> bool:
        return self.urgent or bool(self.inbox) or self.inbox.position != self.checkpoint.offset

    @property
    def parked(self) -> list[Block]:
        """The parked blocks that the restore has found. It is empty after `open`."""
        try:
            return self.inbox.restored()
        except Unreadable as error:
            raise error.within(str(self._state)) from None

    def restore(self, records: Records) -> None:
        """Take the next records of the state partition."""
        if not len(records.keys):
            return
        self.whole = records.keys[-1] == CHECKPOINT
        try:
            checkpoints = records.keys.starts_with(CHECKPOINT)
            values = records.values.take(checkpoints)
            for checkpoint in unpack(values, ShardCheckpoint, format1.checkpoint):
                self.checkpoint, self.stored = checkpoint, True
            rest = records.take(~checkpoints)
            while len(rest.keys):
                rest = self._restore_alike(rest)
        except Unreadable as error:
            raise error.within(str(self._state)) from None

    def open(self) -> None:
        """End the restore, and check that the restored state is whole and fits the models."""
        try:
            if not self.whole:
                raise Unreadable("stands after the last checkpoint")
            for name, model in self.models.items():
                model.open(self.checkpoint.models.setdefault(name, model.checkpoint))
            self.inbox.open(self.checkpoint.offset)
        except (Unreadable, LostRecords) as error:
            raise error.within(str(self._state)) from None
        self.moved = True  # The first commit claims the shard, and mends the group's offset.

    def receive(self, fetch: Fetch) -> None:
        try:
            self.inbox.add(fetch)
        except Unreadable as error:
            raise error.within(str(self.place)) from None

    def take(self, room: Room, wide: bool = True, now: int = 0, crowded: bool = False) -> int:
        """Hand the models the blocks that fit, and return about how many wide keys' cells change.

        Without `wide`, models with wide keys wait for a later commit. With `crowded`, no events
        wait for another worker's older ones.
        """
        for model in self.models.values():
            for stage in model.stages:
                stage.now = now
        try:
            self.inbox.deliver(room, wide, now, crowded)
        except Unreadable as error:
            raise error.within(str(self.place)) from None
        except Failure as failure:
            raise Failure(f"in {self.place}, {failure}") from None
        return sum(each.learner.cells for each in self.models.values() if each.learner.wide)

    def learn(self, room: Room) -> list[Write]:
        """Apply the blocks that were taken, and return those that stages send to the shuffle."""
        sent = [each for model in self.models.values() for each in model.learn(room)]
        return [Write(self._topics.shuffle, shard, records) for shard, records in sent]

    def commit(self, discarded: Container[str] = ()) -> Iterator[Write]:
        """Yield the commit's posteriors, alerts and state, and last the checkpoint.

        Records are rendered as they are asked for, so that a million keys need no gigabyte.
        """
        stored = self._topics.state not in discarded
        for model in self.models.values():
            if not stored and self._topics.posteriors in discarded:
                model.table.take_changes()  # That leaves the learner nothing to render.
            for posteriors, state in (model if stored else model.learner).commit():
                if posteriors:
                    yield Write(self._topics.posteriors, None, posteriors)
                yield Write(*self._state, state)
            if model.table.alerts:
                yield Write(self._topics.alerts, None, model.table.take_alerts())
        self.checkpoint.offset, parked = self.inbox.commit()
        yield from (Write(*self._state, records) for records in parked)
        self.moved = False
        if stored:
            yield Write(*self._state, Records(Texts.of([CHECKPOINT]), pack(self.checkpoint)))

    def _restore_alike(self, records: Records) -> Records:
        """Restore the records of the first one's model, and return the others."""
        first = records.keys[0]
        kind = next(kind for kind in PREFIXES if first.startswith(kind))
        try:
            name, _ = msgspec.json.decode(first[len(kind) :], type=tuple[str, msgspec.Raw])
        except ValueError, RecursionError:
            raise Unreadable from None
        prefix = kind + key_prefix(name)
        alike = records.keys.starts_with(prefix)
        if not alike[0]:
            raise Unreadable
        keys, values = records.take(alike)
        if name in self.models and kind == PARKED:
            self.inbox.restore(Records(keys, values))
        elif name in self.models:
            self.models[name].restore(kind, Records(keys.trim(len(prefix), 1), values))
        return records.take(~alike)
