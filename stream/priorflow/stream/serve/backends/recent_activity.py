"""The server keeps the newest alerts and rejections in memory."""

from collections import Counter, deque
from collections.abc import Iterable
from datetime import datetime
from itertools import islice

import msgspec
import numpy as np

from priorflow.stream.columns import Mask
from priorflow.stream.config import Config
from priorflow.stream.events.reasons import general
from priorflow.stream.models import models_of
from priorflow.stream.models.published import MALFORMED, Alert, Alerts

KEPT = 10_000
"""So many of the newest alerts are held, and as many rejections."""


class _Rejection(msgspec.Struct, frozen=True):
    """A rejection is kept without its payload, which goes nowhere but its topic."""

    model: str | None
    source: str
    reason: str


_REJECTION = msgspec.json.Decoder(_Rejection)


class RecentActivity:
    """This holds the newest `KEPT` alerts and rejections. One thread adds, and any number ask.

    Alerts are kept as they were published. Rejections are only counted, by model, topic and reason.
    Readers take no lock: they copy the alerts, and the counts are replaced whole.
    """

    def __init__(self, config: Config) -> None:
        self._models, self._read_alert = config.models, Alerts(models_of(config).values()).read
        self._alerts: deque[tuple[Alert, bytes]] = deque(maxlen=KEPT)
        self._rejections: deque[_Rejection] = deque(maxlen=KEPT)
        self._tally: Counter[_Rejection] = Counter()

    def add_alerts(self, messages: Iterable[bytes]) -> Mask:
        """Keep the alerts among these messages, and mark the others."""
        found = [(self._read_alert(message), message) for message in messages]
        self._alerts.extend([(alert, message) for alert, message in found if alert])
        return np.array([alert is None for alert, _ in found], np.bool_)

    def add_rejections(self, messages: Iterable[bytes]) -> Mask:
        """Count the rejections among these messages, and mark the others."""
        found = list(map(self._read_rejection, messages))
        if any(found):
            self._rejections.extend(filter(None, found))
            self._tally = Counter(self._rejections)
        return np.array([rejection is None for rejection in found], np.bool_)

    def alerts(
        self, model: str | None = None, key: str | tuple[str, ...] | None = None, limit: int = KEPT,
        since: datetime | None = None,
    ) -> list[bytes]:  # fmt: skip
        """Return the alerts of all models, of one model or of one key, newest first.

        `since` leaves out those of an earlier time, or of none.
        """
        found = (
            record
            for alert, record in reversed(self._alerts.copy())
            if model in (None, alert.model) and key in (None, alert.key)
            if since is None or (alert.time is not None and alert.time >= since)
        )
        return list(islice(found, limit))

    def reasons(self, model: str, topics: Iterable[str]) -> Counter[str]:
        """Count a model's rejections by reason.

        A payload that no model can read counts for every model of its topic.
        """
        reasons = Counter[str]()
        for each, count in self._tally.items():
            if each.model == model or (each.model is None and each.source in topics):
                reasons[general(each.reason)] += count
        return reasons

    def _read_rejection(self, message: bytes) -> _Rejection | None:
        try:
            rejection = _REJECTION.decode(message)
        except MALFORMED:
            return None
        return rejection if rejection.model is None or rejection.model in self._models else None
