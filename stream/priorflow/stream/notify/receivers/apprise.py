"""Apprise carries sentences to Slack, PagerDuty, mail and many more."""

import apprise

from priorflow.stream.config.notify import NotifySettings
from priorflow.stream.errors import UsageError
from priorflow.stream.notify.outbox import Message
from priorflow.stream.notify.receivers.base import Receiver, Undelivered
from priorflow.stream.notify.receivers.endpoint import ANSWER_SECONDS
from priorflow.stream.notify.text import inert
from priorflow.stream.notify.wording import sentence

_SPARE = 40  # characters, for the line that counts the rest


class Apprise(Receiver):
    def __init__(self, service: str, name: str, settings: NotifySettings) -> None:
        super().__init__(service, name, settings)
        # With no timeout of its own it sends from our thread, and not from a pool that all share.
        asset = apprise.AppriseAsset(
            app_id="priorflow", async_mode=False, service_timeout=0, interpret_emojis=False
        )
        self._apprise = apprise.Apprise(asset=asset)
        try:
            sound = self._apprise.add(settings.url.get_secret_value().strip())
        except Exception:  # Each plugin parses its own URLs, and its error may quote one.
            sound = False
        if not sound or not len(self._apprise):
            raise UsageError("url: Apprise knows no such service, or the URL lacks a part")
        self._room = min(each.body_maxlen for each in self._apprise)
        for each in self._apprise:
            each.socket_read_timeout = max(each.socket_read_timeout, ANSWER_SECONDS)

    def trim(self, message: Message) -> Message:
        """Give a model's last closing alerts a message of their own, whose type can resolve."""
        closes = [entry.alert.closes for entry in message.entries]
        if not (message.all_clear and any(closes)):
            return message
        start = stop = len(closes) - closes[::-1].index(True)
        while start and closes[start - 1]:
            start -= 1
        return Message(message.model, message.entries[: start or stop], all_clear=not start)

    def send(self, message: Message, now: float) -> None:
        # The title is the same each time, since PagerDuty matches a resolution by it.
        title = f"{self.service}: {inert(message.model)}"
        result = self._apprise.notify(
            body(message, self._room - len(title)), title, _tone(message),
            body_format=apprise.NotifyFormat.TEXT,
        )  # fmt: skip
        with result:
            if not result:
                raise Undelivered(f"Apprise reports {result.status.name.lower()}")


def body(message: Message, room: int) -> str:
    """Give each alert a line while there is room for so many characters, and count the rest."""
    lines, room = list[str](), max(room - _SPARE, _SPARE)
    for entry in message.entries:
        line = sentence(entry.alert.fields)
        if lines and len(line) > room:
            break
        lines.append(line if len(line) <= room else line[: room - 1] + "…")
        room -= len(line) + 1
    if rest := message.entries[len(lines) :]:
        closing = sum(entry.alert.closes for entry in rest)
        lines.append(f"And {len(rest):,} more, of which {closing:,} close.")
    return "\n".join(lines)


def _tone(message: Message) -> apprise.NotifyType:
    alerts = [entry.alert for entry in message.entries]
    if message.all_clear and all(alert.closes for alert in alerts):
        return apprise.NotifyType.SUCCESS
    if any(alert.opens or alert.type == "drift" for alert in alerts):
        return apprise.NotifyType.FAILURE
    return apprise.NotifyType.INFO
