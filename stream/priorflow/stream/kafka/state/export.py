"""`state export`: a consistent copy of what was learned, taken while workers may run."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from priorflow.stream.config import Config
from priorflow.stream.engine import blocks, exports
from priorflow.stream.engine.blocks import Block
from priorflow.stream.engine.checkpoints import Control, TopicPartition
from priorflow.stream.engine.envelope import Unreadable
from priorflow.stream.engine.messages import Fetch
from priorflow.stream.engine.model_shard import STAGES
from priorflow.stream.engine.shard import Shard
from priorflow.stream.engine.tasks import Tasks
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.reader import Reader
from priorflow.stream.kafka.state.reader import StateReader
from priorflow.stream.models import Model
from priorflow.stream.runtime.clock import SYSTEM
from priorflow.stream.runtime.loop import Loop
from priorflow.stream.runtime.memory import MemoryLog

_STAGE_FEEDS = {stage.OUTPUT for stage in STAGES}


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
        tasks = Tasks(config, models)
        shards = {place: tasks.new_shard(place.partition) for place in places}
        ordered = [shards[place] for place in sorted(shards)]
        state_reader.restore(ordered, lambda: _agree(ordered))
        control = state_reader.control()
        for model in models.values():
            control.check(model, len(shards))
        for shard in ordered:
            tasks.adopt_shard(shard)
        reader.read_from({place: shard.checkpoint.offset for place, shard in shards.items()})
        for fetch in reader.until(admin.ends(places)):
            shards[fetch.place].receive(_sent_by(control, ordered, fetch))
    Loop(tasks, MemoryLog(tasks, {*config.topics} - {config.topics.shuffle}), SYSTEM, {}).drain()
    for name, model in models.items():
        yield exports.header(model, control)
        for shard in shards.values():
            yield from exports.lines(shard.models[name])
    yield exports.END


def _sent(sender: Shard, model: str, feed: str, receiver: int) -> int:
    """Return how many blocks a stage in one shard has sent to another shard."""
    checkpoint = sender.checkpoint.models.get(model)
    return checkpoint.sent[feed][receiver] if checkpoint and feed in checkpoint.sent else 0


def _agree(shards: list[Shard]) -> bool:
    """Tell whether every block that a shard has had from a stage is in the sender's checkpoint."""
    had = [
        (model, name, sender, shard.number, sequence)
        for shard in shards
        for model, checkpoint in shard.checkpoint.models.items()
        for name, feed in checkpoint.feeds.items()
        for sender, sequence in feed.sequences.items()
    ] + [
        (block.model, block.topic, stamp.partition, shard.number, stamp.sequence)
        for shard in shards
        for block in shard.parked
        for stamp in block.stamps
    ]
    return all(
        sequence <= _sent(shards[sender], model, feed, receiver)
        for model, feed, sender, receiver, sequence in had
        if feed in _STAGE_FEEDS
    )


def _sent_by(control: Control, shards: list[Shard], fetch: Fetch) -> Fetch:
    """Return the fetch without the blocks of commits later than `control` and the shards know."""

    def sent(block: Block) -> bool:
        stamp, shard = block.stamps[0], fetch.place.partition
        if block.topic in _STAGE_FEEDS:
            return stamp.sequence <= _sent(shards[stamp.partition], block.model, block.topic, shard)
        progress = control.get(TopicPartition(block.topic, stamp.partition), {}).get(block.model)
        return progress is not None and stamp.sequence <= progress.sent[shard]

    try:
        keep = [row for row, block in enumerate(blocks.read(fetch.records.values)) if sent(block)]
    except Unreadable as error:
        raise error.within(str(fetch.place)) from None
    return fetch.take(np.array(keep, np.int64))
