"""An endpoint posts JSON to a secret URL."""

import ssl
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from urllib.parse import urlsplit

import requests

from priorflow.stream.errors import UsageError
from priorflow.stream.notify.receivers.base import Undelivered

CONNECT_SECONDS, ANSWER_SECONDS = 10, 30
_REFUSALS = HTTPStatus.BAD_REQUEST, HTTPStatus.CONTENT_TOO_LARGE, HTTPStatus.UNPROCESSABLE_CONTENT
_HEADERS = {"Content-Type": "application/json", "User-Agent": "priorflow"}


class Endpoint:
    def __init__(self, url: str, path: str = "") -> None:
        """Check the URL, and add `path` to it unless it ends so."""
        try:
            parts = urlsplit(url.strip())
            if not parts.path.rstrip("/").endswith(path):
                parts = parts._replace(path=parts.path.rstrip("/") + path)
            self._url = parts.geturl()
            requests.Request("POST", self._url).prepare()
            sound = parts.scheme in ("http", "https")
        except ValueError, requests.RequestException:
            sound = False
        if not sound:
            raise UsageError('url: expected a URL such as "https://example.com/hook"')

    def post(self, body: bytes) -> None:
        """Post the body. A redirect is a failure, since following it could drop the body."""
        try:
            with requests.post(
                self._url, body, headers=_HEADERS, timeout=(CONNECT_SECONDS, ANSWER_SECONDS),
                allow_redirects=False, stream=True,
            ) as answer:  # fmt: skip
                status, wait = answer.status_code, answer.headers.get("Retry-After", "")
        except requests.RequestException as error:
            raise Undelivered(_reason(error)) from None
        if not 200 <= status < 300:
            refused = status in _REFUSALS
            raise Undelivered(f"it answered {status}", retry_after(wait, time.time()), refused)


def retry_after(header: str, now: float) -> float:
    """Return the seconds that a Retry-After header asks for, or 0 if it cannot be read.

    >>> retry_after("7", 0), retry_after("Thu, 01 Jan 1970 00:01:00 GMT", 15), retry_after("", 0)
    (7.0, 45.0, 0)
    """
    with suppress(ValueError, OverflowError):
        if header.strip()[:1].isdigit():
            return float(header)
        return max(parsedate_to_datetime(header).timestamp() - now, 0)
    return 0


def _reason(error: requests.RequestException) -> str:
    if isinstance(error, requests.Timeout):
        return "it did not answer in time"
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLError):
            return f"TLS failed ({getattr(cause, 'reason', None) or type(cause).__name__})"
        if isinstance(cause, OSError) and isinstance(cause.errno, int):
            return f"the connection failed ({cause.strerror})"
        cause = cause.__cause__ or cause.__context__
    return "the connection failed"
