import base64
import json
import ssl
import subprocess
import sys
import threading
from contextlib import closing, suppress

import numpy as np
import pytest
import trustme
from confluent_kafka.schema_registry import Schema, SchemaReference
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import parse
from priorflow.stream.errors import Failure, RegistryOutage, SchemaUnavailable, UsageError
from priorflow.stream.events.framed.schemas import SchemaId
from priorflow.stream.events.messages import MessageDecoder
from tests.stream.kafka.mock_registry import MockRegistry
from tests.stream.kafka.peer import PATIENCE, wait_for

FIELDS = [{"name": "k", "type": "string"}, {"name": "v", "type": "boolean"}]
OLD = {"type": "record", "name": "E", "fields": FIELDS}
NEW = OLD | {"fields": [{"name": "extra", "type": "int"}, *FIELDS]}

# The same bytes fit each of these, and `v` is true by one where it is false by the other.
OURS = OLD | {"fields": [{"name": name, "type": "boolean"} for name in "vw"]}
THEIRS = OLD | {"fields": OURS["fields"][::-1]}
EVENT = {"v": True, "w": False}
FIRST = SchemaId("t", "value", 1)


def read(decoder, *payloads, topic="t"):
    """Return the field `v` of each payload. `decoder` may be a registry's client."""
    if not isinstance(decoder, MessageDecoder):
        decoder = MessageDecoder(["v"], decoder)
    offsets, records = np.arange(len(payloads)), Records.unkeyed(Texts.of(payloads))
    return decoder.batch(topic, 0, offsets, offsets, records).columns["v"].values


def trouble(call):
    with pytest.raises(SchemaUnavailable) as raised:
        call()
    return type(raised.value), str(raised.value)


def eventually(call):
    def attempt():
        with suppress(SchemaUnavailable):
            return [call()]

    return wait_for(attempt)[0]


def retries():
    return [thread for thread in threading.enumerate() if thread.name == "registry-retry"]


def protobuf_event(registry):
    """Register a message with one field, and return an event in which that is true."""
    file = FileDescriptorProto(syntax="proto3")
    file.message_type.add(name="E").field.add(
        name="v", number=1, type=FieldDescriptorProto.TYPE_BOOL
    )
    text = base64.b64encode(file.SerializeToString()).decode()
    number = registry.register("t-value", {"schema": text, "schemaType": "PROTOBUF"})["id"]
    return b"\0" + number.to_bytes(4) + b"\0\x08\1"


def put(service, writer, key, value):
    service.peer.put(service.input, writer({"k": key, "v": value, "extra": 1}))
    service.trials[key] += 1
    service.successes[key] += value


def test_an_outage_pauses_the_worker_and_rejects_nothing(service, registry):
    service.kafka["schema_registry"] = {"url": registry.url}
    put(service, registry.avro(OLD), "a", True)
    service.start()
    service.caught_up()
    payload = registry.avro(NEW)({"k": "a", "v": False, "extra": 1})
    registry.fault = 503
    put(service, lambda _: payload, "a", False)
    service.feed(10)
    for registry.fault in (503, "hang up"):
        registry.asked.clear()
        service.until(lambda: len(registry.asked) >= 2)
    assert service.counts()["a"][0] == 1
    registry.fault = None
    service.caught_up()
    assert not service.peer.read(service.topic("rejected"))


def test_a_worker_stops_in_an_outage_when_asked(service, registry):
    service.kafka["schema_registry"] = {"url": registry.url}
    put(service, registry.avro(OLD), "a", True)
    registry.fault, registry.asked = 500, []
    worker = service.start()
    service.until(lambda: len(registry.asked) >= 2)
    worker.stop()
    assert service.counts() == {}


def test_wrong_credentials_stop_it_and_lose_nothing(service, registry, monkeypatch):
    service.kafka["schema_registry"] = {"url": registry.url, "username": "u", "password": "${PW}"}
    put(service, registry.avro(OLD), "a", True)
    service.peer.put(service.input, b"\0\0\0\0\x63\x02a\x01")
    put(service, registry.avro(NEW), "a", False)
    registry.credentials = "u:right"
    monkeypatch.setenv("PW", "hunter2")
    with pytest.raises(Failure, match="refused the credentials"):
        service.drain()
    status, _, error = service.cli("check")
    assert status == 1
    assert "refused the credentials" in error
    assert "hunter2" not in error
    monkeypatch.setenv("PW", "right")
    service.drain()
    service.assert_exact()
    (rejected,) = map(json.loads, service.peer.values(service.topic("rejected")))
    assert (rejected["offset"], rejected["model"]) == (1, None)
    assert "schema id 99" in rejected["reason"]


