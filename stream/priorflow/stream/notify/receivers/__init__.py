"""Each kind of receiver has a module here. Their libraries are imported on use."""

from priorflow.stream.config.notify import NotifySettings
from priorflow.stream.errors import UsageError
from priorflow.stream.notify.receivers.base import Receiver
from priorflow.stream.notify.secrecy import unlogged
from priorflow.stream.notify.stats import receiver_name


def open_receiver(service: str, number: int, settings: NotifySettings) -> Receiver:
    """Return the receiver of the config's table with this number, from 1. Nothing is sent."""
    try:
        if settings.unset:
            raise UsageError(f"the environment variable {settings.unset} is not set")
        with unlogged():
            return _kind(settings.to)(service, receiver_name(number, settings), settings)
    except UsageError as error:
        raise UsageError(f"notify {number}: {error}") from None


def _kind(to: str) -> type[Receiver]:
    if to == "webhook":
        from priorflow.stream.notify.receivers.webhook import Webhook

        return Webhook
    if to == "alertmanager":
        from priorflow.stream.notify.receivers.alertmanager import Alertmanager

        return Alertmanager
    try:
        from priorflow.stream.notify.receivers.apprise import Apprise
    except ImportError:
        raise UsageError(
            "to = \"apprise\" needs an extra.\nInstall it with `pip install 'priorflow[apprise]'`."
        ) from None
    return Apprise
