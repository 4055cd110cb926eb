"""Sending a model's events on to the shards, in numbered blocks."""

from collections.abc import Iterator
from typing import NamedTuple

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns import Array
from priorflow.stream.columns.murmur import groups, partition_of
from priorflow.stream.columns.texts import Records
from priorflow.stream.engine import blocks
from priorflow.stream.engine.envelope import pack
from priorflow.stream.models import Model
from priorflow.stream.models.events import TIME, Events
from priorflow.stream.models.inputs import ID


class Origin(NamedTuple):
    """A partition that the events come from."""

    partition: int
    sent: list[int]
    """The number of blocks sent to each shard so far. `send` updates this list in place."""
    before: int
    after: int
    """The partition's watermark before these events were read, and after."""


def shards_of(model: Model, events: Events, shards: int) -> Array:
    """Return each event's shard: by its id on the way to a stage, and otherwise by its key."""
    if ID.name in events.numbers:
        return (events[ID] % shards).astype("u2")
    keys, codes = events.labels["key"]
    return partition_of(model.message_keys(keys), shards)[codes]


def send(
    model: Model, topic: str, partitions: int, origins: list[Origin], events: Events | None,
    to_all: bool, arrived: int = NEVER, behind: bool = False, front: int | None = None,
) -> Iterator[tuple[int, Records]]:  # fmt: skip
    """Yield each shard's number and the blocks for it.

    With `to_all`, a shard that gets no events gets an empty block, which carries the watermarks
    and the front.
    """
    shards = len(origins[0].sent)
    pieces = {shard: [blocks.Columns()] for shard in range(shards * to_all)}
    fingerprint = model.state_fingerprint
    if events:
        for shard, rows in groups(shards_of(model, events, shards)):
            pieces[shard] = list(blocks.encode(events.by_time(rows)))
    for shard, parts in pieces.items():
        sent = []
        for part, following in zip(parts, [*parts[1:], None], strict=True):
            stamps = []
            for origin in origins:
                origin.sent[shard] += 1
                # A watermark must not overtake the events that it vouches for.
                watermark = origin.before if following else origin.after
                stamps.append(blocks.Stamp(origin.partition, origin.sent[shard], watermark))
            block = blocks.Block(model.name, fingerprint, topic, partitions, stamps, part, arrived)
            block.behind, block.front = behind, front
            if behind and following and (times := following.numbers.get(TIME.name)):
                block.front = times.base if front is None else min(front, times.base)
            sent.append(block)
        yield shard, Records.unkeyed(pack(*sent))
