"""Puts a workload's events on a topic, and remembers what it sent."""

import contextlib
import socket
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
from confluent_kafka import Producer

from benchmarks import wire
from benchmarks.cluster import Cluster, Offsets
from benchmarks.events import CHUNK, Events, labels, make_chunk, payloads
from benchmarks.workloads import PARTITIONS, Workload
from priorflow.stream.errors import Failure


@dataclass(frozen=True)
class Chunk:
    events: Events
    requests: list[bytes]
    payload_bytes: int


class Input:
    """A workload's chunks, each encoded on first use and then shared by all runs and systems."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self._chunks: dict[int, Chunk] = {}

    def __getitem__(self, index: int) -> Chunk:
        if index not in self._chunks:
            self._chunks[index] = self._encode(make_chunk(self.workload, index))
        return self._chunks[index]

    def _encode(self, events: Events) -> Chunk:
        workload = self.workload
        values, keys = payloads(workload, events), None
        if workload.keyed_by:
            spread = events.columns[workload.keyed_by]
            keys = labels(workload, workload.keyed_by, spread)
        else:
            # Without keys a producer fills a batch for one partition, then turns to the next.
            spread = np.arange(CHUNK) // workload.batch_sizes[0]
        batches = []
        for partition in range(PARTITIONS):
            rows = np.flatnonzero(spread % PARTITIONS == partition)
            ends = np.cumsum(np.resize(workload.batch_sizes, len(rows)))
            sizes = np.diff([0, *ends[ends < len(rows)], len(rows)])
            own_keys = None if keys is None else keys.take(rows)
            batches.append(wire.encode_batches(own_keys, values.take(rows), sizes, workload.zstd))
        size = pc.sum(pc.binary_length(values)).as_py()
        return Chunk(events, wire.encode_requests(batches), size)


class Feed(contextlib.AbstractContextManager["Feed"]):
    def __init__(self, cluster: Cluster, topic: str, source: Input) -> None:
        self._cluster = cluster
        self._topic = topic
        self._source = source
        self._sent: Counter[int] = Counter()
        self._gate_offsets = 0
        self._connection = socket.create_connection(cluster.endpoint)
        self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._gate = Producer(
            {
                "bootstrap.servers": cluster.address,
                "transactional.id": f"{topic}-gate",
                "transaction.timeout.ms": 600_000,
                "log_level": 2,
            }
        )
        self._gate.init_transactions()

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def sent(self) -> list[tuple[Events, int]]:
        """The events taken so far, with the number of times that each was."""
        return [(self._source[index].events, times) for index, times in self._sent.items()]

    def take(self, count: int) -> list[Chunk]:
        """The next chunks. They count as sent."""
        first, cycle = self._sent.total(), self._source.workload.max_events // CHUNK
        indices = [index % cycle for index in range(first, first + count)]
        self._sent.update(indices)
        return [self._source[index] for index in indices]

    def send(self, requests: list[bytes]) -> None:
        wire.send(self._connection, self._topic, requests)

    @contextlib.contextmanager
    def withheld(self, chunks: list[Chunk]) -> Iterator[Offsets]:
        """Load a backlog that readers get all at once, when the block ends. Gives the topic's ends.

        A `read_committed` reader stops at the first open transaction. So one is opened on each
        partition, the events are put behind it, and it is aborted.
        """
        self._gate.begin_transaction()
        for partition in range(PARTITIONS):
            self._gate.produce(self._topic, b"gate", partition=partition)
        self._gate.flush()
        for chunk in chunks:
            self.send(chunk.requests)
        self._gate_offsets += PARTITIONS
        yield self.settled_ends()
        self._gate.abort_transaction()
        self._gate_offsets += PARTITIONS  # the markers

    def settled_ends(self) -> Offsets:
        """The ends of the topic, once the broker has stored all that was sent."""
        goal = self._sent.total() * CHUNK + self._gate_offsets
        deadline = time.monotonic() + 60
        while sum((ends := self._cluster.ends([self._topic])).values()) != goal:
            if time.monotonic() > deadline:
                raise Failure(f"{self._topic} does not hold the events that were sent")
            time.sleep(0.02)
        return ends
