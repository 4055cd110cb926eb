"""A worker: one session after another, until it is stopped or finished."""

import gc
import logging
import threading
import time
from contextlib import closing, suppress

from priorflow.stream.config import Config
from priorflow.stream.engine.checkpoints import Place
from priorflow.stream.engine.learner import rehearse
from priorflow.stream.engine.tasks import Tasks
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.client import SETBACKS, describe, refusal, reported
from priorflow.stream.kafka.adapter.writer import TRANSACTION_SECONDS
from priorflow.stream.kafka.loop import Loop
from priorflow.stream.kafka.registry import Outage, SchemaRegistry
from priorflow.stream.kafka.session import Session, Stopped, new_transactional_id
from priorflow.stream.kafka.vitals import Vitals
from priorflow.stream.models import models_of

log = logging.getLogger(__name__)

_LARGE_COMMIT_BYTES = 16 << 20
_LONGEST_TRANSACTION_SECONDS = 48


class Worker:
    """`run` blocks until another thread, or a signal handler, calls `stop`."""

    def __init__(
        self, config: Config, until_idle: bool = False, accept_loss: bool = False,
        vitals: Vitals | None = None,
    ) -> None:  # fmt: skip
        self._config, self._until_idle, self._accept_loss = config, until_idle, accept_loss
        self._models, self._vitals = models_of(config), vitals or Vitals(config)
        registry = config.kafka.schema_registry
        self._registry = SchemaRegistry(registry) if registry else None
        self._stop = threading.Event()
        # The same in every session, so that each one aborts what the last left open.
        self._transactional_id = new_transactional_id(config)
        self._timeout = TRANSACTION_SECONDS
        self._awaited: set[str] = set()

    def stop(self) -> None:
        """Commit what is in hand, leave the group and return from `run`."""
        self._stop.set()

    def run(self) -> None:
        ends = self._survey()
        for model in self._models.values():
            rehearse(model)
        pause = 0.1
        while not self._stop.is_set():
            began = time.monotonic()
            try:
                with suppress(Stopped):
                    self._session(ends)
                return
            except Outage as outage:
                assert self._registry
                self._vitals.recovering(str(outage), endless=True)
                self._registry.wait_out(outage, self._stop)
            except SETBACKS as error:
                if failure := refusal(error):
                    raise failure from None
                log.warning("%s; starting again from the last commit", describe(error))
                self._vitals.recovering(describe(error))
            gc.collect()  # The old state, before the new is restored.
            pause = 0.1 if time.monotonic() - began > 10 else min(2 * pause, 3)
            self._stop.wait(pause)

    def _survey(self) -> dict[Place, int] | None:
        """Only this first contact fails where Kafka is away. Later outages are waited out."""
        with reported(), closing(Admin(self._config.kafka)) as admin:
            places = admin.places(self._config.inputs)
            self._awaited = set(self._config.inputs) - {place.topic for place in places}
            for topic in sorted(self._awaited):
                if self._until_idle and not places:
                    raise Failure(f"the topic {topic} does not exist; `priorflow send` makes it")
                log.warning("the topic %s does not exist; it will be read once it does", topic)
            return admin.ends(places) if self._until_idle else None

    def _session(self, ends: dict[Place, int] | None) -> None:
        tasks = Tasks(self._config, self._models, self._registry)
        tasks.awaited = self._awaited
        vitals, stop = self._vitals, self._stop
        session = Session(tasks, self._transactional_id, self._timeout, stop, vitals.restoring)
        with session:
            loop = Loop(session, vitals, stop, self._accept_loss)
            try:
                loop.run(ends)
            except SETBACKS:
                # On a slow link, a large commit would time out again and again.
                late = time.monotonic() - loop.commit_began > self._timeout
                if late and session.writer.written > _LARGE_COMMIT_BYTES:
                    self._timeout = min(2 * self._timeout, _LONGEST_TRANSACTION_SECONDS)
                raise
            finally:
                self._accept_loss = loop.accept_loss
