"""The main job, fed and read by another client."""

import json
import logging
import re

import numpy as np
import pytest
from scipy import stats

from priorflow.stream import limits
from tests.stream.kafka.peer import PATIENCE


@pytest.mark.main_job
def test_a_million_unkeyed_events_give_numpys_posteriors_across_a_restart(service):
    random = np.random.default_rng(2)
    keys = random.integers(1000, size=1_000_000)
    values = random.random(len(keys)) < random.random(1000)[keys]
    producer = service.peer.producer({"queue.buffering.max.messages": len(keys)})

    def produce(rows):
        for key, value in zip(keys[rows].tolist(), values[rows].tolist(), strict=True):
            producer.produce(service.input, b'{"k":%d,"v":%d}' % (key, value))
        assert producer.flush(PATIENCE) == 0

    produce(slice(0, 600_000))
    worker = service.start()
    service.until(service.posteriors)
    produce(slice(600_000, 900_000))
    worker.stop()
    produce(slice(900_000, None))
    service.drain()

    n, hits = np.bincount(keys), np.bincount(keys, values)
    assert service.counts() == {
        str(key): (n[key], 1 + hits[key], 1 + n[key] - hits[key]) for key in range(1000)
    }
    found = service.posteriors()
    a, b = np.transpose([found[str(k)]["prior"] for k in range(1000)])
    np.testing.assert_allclose([a, b], 1, atol=0.2)  # The rates are uniform.
    exact = stats.beta(a + hits, b + n - hits)
    for field, expected, error in [
        ("probability", exact.mean(), 1e-12),
        ("variance", exact.var(), 1e-12),
        ("ml", hits / n, 1e-12),
        ("interval", np.transpose(exact.interval(0.95)), 1e-6),
    ]:
        np.testing.assert_allclose([found[str(k)][field] for k in range(1000)], expected, error)


@pytest.mark.main_job
def test_every_codec_counts(service):
    for codec in ("none", "gzip", "snappy", "lz4", "zstd"):
        producer = service.peer.producer({"compression.type": codec, "linger.ms": 100})
        for number in range(300):
            producer.produce(service.input, json.dumps({"k": codec, "v": number < 100}))
        assert producer.flush(PATIENCE) == 0
        service.trials[codec], service.successes[codec] = 300, 100
    service.drain()
    service.assert_exact()


@pytest.mark.main_job
def test_bad_payloads_are_rejected_once_and_their_neighbours_count(service):
    bad = {
        b"not json": (None, "JSON"),
        b'{"k":"a","v":1}\n{"k":"a","v":1}': (None, "JSON"),
        b"\xff\xfe": (None, ""),
        b'{"k":"a"}': ("rate", "v"),
        b'{"v":true}': ("rate", "k"),
        b'{"k":"a","v":"maybe"}': ("rate", "v"),
        b'{"k":["a"],"v":1}': ("rate", "k"),
    }
    producer = service.peer.producer({"linger.ms": 100})
    for payload in [*bad, None]:
        producer.produce(service.input, payload, partition=0)
        producer.produce(service.input, b'{"k":"a",\n"v":1}', partition=0)
    assert producer.flush(PATIENCE) == 0
    service.drain()
    service.drain()

    assert service.counts() == {"a": (8, 9, 1)}
    rejected = map(json.loads, service.peer.values(service.topic("rejected")))
    rejected = sorted(rejected, key=lambda record: record["offset"])
    assert [record["offset"] for record in rejected] == list(range(0, 14, 2))
    for record, (payload, (model, word)) in zip(rejected, bad.items(), strict=True):
        assert (record["model"], record["source"], record["partition"]) == (model, service.input, 0)
        assert word in record["reason"]
        assert not payload.isascii() or record["payload"] == payload.decode()


@pytest.mark.main_job
def test_aborted_transactions_of_other_producers_are_not_counted(service):
    producer = service.peer.transactional(f"{service.name}-other")
    for end in (producer.abort_transaction, producer.commit_transaction) * 2:
        producer.produce(service.input, b'{"k":"txn","v":1}', partition=0)
        producer.flush(PATIENCE)
        service.feed(20)
        end(PATIENCE)
        producer.begin_transaction()
    producer.produce(service.input, b'{"k":"never","v":1}', partition=1)
    producer.flush(PATIENCE)
    service.feed(20)
    worker = service.start(until_idle=True)
    service.until(service.posteriors)
    assert not worker.result.done(), "events still wait behind the open transaction"
    producer.abort_transaction(PATIENCE)
    worker.wait()
    service.trials["txn"] = service.successes["txn"] = 2
    service.assert_exact()


@pytest.mark.parametrize("start", ["earliest", "latest"])
def test_added_partitions_are_read_from_their_start_with_no_key_split(service, start):
    service.rate["start"] = start
    service.drain()
    service.start()
    service.feed()
    service.caught_up()
    service.partitions = 4
    service.peer.grow(service.input, 4)
    service.reconnect()
    service.feed()
    service.caught_up()


def test_an_input_topic_that_comes_later_is_read(service):
    service.peer.delete(service.input)
    service.start()
    service.settled(1)
    assert not service.peer.describe(service.input), "the broker was not asked to make it"
    service.peer.create(service.input, 2)
    service.reconnect()
    service.feed()
    service.caught_up()


def test_records_stay_under_the_size_limit_and_the_stream_goes_on(service):
    service.models["mix"] = {"kind": "categorical", "topic": service.input, "key": "k"}
    service.models["mix"] |= {"value": "c", "max_categories": limits.CATEGORIES, "drift": False}
    longest = "k" * limits.KEY_BYTES
    for number in range(limits.CATEGORIES + 5):
        service.emit(longest, c=str(number).ljust(limits.CATEGORY_BYTES, "x"))
    service.emit("a", c="x" * 900_000)
    service.emit(longest + "k", c="x")
    del service.trials[longest + "k"]
    service.flush()
    service.drain()
    service.emit(longest, c="one more")
    service.flush()
    service.drain()

    service.assert_exact()
    record = service.posteriors("mix")[longest]
    assert (record["n"], len(record["categories"])) == (limits.CATEGORIES + 6, limits.CATEGORIES)
    rejected = [json.loads(each) for each in service.peer.values(service.topic("rejected"))]
    assert len(rejected) == 3
    assert all(re.search("4,?096|1,?024", each["reason"]) for each in rejected)
    assert max(len(each["payload"]) for each in rejected) <= 64 << 10


def test_only_shards_that_move_are_restored(service, caplog):
    def restored(count):
        def numbers():
            found = re.findall(r"restored shards (\[.*?\])", caplog.text)
            return [number for each in found for number in json.loads(each)]

        service.until(lambda: len(numbers()) >= count)
        service.feed(keys=200)
        service.caught_up()
        assert len(set(numbers())) == len(numbers()) == count
        caplog.clear()

    caplog.set_level(logging.INFO, "priorflow")
    service.kafka["shards"] = 6
    first = service.start()
    restored(6)
    service.start()
    restored(3)
    service.start()
    restored(2)
    first.stop()
    restored(2)


def test_until_idle_waits_for_what_other_workers_hold(service):
    service.feed(5000)
    service.kafka["commit_interval"] = "1s"
    service.start()
    service.settled(1)
    service.feed(5000)
    service.drain()
    service.assert_exact()
