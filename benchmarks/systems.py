"""How to start each system on a job, and where it publishes."""

import functools
import json
import subprocess
import sys
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from pathlib import Path

from confluent_kafka import Message

from benchmarks.cluster import Cluster
from benchmarks.workloads import Workload
from priorflow.stream.broker.java import MissingTool, cache_folder, jars, java

ROOT = Path(__file__).parent.parent
PRIORFLOW = str(Path(sys.executable).with_name("priorflow"))
QUIX = "quixstreams==3.28.2"


@dataclass(frozen=True)
class Join:
    topic: str
    clicks: str
    window_seconds: int


@dataclass(frozen=True)
class Job:
    """`name` is the consumer group, and is part of the name of each of the job's topics."""

    name: str
    address: str
    workload: Workload
    commit_ms: int
    folder: Path
    join: Join | None = None

    @property
    def topic(self) -> str:
        return self.join.topic if self.join else f"{self.name}.events"


class System(ABC):
    title: str
    # CPU time spent on events before any is measured.
    warm_seconds = 2.0

    @abstractmethod
    def prepare(self, job: Job, cluster: Cluster) -> list[str]:
        """Make what the system needs, and give the command that runs it."""

    @abstractmethod
    def outputs(self, job: Job) -> list[str]:
        """The topics that get its posteriors."""

    @abstractmethod
    def subject(self, message: Message) -> tuple[str, str]:
        """The model and the key that an output record is about."""


class Priorflow(System):
    """With default settings: it picks its own commit interval, which the peers are then given."""

    title = "priorflow"

    def prepare(self, job: Job, cluster: Cluster) -> list[str]:
        return [PRIORFLOW, "run", "-c", str(write_config(job))]

    def outputs(self, job: Job) -> list[str]:
        return [f"{job.name}.posteriors"]

    def subject(self, message: Message) -> tuple[str, str]:
        model, key = json.loads(message.key())
        return model, key


def write_config(job: Job) -> Path:
    workload = job.workload
    lines = [f'name = "{job.name}"', "[kafka]", f'bootstrap_servers = "{job.address}"']
    for model in workload.models:
        settings: dict[str, object] = {
            "kind": "categorical" if model.categories else "binary",
            "topic": job.topic,
            "key": workload.path(model.key),
            "value": workload.path(model.value),
        }
        if model.categories:
            settings["categories"] = model.categories
        if model.half_life_seconds:
            settings |= {"time": "ts", "half_life": f"{model.half_life_seconds}s"}
        if job.join:
            window = f"{job.join.window_seconds}s"
            del settings["value"]
            settings |= {"time": "ts", "join.topic": job.join.clicks, "join.id": "id"}
            settings |= {"join.window": window}
        lines.append(f"[models.{model.name}]")
        lines += [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
    path = job.folder / "config.toml"
    path.write_text("\n".join(lines))
    return path


class Peer(System):
    """Takes its job as one JSON argument, and has a compacted topic for each model."""

    @abstractmethod
    def program(self, job: Job) -> list[str]: ...

    def prepare(self, job: Job, cluster: Cluster) -> list[str]:
        cluster.create(self.outputs(job), {"cleanup.policy": "compact"})
        models = [
            asdict(model) | {"output": output, "keyed": model.key == job.workload.keyed_by}
            for model, output in zip(job.workload.models, self.outputs(job), strict=True)
        ]
        description = {
            "name": job.name,
            "address": job.address,
            "topic": job.topic,
            "commit_ms": job.commit_ms,
            "state_dir": str(job.folder / "state"),
            "models": models,
            **(asdict(job.join) if job.join else {}),
        }
        return [*self.program(job), json.dumps(description)]

    def outputs(self, job: Job) -> list[str]:
        return [f"{job.name}.{model.name}" for model in job.workload.models]

    def subject(self, message: Message) -> tuple[str, str]:
        return message.topic().rpartition(".")[2], message.key().decode()


class KafkaStreams(Peer):
    # The just-in-time compiler needs most of its work behind it.
    warm_seconds = 20.0

    def __init__(self, title: str, store: str) -> None:
        self.title = title
        self._store = store

    def program(self, job: Job) -> list[str]:
        source = ROOT / "benchmarks" / "peers" / "streams"
        path = f"{jars(source / 'pom.xml')}/*:{job.folder}"
        javac = Path(java()).with_name("javac")
        if not javac.exists():
            raise MissingTool("the Kafka Streams job needs a JDK", "default-jdk", "openjdk")
        subprocess.run([javac, "-cp", path, "-d", job.folder, *source.glob("*.java")], check=True)
        options = ["-XX:+UseParallelGC", "-Xms3g", "-Xmx3g"]
        options.append("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
        return [
            java(),
            *options,
            "-cp",
            path,
            "JoinJob" if job.join else "PosteriorJob",
            self._store,
        ]


class QuixStreams(Peer):
    title = "Quix Streams"

    def program(self, job: Job) -> list[str]:
        return [str(_quix_python()), "-m", "benchmarks.peers.quix"]


@functools.cache
def _quix_python() -> Path:
    """Quix Streams holds pydantic and confluent-kafka back, so it gets an environment to itself."""
    home = cache_folder() / QUIX.replace("==", "-")
    python = home / "bin" / "python"
    if not (home / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", QUIX], check=True)
        (home / "installed").touch()
    return python


class PlainLoop(Peer):
    title = "plain loop"

    def program(self, job: Job) -> list[str]:
        return [sys.executable, "-m", "benchmarks.peers.kafka_loop"]


SYSTEMS: dict[str, System] = {
    "priorflow": Priorflow(),
    "streams": KafkaStreams("Kafka Streams", "memory"),
    "streams-rocksdb": KafkaStreams("Kafka Streams on RocksDB", "rocksdb"),
    "quix": QuixStreams(),
    "loop": PlainLoop(),
}
