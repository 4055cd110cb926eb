"""This backend runs the models in memory, for the demo. Nothing outlasts the process."""

import asyncio
import threading
from collections import Counter
from collections.abc import Sequence
from typing import Self, cast

from priorflow.stream import limits
from priorflow.stream.columns.texts import Texts
from priorflow.stream.config import Config
from priorflow.stream.embedded.service import Embedded, Results
from priorflow.stream.engine.summaries import Summaries
from priorflow.stream.live.posterior_view import PosteriorView
from priorflow.stream.models import models_of
from priorflow.stream.runtime.clock import SYSTEM, Clock
from priorflow.stream.serve.backends.backend import Freshness, Message, as_records
from priorflow.stream.serve.backends.recent_activity import RecentActivity
from priorflow.stream.serve.backends.standings import Standing, Standings
from priorflow.stream.serve.listing.listing import Listing

_TICK_SECONDS = 0.25


class MemoryBackend:
    """While it is entered, a thread closes windows and expires keys as the clock passes."""

    view_freshness = activity_freshness = standings_freshness = Freshness(0)

    def __init__(self, config: Config, clock: Clock = SYSTEM) -> None:
        self.view, self.activity = PosteriorView(config, new_store=Listing), RecentActivity(config)
        self.standings, self._lock, self._sent = Standings(), threading.Lock(), Counter[str]()
        self._service = Embedded(config, clock=clock, publish=True)
        self._summaries = Summaries(models_of(config).values())
        self._ticker, self._stop = threading.Thread(target=self._tick), threading.Event()

    def __enter__(self) -> Self:
        self._ticker.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._ticker.join()

    def send(self, topic: str, payloads: Texts, keys: Texts | None = None) -> None:
        """Learn from these events, and publish at once."""
        with self._lock:
            self._service.append(topic, payloads, keys)
            self._sent[topic] += len(payloads)
            self._take(self._service.learn())

    def posteriors(self) -> list[bytes]:
        """Return the first page of each model's records, sorted by model and key."""
        views = map(self.view.model_view, sorted(self.view.config.models))
        pages = (
            cast(Listing, each.store).page(limit=limits.PAGE_RECORDS, present=each.present)
            for each in views
        )
        return [record for page in pages for record in page.records]

    def alerts(self) -> list[bytes]:
        return self.activity.alerts()[::-1]

    def finish(self) -> None:
        with self._lock:
            self._take(self._service.finish())

    def open(self, topic: str) -> None:
        """Do nothing, as every topic is there from the start."""

    async def publish(self, topic: str, messages: Sequence[Message]) -> None:
        keys, payloads = as_records(messages)
        await asyncio.to_thread(self.send, topic, payloads, keys)

    def _tick(self) -> None:
        while not self._stop.wait(_TICK_SECONDS):
            with self._lock:
                self._take(self._service.learn())

    def _take(self, results: Results) -> None:
        models = self.view.config.models
        for records in results.priors:
            self._summaries.read(records)
        self.view.hear(self._summaries.pools)
        for records in results.posteriors:
            for name in models:
                self.view.model_view(name).store.put(records)
        self.activity.add_alerts(alert for alerts in results.alerts for alert in alerts)
        self.activity.add_rejections(each for rejected in results.rejected for each in rejected)
        self.standings.add({n: Standing(self._sent[m.topic], 0) for n, m in models.items()})
