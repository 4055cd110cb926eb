"""The guard admits holders of a token or, where none is set, programs on this machine."""

import hmac
import ipaddress
import os
import re
from contextvars import ContextVar
from functools import lru_cache
from typing import NamedTuple, Self

from starlette.types import ASGIApp, Receive, Scope, Send

from priorflow.stream.errors import UsageError
from priorflow.stream.serve.http.refusal import Refusal

TOKEN, READ_TOKEN = "PRIORFLOW_TOKEN", "PRIORFLOW_READ_TOKEN"

_PUBLIC = frozenset({"/", "/docs", "/openapi.json", "/healthz", "/readyz"})
"""These, and the static files, hold nothing of the user's."""
_ASKING = re.compile(r"/v1/models/[^/]+/choose")
"""A reader may post to these. Their routes call `require_writer` before they write."""

_reader = ContextVar("reader", default=False)


class Tokens(NamedTuple):
    """`full` allows everything, and `read` all that writes nothing. One that is unset is empty."""

    full: bytes
    read: bytes

    @classmethod
    def from_environment(cls) -> Self:
        tokens = cls(_token(TOKEN), _token(READ_TOKEN))
        if tokens.read and tokens.read == tokens.full:
            raise UsageError(f"{READ_TOKEN} must differ from {TOKEN}, or readers could write")
        return tokens


class Guard:
    """The guard wraps a whole application, so it sees every request before any route does.

    With no token, it refuses a Host that is neither loopback nor `name`, the host that the server
    was told to listen on. Public paths then pass. Any other request must not come from another
    site's page, and must carry a token if there is one. The read token passes only with GET or
    HEAD, or to a path in `_ASKING`, so a new route that writes is closed to it.
    """

    def __init__(self, app: ASGIApp, tokens: Tokens, name: str) -> None:
        self._app, self._tokens, self._name = app, tokens, name.lower()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        _reader.set(reader := _bears(headers, self._tokens.read))
        refusal = self._refusal(scope["method"], scope["path"], headers, reader)
        await (refusal.response() if refusal else self._app)(scope, receive, send)

    def _refusal(
        self, method: str, path: str, headers: dict[bytes, bytes], reader: bool
    ) -> Refusal | None:
        guarded = any(self._tokens)
        # Any site can point its own name at 127.0.0.1, and the browser then lets it read.
        if not guarded and not _is_local(headers.get(b"host", b"localhost"), self._name):
            return Refusal(403, f"only localhost is served, unless {TOKEN} is set", "Host")
        if path in _PUBLIC or path.startswith("/static/"):
            return None
        if _is_foreign(headers):
            return Refusal(403, "pages of other sites may not use this API", "Origin")
        if reader:
            return None if method in ("GET", "HEAD") or _ASKING.fullmatch(path) else _read_only()
        if guarded and not _bears(headers, self._tokens.full):
            wanted = f"the server's {TOKEN}, or to read its {READ_TOKEN},"
            return Refusal(401, f"send {wanted} as a bearer token", "Authorization")
        return None


def require_writer(advice: str = "") -> None:
    """Refuse the request in hand if it came with the read token."""
    if _reader.get():
        raise _read_only(advice)


def _read_only(advice: str = "") -> Refusal:
    message = f"this request writes, so it needs {TOKEN} and not {READ_TOKEN}{advice}"
    return Refusal(403, message, "Authorization")


def _token(variable: str) -> bytes:
    token = os.environ.get(variable, "").strip()
    if token and not re.fullmatch(r"[!-~]{16,}", token):
        raise UsageError(
            f"{variable} needs 16 or more ASCII characters and no spaces. "
            "`openssl rand -hex 16` makes one."
        )
    return token.encode()


def _bears(headers: dict[bytes, bytes], token: bytes) -> bool:
    if not token:
        return False
    scheme, _, offered = headers.get(b"authorization", b"").partition(b" ")
    return scheme.lower() == b"bearer" and hmac.compare_digest(offered.strip(), token)


@lru_cache(64)
def _is_local(header: bytes, own: str) -> bool:
    text = header.decode("latin-1").lower()
    host = text[1:].partition("]")[0] if text.startswith("[") else text.partition(":")[0]
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in ("localhost", own)


def _is_foreign(headers: dict[bytes, bytes]) -> bool:
    """Tell whether a page of another site sent the request, by headers that no page can set.

    Sec-Fetch-Site comes first, as it stays right behind a proxy that changes Host.
    """
    if site := headers.get(b"sec-fetch-site"):
        return site not in (b"same-origin", b"none")
    origin = headers.get(b"origin")
    return origin is not None and origin.partition(b"://")[2] != headers.get(b"host")
