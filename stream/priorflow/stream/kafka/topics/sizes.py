"""The largest record batch that a worker can write to each of the service's topics.

Kafka refuses a batch over a topic's `max.message.bytes`, and would do so at every restart. Small
records share batches of `limits.MESSAGE_BYTES`, and alerts, rejections and a join's windows are
always small. Four kinds of record can be larger: a key's posterior or state, a shuffle block, an
input partition's checkpoint and a shard's checkpoint. Their bounds take every number at its
longest MessagePack form.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from priorflow.stream import limits
from priorflow.stream.config import Config
from priorflow.stream.engine import blocks
from priorflow.stream.engine.checkpoints import Control
from priorflow.stream.models import models_of

_NUMBER = 9
_PARTITION = 5  # a partition's number
_STAMP = 1 + _PARTITION + 2 * _NUMBER
_FEED = 2 * (_PARTITION + _NUMBER)  # a shard's sequence and watermark for one partition
FRAME = 2048  # the batch's header, the record's key and seal, and the names of a block's columns
_MODEL = 3072
"""What one model takes in any such record, apart from its lists by shard or by partition.

That is its name (800 bytes at most), its fingerprints (300), and either a topic's id and a reason
for a pause (700), or its topics' names, its totals and a join's delays (1,500).
"""


class Need(NamedTuple):
    size: int
    remedy: str = ""
    """Advice to the user on what would make the size smaller."""


def needs(config: Config, partitions: Mapping[str, int], control: Control) -> dict[str, Need]:
    """Return what each own topic must take, given how many partitions each input topic has.

    Models that have left the config stay in the checkpoints, so those in `control` count too.
    """
    shards, models = config.kafka.shards, models_of(config)
    reads = {name: dict.fromkeys(model.paths, 1) for name, model in config.models.items()}
    for place, stored in control.items():
        for name in stored:
            counts = reads.setdefault(name, {})
            counts[place.topic] = max(counts.get(place.topic, 0), place.partition + 1)
    for name, model in config.models.items():
        reads[name] |= {t: max(reads[name][t], partitions.get(t, 0)) for t in model.paths}
    # A model with two topics is a join, which also hears from every shard and sends to each.
    joins = sum(len(counts) > 1 for counts in reads.values())
    feeds = [count for counts in reads.values() for count in counts.values()] + [shards] * joins
    readers = Counter(topic for counts in reads.values() for topic in counts)

    widest = max(models.values(), key=lambda model: model.largest_record)
    key = Need(
        widest.largest_record + FRAME, f"allow model {widest.name!r} fewer categories or arms"
    )
    block = Need(
        FRAME + _MODEL + blocks.MOST_BYTES + _STAMP * max(feeds),
        "read topics with fewer partitions",
    )
    fewer = "run fewer models under this name (one that left the config counts until it is reset)"
    shard = Need(FRAME + _MODEL * len(reads) + _FEED * sum(feeds) + _NUMBER * shards * joins, fewer)
    source = Need(FRAME + max(readers.values()) * (_MODEL + _NUMBER * shards), fewer)
    topics, batch = config.topics, Need(limits.MESSAGE_BYTES)
    return dict.fromkeys(config.own_topics, batch) | {
        topics.posteriors: max(batch, key),
        topics.shuffle: max(batch, block),
        topics.state: max(batch, key, block, shard),  # A block may be parked there.
        topics.control: max(batch, source),
    }
