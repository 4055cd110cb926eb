"""Membership of the consumer group."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from kafka import KafkaConsumer, errors
from kafka import TopicPartition as ClientPartition

from priorflow.stream.config.service import KafkaSettings
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.kafka.adapter.assignor import Assignor
from priorflow.stream.kafka.adapter.client import RetriableError, connect

SESSION_SECONDS = 8
_REBALANCE_SECONDS = 60


class Mark(NamedTuple):
    """A committed offset, with the token of the commit that wrote it."""

    offset: int
    token: str


class Member:
    """A worker's membership of the consumer group, which decides the partitions that it owns.

    It wraps a `KafkaConsumer` that sends heartbeats and is never polled, so it fetches nothing and
    never rejoins by itself. The worker watches `stable`, commits what it has when that turns false,
    and only then calls `join`. Each transaction carries the `identity` of the last join with its
    offsets, so Kafka refuses the commit of a worker that the group has moved on from.
    """

    def __init__(self, settings: KafkaSettings, group: str, topics: Iterable[str]) -> None:
        self._assignor = Assignor()
        self._consumer = connect(
            KafkaConsumer,
            settings,
            group_id=group,
            partition_assignment_strategy=[self._assignor],
            isolation_level="read_committed",  # so that `committed` waits for open transactions
            enable_auto_commit=False,
            allow_auto_create_topics=False,
            metrics_enabled=False,
            session_timeout_ms=SESSION_SECONDS * 1000,
            heartbeat_interval_ms=500,
            max_poll_interval_ms=_REBALANCE_SECONDS * 1000,
            metadata_max_age_ms=5000,  # so that new partitions are found
        )
        self._consumer.subscribe(list(topics))
        self._coordinator = self._consumer._coordinator
        self.identity: Any = None
        """The member id and generation as of the last join.

        Kafka fences a stale identity, but not the blank one that kafka-python has after an
        eviction.
        """

    @property
    def stable(self) -> bool:
        """Whether the group needs no rebalance. Reading it also shows that the worker is alive."""
        self._coordinator.poll_heartbeat()
        return not self._coordinator.need_rejoin()

    @property
    def alone(self) -> bool:
        return self._assignor.members == 1

    def join(self, check: Callable[[], None]) -> list[TopicPartition]:
        """Take part in a rebalance, and return the assigned partitions. `check` runs meanwhile."""
        # One task from start to end: `poll` forgets a join that completes between two calls.
        done, future = threading.Event(), self._consumer._manager.call_soon(self._join)
        future.add_both(lambda _: done.set())
        deadline = time.monotonic() + _REBALANCE_SECONDS + SESSION_SECONDS
        while not done.wait(0.1):
            check()
            if time.monotonic() > deadline:
                raise RetriableError("no answer from the group coordinator")
        if future.failed():
            raise future.exception
        return self._assignor.owned

    async def _join(self) -> None:
        await self._consumer._cluster.request_update()
        await self._coordinator.ensure_active_group_async()
        self.identity = self._consumer.group_metadata()

    def committed(
        self, places: Iterable[TopicPartition], check: Callable[[], None]
    ) -> dict[TopicPartition, Mark]:
        """Return the group's offsets, once no open transaction holds any of them."""
        partitions = [ClientPartition(*place) for place in places]
        deadline = time.monotonic() + _REBALANCE_SECONDS
        self._coordinator._offset_fetch_futures.clear()  # or an earlier call's answer might do
        while time.monotonic() < deadline:
            with contextlib.suppress(errors.KafkaTimeoutError):
                found = self._coordinator.fetch_committed_offsets(partitions, timeout_ms=250)
                return {
                    TopicPartition(*at): Mark(mark.offset, mark.metadata)
                    for at, mark in found.items()
                }
            check()
        raise RetriableError("the group's offsets are offline, or held by an open transaction")

    def close(self) -> None:
        """Leave the group, so that the others take over at once."""
        self._consumer.close(autocommit=False, timeout_ms=2000)
