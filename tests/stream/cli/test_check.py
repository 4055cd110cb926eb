"""`check` on a cluster, and the permissions that docs/operations.md lists."""

import re
import socket
from contextlib import ExitStack, closing
from pathlib import Path

import confluent_kafka as ck
import pytest
from confluent_kafka import admin

from priorflow.stream.broker import LocalCluster
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.worker import kafka_log
from priorflow.stream.serve.backends.cluster import KafkaBackend
from tests.stream.kafka.peer import results, wait_for
from tests.stream.kafka.proxy import METADATA, Proxy
from tests.stream.kafka.service import Service
from tests.stream.serve.site import client_of

MANUAL = Path(__file__).parents[3] / "docs" / "operations.md"
RESOURCES = {
    "topic": admin.ResourceType.TOPIC,
    "group": admin.ResourceType.GROUP,
    "transactional id": admin.ResourceType.TRANSACTIONAL_ID,
}


def documented():
    """Each resource type, name and operation in the manual's table."""
    rows = re.findall(
        rf"^\| ({'|'.join(RESOURCES)}) \| `(\S+)`.*? \| (.*?) \|", MANUAL.read_text(), re.MULTILINE
    )
    return [(kind, name, each) for kind, name, listed in rows for each in listed.split(", ")]


@pytest.fixture(scope="module")
def listeners(local_kafka, tmp_path_factory):
    """One address for the tests' own client, which may do anything, and one for `worker`."""
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        free, guarded, controller = (f"127.0.0.1:{probe.getsockname()[1]}" for probe in probes)
    clients = f"PLAINTEXT://{free},SASL_PLAINTEXT://{guarded}"
    settings = {
        "listeners": f"{clients},CONTROLLER://{controller}",
        "advertised.listeners": clients,
        "listener.security.protocol.map": (
            "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT"
        ),
        "controller.quorum.voters": f"0@{controller}",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": (
            'org.apache.kafka.common.security.plain.PlainLoginModule required user_worker="test";'
        ),
    }
    with LocalCluster(tmp_path_factory.mktemp("acls"), settings=settings):
        yield free, guarded


@pytest.fixture
def guarded(listeners, tmp_path):
    with Service(listeners[0], tmp_path) as service:
        service.kafka["bootstrap_servers"] = listeners[1]
        service.kafka["client"] = {
            "security_protocol": "SASL_PLAINTEXT",
            "sasl_mechanism": "PLAIN",
            "sasl_plain_username": "worker",
            "sasl_plain_password": "test",
        }
        yield service


def grant(service, permissions):
    patterns, client = admin.ResourcePatternType, service.peer.admin
    bindings = [
        admin.AclBinding(
            RESOURCES[kind],
            name.replace("NAME", service.name).replace("INPUT", service.input),
            patterns.PREFIXED if name.endswith(".") else patterns.LITERAL,
            "User:worker",
            "*",
            admin.AclOperation[operation],
            admin.AclPermissionType.ALLOW,
        )
        for kind, name, operation in permissions
    ]
    results(client.create_acls(bindings))
    anything = admin.AclBindingFilter(
        admin.ResourceType.ANY, None, patterns.ANY, None, None,
        admin.AclOperation.ANY, admin.AclPermissionType.ANY,
    )  # fmt: skip
    wait_for(lambda: set(bindings) <= set(client.describe_acls(anything).result()))


def test_a_sound_cluster_passes_and_is_left_unchanged(service):
    assert service.cli("check").status == 0
    assert not any(map(service.peer.describe, service.config().topics))
    service.feed()
    service.drain()
    assert service.cli("check").status == 0


def test_a_mistyped_path_shows_on_the_newest_events(service):
    for _ in range(150):
        service.emit("a")
    service.flush()
    service.rate["key"] = "kk"
    status, out, error = service.cli("check")
    assert status == 1
    assert "rate: 0 counted, 0 passed over, 100 rejected" in out
    assert 'field "kk" is missing' in error


def test_a_missing_topic_and_a_wrong_cleanup_policy_are_both_named(service):
    service.rate["topic"] = missing = f"{service.input}-misspelt"
    service.peer.create(service.topic("state"), 2)
    status, _, error = service.cli("check")
    assert status == 1
    assert f"{missing} does not exist" in error
    assert f"{service.topic('state')} has cleanup.policy=delete" in error
    assert not service.peer.describe(missing)


def test_a_change_of_meaning_is_named(service):
    service.feed()
    service.drain()
    service.rate["value"] = "other"
    status, _, error = service.cli("check")
    assert status == 1
    assert "different value" in error


def test_a_post_without_the_right_to_write_says_so(guarded):
    grant(guarded, documented())
    with KafkaBackend(guarded.config()) as backend, client_of(backend) as api:
        refused = api.post(f"/v1/events/{guarded.input}", json={"k": "a", "v": 1}).json()
    assert refused["written"] is False
    assert f"no permission to WRITE the topic {guarded.input}" in refused["error"]


def test_the_documented_permissions_suffice(guarded, monkeypatch, tmp_path):
    monkeypatch.setattr(kafka_log, "_PURGE_SECONDS", 0.2)
    grant(guarded, documented())
    assert guarded.cli("check").status == 0
    worker = guarded.start()
    guarded.peer.put(guarded.input, b"rejected")
    guarded.feed()
    guarded.caught_up()
    first = {ck.TopicPartition(guarded.topic("shuffle"), 0): admin.OffsetSpec.earliest()}
    guarded.until(
        lambda: all(x.offset for x in results(guarded.peer.admin.list_offsets(first)).values())
    )
    worker.stop()
    file = tmp_path / "export.jsonl"
    file.write_text(guarded.cli("state export").out)
    for call in [("show",), ("state reset", "rate"), ("state import", file), ("check",)]:
        assert guarded.cli(*call).status == 0
    guarded.feed()
    guarded.drain()
    guarded.assert_exact()


@pytest.mark.parametrize("withheld", documented(), ids=" ".join)
def test_each_missing_permission_is_named(guarded, withheld):
    kind, name, operation = withheld
    if operation != "CREATE":
        own, guarded.kafka = guarded.kafka, {"bootstrap_servers": guarded.peer.address, "shards": 2}
        guarded.drain()
        guarded.kafka = own
    grant(guarded, [(kind, name, "DESCRIBE"), *(set(documented()) - {withheld})])
    status, _, error = guarded.cli("check")
    assert status == 1
    assert re.search(f"no permission to {operation} (the )?{kind}", error)


def test_hidden_settings_are_named_where_the_cluster_reports_no_permissions(guarded):
    grant(guarded, {each for each in documented() if each[2] != "DESCRIBE_CONFIGS"})
    with closing(Proxy(guarded.kafka["bootstrap_servers"])) as proxy:
        proxy.newest[METADATA] = 7
        with pytest.raises(Failure, match="no permission to DESCRIBE_CONFIGS"):
            guarded.start(proxy).wait()


@pytest.mark.parametrize("withheld", [p for p in documented() if p[2] != "DELETE"], ids=" ".join)
def test_a_worker_that_lacks_a_permission_stops_and_says_so(guarded, withheld):
    guarded.feed()
    grant(guarded, set(documented()) - {withheld})
    with pytest.raises(Failure, match=r"permission|Authorization"):
        guarded.start(until_idle=True).result.result(30)
