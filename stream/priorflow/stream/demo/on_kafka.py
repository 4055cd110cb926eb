"""The demo's models on a real broker."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from priorflow.stream.broker import LocalCluster
from priorflow.stream.config import Config
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.reader import Reader
from priorflow.stream.kafka.output import Output
from priorflow.stream.kafka.priors import Priors
from priorflow.stream.kafka.sender import Sender
from priorflow.stream.kafka.state.reader import StateReader
from priorflow.stream.kafka.topics.own_topics import prepare
from priorflow.stream.kafka.worker.worker import Worker
from priorflow.stream.models import models_of

# A demo with no end would fill 8 GB an hour. A partition keeps some minutes of its traffic.
_RETENTION = {
    "log.retention.bytes": 8 << 20,
    "log.segment.bytes": 2 << 20,
    "log.retention.check.interval.ms": 10_000,
}


class OnKafka:
    """A local broker and a worker thread, which `stack` stops."""

    def __init__(self, config: Config, stack: ExitStack) -> None:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="priorflow-")))
        servers = [stack.enter_context(LocalCluster(folder, settings=_RETENTION)).bootstrap_servers]
        kafka = config.kafka.model_copy(update={"bootstrap_servers": servers})
        self.config = config = config.model_copy(update={"kafka": kafka})
        admin = stack.enter_context(closing(Admin(kafka)))
        prepare(admin, config)
        self._state_reader = StateReader(config, admin, stack.enter_context(closing(Reader(kafka))))
        self.send = stack.enter_context(closing(Sender(config, config.inputs))).send
        self._output = stack.enter_context(Output(config))
        self._priors = stack.enter_context(Priors(config, models_of(config).values()))
        self._records = self._output.current()
        self._worker = Worker(config)
        self._running = stack.enter_context(ThreadPoolExecutor(1)).submit(self._worker.run)
        stack.callback(self._worker.stop)

    def posteriors(self) -> list[bytes]:
        if self._running.done():
            self._running.result()
        self._records |= {key: new for key, new in self._output.changes(0.01).items() if new}
        self._priors.read()
        return [record for _, record in sorted(self._priors.refreshed(self._records).items())]

    def alerts(self) -> list[bytes]:
        fetches = self._state_reader.scan([TopicPartition(self.config.topics.alerts, 0)])
        return [alert for fetch in fetches for alert in fetch.records.values]

    def finish(self) -> None:
        self._worker.stop()
        self._running.result()
        Worker(self.config, until_idle=True).run()
        self._records = self._output.current()
