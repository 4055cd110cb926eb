"""A service under test: its topics, its workers, and a plain count of what it was sent."""

import io
import json
import random
import subprocess
import sys
import threading
import uuid
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, redirect_stderr, redirect_stdout
from typing import NamedTuple

from priorflow.stream.cli import main
from priorflow.stream.config import load
from priorflow.stream.kafka.worker.stats import WorkerStats
from priorflow.stream.kafka.worker.worker import Worker
from tests.stream.kafka.peer import PATIENCE, Peer, in_background, wait_for
from tests.stream.kafka.proxy import METADATA, Proxy

COMMAND = [
    sys.executable,
    "-c",
    "from priorflow.stream.cli import main; raise SystemExit(main())",
]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Running:
    """A worker in a thread."""

    def __init__(self, config, **options):
        self.stats = options.pop("stats", None) or WorkerStats(config)
        self.worker = Worker(config, stats=self.stats, **options)
        self.result = in_background(self.worker.run)

    def wait(self):
        self.result.result(PATIENCE)

    def stop(self):
        self.close()
        self.wait()

    def close(self):
        self.worker.stop()
        self.result.exception(PATIENCE)


class Service(ExitStack):
    """It starts with one binary model, `rate`. Tests change `models` and `kafka` as they go."""

    def __init__(self, address, folder, partitions=2):
        super().__init__()
        self.peer, self.folder, self.name = Peer(address), folder, f"t{uuid.uuid4().hex[:10]}"
        self.input, self.partitions = f"{self.name}-in", partitions
        self.rate = {"kind": "binary", "topic": self.input, "key": "k", "value": "v"}
        self.models = {"rate": self.rate}
        self.notify = []
        self.kafka = {"bootstrap_servers": address, "shards": 2}
        self.trials, self.successes = Counter(), Counter()
        self._random, self._workers, self._processes = random.Random(1), [], []
        self.peer.create(self.input, partitions)
        self._producer = self.peer.producer()

    def topic(self, role):
        return f"{self.name}.{role}"

    def path(self, via=None):
        kafka = self.kafka | ({"bootstrap_servers": via.address} if via else {})
        settings = {"name": self.name, "kafka": kafka, "models": self.models}
        settings |= {"notify": self.notify} if self.notify else {}
        path = self.folder / f"{uuid.uuid4().hex}.toml"
        path.write_text("".join(f"{name} = {_toml(value)}\n" for name, value in settings.items()))
        return path

    def config(self, via=None):
        return load(self.path(via))

    def without_topic_ids(self):
        """Have all commands see a cluster whose Metadata is too old to have them."""
        proxy = self.proxy()
        proxy.newest[METADATA] = 9
        self.kafka["bootstrap_servers"] = proxy.address

    def proxy(self):
        return self.enter_context(closing(Proxy(self.peer.address)))

    def feed(self, count=200, keys=20):
        """Unkeyed events, with every key in every partition."""
        for _ in range(count):
            key, value = f"k{self._random.randrange(keys)}", self._random.random() < 0.3
            self.emit(key, value, self._random.randrange(self.partitions))
        self.flush()

    def emit(self, key, value=True, partition=0, **fields):
        payload = json.dumps({"k": key, "v": value, **fields})
        self._producer.produce(self.input, payload, partition=partition)
        self.trials[key] += 1
        self.successes[key] += value

    def flush(self):
        assert self._producer.flush(PATIENCE) == 0

    def reconnect(self):
        """For a test that changes the input topic."""
        self._producer = self.peer.producer()

    def forget(self):
        self.trials.clear()
        self.successes.clear()

    @contextmanager
    def traffic(self):
        done = threading.Event()

        def feed():
            while not done.wait(0.02):
                self.feed(50)

        thread = threading.Thread(target=feed)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def start(self, via=None, **options):
        self._workers.append(self.enter_context(closing(Running(self.config(via), **options))))
        return self._workers[-1]

    def drain(self, **options):
        worker = self.start(until_idle=True, **options)
        self._workers.remove(worker)
        worker.wait()

    def spawn(self, *words, via=None, env=None):
        command = [*COMMAND, *(words or ["run"]), "-c", self.path(via)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = self.enter_context(subprocess.Popen(command, env=env, **pipes))
        self.callback(process.kill)
        self._processes.append(process)
        return process

    def cli(self, command, *arguments):
        out, err = io.TextIOWrapper(io.BytesIO(), write_through=True), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err):
            status = main([*command.split(), "-c", str(self.path()), *map(str, arguments)])
        return Outcome(status, out.buffer.getvalue().decode(), err.getvalue())

    def history(self, model="rate"):
        """Each published key and record in turn, with None for a tombstone."""
        topic = self.topic("posteriors")
        for message in self.peer.read(topic) if self.peer.partitions(topic) else ():
            name, key = json.loads(message.key())
            if name == model:
                yield key, message.value() and json.loads(message.value())

    def posteriors(self, model="rate"):
        return {key: record for key, record in dict(self.history(model)).items() if record}

    def counts(self, model="rate"):
        """Each key's n, alpha and beta. A pooled prior is replaced by a flat one."""
        found, pooled = {}, "prior" not in self.models.get(model, {})
        for key, record in self.posteriors(model).items():
            a, b = record.get("prior", (1, 1)) if pooled else (1, 1)
            found[key] = (
                record["n"],
                round(record["alpha"] - a + 1, 6),
                round(record["beta"] - b + 1, 6),
            )
        return found

    def expected(self, prior=(1, 1)):
        return {
            key: (n, prior[0] + self.successes[key], prior[1] + n - self.successes[key])
            for key, n in self.trials.items()
        }

    def until(self, condition):
        """Ends early, with its error, if a worker fails."""

        def holds():
            for worker in self._workers:
                if worker.result.done():
                    worker.wait()
            for process in self._processes:
                assert process.poll() != 1, process.stderr.read()
            return condition()

        return wait_for(holds)

    def caught_up(self, model="rate"):
        self.until(lambda: sum(n for n, *_ in self.counts(model).values()) >= self.trials.total())
        self.assert_exact(model)

    def reading(self):
        """Wait until the last worker has joined the group and restored its state."""
        self.until(lambda: self._workers[-1].stats.last_commit)

    def paused(self):
        """The reason of each model that the last worker has paused."""
        return {name: why for name, why in self._workers[-1].stats.paused.items() if why}

    def settled(self, workers):
        def members():
            found = self.peer.members(self.name)
            return found and len(found) == workers and found

        return self.until(members)

    def assert_exact(self, model="rate"):
        assert self.counts(model) == self.expected()
        seen = {}
        for key, record in self.history(model):
            assert not record or record["n"] >= seen.get(key, 0), f"n of {key} went down"
            seen[key] = record["n"] if record else 0


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{name}" = {_toml(each)}' for name, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value)
