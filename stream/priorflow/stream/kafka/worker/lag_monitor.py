"""Asking Kafka how far behind a worker is, from a thread and a connection of its own.

The worker's own fetches would not do: they tell nothing of a partition that is paused, and
nothing at all while the worker is stuck.
"""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from priorflow.stream.config import Config
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.client import RETRIABLE_ERRORS
from priorflow.stream.kafka.topics.inputs import survey
from priorflow.stream.kafka.worker.stats import WorkerStats

_SECONDS = 1


@contextmanager
def lag_monitor(config: Config, stats: WorkerStats) -> Iterator[None]:
    stop = threading.Event()

    def watch() -> None:
        while not stop.is_set():
            # The worker meets the same errors, and reports them.
            with suppress(*RETRIABLE_ERRORS, Failure), closing(Admin(config.kafka)) as admin:
                while not stop.is_set():
                    _look(config, admin, stats)
                    stop.wait(_SECONDS)
            stop.wait(_SECONDS)

    # It is not waited for, so that an outage does not hold up a stop.
    threading.Thread(target=watch, name="lag monitor", daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def _look(config: Config, admin: Admin, stats: WorkerStats) -> None:
    stats.census_wanted = True
    # This also tells a worker that owns nothing whether Kafka answers.
    present = survey(admin, [config.topics.shuffle, *config.inputs]).places
    stats.measured(admin.ends(place for place in present if place in stats.positions))
