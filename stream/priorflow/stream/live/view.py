"""A live copy of the output topic, kept by a thread."""

import logging
import math
import os
import random
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import msgspec

from priorflow.stream.config import Config, load
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.client import reported
from priorflow.stream.kafka.output import Output
from priorflow.stream.live.catalog import Catalog, Key, Label
from priorflow.stream.live.choice import Choice
from priorflow.stream.models import models_of

log = logging.getLogger(__name__)

_PROBE_SECONDS = 0.5
_RETRY_SECONDS = 1.0
_CLOSE_SECONDS = 5.0


class LiveView:
    """The posteriors of a service, looked up with no network call. Threads may share it.

    It waits up to `wait` seconds for all that is published, and raises `Failure` if that does not
    come. With `wait=0` it returns at once, and every key counts as unseen until `caught_up`.
    From then on it answers through any outage, with what it last knew. `models` limits it to some
    of the config's, and `seed` makes the choices that have no unit repeatable.
    """

    def __init__(
        self,
        config: Config | str | os.PathLike[str],
        *,
        models: Iterable[str] | None = None,
        wait: float = 60,
        seed: int | None = None,
    ) -> None:
        self.config = config if isinstance(config, Config) else load(Path(config))
        self.problem: str | None = None
        """Why the view is not following the topic just now."""
        self._catalogs = {name: Catalog(model) for name, model in models_of(self.config).items()}
        if models is not None:
            self._catalogs = {name: self._catalog(name) for name in models}
        for catalog in self._catalogs.values():
            catalog.rehearse()
        self._random = random.Random(seed)
        self._as_of, self._progress = -math.inf, threading.Condition()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="priorflow-view", daemon=True)
        self._thread.start()
        if wait and not self.catch_up(wait):
            self.close()
            raise Failure(
                self.problem or f"could not read {self.config.topics.posteriors} in {wait:g} s"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stop.set()
        # In an outage the thread may be inside a request. It then ends when that does.
        self._thread.join(_CLOSE_SECONDS)

    @property
    def caught_up(self) -> bool:
        """Whether it has read the whole topic once."""
        return self._as_of > -math.inf

    @property
    def staleness(self) -> float:
        """All that was published over this many seconds ago is in the view. At first infinite."""
        return time.monotonic() - self._as_of

    def catch_up(self, timeout: float) -> bool:
        """Wait for all that is published by now. False if `timeout` seconds pass first."""
        now, seconds = time.monotonic(), min(timeout, threading.TIMEOUT_MAX)
        with self._progress:
            return self._progress.wait_for(lambda: self._as_of >= now, seconds)

    def posterior(self, model: str, key: Key = None) -> dict[str, Any]:
        """The key's record. A key not yet seen gets the prior, with `n` 0."""
        return msgspec.json.decode(self.record(model, key), type=dict[str, Any])

    def record(self, model: str, key: Key = None) -> bytes:
        """The same as JSON, byte for byte as it was published."""
        return self._catalog(model).record(key)

    def records(self, model: str) -> Iterator[bytes]:
        """The JSON of all the model's keys at one moment, in no particular order."""
        return (record for chunk in self._catalog(model).shelf for record in chunk)

    def count(self, model: str) -> int:
        """How many keys the model has."""
        return self._catalog(model).shelf.count

    def choose(
        self,
        model: str,
        key: Key = None,
        *,
        arms: Iterable[Label] | None = None,
        unit: Label | None = None,
    ) -> Choice:
        """An arm, drawn by the key's shares, and the exact probability of that draw.

        `arms` limits the choice, and may name arms that the key has not had yet. A `unit`, such as
        a user's id, gets the same arm in every process for as long as the shares stand.
        """
        return self._catalog(model).choose(key, arms, unit, self._random)

    def _catalog(self, model: str) -> Catalog:
        try:
            return self._catalogs[model]
        except KeyError:
            raise ValueError(f"no model {model!r}; there are {', '.join(self._catalogs)}") from None

    def _run(self) -> None:
        while not self._stop.is_set():
            try:
                with reported(), Output(self.config) as output:
                    self._follow(output)
            except Exception as error:  # Nobody would notice that the thread had died.
                problem = str(error) if isinstance(error, Failure) else repr(error)
                if problem != self.problem and not self._stop.is_set():
                    log.warning("the live view will try again: %s", problem)
                self.problem = problem
                self._stop.wait(_RETRY_SECONDS)

    def _follow(self, output: Output) -> None:
        """Read from the beginning, since an outage may have outlasted the topic's tombstones.

        The old records answer until the new ones are whole, so the view never goes back in time.
        """
        catalogs = {name: Catalog(catalog.model) for name, catalog in self._catalogs.items()}
        output.rewind()
        probed, goal = -math.inf, None
        while not self._stop.is_set():
            if time.monotonic() - probed >= _PROBE_SECONDS:
                # Also while an earlier goal stands, for this is what notices an outage.
                probed, ends = time.monotonic(), output.ends()
                goal, self.problem = goal or (probed, ends), None
            for records in output.poll(0.05):
                for catalog in catalogs.values():
                    catalog.shelf.put(records)
            if goal and output.has_reached(goal[1]):
                with self._progress:
                    self._catalogs, self._as_of, goal = catalogs, goal[0], None
                    self._progress.notify_all()
