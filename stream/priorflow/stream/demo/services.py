"""The two ways in which the demo runs its models."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Protocol

from priorflow.stream.broker import LocalCluster
from priorflow.stream.columns.texts import Texts
from priorflow.stream.config import Config
from priorflow.stream.embedded.service import Embedded
from priorflow.stream.engine.checkpoints import Place
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.reader import Reader
from priorflow.stream.kafka.output import Output
from priorflow.stream.kafka.restore import Archive
from priorflow.stream.kafka.sender import Sender
from priorflow.stream.kafka.topics import prepare
from priorflow.stream.kafka.worker import Worker


class Service(Protocol):
    def send(self, topic: str, payloads: Texts) -> None: ...

    def posteriors(self) -> list[bytes]:
        """The records so far, sorted by model and key."""

    def alerts(self) -> list[bytes]:
        """The alerts so far."""

    def finish(self) -> None:
        """Wait until all that was sent is published."""


class InMemory:
    def __init__(self, config: Config) -> None:
        self._service = Embedded(config)
        self.send = self._service.send
        self._alerts: list[Texts] = []

    def posteriors(self) -> list[bytes]:
        self._alerts += self._service.learn().alerts
        return [record for records in self._service.posteriors() for record in records]

    def alerts(self) -> list[bytes]:
        return [alert for alerts in self._alerts for alert in alerts]

    def finish(self) -> None:
        self._alerts += self._service.finish().alerts


class OnKafka:
    """A local broker and a worker thread, which `stack` stops."""

    def __init__(self, config: Config, stack: ExitStack) -> None:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="priorflow-")))
        servers = [stack.enter_context(LocalCluster(folder)).bootstrap_servers]
        kafka = config.kafka.model_copy(update={"bootstrap_servers": servers})
        self._config = config = config.model_copy(update={"kafka": kafka})
        admin = stack.enter_context(closing(Admin(kafka)))
        prepare(admin, config)
        self._archive = Archive(config, admin, stack.enter_context(closing(Reader(kafka))))
        self.send = stack.enter_context(closing(Sender(config, config.inputs))).send
        self._output = stack.enter_context(Output(config))
        self._records = self._output.current()
        self._worker = Worker(config)
        self._running = stack.enter_context(ThreadPoolExecutor(1)).submit(self._worker.run)
        stack.callback(self._worker.stop)

    def posteriors(self) -> list[bytes]:
        if self._running.done():
            self._running.result()
        self._records |= {key: new for key, new in self._output.changes(0.01).items() if new}
        return [self._records[key] for key in sorted(self._records)]

    def alerts(self) -> list[bytes]:
        fetches = self._archive.scan([Place(self._config.topics.alerts, 0)])
        return [alert for fetch in fetches for alert in fetch.records.values]

    def finish(self) -> None:
        self._worker.stop()
        self._running.result()
        Worker(self._config, until_idle=True).run()
        self._records = self._output.current()
