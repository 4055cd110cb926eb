"""kafka-python's faults. Each test shows one in the plain client, and its absence in the adapter.

When a new kafka-python fails the first half of a test, the adapter's way round can go.
"""

import threading
import time
from concurrent.futures import wait
from contextlib import closing

import pytest
from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, errors
from kafka import TopicPartition as ClientPartition
from kafka.future import Future

from priorflow.stream.columns.texts import Records
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.messages import Write
from priorflow.stream.kafka.adapter import client
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.client import RETRIABLE_ERRORS, RetriableError
from priorflow.stream.kafka.adapter.member import Member
from priorflow.stream.kafka.adapter.writer import Writer
from tests.stream.kafka.peer import PATIENCE, in_background, wait_for
from tests.stream.kafka.proxy import END_TXN, PRODUCE, SYNC_GROUP
from tests.stream.kafka.test_adapter import by_adapter, by_librdkafka


def plain_producer(service, via=None, **options):
    producer = KafkaProducer(
        bootstrap_servers=(via or service.peer).address,
        transactional_id=f"{service.name}-plain",
        **options,
    )
    service.callback(producer.close, timeout=0)
    producer.init_transactions()
    producer.begin_transaction()
    return producer


def plain_consumer(service, via=None, **options):
    consumer = KafkaConsumer(bootstrap_servers=(via or service.peer).address, **options)
    service.callback(consumer.close, autocommit=False, timeout_ms=1000)
    return consumer


def our_writer(service, via=None, timeout=PATIENCE, **options):
    writer = Writer(service.config(via).kafka, service.name, timeout, **options)
    return service.enter_context(closing(writer))


def our_member(service, via=None):
    member = Member(service.config(via).kafka, service.name, [service.input])
    return service.enter_context(closing(member))


def write(service, value, partition=0):
    return Write(service.input, partition, Records.of(b"key", value))


def test_a_call_that_is_never_answered_is_given_up(service, monkeypatch):
    with closing(Admin(service.config().kafka)) as admin:
        monkeypatch.setattr(client, "_LONGEST_CALL_MS", 200)
        monkeypatch.setattr(admin._client._manager, "send", lambda *_, **__: Future())
        with pytest.raises(errors.KafkaTimeoutError):
            admin._client.describe_topics([service.input])


def test_a_commit_fails_if_a_batch_expired(service):
    proxy = service.proxy()
    plain = plain_producer(service, proxy, request_timeout_ms=3000, delivery_timeout_ms=3001)
    proxy.trap(PRODUCE, "lost")
    plain.send(service.input, b"lost", partition=0)
    plain.commit_transaction()
    assert service.peer.values(service.input) == []

    ours = our_writer(service, proxy)
    ours._producer._accumulator.config["delivery_timeout_ms"] = 500
    proxy.trap(PRODUCE, "lost")
    with pytest.raises(errors.KafkaTimeoutError):
        ours.commit([write(service, b"lost")], {}, None)


def test_a_commit_fails_after_an_epoch_error(hasty):
    def timed_out(end):
        wait_for(lambda: hasty.peer.ends(hasty.input)[0] >= end)  # with the abort marker

    plain = plain_producer(hasty, transaction_timeout_ms=2000, linger_ms=500)
    plain.send(hasty.input, b"lost", partition=0).get(PATIENCE)
    timed_out(2)
    plain.send(hasty.input, b"lost", partition=0)
    plain.commit_transaction()
    assert hasty.peer.values(hasty.input) == []

    def writes():
        yield write(hasty, b"lost")
        ours.flush()
        timed_out(4)
        yield write(hasty, b"lost")

    ours = our_writer(hasty, timeout=2)
    with pytest.raises(errors.InvalidProducerEpochError):
        ours.commit(writes(), {}, None)


def test_a_changed_timeout_holds_for_the_next_transaction(hasty):
    def writes():
        yield write(hasty, b"late")
        ours.flush()
        wait_for(lambda: hasty.peer.ends(hasty.input)[0] >= 4, 60)  # with the abort marker

    ours = our_writer(hasty, timeout=600)
    ours.commit([write(hasty, b"in time")], {}, None)
    ours.set_timeout(1)
    with pytest.raises(RETRIABLE_ERRORS):
        ours.commit(writes(), {}, None)
    assert hasty.peer.values(hasty.input) == [b"in time"]


