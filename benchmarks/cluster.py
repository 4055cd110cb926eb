"""What the harness asks of the broker, through a client that is not priorflow's."""

import contextlib
import time
from collections.abc import Iterable, Iterator

import psutil
from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaException,
    Message,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from benchmarks.workloads import PARTITIONS
from priorflow.stream.errors import Failure, UsageError

Offsets = dict[tuple[str, int], int]


class Cluster:
    """A one-node Kafka on this machine, whose topics all have `PARTITIONS` partitions."""

    def __init__(self, port: int) -> None:
        self.endpoint = ("127.0.0.1", port)
        self.address = f"127.0.0.1:{port}"
        self.process = _listener(port)
        self._admin = AdminClient({"bootstrap.servers": self.address, "log_level": 2})
        # A new broker makes its group coordinator on first use, and only a consumer waits for that.
        with self.reader({}) as consumer:
            for _ in range(600):
                with contextlib.suppress(KafkaException):  # It is known before it has loaded.
                    consumer.committed([TopicPartition("none", 0)], timeout=60)
                    return
                time.sleep(0.1)
        raise Failure(f"the Kafka on port {port} has no group coordinator")

    def create(self, topics: Iterable[str], config: dict[str, str] | None = None) -> None:
        new = [NewTopic(topic, PARTITIONS, config=config or {}) for topic in topics]
        for future in self._admin.create_topics(new).values():
            future.result()
        for _ in range(300):  # A topic exists a moment before its partitions have leaders.
            with contextlib.suppress(KafkaException):
                # librdkafka would go on remembering a topic that it once found missing.
                if {topic.topic for topic in new} <= set(self.topics("")):
                    self.ends(topic.topic for topic in new)
                    return
            time.sleep(0.1)
        raise Failure("a new topic got no leader")

    def topics(self, containing: str) -> list[str]:
        return [name for name in self._admin.list_topics(timeout=30).topics if containing in name]

    def delete(self, containing: str) -> None:
        for future in self._admin.delete_topics(self.topics(containing)).values():
            future.result()

    def ends(
        self, topics: Iterable[str], stable: bool = False, partitions: int = PARTITIONS
    ) -> Offsets:
        """High watermarks, or with `stable` the offsets below which no transaction is open."""
        level = IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED
        wanted = {partition: OffsetSpec.latest() for partition in _partitions(topics, partitions)}
        answers = self._admin.list_offsets(wanted, isolation_level=level) if wanted else {}
        return {(p.topic, p.partition): future.result().offset for p, future in answers.items()}

    def committed(self, group: str) -> Offsets:
        answers = self._admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
        return {(p.topic, p.partition): p.offset for p in answers[group].result().topic_partitions}

    @contextlib.contextmanager
    def reader(self, starts: Offsets) -> Iterator[Consumer]:
        settings = {
            "bootstrap.servers": self.address,
            "group.id": "bench-reader",
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "fetch.queue.backoff.ms": 5,
            "reconnect.backoff.max.ms": 500,
            "log_level": 2,
        }
        with contextlib.closing(Consumer(settings)) as consumer:
            consumer.assign([TopicPartition(*where, start) for where, start in starts.items()])
            yield consumer

    def read_up_to(self, ends: Offsets) -> Iterator[Message]:
        """The committed records before `ends`."""
        unread = {where for where, end in ends.items() if end}
        with self.reader(dict.fromkeys(unread, 0)) as consumer:
            deadline = time.monotonic() + 600
            while unread:
                if time.monotonic() > deadline:
                    raise Failure(f"could not read {min(unread)} to its end")
                for message in consumer.consume(10_000, timeout=0.1):
                    if message.error():
                        raise Failure(f"could not read the output: {message.error().str()}")
                    if message.offset() < ends[message.topic(), message.partition()]:
                        yield message
                for p in consumer.position([TopicPartition(*where) for where in unread]):
                    if p.offset >= ends[p.topic, p.partition]:
                        unread.remove((p.topic, p.partition))


def _partitions(topics: Iterable[str], count: int) -> list[TopicPartition]:
    return [TopicPartition(topic, number) for topic in topics for number in range(count)]


def _listener(port: int) -> psutil.Process:
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.name() == "java" and any(
                c.status == psutil.CONN_LISTEN and c.laddr.port == port
                for c in process.net_connections()
            ):
                return process
    raise UsageError(f"no Kafka listens on port {port}. Start one: priorflow broker --port {port}")
