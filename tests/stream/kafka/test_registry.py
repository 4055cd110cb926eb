import json
import ssl
import sys
from contextlib import closing

import pytest
import trustme

from priorflow.stream.errors import Failure, UsageError
from priorflow.stream.kafka.registry import Outage
from tests.stream.kafka.mock_registry import MockRegistry

FIELDS = [{"name": "k", "type": "string"}, {"name": "v", "type": "boolean"}]
OLD = {"type": "record", "name": "E", "fields": FIELDS}
NEW = OLD | {"fields": [{"name": "extra", "type": "int"}, *FIELDS]}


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
    assert registry.client()(1) is None
    with pytest.raises(Failure, match=r"schema_registry\.url"):
        registry.client(url=f"{registry.url}/wrong")(1)


def test_a_closed_port_is_an_outage():
    with closing(MockRegistry()) as registry:
        client = registry.client()
    with pytest.raises(Outage):
        client(1)


def test_https_needs_a_trusted_certificate(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with closing(MockRegistry(context)) as registry:
        registry.register("s", {"schema": '"int"'})
        assert registry.client(ssl_cafile=str(tmp_path / "ca.pem"))(1).text == '"int"'
        with pytest.raises(Failure, match=r"(?s)not trusted.*schema_registry\.ssl_cafile"):
            registry.client()(1)


def test_without_the_extra_it_says_what_to_install(registry, monkeypatch):
    for name in ("frames", "avro"):
        monkeypatch.delitem(sys.modules, f"priorflow.stream.events.framed.{name}", raising=False)
    monkeypatch.setitem(sys.modules, "fastavro", None)
    with pytest.raises(UsageError, match=r"priorflow\[registry\]"):
        registry.client()
