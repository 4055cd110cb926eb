"""A feed gives the ledger the committed alerts of this service's models, in order."""

import logging
import time
from collections.abc import Callable

from priorflow.stream.config import Config
from priorflow.stream.engine.messages import Fetch
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.client import RetriableError
from priorflow.stream.kafka.adapter.reader import Reader
from priorflow.stream.kafka.notify.checkpoints import Checkpoints
from priorflow.stream.kafka.notify.store import Position
from priorflow.stream.notify.alert import read
from priorflow.stream.notify.ledger import Ledger

log = logging.getLogger(__name__)


class Feed:
    def __init__(
        self, config: Config, admin: Admin, reader: Reader, ledger: Ledger,
        checkpoints: Checkpoints, start: Position,
    ) -> None:  # fmt: skip
        self._config, self._admin, self._reader = config, admin, reader
        self._ledger, self._checkpoints = ledger, checkpoints
        self._topic = Position.end(config, admin)
        offsets = start.offsets if start.same_topic(self._topic) else {}
        starts = {}
        for place, extent in admin.extents(admin.places([self._topic.topic])).items():
            offset = offsets.get(place.partition, extent.earliest)
            if offset < extent.earliest:
                log.warning("%s deleted alerts before they were taken for delivery", place)
            starts[place] = (
                offset if extent.earliest <= offset <= extent.latest else extent.earliest
            )
        reader.read_from(starts)

    @property
    def position(self) -> Position:
        offsets = {place.partition: offset for place, offset in self._reader.positions.items()}
        return Position(self._topic.topic, self._topic.topic_id, offsets)

    def end(self) -> Position:
        """Return the topic's end, and raise if it was made again or has more partitions."""
        end = Position.end(self._config, self._admin)
        if not end.same_topic(self._topic) or end.offsets.keys() != self._topic.offsets.keys():
            raise RetriableError(f"the topic {end.topic} has changed")
        return end

    def poll(self, seconds: float) -> None:
        for fetch in self._reader.poll(seconds):
            self._take(fetch)

    def read_to(self, end: Position, check: Callable[[], None]) -> None:
        """Take the alerts before a position, and none after it."""
        if not end.same_topic(self._topic):
            return
        latest = self.end().offsets
        stops = {
            place: max(offset, min(end.offsets.get(place.partition, 0), latest[place.partition]))
            for place, offset in self._reader.positions.items()
        }
        for fetch in self._reader.until(stops, check):
            self._take(fetch.take(slice(int(fetch.offsets.searchsorted(stops[fetch.place])))))
        self._reader.read_from(stops)

    def _take(self, fetch: Fetch) -> None:
        alerts, now = list(map(read, fetch.records.values)), time.time()
        own = self._checkpoints.own({alert.model for alert in alerts if alert})
        for alert, stamp in zip(alerts, fetch.timestamps.tolist(), strict=True):
            if alert and alert.model in own:
                self._ledger.take(alert, stamp / 1000, now)
