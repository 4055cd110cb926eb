"""One model's trouble pauses that model, and the others go on."""

import json

import pytest

from priorflow.stream.errors import Failure
from priorflow.stream.serve.backends.cluster import KafkaBackend
from tests.stream.kafka.proxy import FETCH
from tests.stream.kafka.test_metrics import watched
from tests.stream.serve.site import client_of

EVENT = {"type": "record", "name": "E", "fields": [{"name": "v", "type": "boolean"}]}


@pytest.fixture
def two(service):
    """Beside `rate`, the model `other` reads a topic of its own."""
    service.other = f"{service.name}-other"
    service.peer.create(service.other, 1)
    service.models["other"] = {"kind": "binary", "topic": service.other, "value": "v"}
    return service


def only_other_is_paused(service, words):
    service.until(lambda: words in service.paused().get("other", ""))
    service.feed()
    service.caught_up()
    assert service.paused().keys() == {"other"}
    with KafkaBackend(service.config()) as backend, client_of(backend) as api:

        def shown():
            found = {m["name"]: m["paused"] for m in api.get("/v1/models").json()["models"]}
            return found["other"] and found

        found = service.until(shown)
    assert found["rate"] is None and words in found["other"]


def other_counts(service, n):
    service.until(lambda: service.counts("other").get(None, [0])[0] == n)


@pytest.mark.parametrize("remade", [False, True])
def test_a_deleted_input_topic(two, remade):
    two.peer.put(two.other, b'{"v": 1}')
    probes = watched(two)
    other_counts(two, 1)
    two.peer.delete(two.other)
    if remade:
        two.peer.create(two.other, 1)
        for _ in range(3):
            two.peer.put(two.other, b'{"v": 1}')
    only_other_is_paused(two, "was deleted and made again" if remade else "was deleted")
    assert probes.by("paused", "model") == {"other": 1}
    assert probes.ask("/readyz")[0] == 200
    probes.worker.stop()
    two.feed()
    with pytest.raises(Failure, match=f"'other' cannot go on: the topic {two.other} was deleted"):
        two.drain()
    two.assert_exact()
    other_counts(two, 1)


def test_a_mistyped_topic_is_corrected_with_no_reset(two):
    two.peer.put(two.other, b'{"v": 1}')
    two.models["other"]["topic"] += "-mistyped"
    worker = two.start()
    only_other_is_paused(two, "-mistyped does not exist")
    worker.stop()
    two.models["other"]["topic"] = two.other
    two.drain()
    other_counts(two, 1)


@pytest.mark.parametrize("fault", [503, 401])
def test_a_schema_that_cannot_be_had_until_it_can(two, registry, fault):
    two.kafka["schema_registry"] = {"url": registry.url}
    for payload in (b'{"v": 1}', registry.avro(EVENT)({"v": True}), b'{"v": 1}'):
        two.peer.put(two.other, payload)
    registry.fault = fault
    two.start()
    only_other_is_paused(two, f"HTTP {fault}")
    registry.fault = None
    other_counts(two, 3)
    two.until(lambda: not two.paused())
    assert not two.peer.read(two.topic("rejected"))


def test_a_join_waits_for_both_its_topics_and_loses_nothing(two, registry):
    two.kafka["schema_registry"] = {"url": registry.url}
    join = {"topic": two.other, "id": "id", "window": "1h"}
    two.models["other"] = {"kind": "binary", "topic": two.input, "join": join}
    two.models["other"]["where"] = {"id": {"min": 0}}
    write = registry.avro(EVENT | {"fields": [{"name": "id", "type": "int"}]})
    for id in range(3):
        two.peer.put(two.other, write({"id": id}))
    registry.fault = 503
    two.start()
    two.until(two.paused)
    for id in range(5):
        two.emit("a", id=id)
    only_other_is_paused(two, "HTTP 503")
    registry.fault = None
    other_counts(two, 3)
    two.until(lambda: two.posteriors("other")[None]["pending"] == 2)


def test_models_that_stick_on_one_topic_at_different_times_all_go_on(two, registry):
    two.kafka["schema_registry"] = {"url": registry.url}
    join = {"topic": two.other, "id": "id", "window": "1h"}
    two.models["late"] = {"kind": "binary", "topic": two.input, "join": join}
    two.peer.put(two.input, registry.avro(EVENT, "first")({"v": True}))
    newer = EVENT | {"fields": [*EVENT["fields"], {"name": "id", "type": "int"}]}
    payload = registry.avro(newer, "second")({"v": True, "id": 1})
    registry.fault = 503
    two.start()
    two.until(lambda: two.paused().keys() == {"rate", "late"})
    two.peer.put(two.other, payload)
    two.until(lambda: "other" in two.paused())  # and `late` will stop there too
    registry.refused, registry.fault = {"/ids/2": 503}, None
    two.until(lambda: two.paused().keys() == {"other", "late"})
    registry.refused = {}
    other_counts(two, 1)
    two.until(lambda: not two.paused())


def test_trouble_in_history_pauses_only_the_model_that_reads_it(service, registry):
    service.kafka["schema_registry"] = {"url": registry.url}
    service.rate["where"] = {"k": {"not": "none"}}
    service.peer.put(service.input, registry.avro(EVENT)({"v": True}))
    service.drain()
    service.models["other"], registry.fault = dict(service.rate), 503
    service.start()
    only_other_is_paused(service, "HTTP 503")
    registry.fault = None
    service.caught_up("other")


def test_messages_in_kafkas_old_format_are_named(two):
    """Brokers since 4.0 cannot store them, so the proxy marks a batch as one."""
    two.peer.put(two.other, b'{"v": 1, "old": 1}')
    proxy = two.proxy()

    def age(kind, answer):
        at = answer.find(b'{"v": 1, "old"') - 6 - 61 + 16  # the record's and the batch's headers
        return answer[:at] + b"\1" + answer[at + 1 :] if kind == FETCH and at > 0 else answer

    proxy.edit = age
    two.start(via=proxy)
    only_other_is_paused(two, f"{two.other}[0] after offset 0: it holds messages in format v1")


def test_a_corrected_key_is_taken_while_a_worker_with_the_wrong_one_still_runs(service):
    service.rate["key"] = "mistyped"
    service.feed()
    old = service.start()
    rejected = service.topic("rejected")
    service.until(lambda: service.peer.partitions(rejected) and service.peer.values(rejected))
    service._workers.remove(old)
    service.rate["key"] = "k"
    service.start()
    with pytest.raises(Failure, match="different key"):
        old.wait()
    service.feed()
    service.caught_up()
    assert {json.loads(each)["model"] for each in service.peer.values(rejected)} == {"rate"}
