"""Which worker gets which partitions."""

from collections.abc import Mapping
from typing import Any

import msgspec
from kafka.coordinator.assignors.abstract import AbstractPartitionAssignor
from kafka.protocol.consumer.metadata import (
    ConsumerProtocolAssignment,
    ConsumerProtocolSubscription,
)

from priorflow.stream.engine.checkpoints import TopicPartition


def share(partitions: int, owned: Mapping[str, list[int]], first: int = 0) -> dict[str, list[int]]:
    """Divide one topic's partitions evenly among members, moving as few as possible.

    >>> share(4, {"a": [0, 1, 2, 3], "b": []})
    {'a': [0, 1], 'b': [2, 3]}
    """
    turn = sorted(owned)
    turn = turn[first % len(turn) :] + turn[: first % len(turn)]
    members = sorted(turn, key=lambda member: -len(owned[member]))
    each, extra = divmod(partitions, len(members))
    quotas = {member: each + (rank < extra) for rank, member in enumerate(members)}
    free, shares = set(range(partitions)), {}
    for member in members:
        shares[member] = sorted(free & set(owned[member]))[: quotas[member]]
        free -= set(shares[member])
    for member in members:
        taken = sorted(free)[: quotas[member] - len(shares[member])]
        shares[member] = sorted(shares[member] + taken)
        free -= set(taken)
    return shares


class Assignor(AbstractPartitionAssignor):  # type: ignore[misc]
    """Assigns partitions stickily, and evenly within each topic.

    An even total would not do, since an input partition costs far more than a shard.
    """

    name = "priorflow"

    def __init__(self) -> None:
        self.owned: list[TopicPartition] = []
        self.members = 0

    def metadata(self, topics: Any) -> Any:
        return ConsumerProtocolSubscription(0, sorted(topics), msgspec.json.encode(self.owned))

    def on_assignment(self, assignment: Any, generation: int) -> None:
        self.owned = sorted(TopicPartition(*partition) for partition in assignment.partitions())
        self.members = int(assignment.user_data)

    def assign(self, cluster: Any, members: Any) -> dict[str, Any]:
        wishes: dict[str, dict[str, list[int]]] = {}
        for member in members:
            owned = msgspec.json.decode(member.metadata.user_data, type=list[TopicPartition])
            for topic in member.metadata.topics:
                had = [place.partition for place in owned if place.topic == topic]
                wishes.setdefault(topic, {})[member.member_id] = had
        given: dict[str, list[Any]] = {member.member_id: [] for member in members}
        for turn, (topic, wished) in enumerate(sorted(wishes.items())):
            count = len(cluster.partitions_for_topic(topic) or ())
            for member, partitions in share(count, wished, turn).items():
                given[member].append((topic, partitions))
        return {
            member: ConsumerProtocolAssignment(0, topics, b"%d" % len(members))
            for member, topics in given.items()
        }
