"""One real broker, with a listener for each way in."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import pytest
import trustme
from confluent_kafka.admin import ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from priorflow.stream.broker import LocalCluster
from priorflow.stream.config import parse
from priorflow.stream.errors import Failure, UsageError
from priorflow.stream.kafka import signin
from priorflow.stream.kafka.worker import kafka_log
from tests.stream.kafka.mock_issuer import MockIssuer
from tests.stream.kafka.peer import PATIENCE, Peer, results
from tests.stream.kafka.proxy import SASL_AUTHENTICATE, Proxy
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
    "OAUTH": "SASL_PLAINTEXT",
    "IAM": "SASL_SSL",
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
OAUTH = {
    "security_protocol": "SASL_PLAINTEXT",
    "sasl_mechanism": "OAUTHBEARER",
    "sasl_oauth_token_url": "http://127.0.0.1/token",
    "sasl_oauth_client_id": "ann",
    "sasl_oauth_client_secret": PASSWORD,
    "sasl_oauth_scope": "kafka",
}
IAM = TLS | {
    "security_protocol": "SASL_SSL",
    "sasl_mechanism": "AWS_MSK_IAM",
    "sasl_aws_region": "eu-west-1",
}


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
def addresses(kafka_plugins, certificates, tmp_path_factory):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in LISTENERS]
        found = {
            n: f"127.0.0.1:{p.getsockname()[1]}" for n, p in zip(LISTENERS, probes, strict=True)
        }
    listeners = [f"{name}://{address}" for name, address in found.items()]
    module = "org.apache.kafka.common.security"
    plain = f'{module}.plain.PlainLoginModule required user_ann="{PASSWORD}";'
    scram = f"{module}.scram.ScramLoginModule required;"
    # With no other validator named, Kafka takes unsigned JWTs, and checks their expiry and scope.
    bearer = (
        f'{module}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="b"'
    )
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
        "listener.name.oauth.sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.oauth.oauthbearer.sasl.jaas.config": (
            f'{bearer} unsecuredValidatorRequiredScope="kafka";'
        ),
        # It makes Kafka end a session when its token expires.
        "listener.name.oauth.oauthbearer.connections.max.reauth.ms": 3_600_000,
        "listener.name.iam.sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.iam.oauthbearer.sasl.jaas.config": f"{bearer};",
        "listener.name.iam.oauthbearer.sasl.server.callback.handler.class": "SignedUrlValidator",
    }
    with LocalCluster(tmp_path_factory.mktemp("secure"), settings=settings, plugins=kafka_plugins):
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


@pytest.fixture
def issuer(monkeypatch):
    monkeypatch.setattr(signin, "_shared", [])
    with closing(MockIssuer("ann", PASSWORD)) as issuer:
        yield issuer


@pytest.fixture
def oauth(through, issuer):
    return through("OAUTH", OAUTH | {"sasl_oauth_token_url": issuer.url})


@pytest.fixture
def iam(through, monkeypatch, tmp_path):
    """Made-up keys are the only AWS settings, and no metadata service is ever looked for."""
    monkeypatch.setattr(signin, "_shared", [])
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "MADEUPKEY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", PASSWORD)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "session-s3cret")
    return through("IAM", dict(IAM))


def run_aloud(service):
    """Count some events with `--debug`, and return all that was printed."""
    service.feed()
    run = command(service, "--debug", "run", "--until-idle")
    assert run.returncode == 0, run.stderr[-500:]
    service.assert_exact()
    assert "s3cret" not in run.stdout + run.stderr
    return run.stdout + run.stderr


def refused(service, status, words):
    outcome = service.cli("check")
    assert outcome.status == status
    assert words in outcome.err
    assert "s3cret" not in outcome.err


def test_all_of_a_workers_clients_share_one_oauth_token(oauth, issuer):
    printed = run_aloud(oauth)
    [token] = issuer.tokens
    assert token.split(".")[1] not in printed


def test_the_extensions_go_to_the_broker(oauth):
    extensions = {"logicalCluster": "lkc-1", "identityPoolId": "pool-2", "unset": ""}
    proxy = oauth.enter_context(closing(Proxy(oauth.kafka["bootstrap_servers"])))
    oauth.kafka["bootstrap_servers"] = proxy.address
    oauth.kafka["client"]["sasl_oauth_extensions"] = extensions
    trap = proxy.trap(SASL_AUTHENTICATE)
    trap.release()
    assert oauth.cli("check").status == 0
    assert b"\x01logicalCluster=lkc-1\x01identityPoolId=pool-2\x01\x01" in trap.request


def test_a_worker_renews_its_token_and_waits_out_the_issuers_outage(oauth, issuer, caplog):
    issuer.seconds = 4
    oauth.start()
    with oauth.traffic():
        oauth.until(lambda: len(issuer.tokens) >= 4)
        assert "starting again" not in caplog.text
        issuer.status = 503
        oauth.until(lambda: "answers 503; starting again" in caplog.text)
        issuer.status = 200
    oauth.caught_up()


def test_a_worker_whose_secret_is_revoked_stops_and_says_so(oauth, issuer, monkeypatch):
    monkeypatch.setattr(kafka_log, "_PURGE_SECONDS", 1)  # An idle worker asks Kafka nothing else.
    issuer.seconds = 4
    worker = oauth.start()
    oauth.feed()
    oauth.caught_up()
    issuer.secret = "another"
    with pytest.raises(Failure, match="refused the client"):
        worker.wait()


@pytest.mark.parametrize(
    ("client", "words"),
    [
        ({"sasl_oauth_client_secret": "${WRONG}"}, "refused the client (invalid_client)"),
        ({"sasl_oauth_scope": "other"}, "Kafka refused the token"),
    ],
)
def test_an_oauth_mistake_is_named(oauth, client, words):
    oauth.kafka["client"] |= client
    refused(oauth, 1, words)


def test_an_issuer_that_is_down_at_the_start_is_named(oauth, issuer):
    issuer.close()
    refused(oauth, 1, f"cannot sign in to Kafka: no answer from the token endpoint {issuer.url}")


@pytest.mark.parametrize("body", [b"<html>", b"[]", b"{}", b'{"error": 1}', b'{"access_token": 1}'])
def test_an_answer_with_no_token_is_named(oauth, issuer, body):
    issuer.body = body
    refused(oauth, 1, "holds no token")


def test_the_issuers_certificate_is_checked(oauth, certificates):
    with closing(MockIssuer("ann", PASSWORD, certificates / "broker.store")) as issuer:
        client = oauth.kafka["client"]
        client["sasl_oauth_token_url"] = issuer.url
        for file, status, words in [
            ("other-ca.pem", 1, "is not trusted"),
            ("gone.pem", 2, "cannot read"),
            ("client.key", 2, "holds no certificate"),
        ]:
            client["sasl_oauth_cafile"] = file
            refused(oauth, status, words)
        client["sasl_oauth_cafile"] = "ca.pem"
        assert oauth.cli("check").status == 0


def test_msk_iam_signs_in_with_a_signed_url(iam):
    assert "aHR0cHM6" not in run_aloud(iam)  # Each token begins so: "https:" in base64.


def test_an_iam_mistake_is_named(iam):
    iam.kafka["client"]["sasl_aws_region"] = "eu-west-2"
    refused(iam, 1, "Kafka refused the AWS credentials")


def test_half_of_a_pair_of_aws_keys_is_named(iam, monkeypatch):
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    refused(iam, 1, "cannot get AWS credentials: PartialCredentialsError")


@pytest.mark.parametrize(
    ("way", "extra", "library"), [("oauth", "oauth", "requests"), ("iam", "msk", "botocore")]
)
def test_a_missing_extra_is_named(request, monkeypatch, way, extra, library):
    service = request.getfixturevalue(way)
    monkeypatch.delitem(sys.modules, f"{signin.__name__}.{extra}", raising=False)
    monkeypatch.setitem(sys.modules, library, None)
    refused(service, 2, f"pip install 'priorflow[{extra}]'")


@pytest.mark.parametrize(
    ("kafka", "words"),
    [
        ({"client": {"ssl_cafile": "ca.pem"}}, "ssl_cafile needs security_protocol"),
        ({"client": {"sasl_plain_password": "s3cret"}}, "needs security_protocol"),
        ({"client": {"security_protocol": "SASL_SSL"}}, "needs sasl_mechanism"),
        ({"client": OAUTH | {"sasl_oauth_client_id": ""}}, "needs sasl_oauth_client_id"),
        ({"client": OAUTH | {"sasl_plain_password": "s3cret"}}, "not use sasl_plain_password"),
        ({"client": OAUTH | {"sasl_oauth_token_url": "https://a:s3cret@b"}}, "not in the URL"),
        ({"client": OAUTH | {"sasl_oauth_token_url": "https://b/?k=s3cret"}}, "no query"),
        ({"client": OAUTH | {"sasl_oauth_extensions": {"auth": "s3cret"}}}, "is not 'auth'"),
        ({"client": OAUTH | {"sasl_oauth_extensions": {"a": "s3cret\x01"}}}, "printable"),
        ({"client": OAUTH | {"sasl_oauth_cafile": "ca.pem"}}, "begins with https"),
        ({"client": IAM | {"sasl_aws_region": ""}}, "needs sasl_aws_region"),
        ({"client": IAM | {"security_protocol": "SASL_PLAINTEXT", "ssl_cafile": ""}}, "SASL_SSL"),
        ({"schema_registry": {"url": "https://ann:s3cret@localhost"}}, "not in the URL"),
        ({"schema_registry": {"url": "localhost:8081"}}, "expected one URL"),
    ],
)
def test_settings_that_would_be_ignored_or_leak_are_refused(kafka, words):
    models = {"m": {"kind": "binary", "topic": "t", "value": "v"}}
    with pytest.raises(UsageError, match=words) as caught:
        parse({"name": "x", "kafka": kafka, "models": models})
    assert "s3cret" not in str(caught.value)
