"""What operators and clusters do to topics, offsets and stored records."""

from contextlib import suppress

import confluent_kafka as ck
import pytest

from priorflow.stream.errors import Failure
from tests.stream.kafka.peer import results


def test_input_that_aged_out_pauses_its_model_and_is_counted_in_the_message(service):
    service.feed()
    service.drain()
    before = service.expected()
    for _ in range(1234):
        service.emit("gone", partition=1)
    service.flush()
    end = service.peer.ends(service.input)[1]
    results(service.peer.admin.delete_records([ck.TopicPartition(service.input, 1, end)]))
    del service.trials["gone"]
    service.feed()
    with pytest.raises(Failure, match=r"1,234 offsets of .*\[1\] were deleted(.|\n)*--accept-loss"):
        service.drain()
    assert service.counts() == before
    service.drain(accept_loss=True)
    service.feed()
    service.drain()
    service.assert_exact()


def test_accepting_a_loss_does_not_accept_the_next(service):
    service.start(accept_loss=True)
    service.feed()
    service.caught_up()
    service.peer.delete(service.input)
    service.peer.create(service.input, 2)
    service.until(lambda: "made again" in service.paused().get("rate", ""))


@pytest.mark.parametrize("change", ["rewound", "moved on", "expired"])
def test_the_groups_offsets_do_not_decide_what_counts(service, change):
    service.feed()
    service.drain()
    service.feed()
    admin = service.peer.admin
    if change == "expired":
        results(admin.delete_consumer_groups([service.name]))
    else:
        offset = 0 if change == "rewound" else 10_000
        topics = service.input, f"{service.name}.shuffle"
        read = [at for topic in topics for at in service.peer.offsets(service.name, topic)]
        places = [ck.TopicPartition(*at, offset) for at in read]
        group = ck.ConsumerGroupTopicPartitions(service.name, places)
        results(admin.alter_consumer_group_offsets([group]))
    service.drain()
    service.assert_exact()


@pytest.mark.parametrize("ids", [True, False], ids=["ids", "no ids"])
@pytest.mark.parametrize("refill", [0, 50, 2000], ids=["empty", "shorter", "longer"])
def test_an_input_topic_that_was_made_again_is_read_only_once_the_loss_is_accepted(
    service, refill, ids
):
    if not ids:
        service.without_topic_ids()
    service.feed()
    service.drain()
    before = service.expected()
    service.peer.delete(service.input)
    service.peer.create(service.input, 2)
    service.reconnect()
    service.feed(refill)
    with pytest.raises(Failure, match=f"{service.input} was deleted and made again"):
        service.drain()
    assert "made again" in service.cli("check").err
    assert service.counts() == before
    service.drain(accept_loss=True)
    service.feed()
    service.drain()
    service.assert_exact()


def test_a_topic_that_was_made_again_with_fewer_partitions_may_grow_later(service):
    service.feed()
    service.drain()
    service.peer.delete(service.input)
    service.peer.create(service.input, 1)
    service.drain(accept_loss=True)
    service.start()
    service.reading()
    service.peer.grow(service.input, 2)
    service.reconnect()
    service.feed()
    service.caught_up()


def remake(service, role):
    topic = service.topic(role)
    partitions, settings = service.peer.partitions(topic), service.peer.settings(topic)
    service.peer.delete(topic)
    kept = ("cleanup.policy", "retention.ms", "retention.bytes", "max.message.bytes")
    with suppress(ck.KafkaException):  # The worker may be quicker.
        service.peer.create(topic, partitions, {name: settings[name] for name in kept})


@pytest.mark.parametrize("ids", [True, False], ids=["ids", "no ids"])
@pytest.mark.parametrize("role", ["state", "control", "shuffle"])
def test_a_topic_of_state_that_is_made_again_under_a_worker_stops_it(service, role, ids):
    if not ids:
        service.without_topic_ids()
    service.feed()
    worker = service.start()
    service.caught_up()
    before = service.expected()
    remake(service, role)
    with pytest.raises(Failure, match=f"{service.topic(role)}.* has lost records"):
        worker.wait()
    service.feed()
    with pytest.raises(Failure, match="has lost records"):
        service.drain()
    assert service.counts() == before


