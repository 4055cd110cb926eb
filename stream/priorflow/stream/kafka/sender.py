"""Putting events on input topics."""

from collections.abc import Iterable
from contextlib import closing
from itertools import cycle

from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import Config
from priorflow.stream.engine.messages import Write
from priorflow.stream.kafka.adapter.admin import Admin, NewTopic
from priorflow.stream.kafka.adapter.writer import Writer

_RUN = 1024  # events to one partition, before it is the next one's turn


class Sender:
    """Makes the topics that are missing. Events get no message key."""

    def __init__(self, config: Config, topics: Iterable[str]) -> None:
        names = set(topics)
        with closing(Admin(config.kafka)) as admin:
            if missing := names - admin.topics(names).keys():
                admin.create(dict.fromkeys(missing, NewTopic(config.kafka.shards)))
            self._places = {name: cycle(admin.places([name])) for name in names}
        self._writer = Writer(config.kafka)

    def send(self, topic: str, payloads: Texts) -> None:
        """Returns once Kafka has them."""
        for start in range(0, len(payloads), _RUN):
            records = Records.unkeyed(payloads.take(slice(start, start + _RUN)))
            self._writer.send(Write(*next(self._places[topic]), records))
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
