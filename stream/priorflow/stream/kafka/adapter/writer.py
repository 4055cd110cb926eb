"""Writing whole batches, inside transactions."""

import time
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from typing import Any

from kafka import KafkaProducer, OffsetAndMetadata
from kafka import TopicPartition as ClientPartition
from kafka.producer.producer_batch import ProducerBatch
from kafka.protocol.producer import EndTxnRequest

from priorflow.stream.columns.murmur import groups, partition_of
from priorflow.stream.columns.texts import Records, chain
from priorflow.stream.config.service import KafkaSettings
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.messages import Write
from priorflow.stream.kafka.adapter.batch import BATCH_BYTES, batches
from priorflow.stream.kafka.adapter.client import (
    REQUEST_SECONDS,
    NetClient,
    RetriableError,
    connect,
)

TRANSACTION_SECONDS = 8
"""A dead worker's open transaction holds readers up this long, and up to 10 s more."""

WAIT_SECONDS = 2 * REQUEST_SECONDS
_WAKE_BYTES = 2 << 20
_GATHERED_BYTES = 256 << 10  # A backlog's commits are larger, and would only be slowed down.
_BUFFER_BYTES = 48 << 20


class _CountingClient(NetClient):
    endings = 0
    """The EndTxn requests sent."""
    throttled = 0.0
    """The longest pause that a broker has asked for, in seconds."""

    def send(self, node_id: Any, request: Any, **options: Any) -> Any:
        self.endings += isinstance(request, EndTxnRequest)
        return super().send(node_id, request, **options).add_callback(self._note_throttle)

    def _note_throttle(self, response: Any) -> None:
        self.throttled = max(self.throttled, getattr(response, "throttle_time_ms", 0) / 1000)


