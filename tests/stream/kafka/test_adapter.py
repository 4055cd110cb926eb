"""The batch-level reader and writer, beside kafka-python's public API and librdkafka."""

import random
from contextlib import closing

import pytest
from kafka import KafkaConsumer, KafkaProducer
from kafka import TopicPartition as ClientPartition

from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.messages import Write
from priorflow.stream.kafka.adapter.client import RetriableError
from priorflow.stream.kafka.adapter.reader import Reader
from priorflow.stream.kafka.adapter.writer import Writer
from tests.stream.kafka.peer import PATIENCE, wait_for
from tests.stream.kafka.proxy import FETCH

CODECS = [None, "gzip", "snappy", "lz4", "zstd"]


def messages():
    """Sizes on both sides of each step in a varint's width, with nulls and empty texts."""
    draw = random.Random(3)
    sizes = [None, 0, 1, 56, 57, 63, 64, 65, 8184, 8191, 8192]
    return [
        tuple(None if size is None else bytes([draw.randrange(256)]) * size for size in pair)
        for pair in [(key, value) for key in sizes for value in sizes] + [(3, 5)] * 200
    ]


def listed(texts):
    return [None if null else texts[row] for row, null in enumerate(texts.null)]


def by_adapter(service, topic, start=0, via=None):
    place, found = TopicPartition(topic, 0), []
    with closing(Reader(service.config(via).kafka)) as reader:
        reader.read_from({place: start})
        for fetch in reader.until({place: service.peer.ends(topic)[0]}):
            numbers = fetch.offsets.tolist(), fetch.timestamps.tolist()
            found += zip(*numbers, *map(listed, fetch.records), strict=True)
    return found


def by_librdkafka(service, topic):
    return [(m.offset(), m.timestamp()[1], m.key(), m.value()) for m in service.peer.read(topic)]


def by_kafka_python(service, topic):
    partition, end, found = ClientPartition(topic, 0), service.peer.ends(topic)[0], []
    options = {"bootstrap_servers": service.peer.address, "isolation_level": "read_committed"}
    with closing(KafkaConsumer(**options, fetch_max_wait_ms=10)) as consumer:
        consumer.assign([partition])
        consumer.seek(partition, 0)

        def read_all():
            found.extend(consumer.poll(100, max_records=10**6).get(partition, ()))
            return consumer.position(partition) >= end

        wait_for(read_all)
    return [(m.offset, m.timestamp, m.key, m.value) for m in found]


def produce_with_both(service, topic, codec, linger):
    sent, headers = messages(), [("trace", b"x" * 70), ("empty", b"")]
    times = [1_700_000_000_000 + (-1) ** row * row * 1000 for row in range(len(sent))]
    settings = {"compression.type": codec or "none", "linger.ms": linger}
    one = service.peer.producer(settings | {"batch.num.messages": 1000 if linger else 1})
    options = {"compression_type": codec, "linger_ms": linger, "batch_size": 1 << 18}
    with closing(KafkaProducer(bootstrap_servers=service.peer.address, **options)) as other:
        for row, (key, value) in enumerate(sent):
            one.produce(topic, value, key, 0, timestamp=times[row], headers=headers[: row % 3])
            if (key, value) != (None, None):
                other.send(topic, value, key, headers[: row % 3], 0, times[row])
        assert one.flush(PATIENCE) == 0
        other.flush(PATIENCE)
    return 2 * len(sent) - 1


@pytest.mark.parametrize(("codec", "linger"), [*((codec, 50) for codec in CODECS), (None, 0)])
def test_the_reader_sees_what_both_clients_see(service, codec, linger):
    count = produce_with_both(service, service.input, codec, linger)
    expected = by_librdkafka(service, service.input)
    assert len(expected) == count
    assert by_adapter(service, service.input) == expected
    assert by_kafka_python(service, service.input) == expected
    assert by_adapter(service, service.input, start=count - 7) == expected[-7:]


@pytest.mark.parametrize("codec", [None, "lz4"])
def test_log_append_time_replaces_the_producers(service, codec):
    topic = service.topic("stamped")
    service.peer.create(topic, 1, {"message.timestamp.type": "LogAppendTime"})
    produce_with_both(service, topic, codec, 50)
    found = by_adapter(service, topic)
    assert found == by_librdkafka(service, topic)
    assert min(time for _, time, *_ in found) > 1_750_000_000_000


def test_interleaved_transactions_read_as_in_librdkafka(service):
    draw = random.Random(4)
    producers = [service.peer.transactional(f"{service.name}-{n}") for n in range(3)]
    for step in range(40):
        producer = draw.choice(producers)
        producer.produce(service.input, b"%d" % step, partition=0)
        producer.flush(PATIENCE)
        if draw.random() < 0.4:
            draw.choice([producer.commit_transaction, producer.abort_transaction])(PATIENCE)
            producer.begin_transaction()
    for producer in producers:
        producer.abort_transaction(PATIENCE)
    expected = by_librdkafka(service, service.input)
    assert 0 < len(expected) < 40
    for start in (0, 13, 29):
        assert by_adapter(service, service.input, start) == [m for m in expected if m[0] >= start]


def test_a_flipped_bit_on_the_wire_fails_the_checksum(service):
    for value in (b"first", b"the damaged one", b"last"):
        service.peer.put(service.input, value)
    proxy = service.proxy()
    proxy.edit = lambda _, answer: answer.replace(b"damaged", b"damagee")
    with pytest.raises(RetriableError, match="checksum"):
        by_adapter(service, service.input, via=proxy)


def test_a_worker_fetches_a_corrupted_batch_again(service):
    service.feed()
    proxy, damaged = service.proxy(), []

    def damage_once(kind, answer):
        if kind != FETCH or damaged or b'"k1"' not in answer:
            return answer
        damaged.append(answer)
        return answer.replace(b'"k1"', b'"k2"')

    proxy.edit = damage_once
    service.drain(via=proxy)
    assert damaged
    service.assert_exact()


def column(texts):
    made = Texts.of([text or b"" for text in texts])
    nulls = [text is None for text in texts]
    return Texts(made.data, made.starts, (made.ends - nulls).astype(made.ends.dtype))


@pytest.mark.parametrize("transactional", [False, True])
def test_both_clients_read_what_the_writer_wrote(service, transactional):
    sent = messages() * 3 + [(b"large", b"x" * 1_020_000)] + [(None, b"")] * 9000
    write = Write(service.input, 0, Records(*map(column, zip(*sent, strict=True))))
    with closing(Writer(service.config().kafka, service.name if transactional else None)) as writer:
        if transactional:
            writer.commit([write], {}, None)
        else:
            writer.send(write)
            writer.flush()
    found = by_librdkafka(service, service.input)
    assert [(key, value) for *_, key, value in found] == sent
    assert by_kafka_python(service, service.input) == found


def test_keys_are_placed_as_javas_partitioner_places_them(service):
    topic, draw = service.topic("keyed"), random.Random(5)
    service.peer.create(topic, 7)
    keys = [draw.randbytes(size % 40 + 1) for size in range(1000)]
    java = service.peer.producer({"partitioner": "murmur2"})
    for key in keys:
        java.produce(topic, b"", key)
    assert java.flush(PATIENCE) == 0
    with closing(Writer(service.config().kafka)) as writer:
        writer.send(Write(topic, None, Records(Texts.of(keys), Texts.of(keys))))
        writer.flush()
    found = service.peer.read(topic)
    ours = sorted((m.key(), m.partition()) for m in found if m.value())
    assert ours == sorted((m.key(), m.partition()) for m in found if not m.value())
    assert len(ours) == len(keys)
