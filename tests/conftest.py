"""What tests need from outside the project: a Kafka broker, and public data sets."""

import contextlib
import os
import socket
import subprocess
from pathlib import Path

import pytest

from priorflow.stream.broker import LocalCluster
from priorflow.stream.broker.java import MissingTool, jars, java
from priorflow.stream.broker.node import POM, jvm_command

KAFKA_IMAGE = "apache/kafka:4.4.0"


@pytest.hookimpl(tryfirst=True)  # before `-m` selects by marker
def pytest_collection_modifyitems(items):
    for item in items:
        if {"bootstrap", "local_kafka"} & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.kafka)
            if not item.get_closest_marker("main_job"):
                item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def bootstrap(request, tmp_path_factory):
    """The address of a broker that all tests share, so each should name its own topics."""
    if address := os.environ.get("PRIORFLOW_TEST_BROKER"):
        yield address
    elif docker_runs():
        with kafka_container() as address:
            yield address
    else:
        request.getfixturevalue("local_kafka")
        with LocalCluster(tmp_path_factory.mktemp("kafka")) as cluster:
            yield cluster.bootstrap_servers


@pytest.fixture(scope="session")
def local_kafka():
    """Ask for this in a test that starts a `LocalCluster` of its own."""
    try:
        jvm_command()
    except MissingTool as missing:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{missing}\nMost Kafka tests can also use Docker, or PRIORFLOW_TEST_BROKER.")


@pytest.fixture(scope="session")
def kafka_plugins(local_kafka, tmp_path_factory):
    """Compile the classes that make a `LocalCluster` act as a hosted one, for its `plugins`."""
    folder = tmp_path_factory.mktemp("plugins")
    sources = Path(__file__).parent.glob("stream/kafka/plugins/*.java")
    [clients] = jars(POM).glob("kafka-clients-*.jar")
    compiler = [java(), "--module", "jdk.compiler/com.sun.tools.javac.Main"]
    subprocess.run([*compiler, "-cp", clients, "-d", folder, *sources], check=True)
    return [folder]


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("PRIORFLOW_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("PRIORFLOW_TEST_DATA does not name a folder of the public data sets")
    return Path(folder).absolute()


def docker_runs():
    import docker

    try:
        with contextlib.closing(docker.from_env(timeout=5)) as client:
            return client.ping()
    except docker.errors.DockerException, OSError:
        return False


@contextlib.contextmanager
def kafka_container():
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    # Kafka has to advertise the host's port, so that is chosen before the container starts.
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host, port = probe.getsockname()
    container = DockerContainer(KAFKA_IMAGE).with_envs(
        KAFKA_NODE_ID="1",
        KAFKA_PROCESS_ROLES="broker,controller",
        KAFKA_CONTROLLER_QUORUM_VOTERS="1@localhost:9093",
        KAFKA_CONTROLLER_LISTENER_NAMES="CONTROLLER",
        KAFKA_LISTENERS="PLAINTEXT://:9092,INTERNAL://localhost:9094,CONTROLLER://localhost:9093",
        KAFKA_ADVERTISED_LISTENERS=f"PLAINTEXT://{host}:{port},INTERNAL://localhost:9094",
        KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=(
            "PLAINTEXT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT"
        ),
        KAFKA_INTER_BROKER_LISTENER_NAME="INTERNAL",
        KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR="1",
        KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR="1",
        KAFKA_TRANSACTION_STATE_LOG_MIN_ISR="1",
        KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS="0",
    )
    container.with_bind_ports(9092, (host, port))
    with container.waiting_for(LogMessageWaitStrategy("Kafka Server started")):
        yield f"{host}:{port}"