def test_a_commit_into_a_new_state_topic_is_not_taken_for_the_whole_state(service):
    service.feed()
    service.drain()
    before, topic = service.expected(), service.topic("state")
    newest = {(m.partition(), m.key()): m.value() for m in service.peer.read(topic)}
    remake(service, "state")
    # What a worker writes if it commits one key before it has looked at its topics again.
    for (partition, key), value in sorted(newest.items()):
        if key in (b'["rate","k1"]', b"checkpoint"):
            service.peer.put(topic, value, key, partition)
    service.feed()
    with pytest.raises(Failure, match=rf"{topic}\[\d\] has lost records"):
        service.drain()
    assert service.counts() == before


@pytest.mark.parametrize("ids", [True, False], ids=["ids", "no ids"])
def test_an_output_topic_that_is_made_again_under_a_worker_gets_the_idle_keys(service, ids):
    if not ids:
        service.without_topic_ids()
    service.feed()
    service.drain()
    service.start()
    service.reading()
    remake(service, "posteriors")
    service.emit("k1")
    service.flush()
    service.caught_up()


@pytest.mark.parametrize(
    ("role", "setting", "value"),
    [
        ("state", "cleanup.policy", "delete"),
        ("state", "cleanup.policy", "compact,delete"),
        ("control", "cleanup.policy", "delete"),
        ("shuffle", "retention.ms", "86400000"),
        ("posteriors", "max.message.bytes", "1000"),
    ],
)
def test_a_topic_that_would_lose_data_is_refused(service, role, setting, value):
    service.drain()
    service.peer.alter(service.topic(role), {setting: value})
    with pytest.raises(Failure, match=f"{service.topic(role)} .*{setting}"):
        service.drain()


def test_a_change_of_shards_is_refused(service):
    service.feed()
    service.drain()
    service.kafka["shards"] = 3
    with pytest.raises(Failure, match="set shards = 2"):
        service.drain()
    for role in ("state", "shuffle"):
        service.peer.grow(service.topic(role), 3)
    with pytest.raises(Failure, match="built with shards = 2, not 3"):
        service.drain()


@pytest.mark.parametrize("role", ["state", "control", "shuffle"])
def test_a_lost_topic_of_the_service_never_gives_wrong_counts(service, role):
    service.feed()
    service.drain()
    before = service.expected()
    shuffle = service.topic("shuffle")
    trimmed = [ck.TopicPartition(shuffle, *end) for end in service.peer.ends(shuffle).items()]
    results(service.peer.admin.delete_records(trimmed))
    service.peer.delete(service.topic(role))
    service.feed()
    with pytest.raises(Failure, match="lost records"):
        service.drain()
    assert service.counts() == before


@pytest.mark.parametrize("ids", [True, False], ids=["ids", "no ids"])
@pytest.mark.parametrize("change", ["deleted", "renamed"])
def test_a_new_output_topic_gets_every_key(service, change, ids):
    if not ids:
        service.without_topic_ids()
    service.feed()
    service.drain()
    if change == "deleted":
        service.peer.delete(service.topic("posteriors"))
    else:
        service.kafka["output"] = service.topic("renamed")
    service.drain()
    assert len(service.peer.read(service.config().topics.posteriors)) == len(service.trials)


@pytest.mark.parametrize("fault", ["newer", "damaged"])
@pytest.mark.parametrize("role", ["state", "control", "shuffle"])
def test_a_record_that_cannot_be_read_stops_the_worker_and_stays(service, role, fault):
    service.feed()
    service.drain()
    topic, before = service.topic(role), service.expected()
    sound = service.peer.read(topic)[-1]
    value = bytearray(sound.value())
    value[0 if fault == "newer" else len(value) // 2] ^= 0x40
    service.peer.put(topic, bytes(value), sound.key(), sound.partition())
    service.feed()
    words = "needs a newer priorflow" if fault == "newer" else "is damaged"
    for _ in range(2):
        with pytest.raises(Failure, match=f"{topic}.*{words}(.|\n)*docs/operations.md"):
            service.drain()
    alike = [m.value() for m in service.peer.read(topic) if m.key() == sound.key()]
    assert value in alike
    if role != "shuffle":
        newest = {(m.partition(), m.key()): m.value() for m in service.peer.read(topic)}
        assert newest[sound.partition(), sound.key()] == value
        assert service.counts() == before
