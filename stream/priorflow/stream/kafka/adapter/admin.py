"""Questions and orders to the cluster."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.admin import ACLOperation, ConfigResourceType, OffsetSpec
from kafka.protocol.admin import DescribeConfigsRequest
from kafka.protocol.producer import EndTxnRequest

from priorflow.stream.config.service import KafkaSettings
from priorflow.stream.engine.checkpoints import Place
from priorflow.stream.engine.messages import Extent
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.client import Setback, connect, patiently


class TopicInfo(NamedTuple):
    id: str
    """It is empty where the cluster gives topics no ids, as with Metadata below version 10."""
    partitions: int
    denied: frozenset[str]
    """The cluster says that this client may not do these. Some clusters never say."""


class NewTopic(NamedTuple):
    partitions: int = -1
    """−1 is the cluster's default."""
    settings: Mapping[str, str] = {}


class Admin:
    def __init__(self, settings: KafkaSettings) -> None:
        self._client = connect(KafkaAdminClient, settings)

    def topics(self, names: Iterable[str]) -> dict[str, TopicInfo]:
        """Those of the topics that exist."""
        wanted = list(names)

        def ask() -> dict[str, TopicInfo]:
            found = {}
            for topic in self._client.describe_topics(wanted) if wanted else ():
                error = errors.for_code(topic["error_code"])
                if error is errors.NoError:
                    # kafka-python gives None for an id that is all zeros.
                    topic_id = str(topic.get("topic_id") or "")
                    info = TopicInfo(topic_id, len(topic["partitions"]), _denied(topic))
                    found[topic["name"]] = info
                elif error is errors.TopicAuthorizationFailedError:
                    raise Failure(f"no permission to DESCRIBE the topic {topic['name']}")
                elif error is not errors.UnknownTopicOrPartitionError:
                    raise error(topic["name"])
            return found

        return patiently(ask)

    def settings(self, names: Iterable[str]) -> dict[str, dict[str, str]]:
        """Return each topic's settings, leaving out a topic that denies DESCRIBE_CONFIGS."""
        resources = [(ConfigResourceType.TOPIC, name, None) for name in names]

        def ask() -> dict[str, dict[str, str]]:
            # kafka-python's `describe_configs` drops the error codes.
            found = {}
            for topic in self._send(DescribeConfigsRequest(resources=resources)).results:
                error = errors.for_code(topic.error_code)
                if error is errors.NoError:
                    found[topic.resource_name] = {each.name: each.value for each in topic.configs}
                elif error is not errors.TopicAuthorizationFailedError:
                    raise error(topic.resource_name)
            return found

        return patiently(ask) if resources else {}

    def create(self, topics: Mapping[str, NewTopic], only_try: bool = False) -> None:
        """With the cluster's default replication. A topic that exists by now is no error."""
        wanted = {
            name: {"num_partitions": topic.partitions, "configs": topic.settings}
            for name, topic in topics.items()
        }
        create = self._client.create_topics
        reply = patiently(lambda: create(wanted, validate_only=only_try, raise_errors=False))
        for topic in reply["topics"]:
            error = errors.for_code(topic["error_code"])
            if error is errors.TopicAuthorizationFailedError:
                raise Failure(f"no permission to CREATE the topic {topic['name']}")
            if error not in (errors.NoError, errors.TopicAlreadyExistsError):
                raise Failure(f"cannot create the topic {topic['name']}: {topic['error_message']}")
        if not only_try:
            patiently(lambda: self._client.wait_for_topics(list(topics)))

    def ends(self, places: Iterable[Place]) -> dict[Place, int]:
        """High watermarks. The last stable offset would hide commits behind an open transaction."""
        return self._offsets(places, OffsetSpec.LATEST)

    def beginnings(self, places: Iterable[Place]) -> dict[Place, int]:
        return self._offsets(places, OffsetSpec.EARLIEST)

    def places(self, names: Iterable[str]) -> list[Place]:
        found = self.topics(names)
        return [Place(name, n) for name, info in found.items() for n in range(info.partitions)]

    def extents(self, places: Iterable[Place]) -> dict[Place, Extent]:
        """Those of the partitions that exist."""
        wanted = list(places)
        topics = self.topics({place.topic for place in wanted})
        wanted = [
            p for p in wanted if p.topic in topics and p.partition < topics[p.topic].partitions
        ]
        first, last = self.beginnings(wanted), self.ends(wanted)
        return {at: Extent(*topics[at.topic][:2], first[at], last[at]) for at in wanted}

    def delete_before(self, offsets: Mapping[Place, int]) -> None:
        self._client.delete_records({TopicPartition(*at): n for at, n in offsets.items()})

    def members(self, group: str) -> int:
        return len(self._group(group)["members"])

    def may_join(self, group: str) -> bool:
        try:
            return "READ" not in _denied(self._group(group))
        except errors.GroupAuthorizationFailedError:
            return False

    def may_transact(self, transactional_id: str) -> bool:
        """Asks to end a transaction that does not exist. Kafka checks permission first."""
        request = EndTxnRequest(
            transactional_id=transactional_id, producer_id=0, producer_epoch=0, committed=False,
            max_version=3,
        )  # fmt: skip
        reply = patiently(lambda: self._send(request))
        return (
            errors.for_code(reply.error_code) is not errors.TransactionalIdAuthorizationFailedError
        )

    def close(self) -> None:
        self._client.close()

    def _send(self, request: Any) -> Any:
        manager = self._client._manager
        return manager.run(manager.send, request)

    def _group(self, name: str) -> Any:
        def ask() -> Any:
            group = self._client.describe_groups([name])[name]
            if group["error"] and "GroupIdNotFound" not in group["error"]:
                raise Setback(group["error"])
            return group

        return patiently(ask)

    def _offsets(self, places: Iterable[Place], spec: Any) -> dict[Place, int]:
        wanted = {TopicPartition(*place): spec for place in places}
        found = patiently(lambda: self._client.list_partition_offsets(wanted))
        return {Place(*partition): mark.offset for partition, mark in found.items()}


def _denied(described: Mapping[str, Any]) -> frozenset[str]:
    """Return the operations that a description of a topic or a group rules out.

    Whoever got the description may at least DESCRIBE, so an empty list is no report at all.
    """
    allowed = described.get("authorized_operations")
    return frozenset(ACLOperation.__members__.keys() - allowed if allowed else ())
