"""The backend on Kafka."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Self

from priorflow.stream.config import Config
from priorflow.stream.engine.checkpoints import Control, Place
from priorflow.stream.engine.messages import Extent
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.client import Setback
from priorflow.stream.kafka.adapter.reader import Reader
from priorflow.stream.kafka.restore import read_control
from priorflow.stream.live.follower import Follower
from priorflow.stream.live.view import LiveView
from priorflow.stream.serve.backend import Freshness, Message
from priorflow.stream.serve.listing import Listing
from priorflow.stream.serve.news import KEPT, News, Standing
from priorflow.stream.serve.publisher import Publisher, rehearse

_ROUND_SECONDS = _CLOSE_SECONDS = 1.0
_TAIL = 2 * KEPT  # offsets, since each commit's marker takes one too


class KafkaBackend:
    """It starts, and goes on, whether or not Kafka answers."""

    def __init__(self, config: Config) -> None:
        rehearse()
        self._config, self.view = config, LiveView(config, wait=0, shelf=Listing)
        self.news, self._news_as_of = News(), -math.inf
        self._publishers: dict[str, Publisher] = {}
        self._follower = Follower("the reader of alerts and lag", self._follow)
        self._follower.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Every request has had its answer, so threads that wait for Kafka are not waited out.
        self._follower.stopping.set()
        deadline = time.monotonic() + _CLOSE_SECONDS
        writers = [publisher.close for publisher in self._publishers.values()]
        for close in (*writers, self.view.close, self._follower.close):
            close(max(deadline - time.monotonic(), 0))

    @property
    def view_freshness(self) -> Freshness:
        return Freshness(self.view.staleness, self.view.problem)

    @property
    def news_freshness(self) -> Freshness:
        return Freshness(time.monotonic() - self._news_as_of, self._follower.problem)

    def open(self, topic: str) -> Publisher:
        # Made on first use, so that a server that only reads needs no right to write.
        if topic not in self._publishers:
            self._publishers[topic] = Publisher(self._config, topic)
        return self._publishers[topic]

    async def publish(self, topic: str, messages: Sequence[Message]) -> None:
        await self.open(topic).publish(messages)

    def _follow(self) -> None:
        config, news, control = self._config, News(), Control()
        topics, stopping = config.topics, self._follower.stopping
        own = [topics.alerts, topics.rejected, topics.control]
        with closing(Admin(config.kafka)) as admin, closing(Reader(config.kafka)) as reader:
            ids = {name: info.id for name, info in admin.topics(own).items()}
            if missing := sorted(set(own) - ids.keys()):
                raise Failure(
                    f"the topic {missing[0]} does not exist yet; `priorflow run` makes it"
                )
            while not stopping.is_set():
                began, extents = time.monotonic(), admin.extents(admin.places(own + config.inputs))
                followed = {at: extent for at, extent in extents.items() if at.topic in ids}
                if ids != {at.topic: extent.topic_id for at, extent in followed.items()}:
                    raise Setback("one of the service's topics was deleted")
                starts = {}
                for at, extent in followed.items():
                    tail = 0 if at.topic == topics.control else extent.latest - _TAIL
                    starts[at] = max(reader.positions.get(at, 0), extent.earliest, tail)
                reader.read_from(starts)
                for fetch in reader.until({at: extent.latest for at, extent in followed.items()}):
                    if fetch.place.topic == topics.control:
                        read_control(control, fetch)
                    elif fetch.place.topic == topics.alerts:
                        news.add_alerts(fetch.records.values)
                    else:
                        news.add_rejections(fetch.records.values)
                news.add_standings(
                    {name: _standing(config, name, control, extents) for name in config.models}
                )
                self.news, self._news_as_of = news, began
                self._follower.fine()
                stopping.wait(began + _ROUND_SECONDS - time.monotonic())


def _standing(
    config: Config, name: str, control: Control, extents: Mapping[Place, Extent]
) -> Standing:
    """By the workers' checkpoints, so it is known however many of them run, if any."""
    settings, stored, read, lag = config.models[name], control.of(name), 0, 0
    for place, extent in extents.items():
        if place.topic in settings.paths:
            progress = stored.get(place)
            unbegun = extent.latest if settings.start == "latest" else extent.earliest
            lag += max(extent.latest - (progress.offset if progress else unbegun), 0)
            if progress and place.topic == settings.topic:
                read += progress.offset - progress.began
    return Standing(read, lag)