def test_a_wrong_url_is_not_taken_for_an_unknown_id(registry):
    assert registry.client()(FIRST) is None
    with pytest.raises(SchemaUnavailable, match=r"schema_registry\.url"):
        registry.client(url=f"{registry.url}/wrong")(FIRST)


def test_the_probe_judges_the_connection_and_no_schema(registry):
    registry.client().probe()
    registry.register("s", {"schema": "nonsense"})
    registry.client().probe()
    assert "schema_registry.url" in trouble(registry.client(url=f"{registry.url}/wrong").probe)[1]


def test_a_closed_port_is_an_outage():
    with closing(MockRegistry()) as registry:
        client = registry.client()
    with pytest.raises(RegistryOutage):
        client(FIRST)


def test_https_needs_a_trusted_certificate(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with closing(MockRegistry(context)) as registry:
        registry.register("s", {"schema": '"int"'})
        assert registry.client(ssl_cafile=str(tmp_path / "ca.pem"))(FIRST).text == '"int"'
        with pytest.raises(
            SchemaUnavailable, match=r"(?s)not trusted.*schema_registry\.ssl_cafile"
        ):
            registry.client()(FIRST)


def test_without_the_extra_it_says_what_to_install(registry, monkeypatch):
    for name in ("frames", "avro"):
        monkeypatch.delitem(sys.modules, f"priorflow.stream.events.framed.{name}", raising=False)
    monkeypatch.setitem(sys.modules, "fastavro", None)
    with pytest.raises(UsageError, match=r"priorflow\[registry\]"):
        registry.client()


@pytest.mark.parametrize("lists_contexts", [True, False])
@pytest.mark.parametrize("subject", ["{}-value", "{}-shop.E"])
def test_each_topic_is_read_with_its_own_contexts_schema(registry, subject, lists_contexts):
    plain = registry.avro(THEIRS, subject.format("u"))(EVENT)
    scoped = registry.avro(OURS, ":.eu:" + subject.format("t"))(EVENT)
    assert plain[:5] == scoped[:5]
    registry.refused = {} if lists_contexts else {"/contexts": 403}
    # Without the list, a registry finds a context only by the subject of TopicNameStrategy.
    needed = not lists_contexts and subject != "{}-value"
    decoder = MessageDecoder(["v"], registry.client(contexts={"t": ".eu"} if needed else None))
    assert read(decoder, plain, topic="u") == [True]
    assert read(decoder, scoped, topic="t") == [True]


def test_a_key_and_a_value_with_one_id_have_their_own_schemas(registry):
    key, value = registry.avro("string", "t-key")("a"), registry.avro(OURS, ":.eu:t-value")(EVENT)
    assert key[:5] == value[:5]
    records, zero = Records(Texts.of([key]), Texts.of([value])), np.arange(1)
    found = MessageDecoder(["$key", "v"], registry.client()).batch("t", 0, zero, zero, records)
    assert (found.columns["$key"].values, found.columns["v"].values) == (["a"], [True])


@pytest.mark.parametrize("way", ["listed", "named in the answer", "not named", "url", "setting"])
def test_a_reference_is_in_its_referrers_context(registry, way):
    registry.register("flags", {"schema": json.dumps(THEIRS)})
    registry.register(":.eu:flags", {"schema": json.dumps(OURS)})
    top = Schema('["E"]', "AVRO", [SchemaReference("E", "flags", 1)])
    number = registry.register(":.eu:t-value", top.to_dict())["id"]
    registry.refused = {"/contexts": 403} if "named" in way else {}
    registry.names_subjects = way != "not named"
    settings = {
        "url": {"url": f"{registry.url}/contexts/.eu"},
        "setting": {"contexts": {"t": ".eu"}},
    }
    payload = b"\0" + number.to_bytes(4) + b"\0\1\0"  # the union's first branch, true, false
    assert read(registry.client(**settings.get(way, {})), payload) == [True]


def test_a_reference_may_name_another_context(registry):
    registry.register(":.eu:flags", {"schema": json.dumps(THEIRS)})
    registry.register(":.shared:flags", {"schema": json.dumps(OURS)})
    top = Schema('["E"]', "AVRO", [SchemaReference("E", ":.shared:flags", 1)])
    assert read(registry.client(), registry.avro(top, ":.eu:t-value")(EVENT)) == [True]


@pytest.mark.parametrize(("ours", "theirs"), [(".eu", "."), (".", ".eu"), (".us", ".eu")])
def test_contexts_that_disagree_on_the_topics_subject_need_the_setting(registry, ours, theirs):
    registry.avro(THEIRS, f":{theirs}:t-value")(EVENT)
    payload = registry.avro(OURS, f":{ours}:t-value")(EVENT)
    kind, text = trouble(lambda: read(registry.client(), payload))
    assert kind is SchemaUnavailable
    assert all(words in text for words in (f'"{ours}"', f'"{theirs}"', "schema_registry.contexts"))
    assert read(registry.client(contexts={"t": ours}), payload) == [True]


@pytest.mark.parametrize(
    "refused", [{"/versions": 403}, {"/versions": 500}, {"subject=": 403}, {"subject=t-": 500}]
)
def test_a_registry_that_hides_its_subjects_picks_with_a_warning(registry, refused, caplog):
    payload = registry.avro(OURS, "shop.E")(EVENT)
    if "subject=t-" not in refused:
        registry.avro(THEIRS, ":.eu:other")(EVENT)
    registry.refused = refused
    assert read(registry.client(), payload) == [True]
    assert "picks the" in caplog.text and "schema_registry.contexts" in caplog.text


def test_a_context_for_a_topic_that_no_model_reads_is_refused():
    kafka = {"schema_registry": {"url": "http://localhost", "contexts": {"event": ".eu"}}}
    model = {"kind": "binary", "topic": "events", "value": "v"}
    with pytest.raises(UsageError, match="no model reads the topic 'event'"):
        parse({"name": "n", "kafka": kafka, "models": {"m": model}})


def test_contexts_that_agree_need_no_setting(registry):
    registry.avro(OURS, ":.copy:t-value")(EVENT)
    assert read(registry.client(), registry.avro(OURS, "t-value")(EVENT)) == [True]


def test_a_subject_named_after_the_record_is_in_the_default_context(registry, caplog):
    payload = registry.avro(OURS, "shop.E")(EVENT)
    assert read(registry.client(), payload) == [True]
    assert "contexts" not in caplog.text
    other = registry.avro(THEIRS, ":.eu:shop.E")(EVENT)
    assert read(registry.client(), payload) == [True]
    assert "schema_registry.contexts" in caplog.text
    assert read(registry.client(url=f"{registry.url}/contexts/.eu"), other) == [True]
    assert read(registry.client(contexts={"t": ".eu"}), other) == [True]


def test_an_id_that_only_another_context_has_is_not_rejected(registry):
    payload = registry.avro(OURS, ":.eu:shop.E")(EVENT)
    assert "schema_registry.contexts" in trouble(lambda: read(registry.client(), payload))[1]
    assert read(registry.client(contexts={"t": "."}), payload) == [None]


@pytest.mark.parametrize(
    ("refused", "ignored"),
    [
        ({"/contexts": 404}, {"subject"}),
        ({"/contexts": 500}, {"subject"}),
        ({"/contexts": 501}, set()),
        ({"subject=": 404}, set()),
    ],
)
def test_a_registry_with_no_contexts_is_read(registry, refused, ignored):
    payload = registry.avro(OURS, "shop.E")(EVENT)
    registry.refused, registry.ignored = refused, ignored
    assert read(registry.client(), payload) == [True]


@pytest.mark.parametrize(
    ("url", "context", "words"), [("", "eu", "such as"), ("/contexts/.us", ".eu", "not in both")]
)
def test_a_wrong_context_setting_is_refused(registry, url, context, words):
    with pytest.raises(ValueError, match=words):
        registry.client(url=registry.url + url, contexts={"t": context})


@pytest.mark.parametrize(
    ("refused", "ignored", "kind", "words"),
    [
        ({"/": "hang up"}, set(), RegistryOutage, "no answer from"),
        *(({"/": n}, set(), RegistryOutage, f"HTTP {n}") for n in (408, 429, 500, 503)),
        ({"serialized": 503}, set(), RegistryOutage, "HTTP 503"),
        ({"/contexts": 503}, set(), RegistryOutage, "HTTP 503"),
        ({"/": 401}, set(), SchemaUnavailable, "username and password"),
        ({"/": 404}, set(), SchemaUnavailable, "schema_registry.url"),
        ({"serialized": 500}, set(), SchemaUnavailable, "format=serialized with HTTP 500"),
        ({"serialized": 501}, set(), SchemaUnavailable, "format=serialized with HTTP 501"),
        ({}, {"format"}, SchemaUnavailable, "format=serialized with source text"),
    ],
)
def test_trouble_is_named_the_same_until_it_passes(registry, refused, ignored, kind, words):
    payload = protobuf_event(registry)
    decoder = MessageDecoder(["v"], registry.client(username="u", password="hunter2"))
    registry.refused, registry.ignored = refused, ignored
    first = trouble(lambda: read(decoder, payload))
    assert first[0] is kind
    assert words in first[1]
    assert "hunter2" not in first[1]
    for _ in range(3):
        assert trouble(lambda: read(decoder, payload)) == first
        wait_for(lambda: not retries())
    registry.refused, registry.ignored = {}, set()
    assert eventually(lambda: read(decoder, payload)) == [True]
    wait_for(lambda: not retries())


def test_an_unusable_schema_is_read_once_it_is_put_right(registry):
    payload, client = registry.avro(OURS)(EVENT), registry.client()
    (stored,) = registry.schemas["."]
    good, stored["schema"] = stored["schema"], '"nonsense"'
    kind, text = trouble(lambda: read(client, payload))
    assert (kind, "AVRO schema 1" in text) == (SchemaUnavailable, True)
    stored["schema"] = good
    assert eventually(lambda: read(client, payload)) == [True]


def test_a_missing_reference_is_named(registry):
    top = Schema('["E"]', "AVRO", [SchemaReference("E", "flags", 1)])
    registry.register("t-value", top.to_dict())
    assert "version 1 of the subject 'flags'" in trouble(lambda: registry.client()(FIRST))[1]


def test_a_retry_does_not_wait_for_the_registry(registry):
    known, new = registry.avro(OURS)(EVENT), registry.avro(THEIRS)(EVENT)
    payloads = b"\0\0\0\0\x63?", known, new
    decoder = MessageDecoder(["v"], registry.client())
    registry.refused = {"ids/2": 503}
    first = trouble(lambda: read(decoder, *payloads))
    # From here on, a call that waited would end in a timeout, which has another message.
    registry.answering.clear()
    registry.refused, registry.asked = {}, []
    assert [trouble(lambda: read(decoder, *payloads)) for _ in range(20)] == [first] * 20
    wait_for(lambda: registry.asked)
    assert registry.asked == ["/contexts"]
    registry.answering.set()
    assert eventually(lambda: read(decoder, *payloads)) == [None, True, True]


def test_an_id_may_prove_unknown_after_an_outage_and_known_later(registry):
    decoder, payload = MessageDecoder(["v"], registry.client()), b"\0\0\0\0\1\1\0"
    registry.fault = 503
    trouble(lambda: read(decoder, payload))
    registry.fault = None
    assert eventually(lambda: read(decoder, payload)) == [None]
    assert registry.avro(OURS)(EVENT) == payload
    assert read(decoder, payload) == [True]


def test_a_retry_that_hangs_lets_the_process_exit():
    script = """
import threading
from priorflow.stream.errors import RegistryOutage
from priorflow.stream.kafka.registry.retries import RetryingCache

def load(key):
    if threading.current_thread() is not threading.main_thread():
        threading.Event().wait()
    raise RegistryOutage("away")

cache = RetryingCache(load)
for _ in range(2):
    try:
        cache.get(1)
    except RegistryOutage:
        print(threading.active_count())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout.split()) == (0, [b"1", b"2"])
