"""Alertmanager knows an alert by its labels, and holds it until its `endsAt`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import batched
from typing import Any

import msgspec

from priorflow.stream.config.notify import NotifySettings
from priorflow.stream.notify.alert import Alert, moment
from priorflow.stream.notify.outbox import MESSAGE_ALERTS, Message
from priorflow.stream.notify.receivers.base import Receiver
from priorflow.stream.notify.receivers.endpoint import Endpoint
from priorflow.stream.notify.text import inert
from priorflow.stream.notify.wording import sentence

LEASE_SECONDS = 7200
"""An open incident outlasts the workers by this long, so that an outage does not resolve it."""
LONE_SECONDS = 900
"""An alert that stands alone fires this long, which outlasts the usual `group_interval`."""
_SKEW_SECONDS = 60
"""An end lies this far back. One that Alertmanager's clock has not reached would be ignored."""
_EPOCH = datetime.fromtimestamp(1, UTC)


class Alertmanager(Receiver):
    renew_every = 60  # It forgets its alerts when it restarts.
    shortest_incident = 60  # It pages only for what still fires after its `group_wait`.

    def __init__(self, service: str, name: str, settings: NotifySettings) -> None:
        super().__init__(service, name, settings)
        self._endpoint = Endpoint(settings.url.get_secret_value(), "/api/v2/alerts")

    def send(self, message: Message, now: float) -> None:
        self._post([self._spell(each.alert, each.opening, now) for each in message.entries])

    def renew(self, openings: Sequence[Alert], now: float) -> None:
        for some in batched(openings, MESSAGE_ALERTS, strict=False):
            self._post([self._spell(alert, None, now) for alert in some])

    def _post(self, alerts: list[dict[str, Any]]) -> None:
        self._endpoint.post(msgspec.json.encode(alerts))

    def _spell(self, alert: Alert, opening: Alert | None, now: float) -> dict[str, Any]:
        first = opening or alert
        fields = first.fields
        annotations = {"summary": sentence(fields)}
        if opening:
            annotations["resolution"] = sentence(alert.fields)
        span = -_SKEW_SECONDS if opening else LEASE_SECONDS if alert.opens else LONE_SECONDS
        ends = datetime.fromtimestamp(now + span, UTC)
        # Event time may be wrong, and Alertmanager refuses an alert that ends before it starts.
        latest = datetime.fromtimestamp(now - 2 * _SKEW_SECONDS, UTC)
        starts = moment(fields.get("since")) or moment(fields.get("time")) or latest
        return {
            "labels": self._labels(first, fields),
            "annotations": annotations,
            "startsAt": max(min(starts, latest), _EPOCH),
            "endsAt": ends,
        }

    def _labels(self, alert: Alert, fields: dict[str, Any]) -> dict[str, str]:
        key = alert.subject.key
        labels = {
            "alertname": "Priorflow" + alert.type.title().replace("_", ""),
            "service": self.service,
            "model": alert.model,
            "type": alert.type,
            **({"incident": alert.incident or alert.id} if alert.opens else {"id": alert.id}),
            **{name: fields.get(name) for name in ("arm", "category", "direction")},
        }
        if isinstance(key, tuple):
            labels |= {f"key_{number}": part for number, part in enumerate(key, 1)}
        else:
            labels["key"] = key
        return {
            name: inert(text) for name, text in labels.items() if isinstance(text, str) and text
        }
