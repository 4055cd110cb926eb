"""A worker: one `Session` after another, until it is stopped or finished."""

import gc
import logging
import threading
import time
from contextlib import closing, suppress

from priorflow.stream.config import Config
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.model_shard import warm_up
from priorflow.stream.engine.tasks import Tasks
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.client import RETRIABLE_ERRORS, describe, refusal, reported
from priorflow.stream.kafka.adapter.writer import TRANSACTION_SECONDS
from priorflow.stream.kafka.notify.delivery import Delivery
from priorflow.stream.kafka.registry import SchemaRegistry
from priorflow.stream.kafka.topics.inputs import survey
from priorflow.stream.kafka.worker.commit_size import CommitSize
from priorflow.stream.kafka.worker.kafka_log import KafkaLog
from priorflow.stream.kafka.worker.session import Session, Stopped, new_transactional_id
from priorflow.stream.kafka.worker.stats import WorkerStats
from priorflow.stream.kafka.worker.topic_watch import OwnTopics
from priorflow.stream.models import models_of
from priorflow.stream.runtime.lookahead import Outlooks

log = logging.getLogger(__name__)


class Worker:
    """Runs the service's models on this process's share of the partitions.

    `run` compiles the models' kernels, opens a `Session` and runs a `KafkaLog` in it. After an
    error that may pass, it drops the session with all state in memory, waits up to 3 s, and opens a
    new one, which restores from the last commit. An error that trying again cannot mend is raised
    as a `Failure`.

    `run` blocks until another thread or a signal handler calls `stop`. With `until_idle`, it also
    returns once the input that was there at the start is published, and its alerts delivered.
    """

    def __init__(
        self, config: Config, until_idle: bool = False, accept_loss: bool = False,
        stats: WorkerStats | None = None,
    ) -> None:  # fmt: skip
        self._config, self._until_idle, self._accept_loss = config, until_idle, accept_loss
        self._models, self._stats = models_of(config), stats or WorkerStats(config)
        registry = config.kafka.schema_registry
        self._registry = SchemaRegistry(registry) if registry else None
        self._delivery = Delivery(config, self._models, self._stats) if config.notify else None
        self._stop = threading.Event()
        # The same in every session, so that each one aborts what the last left open.
        self._transactional_id = new_transactional_id(config)
        # What one session has found out, for the next.
        self._size, self._own = CommitSize(TRANSACTION_SECONDS), OwnTopics(config)
        self._outlooks: Outlooks = {}
        self._awaited: set[str] = set()

    def stop(self) -> None:
        """Commit what is in hand, leave the group and return from `run`."""
        self._stop.set()

    def run(self) -> None:
        ends = self._survey()
        if self._delivery is None:
            self._work(ends)
            return
        self._delivery.start()
        with closing(self._delivery):
            self._work(ends)

    def _work(self, ends: dict[TopicPartition, int] | None) -> None:
        for model in self._models.values():
            warm_up(model)
        pause = 0.1
        while not self._stop.is_set():
            began = time.monotonic()
            try:
                with suppress(Stopped):
                    self._session(ends)
                return
            except RETRIABLE_ERRORS as error:
                if failure := refusal(error):
                    raise failure from None
                log.warning("%s; starting again from the last commit", describe(error))
                self._stats.recovering(describe(error))
            gc.collect()  # Free the old state before the new is restored.
            pause = 0.1 if time.monotonic() - began > 10 else min(2 * pause, 3)
            self._stop.wait(pause)

    def _survey(self) -> dict[TopicPartition, int] | None:
        """Note the input topics that are missing, and with `until_idle` return the inputs' ends.

        Only this first contact fails if Kafka is away. Later outages are waited out.
        """
        with reported(), closing(Admin(self._config.kafka)) as admin:
            found = survey(admin, self._config.inputs)
            self._awaited = set(self._config.inputs) - found.readable.keys() - found.barred.keys()
            if self._until_idle and len(self._awaited) == len(self._config.inputs):
                topic = min(self._awaited)
                raise Failure(f"the topic {topic} does not exist; `priorflow send` makes it")
            return admin.ends(found.places) if self._until_idle else None

    def _session(self, ends: dict[TopicPartition, int] | None) -> None:
        tasks = Tasks(self._config, self._models, self._registry)
        tasks.awaited = self._awaited
        stats, stop, size = self._stats, self._stop, self._size
        transaction = self._transactional_id, size.timeout
        with Session(tasks, *transaction, stop, stats.restoring, self._own) as session:
            kafka = KafkaLog(session, stats, self._accept_loss, size, self._outlooks)
            try:
                kafka.run(stop, ends)
                if self._delivery:
                    if not stop.is_set():
                        # The worker still owns its partitions meanwhile, so it must go on.
                        self._delivery.finish(self.stop)
                        kafka.run(stop, None)
                    self._delivery.close()  # before another worker takes over
            except Failure:
                if self._delivery and self._until_idle and tasks.paused:
                    self._delivery.finish(self.stop)  # The other models have published.
                    stop.wait()
                raise
            finally:
                self._accept_loss = kafka.accept_loss
