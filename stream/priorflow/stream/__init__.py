"""The streaming service: events in, posteriors out.

`LiveView` loads on first use, so that the command line starts without numba and Kafka.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from priorflow.stream.errors import Failure as Failure
    from priorflow.stream.live.choice import Choice as Choice
    from priorflow.stream.live.view import LiveView as LiveView

_MODULES = {"Choice": "live.choice", "Failure": "errors", "LiveView": "live.view"}
__all__ = list(_MODULES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'priorflow.stream' has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
