"""A live view is a copy of the output and priors topics, which threads keep up to date."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

from priorflow.stream.config import Config, load
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.output import Output
from priorflow.stream.kafka.priors import Priors
from priorflow.stream.live.follower import Follower
from priorflow.stream.live.posterior_view import PosteriorView
from priorflow.stream.live.record_store import RecordStore
from priorflow.stream.models import Model

log = logging.getLogger(__name__)

_PROBE_SECONDS = 0.5


class LiveView(PosteriorView):
    """A live view looks up a service's posteriors with no network call. Threads may share it.

    It waits up to `wait` seconds for all that is published, and raises `Failure` if that does not
    come. With `wait=0` it returns at once, and every key counts as unseen until `caught_up`. From
    then on it answers through any outage, with what it last knew. `models` limits it to some of the
    config's, and `seed` makes the choices that have no unit repeatable.

    A thread reads the posteriors topic into each model's store, and asks twice a second where the
    topic ends. Once it has read that far, the view is current as of the time of asking, and
    `staleness` counts from then. Another does the same for the priors topic. While that is missing
    or barred, the view counts as current without it, and `problem` says so.
    """

    def __init__(
        self,
        config: Config | str | os.PathLike[str],
        *,
        models: Iterable[str] | None = None,
        wait: float = 60,
        seed: int | None = None,
        new_store: Callable[[Model], RecordStore] = RecordStore,
    ) -> None:
        config = config if isinstance(config, Config) else load(Path(config))
        super().__init__(config, models, seed, new_store)
        self._records_as_of = self._priors_as_of = -math.inf
        self._progress = threading.Condition()
        self._without_priors: str | None = None
        self._follower = Follower("the live view", self._follow)
        self._priors_follower = Follower("the reader of priors", self._follow_priors)
        self._follower.start()
        self._priors_follower.start()
        if wait and not self.catch_up(wait):
            self.close()
            topics = self.config.topics
            unread = topics.priors if self._records_as_of > -math.inf else topics.posteriors
            problem = self._follower.problem or self._priors_follower.problem
            raise Failure(problem or f"could not read {unread} in {wait:g} s")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self, timeout: float = 5) -> None:
        """Stop the threads, and wait up to `timeout` seconds, as an outage can hold them up."""
        deadline = time.monotonic() + timeout
        self._priors_follower.stopping.set()
        self._follower.close(timeout)
        self._priors_follower.close(max(deadline - time.monotonic(), 0))

    @property
    def problem(self) -> str | None:
        """This says why the view is not following one of its topics just now, or is None."""
        return self._follower.problem or self._priors_follower.problem or self._without_priors

    @property
    def caught_up(self) -> bool:
        """This is true once the view has read its topics whole."""
        return self._as_of > -math.inf

    @property
    def staleness(self) -> float:
        """The view has all that was published over this many seconds ago. It starts infinite."""
        return time.monotonic() - self._as_of

    def catch_up(self, timeout: float) -> bool:
        """Wait for all that is published by now. Return False if `timeout` seconds pass first."""
        now, seconds = time.monotonic(), min(timeout, threading.TIMEOUT_MAX)
        with self._progress:
            return self._progress.wait_for(lambda: self._as_of >= now, seconds)

    @property
    def _as_of(self) -> float:
        return min(self._records_as_of, self._priors_as_of)

    def _follow_priors(self) -> None:
        models = [model_view.model for model_view in self._model_views.values()]
        with Priors(self.config, models) as priors:
            for began in self._priors_follower.rounds(_PROBE_SECONDS):
                priors.read()
                if priors.problem not in (None, self._without_priors):
                    log.warning("%s", priors.problem)
                with self._progress:
                    self.hear(priors.pools)
                    self._without_priors, self._priors_as_of = priors.problem, began
                    self._priors_follower.fine()
                    self._progress.notify_all()

    def _follow(self) -> None:
        """Read from the beginning, since an outage may have outlasted the topic's tombstones.

        The old records answer until the new ones are whole, so the view never goes back in time.
        """
        with Output(self.config, list(self._model_views)) as output:
            model_views = self._empty(model_view.model for model_view in self._model_views.values())
            output.rewind()
            probed, goal = -math.inf, None
            while not self._follower.stopping.is_set():
                if time.monotonic() - probed >= _PROBE_SECONDS:
                    # Also while an earlier goal stands, for this is what notices an outage.
                    probed, ends = time.monotonic(), output.ends()
                    goal = goal or (probed, ends)
                    self._follower.fine()
                for records in output.poll(0.05):
                    for model_view in model_views.values():
                        model_view.store.put(records)
                if goal and output.has_reached(goal[1]):
                    for model_view in model_views.values():
                        model_view.store.settle()
                    with self._progress:
                        for name, model_view in model_views.items():
                            model_view.move_to(self._model_views[name].present)
                        self._model_views, self._records_as_of, goal = model_views, goal[0], None
                        self._progress.notify_all()
