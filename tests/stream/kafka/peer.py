"""librdkafka, as the independent client that feeds the tests and reads their results."""

import threading
import time
from concurrent.futures import Future
from contextlib import closing, suppress

import confluent_kafka as ck
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)
from kafka.admin import KafkaAdminClient, MemberToRemove

PATIENCE = 120


def wait_for(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain"
        time.sleep(0.05)
    return result


def in_background(call):
    """Unlike an executor's, the thread may hang without holding up the end of the tests."""
    result = Future()

    def run():
        try:
            result.set_result(call())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result


def results(futures):
    return {name: future.result(PATIENCE) for name, future in futures.items()}


class Peer:
    def __init__(self, address):
        self.address = address
        self._settings = {"bootstrap.servers": address, "log_level": 0}
        self.admin = AdminClient(self._settings)

    def describe(self, topic):
        with suppress(ck.KafkaException):
            return results(self.admin.describe_topics(ck.TopicCollection([topic])))[topic]

    def partitions(self, topic):
        found = self.describe(topic)
        return sum(each.leader is not None for each in found.partitions) if found else 0

    def create(self, topic, partitions=1, settings=None):
        results(self.admin.create_topics([NewTopic(topic, partitions, config=settings or {})]))
        wait_for(lambda: self.partitions(topic) == partitions)

    def grow(self, topic, partitions):
        results(self.admin.create_partitions([NewPartitions(topic, partitions)]))
        wait_for(lambda: self.partitions(topic) == partitions)

    def delete(self, topic):
        results(self.admin.delete_topics([topic]))
        wait_for(lambda: not self.describe(topic))

    def alter(self, topic, settings):
        entries = [
            ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
            for name, value in settings.items()
        ]
        resource = ConfigResource("topic", topic, incremental_configs=entries)
        results(self.admin.incremental_alter_configs([resource]))
        wait_for(lambda: settings.items() <= self.settings(topic).items())

    def settings(self, topic):
        (found,) = results(self.admin.describe_configs([ConfigResource("topic", topic)])).values()
        return {name: entry.value for name, entry in found.items()}

    def ends(self, topic):
        wanted = {
            ck.TopicPartition(topic, partition.id): OffsetSpec.latest()
            for partition in wait_for(lambda: self.describe(topic)).partitions
        }
        level = ck.IsolationLevel.READ_UNCOMMITTED

        def ask():
            with suppress(ck.KafkaException):  # A leader may be new, or moving.
                return results(self.admin.list_offsets(wanted, isolation_level=level))

        return {at.partition: info.offset for at, info in wait_for(ask).items()}

    def members(self, group):
        """Each member's partitions, or None during a rebalance."""
        found = results(self.admin.describe_consumer_groups([group]))[group]
        if found.state != ck.ConsumerGroupState.STABLE:
            return None
        return [member.assignment.topic_partitions for member in found.members]

    def evict(self, group):
        """What the end of their sessions would do to all the members, without the wait."""
        found = results(self.admin.describe_consumer_groups([group]))[group]
        with closing(KafkaAdminClient(bootstrap_servers=self.address)) as admin:
            admin.remove_group_members(group, [MemberToRemove(m.member_id) for m in found.members])

    def offsets(self, group, topic):
        """The group's offsets in a topic, once no transaction that holds any is still ending.

        The partitions are named, as Kafka otherwise leaves out one whose first offset is pending.
        """
        places = [ck.TopicPartition(topic, number) for number in range(self.partitions(topic))]
        request = [ck.ConsumerGroupTopicPartitions(group, places)]

        def stable():
            found = results(self.admin.list_consumer_group_offsets(request, require_stable=True))
            return not any(at.error for at in found[group].topic_partitions) and found[group]

        found = wait_for(stable).topic_partitions
        return {(at.topic, at.partition): at.offset for at in found if at.offset >= 0}

    def producer(self, settings=None):
        return ck.Producer(
            {
                **self._settings,
                "enable.idempotence": True,
                "allow.auto.create.topics": False,
                **(settings or {}),
            }
        )

    def transactional(self, name):
        producer = self.producer({"transactional.id": name})
        producer.init_transactions(PATIENCE)
        producer.begin_transaction()
        return producer

    def put(self, topic, value, key=None, partition=0):
        producer = self.producer()
        producer.produce(topic, value, key, partition)
        assert producer.flush(PATIENCE) == 0

    def read(self, topic, isolation="read_committed"):
        """The messages up to the high watermarks, which waits for open transactions."""
        ends, messages = self.ends(topic), []
        settings = {
            "group.id": "peer",
            "isolation.level": isolation,
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "check.crcs": True,
            "fetch.wait.max.ms": 10,
        }
        with closing(ck.Consumer(self._settings | settings)) as consumer:
            consumer.assign([ck.TopicPartition(topic, n, ck.OFFSET_BEGINNING) for n in ends])
            deadline = time.monotonic() + PATIENCE
            while ends := {number: end for number, end in ends.items() if end}:
                assert time.monotonic() < deadline, f"{topic} is not readable up to {ends}"
                for message in consumer.consume(10_000, 0.02):
                    if not message.error():
                        messages.append(message)
                    elif message.error().code() != ck.KafkaError._PARTITION_EOF:
                        raise ck.KafkaException(message.error())
                    elif message.offset() >= ends.get(message.partition(), 0):
                        ends.pop(message.partition(), None)
        return messages

    def values(self, topic):
        return [message.value() for message in self.read(topic)]
