"""Libraries log the URLs that they are given, at every level, and ours are secrets."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

_secret = ContextVar("secret", default=False)


@contextmanager
def unlogged() -> Iterator[None]:
    """Drop whatever is logged within, by any logger. Other threads log as before."""
    _install()
    token = _secret.set(True)
    try:
        yield
    finally:
        _secret.reset(token)


@cache
def _install() -> None:
    # A filter would have to name each logger or handler, and Apprise's plugins bring their own.
    make = logging.getLogRecordFactory()

    def make_record(*args: Any, **options: Any) -> logging.LogRecord:
        record = make(*args, **options)
        if _secret.get():
            record.msg, record.args, record.exc_info = "", (), None
            record.levelno = logging.NOTSET - 1  # below the level of any handler
        return record

    logging.setLogRecordFactory(make_record)
