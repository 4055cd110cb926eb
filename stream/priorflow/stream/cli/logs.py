"""A command logs to standard error, in plain lines or in one JSON object a line."""

import json
import logging
import sys
import threading
from datetime import UTC, datetime
from typing import Any

from priorflow.stream.cli.terminal import inert_lines

log = logging.getLogger("priorflow")


class PlainFormat(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(message)s", "%H:%M:%S")

    def format(self, record: logging.LogRecord) -> str:
        return inert_lines(super().format(record))


class JsonFormat(logging.Formatter):
    """Each entry is all ASCII, so that no character can end the line or control a terminal."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


_format: logging.Formatter = PlainFormat()


def configure(format: str, debug: bool) -> None:
    global _format
    _format = JsonFormat() if format == "json" else PlainFormat()
    handler = logging.StreamHandler()
    handler.setFormatter(_format)
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    log.setLevel(logging.INFO)
    # kafka-python logs every retry. What it cannot mend reaches us as an exception.
    # Its DEBUG level would show passwords and payloads.
    logging.getLogger("kafka").setLevel(logging.INFO if debug else logging.CRITICAL + 1)
    if format == "json":
        # Python would print warnings and tracebacks as lines that a collector cannot parse.
        logging.captureWarnings(True)
        sys.excepthook = _crashed
        threading.excepthook = lambda crash: _crashed(*crash[:3])


def report(message: str) -> None:
    """Print the error that ends a command."""
    if isinstance(_format, JsonFormat):
        log.error("%s", message)
    else:
        print(inert_lines(f"priorflow: {message}"), file=sys.stderr)


def _crashed(*error: Any) -> None:
    log.critical("unexpected error", exc_info=error)
