"""This backend reads and writes a service's topics on Kafka."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Self

from priorflow.stream.config import Config
from priorflow.stream.engine import losses
from priorflow.stream.engine.checkpoints import Control, TopicPartition
from priorflow.stream.engine.messages import OffsetRange
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.reader import Reader
from priorflow.stream.kafka.foreign import report_foreign
from priorflow.stream.kafka.state.reader import read_control
from priorflow.stream.kafka.tail import Tail
from priorflow.stream.kafka.topics.inputs import described
from priorflow.stream.live.follower import Follower
from priorflow.stream.live.view import LiveView
from priorflow.stream.serve.backends.backend import Freshness, Message
from priorflow.stream.serve.backends.publisher import Publisher, warm_up
from priorflow.stream.serve.backends.recent_activity import KEPT, RecentActivity
from priorflow.stream.serve.backends.standings import Standing, Standings
from priorflow.stream.serve.listing.listing import Listing

log = logging.getLogger(__name__)

_ROUND_SECONDS = _CLOSE_SECONDS = 1.0
_TAIL = 2 * KEPT  # offsets, since each commit's marker takes one too


class KafkaBackend:
    """This backend starts, and goes on, whether or not Kafka answers.

    The view follows the posteriors and priors, one thread the alerts and rejections, and another
    the workers' checkpoints, so that trouble with the topics of one holds up no other. After an
    error a thread reads into a new object, which replaces the old one once it has caught up. Each
    topic that is written gets a `Publisher` on first use.
    """

    def __init__(self, config: Config) -> None:
        warm_up()
        self._config, self.view = config, LiveView(config, wait=0, new_store=Listing)
        self.activity, self._activity_as_of = RecentActivity(config), -math.inf
        self._standings, self._standings_as_of = Standings(), -math.inf
        self._publishers: dict[str, Publisher] = {}
        self._activity_reader = Follower("the reader of alerts", self._follow_activity)
        self._standings_reader = Follower("the reader of lag", self._follow_standings)
        self._activity_reader.start()
        self._standings_reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Every request has had its answer, so threads that wait for Kafka are not waited out.
        readers = self._activity_reader, self._standings_reader
        for reader in readers:
            reader.stopping.set()
        deadline = time.monotonic() + _CLOSE_SECONDS
        writers = [publisher.close for publisher in self._publishers.values()]
        for close in (*writers, self.view.close, *(reader.close for reader in readers)):
            close(max(deadline - time.monotonic(), 0))

    @property
    def standings(self) -> Standings:
        return Standings() if self._standings_reader.problem else self._standings

    @property
    def view_freshness(self) -> Freshness:
        return Freshness(self.view.staleness, self.view.problem)

    @property
    def activity_freshness(self) -> Freshness:
        return Freshness(time.monotonic() - self._activity_as_of, self._activity_reader.problem)

    @property
    def standings_freshness(self) -> Freshness:
        return Freshness(time.monotonic() - self._standings_as_of, self._standings_reader.problem)

    def open(self, topic: str) -> Publisher:
        # Made on first use, so that a server that only reads needs no right to write.
        if topic not in self._publishers:
            self._publishers[topic] = Publisher(self._config, topic)
        return self._publishers[topic]

    async def publish(self, topic: str, messages: Sequence[Message]) -> None:
        await self.open(topic).publish(messages)

    def _follow_activity(self) -> None:
        config, activity = self._config, RecentActivity(self._config)
        takers = {
            config.topics.alerts: (activity.add_alerts, "alert"),
            config.topics.rejected: (activity.add_rejections, "rejection"),
        }
        with closing(Admin(config.kafka)) as admin, closing(Reader(config.kafka)) as reader:
            tail = Tail(admin, reader, list(takers), _TAIL)
            for began in self._activity_reader.rounds(_ROUND_SECONDS):
                for fetch in tail.fetches():
                    add, expected = takers[fetch.place.topic]
                    report_foreign(fetch, add(fetch.records.values), expected)
                self.activity, self._activity_as_of = activity, began

    def _follow_standings(self) -> None:
        config, control, standings = self._config, Control(), Standings()
        refused: dict[str, str] = {}
        with closing(Admin(config.kafka)) as admin, closing(Reader(config.kafka)) as reader:
            tail = Tail(admin, reader, [config.topics.control])
            for began in self._standings_reader.rounds(_ROUND_SECONDS):
                inputs = described(admin, config.inputs)
                before, refused, extents = refused, inputs.barred, admin.extents(inputs.places)
                for topic in refused.keys() - before.keys():
                    log.warning("%s, so the lag of its models is unknown", refused[topic])
                for fetch in tail.fetches():
                    read_control(control, fetch)
                standings.add(
                    {m: _standing(config, m, control, extents, refused) for m in config.models}
                )
                self._standings, self._standings_as_of = standings, began


def _standing(
    config: Config,
    name: str,
    control: Control,
    extents: Mapping[TopicPartition, OffsetRange],
    refused: Mapping[str, str],
) -> Standing:
    """Work out a model's standing from the checkpoints, which last even while no worker runs."""
    settings, stored, lag = config.models[name], control.of(name), 0
    read = sum(p.offset - p.began for at, p in stored.items() if at.topic == settings.topic)
    if problem := next((refused[topic] for topic in settings.paths if topic in refused), None):
        return Standing(read, lag=None, problem=problem)
    for place, extent in extents.items():
        if place.topic in settings.paths:
            progress = stored.get(place)
            unbegun = extent.latest if settings.start == "latest" else extent.earliest
            lag += max(extent.latest - (progress.offset if progress else unbegun), 0)
    return Standing(read, lag, _paused(config, name, control, extents))


def _paused(
    config: Config, name: str, control: Control, extents: Mapping[TopicPartition, OffsetRange]
) -> str | None:
    """Return why workers cannot go on with a model. `extents` has all its partitions that exist."""
    topics = config.models[name].paths
    stored = {place: each for place, each in control.of(name).items() if place.topic in topics}
    # The first is known even while no worker runs. Workers store the troubles that reading shows.
    pauses = [losses.pause_for(topics, stored, extents), *(p.paused for p in stored.values())]
    return next((pause.reason for pause in pauses if pause), None)