def test_a_commit_outlasts_a_broker_restart(hasty, hasty_cluster):
    plain = plain_producer(hasty, transaction_timeout_ms=600_000)
    plain.send(hasty.input, b"plain", partition=1).get(PATIENCE)
    ours, written, down = our_writer(hasty, wait=PATIENCE), threading.Event(), threading.Event()

    def writes():
        yield write(hasty, b"ours")
        ours.flush()
        written.set()
        down.wait(PATIENCE)

    commit = in_background(lambda: ours.commit(writes(), {}, None))
    assert written.wait(PATIENCE)
    hasty_cluster.stop_node(0)
    down.set()
    hung = in_background(plain.commit_transaction)
    hasty_cluster.start_node(0)
    commit.result(PATIENCE)
    assert not wait([hung], 3).done
    hasty.peer.transactional(f"{hasty.name}-plain")  # aborts what it left open
    assert hasty.peer.values(hasty.input) == [b"ours"]


def test_a_commit_that_gets_no_answer_is_given_up(service, monkeypatch):
    proxy = service.proxy()
    ours, trap = our_writer(service, proxy), proxy.trap(END_TXN)

    def writes():
        yield write(service, b"x")
        ours.flush()
        monkeypatch.setattr(ours, "_wait", 0.5)

    with pytest.raises(RetriableError, match="no answer"):
        ours.commit(writes(), {}, None)
    trap.wait()


def test_the_empty_control_batch_that_compaction_leaves_is_read(hasty):
    topic = hasty.topic("compacted")
    eager = {"segment.ms": "50", "delete.retention.ms": "0", "min.cleanable.dirty.ratio": "0"}
    hasty.peer.create(topic, 1, {"cleanup.policy": "compact", **eager})
    producer = hasty.peer.transactional(hasty.name)
    producer.produce(topic, b"aborted", b"key")
    producer.flush(PATIENCE)
    hasty.peer.transactional(hasty.name)
    plain = plain_consumer(hasty, isolation_level="read_committed", fetch_max_wait_ms=10)
    plain.assign([ClientPartition(topic, 0)])

    def plain_crashes():
        hasty.peer.put(topic, b"kept", b"%d" % time.time_ns())
        plain.seek(ClientPartition(topic, 0), 0)
        try:
            plain.poll(200)
        except RuntimeError as error:
            return "StopIteration" in str(error)

    wait_for(plain_crashes)
    found = by_adapter(hasty, topic)
    assert {value for *_, value in found} == {b"kept"}
    assert found == by_librdkafka(hasty, topic)


def test_an_evicted_member_cannot_commit(service):
    group, place = f"{service.name}-plain", TopicPartition(service.input, 0)
    consumer = plain_consumer(
        service, group_id=group, enable_auto_commit=False, heartbeat_interval_ms=100
    )
    consumer.subscribe([service.input])
    wait_for(lambda: consumer.poll(1000) or consumer.assignment())
    service.peer.evict(group)
    wait_for(lambda: consumer.group_metadata().generation_id == -1)
    plain, offsets = (
        plain_producer(service),
        {ClientPartition(*place): OffsetAndMetadata(7, "", -1)},
    )
    plain.send_offsets_to_transaction(offsets, consumer.group_metadata())
    plain.commit_transaction()
    assert service.peer.offsets(group, service.input) == {place: 7}

    member = our_member(service)
    member.join(lambda: None)
    service.peer.evict(service.name)
    wait_for(lambda: not member.stable)
    with pytest.raises(errors.CommitFailedError):
        our_writer(service).commit([], {place: 7}, member.identity)
    with pytest.raises(RetriableError, match="not in its group"):
        our_writer(service).commit([], {place: 7}, consumer.group_metadata())
    assert service.peer.offsets(service.name, service.input) == {}


