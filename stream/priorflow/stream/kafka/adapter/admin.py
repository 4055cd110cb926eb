"""Administrative requests: topics and their settings, offsets, groups and permissions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, errors
from kafka import TopicPartition as ClientPartition
from kafka.admin import ACLOperation, ConfigResourceType, OffsetSpec
from kafka.protocol.admin import DescribeConfigsRequest
from kafka.protocol.producer import EndTxnRequest

from priorflow.stream.config.service import KafkaSettings
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.messages import OffsetRange
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.client import RetriableError, connect, with_retries

_SETTINGS_REFUSED = (
    errors.PolicyViolationError,
    errors.InvalidConfigurationError,
    errors.InvalidRequestError,
)


class TopicInfo(NamedTuple):
    id: str
    """The topic's id.

    It is empty where the cluster gives none, as with Metadata below version 10.
    """
    partitions: int
    denied: frozenset[str]
    """The operations that the cluster says this client may not do. Some clusters never say."""


class NewTopic(NamedTuple):
    partitions: int = -1
    """The number of partitions, or −1 for the cluster's default."""
    settings: Mapping[str, str] = {}
    """The settings without which the topic must not be made."""
    tuning: Mapping[str, Sequence[int]] = {}
    """Optional settings. Each gets the first value that the cluster takes, or else its default."""

    def offers(self) -> Iterator[dict[str, str]]:
        """Yield the sets of settings to ask for, the best first."""
        for values in product(*([*dict.fromkeys(each), None] for each in self.tuning.values())):
            chosen = zip(self.tuning, values, strict=True)
            yield {**self.settings, **{name: str(n) for name, n in chosen if n is not None}}


class Admin:
    def __init__(self, settings: KafkaSettings) -> None:
        self._client = connect(KafkaAdminClient, settings)

    def topics(self, names: Iterable[str]) -> dict[str, TopicInfo]:
        """Describe those of the named topics that exist."""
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

        return with_retries(ask)

    def settings(self, names: Iterable[str]) -> dict[str, dict[str, str]]:
        """Return each topic's settings, leaving out a topic that denies DESCRIBE_CONFIGS."""
        resources = [(ConfigResourceType.TOPIC, name, None) for name in names]

        def ask() -> dict[str, dict[str, str]]:
            # kafka-python's `describe_configs` drops the error codes.
            found = {}
            for topic in self._send(DescribeConfigsRequest(resources=resources)).results:
                error = errors.for_code(topic.error_code)
                if error is errors.NoError:
                    found[topic.resource_name] = {
                        each.name: each.value for each in topic.configs if each.value is not None
                    }
                elif error is not errors.TopicAuthorizationFailedError:
                    raise error(topic.resource_name)
            return found

        return with_retries(ask) if resources else {}

    def create(
        self, topics: Mapping[str, NewTopic], only_try: bool = False
    ) -> dict[str, dict[str, str]]:
        """Make topics with the cluster's default replication, and return their settings.

        A topic that exists by now is no error, and is left out of the result.
        """
        made = {
            name: settings
            for name, topic in topics.items()
            if (settings := self._create(name, topic, only_try)) is not None
        }
        if not only_try:
            with_retries(lambda: self._client.wait_for_topics(list(topics)))
        return made

    def ends(self, places: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        """Return each partition's high watermark.

        The last stable offset would hide commits behind an open transaction.
        """
        return self._offsets(places, OffsetSpec.LATEST)

    def beginnings(self, places: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        return self._offsets(places, OffsetSpec.EARLIEST)

    def places(self, names: Iterable[str]) -> list[TopicPartition]:
        found = self.topics(names)
        return [
            TopicPartition(name, n) for name, info in found.items() for n in range(info.partitions)
        ]

    def extents(self, places: Iterable[TopicPartition]) -> dict[TopicPartition, OffsetRange]:
        """Return the offset range of each of these partitions that exists."""
        wanted = list(places)
        topics = self.topics({place.topic for place in wanted})
        wanted = [
            p for p in wanted if p.topic in topics and p.partition < topics[p.topic].partitions
        ]
        first, last = self.beginnings(wanted), self.ends(wanted)
        return {at: OffsetRange(*topics[at.topic][:2], first[at], last[at]) for at in wanted}

    def delete_before(self, offsets: Mapping[TopicPartition, int]) -> None:
        self._client.delete_records({ClientPartition(*at): n for at, n in offsets.items()})

    def members(self, group: str) -> int:
        return len(self._group(group)["members"])

    def committed(self, group: str, places: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        """Return the group's offsets in those of these partitions that have one."""
        wanted = {group: [ClientPartition(*place) for place in places]}
        found = with_retries(lambda: self._client.list_group_offsets(wanted))[group]
        return {TopicPartition(*at): mark.offset for at, mark in found.items() if mark.offset >= 0}

    def may_join(self, group: str) -> bool:
        try:
            return "READ" not in _denied(self._group(group))
        except errors.GroupAuthorizationFailedError:
            return False

    def may_transact(self, transactional_id: str) -> bool:
        """Tell whether this client may use a transactional id.

        It asks to end a transaction that does not exist, since Kafka checks permission first.
        """
        request = EndTxnRequest(
            transactional_id=transactional_id, producer_id=0, producer_epoch=0, committed=False,
            max_version=3,
        )  # fmt: skip
        reply = with_retries(lambda: self._send(request))
        return (
            errors.for_code(reply.error_code) is not errors.TransactionalIdAuthorizationFailedError
        )

    def close(self) -> None:
        self._client.close()

    def _create(self, name: str, topic: NewTopic, only_try: bool) -> dict[str, str] | None:
        """Create a topic and return its settings, or None if it exists already.

        It offers less and less tuning, since only a refusal tells what a cluster's policy is.
        """
        create = partial(self._client.create_topics, validate_only=only_try, raise_errors=False)
        for settings in topic.offers():
            wanted = {name: {"num_partitions": topic.partitions, "configs": settings}}
            [reply] = with_retries(partial(create, wanted))["topics"]
            error = errors.for_code(reply["error_code"])
            if error is errors.NoError:
                told = reply.get("configs") or {}
                return settings | {n: e["value"] for n, e in told.items() if e["value"] is not None}
            if error is errors.TopicAlreadyExistsError:
                return None
            if error is errors.TopicAuthorizationFailedError:
                raise Failure(f"no permission to CREATE the topic {name}")
            if error not in _SETTINGS_REFUSED:
                break
        cause = reply["error_message"] or error.__name__
        raise Failure(f"cannot create the topic {name}: {cause}")

    def _send(self, request: Any) -> Any:
        manager = self._client._manager
        return manager.run(manager.send, request)

    def _group(self, name: str) -> Any:
        def ask() -> Any:
            group = self._client.describe_groups([name])[name]
            if group["error"] and "GroupIdNotFound" not in group["error"]:
                raise RetriableError(group["error"])
            return group

        return with_retries(ask)

    def _offsets(self, places: Iterable[TopicPartition], spec: Any) -> dict[TopicPartition, int]:
        wanted = {ClientPartition(*place): spec for place in places}
        found = with_retries(lambda: self._client.list_partition_offsets(wanted))
        return {TopicPartition(*partition): mark.offset for partition, mark in found.items()}


def _denied(described: Mapping[str, Any]) -> frozenset[str]:
    """Return the operations that a description of a topic or a group rules out.

    Whoever got the description may at least DESCRIBE, so an empty list is no report at all.
    """
    allowed = described.get("authorized_operations")
    return frozenset(ACLOperation.__members__.keys() - allowed if allowed else ())
