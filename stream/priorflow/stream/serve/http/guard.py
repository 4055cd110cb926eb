"""The guard admits holders of the token or, where none is set, programs on this machine."""

import hmac
import ipaddress
from functools import lru_cache

from starlette.types import ASGIApp, Receive, Scope, Send

from priorflow.stream.serve.http.refusal import Refusal

TOKEN = "PRIORFLOW_TOKEN"

_PUBLIC = frozenset({"/", "/docs", "/openapi.json", "/healthz", "/readyz"})
"""These, and the static files, hold nothing of the user's."""


class Guard:
    """The guard wraps a whole application, so it sees every request before any route does.

    With no token, it refuses a Host that is neither loopback nor `name`, the host that the server
    was told to listen on. Public paths then pass. Any other request must not come from another
    site's page, and must carry the token if there is one.
    """

    def __init__(self, app: ASGIApp, token: str | None, name: str) -> None:
        self._app, self._token, self._name = app, token and token.encode(), name.lower()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope["path"], dict(scope["headers"]))
        await (refusal.response() if refusal else self._app)(scope, receive, send)

    def _refusal(self, path: str, headers: dict[bytes, bytes]) -> Refusal | None:
        # Any site can point its own name at 127.0.0.1, and the browser then lets it read.
        if not self._token and not _is_local(headers.get(b"host", b"localhost"), self._name):
            return Refusal(403, f"only localhost is served, unless {TOKEN} is set", "Host")
        if path in _PUBLIC or path.startswith("/static/"):
            return None
        if _is_foreign(headers):
            return Refusal(403, "pages of other sites may not use this API", "Origin")
        if self._token:
            scheme, _, offered = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(offered.strip(), self._token):
                return Refusal(401, f"send the server's {TOKEN} as a bearer token", "Authorization")
        return None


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
