"""Commands stop cleanly on a signal."""

import signal
import threading
from collections.abc import Callable

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def on_stop(stop: Callable[[], None]) -> None:
    """Call `stop` at the first SIGTERM or Ctrl-C. A second one ends the process at once.

    `stop` runs in a thread of its own. A handler interrupts the main thread anywhere, even while
    that holds the very lock that `stop` needs, such as the one inside `threading.Event`.
    """

    def handle(*_: object) -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        threading.Thread(target=stop, daemon=True).start()

    for number in _SIGNALS:
        signal.signal(number, handle)