def test_offsets_of_a_failed_transaction_stay_out_of_the_next(service):
    first, second = TopicPartition(service.input, 0), TopicPartition(service.input, 1)
    member = our_member(service)
    member.join(lambda: None)
    stale = member.identity._replace(generation_id=99)

    def marks(place, offset):
        return {ClientPartition(*place): OffsetAndMetadata(offset, "", -1)}

    plain = plain_producer(service)
    with pytest.raises(errors.CommitFailedError):
        plain.send_offsets_to_transaction(marks(first, 5), stale)
    plain.abort_transaction()
    plain.begin_transaction()
    plain.send_offsets_to_transaction(marks(second, 6), member.identity)
    plain.commit_transaction()
    assert service.peer.offsets(service.name, service.input) == {first: 5, second: 6}

    ours = our_writer(service)
    with pytest.raises(errors.CommitFailedError):
        ours.commit([], {first: 50}, stale)
    with pytest.raises(RETRIABLE_ERRORS):
        ours.commit([], {second: 60}, member.identity)
    our_writer(service).commit([], {second: 60}, member.identity)
    assert service.peer.offsets(service.name, service.input) == {first: 5, second: 60}


def test_a_join_that_takes_longer_than_a_poll_is_kept(service):
    proxy = service.proxy()
    trap = proxy.trap(SYNC_GROUP, answer=True)
    plain = plain_consumer(service, proxy, group_id=f"{service.name}-plain")
    plain.subscribe([service.input])
    wait_for(lambda: plain.poll(500) or trap.sprung.is_set())
    trap.release()
    wait_for(lambda: plain._coordinator._join_task.is_done)
    syncs = proxy.requests.count(SYNC_GROUP)
    plain.poll(3000)
    assert not plain.assignment() or proxy.requests.count(SYNC_GROUP) > syncs

    proxy = service.proxy()
    trap, waits = proxy.trap(SYNC_GROUP, answer=True), []

    def between_waits():
        waits.append(trap.sprung.is_set())
        if sum(waits) == 3:
            trap.release()
            time.sleep(0.3)

    member = our_member(service, proxy)
    assert member.join(between_waits) == [(service.input, 0), (service.input, 1)]
    assert proxy.requests.count(SYNC_GROUP) == 1


def test_a_payload_that_cannot_be_decoded_holds_nothing_up(service):
    for value in (b"x", b"2"):
        service.peer.put(service.input, value)
    plain = plain_consumer(service, value_deserializer=int)
    partition = ClientPartition(service.input, 0)
    plain.assign([partition])
    plain.seek(partition, 0)
    with pytest.raises(ValueError, match="invalid literal"):
        plain.poll(PATIENCE * 1000)
    hung = in_background(lambda: plain.poll(10))
    finished = wait([hung], 1).done
    plain.pause(partition)  # which ends its spinning
    assert not finished
    assert [value for *_, value in by_adapter(service, service.input)] == [b"x", b"2"]


def test_asking_about_a_missing_topic_does_not_make_it(service):
    plain = plain_consumer(service, allow_auto_create_topics=False)
    plain.assign([ClientPartition(service.topic("plain"), 0)])
    wait_for(lambda: plain.poll(100) or service.peer.describe(service.topic("plain")))

    member = Member(service.config().kafka, service.name, [service.input, service.topic("ours")])
    service.enter_context(closing(member)).join(lambda: None)
    assert not service.peer.describe(service.topic("ours"))


def test_a_delayed_end_cannot_commit_half_of_the_next_transaction(service):
    proxy = service.proxy()

    def commit_twice(commit):
        """The first request is held, so the client sends another."""
        trap = proxy.trap(END_TXN)
        done = in_background(commit)
        trap.wait()
        trap.hang_up()
        done.result(PATIENCE)
        return trap

    def deliver(trap):
        ends = proxy.requests.count(END_TXN)
        trap.release()
        wait_for(lambda: proxy.requests.count(END_TXN) > ends)

    plain = plain_producer(service, proxy)
    plain.send(service.input, b"plain whole", partition=0).get(PATIENCE)
    trap = commit_twice(plain.commit_transaction)
    plain.begin_transaction()
    plain.send(service.input, b"plain half", partition=0).get(PATIENCE)
    deliver(trap)
    service.peer.transactional(f"{service.name}-plain")
    assert service.peer.values(service.input) == [b"plain whole", b"plain half"]

    def half():
        yield write(service, b"half")
        ours.flush()
        deliver(trap)
        raise InterruptedError

    ours = our_writer(service, proxy)
    trap = commit_twice(lambda: ours.commit([write(service, b"whole")], {}, None))
    with pytest.raises(InterruptedError):
        ours.commit(half(), {}, None)
    our_writer(service)
    assert service.peer.values(service.input)[2:] == [b"whole"]
