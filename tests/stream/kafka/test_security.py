"""One real broker, with a listener for each way in."""

import json
import os
import socket
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest
import trustme
from confluent_kafka.admin import ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from priorflow.stream.broker import LocalCluster
from priorflow.stream.config import parse
from priorflow.stream.errors import UsageError
from tests.stream.kafka.peer import PATIENCE, Peer, results
from tests.stream.kafka.service import COMMAND, Service

PASSWORD, WRONG = "right-s3cret", "wrong-s3cret"
PEM = serialization.Encoding.PEM
LISTENERS = {
    "PLAINTEXT": "PLAINTEXT",
    "CONTROLLER": "PLAINTEXT",
    "TLS": "SSL",
    "MUTUAL": "SSL",
    "MISNAMED": "SSL",
    "RENAMED": "SSL",
    "SASL": "SASL_PLAINTEXT",
    "BOTH": "SASL_SSL",
}
TLS = {"security_protocol": "SSL", "ssl_cafile": "ca.pem"}
MUTUAL = TLS | {
    "ssl_certfile": "client.pem",
    "ssl_keyfile": "client.key",
    "ssl_password": "${RIGHT}",
}
SASL = {
    "security_protocol": "SASL_PLAINTEXT",
    "sasl_mechanism": "PLAIN",
    "sasl_plain_username": "ann",
    "sasl_plain_password": "${RIGHT}",
}
BOTH = SASL | TLS | {"security_protocol": "SASL_SSL"}
SCRAM = BOTH | {"sasl_mechanism": "SCRAM-SHA-512"}


def private_key(pem):
    return serialization.load_pem_private_key(pem.bytes(), None)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder, ours, theirs = tmp_path_factory.mktemp("certificates"), trustme.CA(), trustme.CA()
    ours.cert_pem.write_to_path(folder / "ca.pem")
    theirs.cert_pem.write_to_path(folder / "other-ca.pem")
    made = {
        "broker": ours.issue_cert("127.0.0.1"),
        "misnamed": ours.issue_cert("elsewhere.example"),
        "client": ours.issue_cert("ann.example"),
        "stranger": theirs.issue_cert("ann.example"),
    }
    for name, each in made.items():
        secret = serialization.BestAvailableEncryption(PASSWORD.encode())
        key, form = private_key(each.private_key_pem), serialization.PrivateFormat.PKCS8
        chain = each.cert_chain_pems[0].bytes()
        (folder / f"{name}.pem").write_bytes(chain)
        (folder / f"{name}.key").write_bytes(key.private_bytes(PEM, form, secret))
        bare = key.private_bytes(PEM, form, serialization.NoEncryption())
        (folder / f"{name}.store").write_bytes(bare + chain)
    broker, day = x509.load_pem_x509_certificate((folder / "broker.pem").read_bytes()), timedelta(1)
    now = datetime.now(UTC)
    revoked = x509.RevokedCertificateBuilder(broker.serial_number, now - day).build()
    builder = x509.CertificateRevocationListBuilder(broker.issuer, now - day, now + day)
    signer = private_key(ours.private_key_pem)
    listed = builder.add_revoked_certificate(revoked).sign(signer, hashes.SHA256())
    (folder / "revoked.pem").write_bytes(listed.public_bytes(PEM))
    return folder


@pytest.fixture(scope="module")
def addresses(local_kafka, certificates, tmp_path_factory):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in LISTENERS]
        found = {
            n: f"127.0.0.1:{p.getsockname()[1]}" for n, p in zip(LISTENERS, probes, strict=True)
        }
    listeners = [f"{name}://{address}" for name, address in found.items()]
    module = "org.apache.kafka.common.security"
    plain = f'{module}.plain.PlainLoginModule required user_ann="{PASSWORD}";'
    scram = f"{module}.scram.ScramLoginModule required;"
    settings = {
        "listeners": ",".join(listeners),
        "advertised.listeners": ",".join(listeners).replace(
            "RENAMED://127.0.0.1", "RENAMED://localhost"
        ),
        "listener.security.protocol.map": ",".join(map(":".join, LISTENERS.items())),
        "controller.quorum.voters": f"0@{found['CONTROLLER']}",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": certificates / "broker.store",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificates / "ca.pem",
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.misnamed.ssl.keystore.location": certificates / "misnamed.store",
        "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256",
        "listener.name.sasl.plain.sasl.jaas.config": plain,
        "listener.name.sasl.scram-sha-256.sasl.jaas.config": scram,
        "listener.name.both.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.both.plain.sasl.jaas.config": plain,
        "listener.name.both.scram-sha-512.sasl.jaas.config": scram,
    }
    with LocalCluster(tmp_path_factory.mktemp("secure"), settings=settings):
        peer = Peer(found["PLAINTEXT"])
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            info = ScramCredentialInfo(mechanism, 4096)
            user = UserScramCredentialUpsertion("ann", info, PASSWORD.encode())
            results(peer.admin.alter_user_scram_credentials([user]))
        yield found


@pytest.fixture
def through(addresses, certificates, tmp_path, monkeypatch):
    monkeypatch.chdir(certificates)
    monkeypatch.setenv("RIGHT", PASSWORD)
    monkeypatch.setenv("WRONG", WRONG)
    with Service(addresses["PLAINTEXT"], tmp_path) as service:

        def choose(listener, client):
            service.kafka |= {"bootstrap_servers": addresses[listener], "client": client}
            return service

        yield choose


