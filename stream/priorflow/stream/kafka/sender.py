"""Putting events on input topics."""

from collections.abc import Iterable
from contextlib import closing
from itertools import cycle

from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import Config
from priorflow.stream.engine.messages import Write
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.admin import Admin, NewTopic
from priorflow.stream.kafka.adapter.batch import BATCH_BYTES
from priorflow.stream.kafka.adapter.writer import WAIT_SECONDS, Writer

_RUN = 1024  # events to one partition, before it is the next one's turn
_FRAME = 64  # bytes: more than the header of a batch takes, or that of a record


class Sender:
    """Writes events to input topics, outside transactions, and makes the topics that are missing.

    A write that has no answer after `wait` seconds raises `RetriableError`.
    """

    def __init__(self, config: Config, topics: Iterable[str], wait: float = WAIT_SECONDS) -> None:
        names = set(topics)
        with closing(Admin(config.kafka)) as admin:
            if missing := names - admin.topics(names).keys():
                admin.create(dict.fromkeys(missing, NewTopic(config.kafka.shards)))
            self._places = {name: cycle(admin.places([name])) for name in names}
            for name, info in admin.topics(names).items():
                if "WRITE" in info.denied:
                    raise Failure(f"no permission to WRITE the topic {name}")
            told = admin.settings(names)
        self._rooms = {
            name: int(told.get(name, {}).get("max.message.bytes", 2 * BATCH_BYTES)) - _FRAME
            for name in names
        }
        self._writer = Writer(config.kafka, wait=wait)

    def largest(self, topic: str) -> int:
        """Return the most bytes of key and payload that the topic takes in one event."""
        return self._rooms[topic] - _FRAME

    def send(self, topic: str, payloads: Texts, keys: Texts | None = None) -> None:
        """Write events, and return once Kafka has them. An event with a key is placed by it."""
        # A topic's limit is on whole batches, so small events too could pass it together.
        room = min(self._rooms[topic], BATCH_BYTES)
        if keys is not None and (keyed := ~keys.null).any():
            self._writer.send(Write(topic, None, Records(keys, payloads).take(keyed)), room)
            payloads = payloads.take(~keyed)
        for start in range(0, len(payloads), _RUN):
            records = Records.unkeyed(payloads.take(slice(start, start + _RUN)))
            self._writer.send(Write(*next(self._places[topic]), records), room)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
