import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from priorflow.stream.broker import LocalCluster, java
from priorflow.stream.errors import Failure

COMMAND = [Path(sys.executable).with_name("priorflow"), "broker"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def commit(address, topic, value):
    producer = Producer({"bootstrap.servers": address, "transactional.id": topic})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, value, partition=0)
    producer.commit_transaction(60)


def read(address, topic, count):
    with contextlib.closing(Consumer({"bootstrap.servers": address, "group.id": topic})) as reader:
        reader.assign([TopicPartition(topic, 0, 0)])
        return [message.value() for message in reader.consume(count, timeout=30)]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def refusal(*arguments, **env):
    done = subprocess.run(
        [*COMMAND, *arguments], env=os.environ | env, capture_output=True, text=True, timeout=60
    )
    assert done.stdout == ""
    assert len(done.stderr.splitlines()) <= 2
    return done.returncode, done.stderr


@contextlib.contextmanager
def running(*arguments, **env):
    port = free_port()
    command = [*COMMAND, "--port", str(port), *arguments]
    with psutil.Popen(command, env=os.environ | env, stdout=subprocess.PIPE, text=True) as broker:
        try:
            assert broker.stdout.readline() == f"ready at 127.0.0.1:{port}\n"
            (jvm,) = (child for child in broker.children() if child.name() == "java")
            yield broker, jvm, f"127.0.0.1:{port}"
        finally:
            if broker.poll() is None:
                broker.terminate()


def program(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


def test_the_shared_broker_takes_transactions(bootstrap):
    topic = f"test-{uuid.uuid4().hex}"
    commit(bootstrap, topic, b"one")
    assert read(bootstrap, topic, 1) == [b"one"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_it_listens_on_loopback_and_a_signal_leaves_nothing_behind(local_kafka, tmp_path, number):
    with running(TMPDIR=str(tmp_path)) as (broker, jvm, _):
        listeners = [c.laddr.ip for c in jvm.net_connections() if c.status == psutil.CONN_LISTEN]
        assert set(listeners) == {"127.0.0.1"}
        assert list(tmp_path.iterdir())
        broker.send_signal(number)
        assert broker.wait(30) == 0
    assert is_gone(jvm)
    assert not list(tmp_path.iterdir())


def test_a_killed_command_takes_its_jvm_along_and_the_data_stays(local_kafka, tmp_path):
    with running("--dir", tmp_path) as (broker, jvm, address):
        commit(address, "kept", b"one")
        status, message = refusal("--port", str(free_port()), "--dir", tmp_path)
        assert status == 1
        assert "another broker is using" in message
        broker.kill()
    deadline = time.monotonic() + 10
    while not is_gone(jvm):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    with running("--dir", tmp_path) as (broker, jvm, address):
        assert read(address, "kept", 1) == [b"one"]
        jvm.kill()
        assert broker.wait(30) == 1


def test_three_nodes_outlive_the_loss_of_one(local_kafka, tmp_path):
    with LocalCluster(tmp_path, nodes=3) as cluster:
        address = cluster.bootstrap_servers
        commit(address, "safe", b"one")
        admin = AdminClient({"bootstrap.servers": address})
        partition = admin.list_topics("safe", timeout=30).topics["safe"].partitions[0]
        assert sorted(partition.replicas) == [0, 1, 2]
        cluster.kill_node(partition.leader)
        assert cluster.pids[partition.leader] is None
        commit(address, "safe", b"two")
        cluster.start_node(partition.leader)
        cluster.stop_node((partition.leader + 1) % 3)
        assert read(address, "safe", 2) == [b"one", b"two"]
    assert cluster.pids == [None] * 3


def test_a_failed_start_names_its_cause(local_kafka, tmp_path):
    cluster = LocalCluster(tmp_path, settings={"num.partitions": "many"})
    with pytest.raises(Failure, match=r"many for configuration num\.partitions"):
        cluster.start()
    assert cluster.pids == [None]


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        status, message = refusal("--port", str(port))
    assert status == 1
    assert f"127.0.0.1:{port}: Address already in use" in message


def test_an_impossible_port_is_a_wrong_call():
    assert refusal("--port", "70000") == (2, "priorflow: port 70000 is not between 1 and 65535\n")


@pytest.mark.parametrize(
    ("version", "expected"),
    [(None, "none was found"), ("1.8.0_402", "is Java 8"), ("25.0.3", "apt install maven")],
)
def test_it_says_what_to_install(tmp_path, version, expected):
    if version:
        program(tmp_path, "java", f"echo 'openjdk version \"{version}\"' >&2")
    bare = {"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path), "JAVA_HOME": ""}
    status, message = refusal("--port", str(free_port()), **bare)
    assert status == 1
    assert expected in message
    assert "Install it with" in message


def test_a_broken_fetch_is_not_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    pom = tmp_path / "pom.xml"
    pom.write_text("<project/>")
    fetch = "mkdir -p target/dependency; touch target/dependency/"
    program(tmp_path, "mvn", f"{fetch}half.jar; echo '[ERROR] connection reset'; exit 1")
    with pytest.raises(Failure, match="connection reset"):
        java.jars(pom)
    program(tmp_path, "mvn", f"{fetch}whole.jar")
    assert [jar.name for jar in java.jars(pom).iterdir()] == ["whole.jar"]


def test_a_platform_without_fcntl_is_told_so(tmp_path):
    script = (
        "import sys; sys.modules['fcntl'] = None\n"
        "from priorflow.stream.cli import main; raise SystemExit(main())"
    )
    words = ["broker", "--dir", tmp_path, "--port", str(free_port())]
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert done.returncode == 1
    assert "only on Linux and macOS" in done.stderr
    assert "Traceback" not in done.stderr
