"""`state export`: a consistent copy of what was learned, taken while workers may run."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from priorflow.stream.config import Config
from priorflow.stream.engine import exports
from priorflow.stream.engine.blocks import Block
from priorflow.stream.engine.checkpoints import JOINED, Control, Feed, TopicPartition
from priorflow.stream.engine.envelope import Unreadable, unpack
from priorflow.stream.engine.messages import Fetch
from priorflow.stream.engine.shard import Shard, settle
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.reader import Reader
from priorflow.stream.kafka.state.reader import StateReader
from priorflow.stream.models import Model


def export(config: Config, models: dict[str, Model]) -> Iterator[bytes]:
    """Yield the export as runs of JSON lines.

    It reads the shards' state first, then the sources' checkpoints, and then applies the blocks
    that lie between the two. So the keys hold exactly the events before the exported offsets.
    """
    with closing(Admin(config.kafka)) as admin, closing(Reader(config.kafka)) as reader:
        places = admin.places([config.topics.shuffle])
        if not places:
            raise Failure(f"{config.topics.shuffle} does not exist, so no worker has run yet")
        state_reader = StateReader(config, admin, reader)
        shards = {place: Shard(config, models, place.partition) for place in places}
        ordered = [shards[place] for place in sorted(shards)]
        state_reader.restore(ordered, lambda: _agree(ordered))
        control = state_reader.control()
        for model in models.values():
            control.check(model, len(shards))
        for shard in shards.values():
            shard.open()
        reader.read_from({place: shard.checkpoint.offset for place, shard in shards.items()})
        for fetch in reader.until(admin.ends(places)):
            shards[fetch.place].receive(_sent_by(control, ordered, fetch))
    settle(ordered, [])
    for name, model in models.items():
        yield exports.header(model, control)
        for shard in shards.values():
            learner = shard.learners[name]
            for slots in learner.slices(learner.table.live):
                yield exports.entries(model, learner.table, slots)
            if learner.joiner:
                yield from exports.windows(model, learner.joiner.windows)
    yield exports.END


def _joined(shards: list[Shard], model: str, sender: int, receiver: int) -> int:
    """Return how many blocks one shard's join has sent to another shard."""
    intake = shards[sender].checkpoint.models.get(model)
    return intake.join.sent[receiver] if intake and intake.join else 0


def _agree(shards: list[Shard]) -> bool:
    """Tell whether every block that a shard has had from a join is in the sender's checkpoint."""
    had = [
        (model, sender, shard.number, sequence)
        for shard in shards
        for model, intake in shard.checkpoint.models.items()
        for sender, sequence in intake.feeds.get(JOINED, Feed()).sequences.items()
    ] + [
        (block.model, block.stamps[0].partition, shard.number, block.stamps[0].sequence)
        for shard in shards
        for block in shard.parked
        if block.topic == JOINED
    ]
    return all(number <= _joined(shards, model, one, other) for model, one, other, number in had)


def _sent_by(control: Control, shards: list[Shard], fetch: Fetch) -> Fetch:
    """Return the fetch without the blocks of commits later than `control` and the shards know."""

    def sent(block: Block) -> bool:
        stamp, shard = block.stamps[0], fetch.place.partition
        if block.topic == JOINED:
            return stamp.sequence <= _joined(shards, block.model, stamp.partition, shard)
        progress = control.get(TopicPartition(block.topic, stamp.partition), {}).get(block.model)
        return progress is not None and stamp.sequence <= progress.sent[shard]

    try:
        keep = [row for row, block in enumerate(unpack(fetch.records.values, Block)) if sent(block)]
    except Unreadable as error:
        raise error.within(str(fetch.place)) from None
    return fetch.take(np.array(keep, np.int64))