class Writer:
    """Writes columns of records to Kafka, in transactions if it has a transactional id.

    It wraps a `KafkaProducer` but bypasses its `send`: a kernel builds whole record batches, which
    go straight into the producer's queue. kafka-python's sender thread still numbers, sends and
    retries them. `commit` queues a transaction's writes, waits until Kafka has confirmed every
    batch, adds the offsets, and only then ends the transaction. Without transactions, call `send`
    and then `flush`.

    Close it after any error, since the producer would carry old offsets into a new transaction.
    """

    def __init__(
        self, settings: KafkaSettings, transactional_id: str | None = None,
        timeout: float = TRANSACTION_SECONDS, wait: float = WAIT_SECONDS,
    ) -> None:  # fmt: skip
        """Connect, and abort any transaction that the id's last holder left open."""
        self._options, self._wait = (settings, transactional_id, timeout), wait
        self._unconfirmed: deque[Any] = deque()
        self._buffered = self._unannounced = 0
        self.compressed: str | None = None
        """The topic whose small writes go as one compressed batch for each partition."""
        self.written = 0
        """The bytes of the current or last transaction."""
        list(batches(Records.of(b"", b""), 0))  # Compile now, and not with a transaction open.
        self._open()

    @property
    def confirmed(self) -> int:
        """The bytes of the current or last transaction that Kafka has taken."""
        return self.written - self._buffered

    @property
    def throttled(self) -> float:
        """The longest pause that Kafka asked for in the current or last transaction, in seconds."""
        return float(self._sender._client.throttled)

    def set_timeout(self, timeout: float) -> None:
        """Give the next transactions another timeout, which takes a new producer."""
        if timeout != self._options[2]:
            self._options = *self._options[:2], timeout
            self.close()
            self._open()

    def _open(self) -> None:
        settings, transactional_id, timeout = self._options
        self._producer = connect(
            KafkaProducer,
            settings,
            kafka_client=_CountingClient,
            transactional_id=transactional_id,
            transaction_timeout_ms=int(timeout * 1000),
            enable_idempotence=True,
            delivery_timeout_ms=int(max(timeout, 2 * WAIT_SECONDS) * 1000),
            max_block_ms=int(self._wait * 1000),
            max_request_size=8 << 20,
            allow_auto_create_topics=False,
            metrics_enabled=False,
        )
        self._sender, self._manager = self._producer._sender, self._producer._transaction_manager
        # Splitting a refused batch would leave our future behind. Let the refusal through.
        self._sender._can_split = lambda *_: False
        if transactional_id:
            try:
                self._producer.init_transactions()
            except BaseException:
                self.close()
                raise

    def commit(
        self,
        writes: Iterable[Write],
        offsets: Mapping[TopicPartition, int],
        member: Any,
        token: str = "",
    ) -> None:
        """Write records and offsets in one transaction.

        If this raises, it may or may not have been committed.
        """
        if offsets and member.generation_id < 0:
            # Kafka would accept offsets from a member with no generation, and not fence it.
            raise RetriableError("this worker is not in its group")
        self._producer.begin_transaction()
        self.written = self._sender._client.throttled = 0
        small: dict[TopicPartition, list[Records]] = defaultdict(list)
        for write in writes:
            if write.topic == self.compressed and write.partition is not None:
                self._gather(TopicPartition(write.topic, write.partition), write.records, small)
            else:
                self.send(write)
        for place, parts in small.items():
            records = Records(*(chain(column) for column in zip(*parts, strict=True)))
            self.send(Write(*place, records), compress=True)
        # kafka-python would go on to commit after a batch has failed, and report success.
        self.flush()
        if offsets:
            marks = {
                ClientPartition(*at): OffsetAndMetadata(n, token, -1) for at, n in offsets.items()
            }
            self._await(self._manager.send_offsets_to_transaction(marks, member))
        client, expected = self._sender._client, bool(offsets or self.written)
        client.endings = 0
        self._await(self._manager.begin_commit())
        if expected and client.endings == 0:
            raise RetriableError("the producer dropped a transaction")
        if client.endings > 1:
            # The first request may still arrive, and would end the next transaction half way.
            # A new producer has a new epoch, which fences it.
            self.close()
            self._open()

    def send(self, write: Write, room: int = BATCH_BYTES, compress: bool = False) -> None:
        """Queue a write, in batches of at most `room` bytes of records. `flush` confirms it."""
        partitions = len(self._producer.partitions_for(write.topic))
        if write.partition is not None:
            self._enqueue(
                ClientPartition(write.topic, write.partition), write.records, room, compress
            )
            return
        for partition, rows in groups(partition_of(write.records.keys, partitions)):
            self._enqueue(
                ClientPartition(write.topic, partition), write.records.take(rows), room, compress
            )

    def flush(self, leave: int = 0) -> None:
        """Wait until Kafka has all but `leave` bytes, and raise if it refused any."""
        self._sender.wakeup()
        self._unannounced = 0
        while self._buffered > leave:
            future, size = self._unconfirmed.popleft()
            if not future.wait(self._wait):
                raise RetriableError(
                    f"no answer to a write to {TopicPartition(*future.topic_partition)}"
                )
            if error_of := future.value[2]:
                raise error_of(0)
            self._buffered -= size

    def close(self) -> None:
        """Stop the producer, without waiting for the writes that are queued."""
        self._producer._closed = True
        self._producer._unregister_cleanup()
        self._sender.force_close()
        self._sender.join(1)

    def _gather(
        self, place: TopicPartition, records: Records, small: dict[TopicPartition, list[Records]]
    ) -> None:
        """Keep a partition's records for one compressed batch, for as long as they are few."""
        small[place].append(records)
        if sum(len(column.data) for part in small[place] for column in part) > _GATHERED_BYTES:
            for part in small.pop(place):
                self.send(Write(*place, part))

    def _enqueue(
        self, partition: ClientPartition, records: Records, room: int, compress: bool
    ) -> None:
        accumulator = self._producer._accumulator
        for builder in batches(records, time.time_ns() // 1_000_000, room, compress):
            size, batch = builder.size_in_bytes(), ProducerBatch(partition, builder)
            if self._manager.is_transactional():
                self._manager.maybe_add_partition_to_transaction(partition)
            with accumulator._tp_lock(partition):
                accumulator._incomplete.add(batch)
                accumulator._batches[partition].append(batch)
            self._unconfirmed.append((batch.produce_future, size))
            self._buffered += size
            self.written += size
            # A sender that wakes for each batch adds its partitions one request at a time.
            self._unannounced += size
            if self._unannounced > _WAKE_BYTES:
                self.flush(leave=_BUFFER_BYTES)

    def _await(self, result: Any) -> None:
        self._sender.wakeup()
        if not result.wait(self._wait * 1000):
            raise RetriableError("no answer from the transaction coordinator")
