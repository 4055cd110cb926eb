"""Compressed batches that hold far more than they take on the broker."""

import json
import tracemalloc

import pytest
from kafka.record import MemoryRecordsBuilder

from priorflow.stream import limits
from priorflow.stream.kafka.adapter.unbatch import Batches


def batch(codec, records):
    builder = MemoryRecordsBuilder(magic=2, compression_type=codec, batch_size=1 << 30)
    for key, value in records:
        builder.append(1000, key, value, [])
    builder.close()
    return Batches(bytes(builder.buffer()), [])


@pytest.mark.parametrize("codec", [1, 2, 3, 4], ids=["gzip", "snappy", "lz4", "zstd"])
def test_an_overlong_record_is_cut_and_its_neighbours_are_whole(codec):
    long = b"opening" + bytes(20 << 20)
    records = [(None, b"a"), (b"key", long), (None, b"b"), (long, b"small"), (b"key", b"c")]
    found = {}
    for _, (offsets, _, messages) in batch(codec, records).pieces(0):
        found |= zip(offsets.tolist(), messages.values, strict=True)
    assert [value[:7].strip() for value in found.values()] == [b"a", b"opening", b"b", b"", b"c"]
    assert [n for n, value in found.items() if len(value) > limits.PAYLOAD_BYTES] == [1, 3]


@pytest.mark.parametrize(("count", "size"), [(1, 400 << 20), (400, 1 << 20)])
def test_memory_does_not_grow_with_the_expansion(count, size):
    batches = batch(4, [(None, bytes(size))] * count)
    next(batch(4, [(None, bytes(20 << 20))]).pieces(0))  # Compiling takes memory too.
    tracemalloc.start()
    try:
        offsets = [n for _, messages in batches.pieces(0) for n in messages[0].tolist()]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert offsets == list(range(count))
    assert peak < 200 << 20


def test_a_worker_counts_all_round_an_overlong_event_in_one_batch(service):
    room = {"message.max.bytes": 200 << 20, "batch.size": 200 << 20, "linger.ms": 60_000}
    producer = service.peer.producer(room | {"compression.type": "zstd"})
    for n in range(601):
        padding = " " * (30 << 20 if n == 300 else 100_000)
        producer.produce(service.input, json.dumps({"k": "a", "v": n < 7}) + padding, partition=0)
    assert producer.flush(120) == 0
    service.peer.put(service.input, b'{"k": "a", "v": false}')
    service.drain()
    assert service.counts() == {"a": (601, 8, 595)}
    (rejected,) = map(json.loads, service.peer.values(service.topic("rejected")))
    assert (rejected["offset"], rejected["reason"]) == (300, "the payload is over 16 MiB")
