"""The compose file's own commands and health checks, as local processes. It needs no engine."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from xml.etree import ElementTree

import httpx
import pytest

from priorflow.stream.broker import LocalCluster
from priorflow.stream.broker.node import POM
from tests.conftest import KAFKA_IMAGE
from tests.stream.kafka.peer import PATIENCE, wait_for

ROOT = Path(__file__).parents[1]
ENVIRONMENT = {name: text for name, text in os.environ.items() if not name.startswith("PRIORFLOW")}
ENVIRONMENT["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


def run(*command):
    return subprocess.run(command, cwd=ROOT, env=ENVIRONMENT, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    plugin = shutil.which("docker") and run("docker", "compose", "version").returncode == 0
    compose = ["docker", "compose"] if plugin else ["docker-compose"]
    if not shutil.which(compose[0]):
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("needs `docker compose` or `docker-compose`, version 2 or later")
    done = run(*compose, "config", "--format", "json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.replace("$$", "$"))["services"]


def test_the_compose_file_the_tests_and_the_local_broker_run_one_kafka():
    version = ElementTree.parse(POM).findtext(
        ".//{*}dependency[{*}artifactId='kafka_2.13']/{*}version"
    )
    images = re.findall(r"image: (\S*kafka\S*)", (ROOT / "docker-compose.yml").read_text())
    assert images == [KAFKA_IMAGE] == [f"apache/kafka:{version}"]
    assert f"| Apache Kafka {version} |" in (ROOT / "docs" / "clusters.md").read_text()


class Container:
    """One replica of a service, with a free port for the one that it would have to itself."""

    def __init__(self, service, broker, log, stack):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = str(probe.getsockname()[1])
        text = json.dumps(service).replace("kafka:19092", broker).replace("0.0.0.0", "127.0.0.1")
        self._service, self._log = json.loads(re.sub(r"\b(8000|9464)\b", self.port, text)), log
        self._options = {"cwd": ROOT, "env": ENVIRONMENT | self._service["environment"]}
        image = re.search(r"^ENTRYPOINT (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
        entrypoint = self._service.get("entrypoint") or json.loads(image[1])
        self.command = [*entrypoint, *self._service["command"]]
        self._stack, self.process = stack, None

    def start(self):
        output = self._stack.enter_context(self._log.open("w"))
        process = subprocess.Popen(self.command, stdout=output, stderr=output, **self._options)
        self.process = self._stack.enter_context(process)
        self._stack.callback(process.kill)

    def logs(self):
        return self._log.read_text()

    def healthy(self):
        assert not self.process or self.process.poll() is None, self.logs()
        form, *command = self._service["healthcheck"]["test"]
        assert form == "CMD"
        return subprocess.run(command, capture_output=True, **self._options).returncode == 0

    def get(self, path, **options):
        return httpx.get(f"http://127.0.0.1:{self.port}{path}", trust_env=False, **options)


def test_ports_are_on_loopback_and_containers_are_confined(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {(port["host_ip"], port["published"]) for port in ports} == {
        ("127.0.0.1", "8000"),
        ("127.0.0.1", "9092"),
    }
    assert all("healthcheck" in service for service in services.values())
    assert all(service["read_only"] for service in services.values() if "build" in service)
    assert services["serve"]["environment"]["PRIORFLOW_TOKEN"] == ""
    assert re.search(r"^USER [1-9]\d*$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)


def test_all_come_up_healthy_and_learn(services, local_kafka, tmp_path):
    with ExitStack() as stack:
        broker = stack.enter_context(LocalCluster(tmp_path / "kafka")).bootstrap_servers
        replicas = {
            name: [
                Container(service, broker, tmp_path / f"{name}{number}.log", stack)
                for number in range(service.get("deploy", {}).get("replicas", 1))
            ]
            for name, service in services.items()
            if "build" in service
        }
        workers, [serve], [traffic] = replicas["worker"], replicas["serve"], replicas["traffic"]
        everyone = [*workers, serve, traffic]
        for each in everyone:
            assert not each.healthy()
        for each in everyone:
            each.start()
        for each in everyone:
            wait_for(each.healthy, 3 * PATIENCE)

        shards = "priorflow_worker_shards 6.0"
        wait_for(lambda: [shards in each.get("/metrics").text for each in workers] == [True, True])

        token = re.search(rf"http://127.0.0.1:{serve.port}/#token=(\w+)", serve.logs())[1]
        assert serve.get("/v1/models").status_code == 401
        headers = {"Authorization": f"Bearer {token}"}

        full = re.search(r"The token for writing: (\w+)", serve.logs())[1]
        for bearer, status in ((token, 403), (full, 200)):
            url, sent = (
                f"http://127.0.0.1:{serve.port}/v1/events/clicks",
                {"Authorization": f"Bearer {bearer}"},
            )
            assert httpx.post(url, json=[], headers=sent, trust_env=False).status_code == status

        def learned(model):
            records = serve.get(f"/v1/models/{model}/posteriors", headers=headers).json()
            return sum(record["n"] for record in records["posteriors"]) >= 1000

        for model in ("ctr", "status", "errors", "headline"):
            wait_for(lambda model=model: learned(model))

        for each in everyone:
            each.process.terminate()
        assert [each.process.wait(PATIENCE) for each in everyone] == [0] * 4