def command(service, *words):
    """In a process of its own, so that all that it prints is seen."""
    call = [*COMMAND, *words, "-c", service.path()]
    return subprocess.run(call, capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.parametrize(
    ("listener", "client", "rows"),
    [
        ("TLS", TLS, 6000),  # 12 MB, in fetches of many TLS records each
        ("MUTUAL", MUTUAL, 30),
        ("MISNAMED", TLS | {"ssl_check_hostname": False}, 30),
        ("SASL", SASL, 30),
        ("SASL", SASL | {"sasl_mechanism": "SCRAM-SHA-256"}, 30),
        ("BOTH", BOTH, 30),
        ("BOTH", SCRAM, 30),
    ],
    ids=["tls", "mutual", "any name", "plain", "scram", "plain over tls", "scram over tls"],
)
def test_send_run_and_show(through, tmp_path, listener, client, rows):
    service, file = through(listener, client), tmp_path / "events.jsonl"
    events = ({"k": "a", "v": n % 3 == 0, "noise": os.urandom(1000).hex()} for n in range(rows))
    file.write_text("\n".join(map(json.dumps, events)))
    assert service.cli("send", service.input, file).status == 0
    run = command(service, "--debug", "run", "--until-idle")
    assert run.returncode == 0, run.stderr[-500:]
    assert "Bootstrap complete" in run.stderr
    assert "starting again" not in run.stderr
    assert "s3cret" not in run.stdout + run.stderr
    record = json.loads(service.cli("show --json").out)
    assert (record["n"], record["alpha"]) == (rows, 1 + rows // 3)


STRANGER = {"ssl_certfile": "stranger.pem", "ssl_keyfile": "stranger.key"}
MISTAKES = {
    "plain password": ("SASL", SASL | {"sasl_plain_password": "${WRONG}"}, 1, "or password"),
    "scram password": ("BOTH", SCRAM | {"sasl_plain_password": "${WRONG}"}, 1, "or password"),
    "user": ("BOTH", SCRAM | {"sasl_plain_username": "bob"}, 1, "refused the username"),
    "mechanism": ("BOTH", BOTH | {"sasl_mechanism": "SCRAM-SHA-256"}, 1, "sasl_mechanism"),
    "authority": ("TLS", TLS | {"ssl_cafile": "other-ca.pem"}, 1, "not trusted"),
    "no authority": ("TLS", {"security_protocol": "SSL"}, 1, "ssl_cafile"),
    "host name": ("MISNAMED", TLS, 1, "a name that the certificate lists"),
    "advertised name": ("RENAMED", TLS, 1, "a name that the certificate lists"),
    "revoked": ("TLS", TLS | {"ssl_crlfile": "revoked.pem"}, 1, "certificate revoked"),
    "no client certificate": ("MUTUAL", TLS, 1, "client certificate"),
    "client certificate": ("MUTUAL", MUTUAL | STRANGER, 1, "client certificate"),
    "key password": ("MUTUAL", MUTUAL | {"ssl_password": "${WRONG}"}, 2, "ssl_password"),
    "no key password": ("MUTUAL", MUTUAL | {"ssl_password": ""}, 2, "ssl_password"),
    "other key": ("MUTUAL", MUTUAL | {"ssl_keyfile": "stranger.key"}, 2, "is not the key"),
    "missing file": ("TLS", TLS | {"ssl_cafile": "gone.pem"}, 2, "ssl_cafile: cannot read gone"),
    "not pem": ("TLS", TLS | {"ssl_cafile": "client.key"}, 2, "ssl_cafile holds no certificate"),
    "clear to tls": ("TLS", {}, 1, "speaks TLS"),
    "tls to clear": ("PLAINTEXT", TLS, 1, "security_protocol"),
    "no sasl": ("BOTH", TLS, 1, "security_protocol"),
    "needless sasl": ("TLS", BOTH, 1, "takes no SASL"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named(through, tmp_path, mistake):
    listener, client, status, words = MISTAKES[mistake]
    service, file = through(listener, client), tmp_path / "events.csv"
    file.write_text("k,v\na,1\n")
    for outcome in (service.cli("show"), service.cli("send", service.input, file)):
        assert outcome.status == status
        assert words in outcome.err
        assert "s3cret" not in outcome.err


def test_a_worker_with_a_wrong_password_stops_and_does_not_print_it(through):
    run = command(through(*MISTAKES["plain password"][:2]), "--debug", "run")
    assert run.returncode == 1
    assert "refused the username or password" in run.stderr
    assert run.stderr.count("Attempting bootstrap") <= 2
    assert "s3cret" not in run.stderr
    assert "Traceback" not in run.stderr


@pytest.mark.parametrize(
    ("kafka", "words"),
    [
        ({"client": {"ssl_cafile": "ca.pem"}}, "ssl_cafile needs security_protocol"),
        ({"client": {"sasl_plain_password": "s3cret"}}, "needs security_protocol"),
        ({"client": {"security_protocol": "SASL_SSL"}}, "needs sasl_mechanism"),
        ({"schema_registry": {"url": "https://ann:s3cret@localhost"}}, "not in the URL"),
        ({"schema_registry": {"url": "localhost:8081"}}, "expected one URL"),
    ],
)
def test_settings_that_would_be_ignored_or_leak_are_refused(kafka, words):
    models = {"m": {"kind": "binary", "topic": "t", "value": "v"}}
    with pytest.raises(UsageError, match=words) as caught:
        parse({"name": "x", "kafka": kafka, "models": models})
    assert "s3cret" not in str(caught.value)
