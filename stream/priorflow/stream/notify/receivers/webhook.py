"""A webhook gets the alerts as they were published."""

from priorflow.stream.config.notify import NotifySettings
from priorflow.stream.notify.outbox import Message
from priorflow.stream.notify.receivers.base import Receiver
from priorflow.stream.notify.receivers.endpoint import Endpoint


class Webhook(Receiver):
    def __init__(self, service: str, name: str, settings: NotifySettings) -> None:
        super().__init__(service, name, settings)
        self._endpoint = Endpoint(settings.url.get_secret_value())

    def send(self, message: Message, now: float) -> None:
        alerts = b",".join(entry.alert.json for entry in message.entries)
        self._endpoint.post(b'{"alerts":[%b]}' % alerts)
