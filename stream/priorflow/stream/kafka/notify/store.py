"""`NAME.notify` holds the ledger's records, and how far the alerts topic was read for them."""

import uuid
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import NamedTuple

import msgspec
from msgspec import Struct

from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import Config
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.envelope import Unreadable, seal, unseal
from priorflow.stream.engine.messages import Fetch, Write
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.writer import Writer
from priorflow.stream.kafka.topics import own_topics
from priorflow.stream.notify.alert import Key

POSITION = b"position"
_START, _RESET = b"start", b"reset "


class Position(Struct):
    """A position is a place in the alerts topic."""

    topic: str
    topic_id: str
    offsets: dict[int, int]

    @classmethod
    def end(cls, config: Config, admin: Admin) -> Position:
        topic = config.topics.alerts
        extents = admin.extents(admin.places([topic]))
        topic_id = next((each.topic_id for each in extents.values()), "")
        return cls(topic, topic_id, {at.partition: each.latest for at, each in extents.items()})

    def same_topic(self, other: Position) -> bool:
        ids = {self.topic_id, other.topic_id} - {""}
        return self.topic == other.topic and len(ids) < 2

    def reaches(self, other: Position) -> bool:
        return all(self.offsets.get(number, 0) >= end for number, end in other.offsets.items())


class Reset(Struct):
    """`state reset` forgot a model, or these keys of it, when the alerts had come this far."""

    model: str
    keys: list[Key] | None
    position: Position


class Stored(NamedTuple):
    position: Position | None
    start: Position | None
    """The first worker with a receiver found the alerts topic's end here."""
    resets: dict[bytes, Reset]
    ledger: dict[bytes, bytes]


def prepare(config: Config, admin: Admin) -> Position:
    """Make the service's topics, and return the end of the alerts.

    A new store notes that end, so that delivery misses no alert whichever worker begins it.
    """
    own_topics.prepare(admin, config)
    end = Position.end(config, admin)
    if not any(admin.ends([TopicPartition(config.notify_topic, 0)]).values()):
        with closing(Writer(config.kafka)) as writer:
            for write in writes(config, {_START: msgspec.msgpack.encode(end)}):
                writer.send(write)
            writer.flush()
    return end


def load(config: Config, fetches: Iterable[Fetch]) -> Stored:
    """Return what these fetches of the topic hold."""
    records: dict[bytes, bytes] = {}
    decode = msgspec.msgpack.decode
    try:
        for fetch in fetches:
            keys, values = fetch.records
            bodies = iter(unseal(values.take(~values.null))[1])
            for key, deleted in zip(keys, values.null.tolist(), strict=True):
                if deleted:
                    records.pop(key, None)
                elif key == _START:
                    records.setdefault(key, next(bodies))
                else:
                    records[key] = next(bodies)
        position, start = (
            decode(records.pop(key), type=Position) if key in records else None
            for key in (POSITION, _START)
        )
        names = [key for key in records if key.startswith(_RESET)]
        resets = {name: decode(records.pop(name), type=Reset) for name in names}
    except Unreadable, ValueError:
        raise unreadable(config) from None
    return Stored(position, start, resets, records)


def unreadable(config: Config) -> Failure:
    return Failure(
        f"a record in {config.notify_topic} is damaged, or needs a newer priorflow. "
        "Deleting that topic starts delivery afresh"
    )


def writes(config: Config, records: Mapping[bytes, bytes | None]) -> list[Write]:
    kept = {key: value for key, value in records.items() if value is not None}
    deleted = [key for key in records if key not in kept]
    parts = (
        Records(Texts.of(list(kept)), seal(Texts.of(list(kept.values())))),
        Records(Texts.of(deleted), Texts.nulls(len(deleted))),
    )
    return [Write(config.notify_topic, 0, part) for part in parts if len(part.keys)]


def note_reset(config: Config, admin: Admin, model: str, key: bytes | None = None) -> list[Write]:
    """Return the writes that have the next worker close the incidents of a model, or of one key."""
    if not config.notify:
        return []
    keys = None if key is None else [msgspec.json.decode(key)]
    reset = Reset(model, keys, Position.end(config, admin))
    return writes(config, {_RESET + uuid.uuid4().hex.encode(): msgspec.msgpack.encode(reset)})
