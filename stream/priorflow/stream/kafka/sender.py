"""Putting events on input topics."""

from collections.abc import Iterable
from contextlib import closing
from itertools import cycle

from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import Config
from priorflow.stream.engine.messages import Write
from priorflow.stream.kafka.adapter.admin import Admin, NewTopic
from priorflow.stream.kafka.adapter.writer import WAIT_SECONDS, Writer

_RUN = 1024  # events to one partition, before it is the next one's turn


class Sender:
    """Makes the topics that are missing. A write that takes over `wait` seconds is a setback."""

    def __init__(self, config: Config, topics: Iterable[str], wait: float = WAIT_SECONDS) -> None:
        names = set(topics)
        with closing(Admin(config.kafka)) as admin:
            if missing := names - admin.topics(names).keys():
                admin.create(dict.fromkeys(missing, NewTopic(config.kafka.shards)))
            self._places = {name: cycle(admin.places([name])) for name in names}
        self._writer = Writer(config.kafka, wait=wait)

    def send(self, topic: str, payloads: Texts, keys: Texts | None = None) -> None:
        """Returns once Kafka has them. An event that has a key is placed by it."""
        if keys is not None and (keyed := ~keys.null).any():
            self._writer.send(Write(topic, None, Records(keys, payloads).take(keyed)))
            payloads = payloads.take(~keyed)
        for start in range(0, len(payloads), _RUN):
            records = Records.unkeyed(payloads.take(slice(start, start + _RUN)))
            self._writer.send(Write(*next(self._places[topic]), records))
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
