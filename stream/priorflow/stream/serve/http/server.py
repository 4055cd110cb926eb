"""This module serves an application on a port, behind the guard."""

import ipaddress
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import uvicorn
from starlette.types import ASGIApp

from priorflow.stream.errors import Failure, UsageError
from priorflow.stream.serve.http.connection import Connection
from priorflow.stream.serve.http.guard import READ_TOKEN, TOKEN, Guard, Tokens

_HEADERS = [
    ("Cache-Control", "no-store"),
    ("Content-Security-Policy", "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
]
_KEEP_ALIVE_SECONDS = 75  # longer than load balancers keep idle connections, usually 60
_DRAIN_SECONDS = 5


class Port:
    """A port is bound at once, so that a wrong address is refused before any slow start."""

    def __init__(self, host: str, port: int) -> None:
        self._host, self._tokens = host, Tokens.from_environment()
        self._listener = _bind(host, port, guarded=any(self._tokens))
        address, port = self._listener.getsockname()[:2]
        self.url = f"http://{f'[{address}]' if ':' in address else address}:{port}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.close()

    @contextmanager
    def serving(self, app: ASGIApp) -> Iterator[None]:
        """Serve the application in a thread. On leaving, requests under way get their answers."""
        config = uvicorn.Config(
            Guard(app, self._tokens, self._host), http=Connection, ws="none", lifespan="off",
            log_config=None, access_log=False, proxy_headers=False, server_header=False,
            headers=_HEADERS,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS, timeout_graceful_shutdown=_DRAIN_SECONDS,
        )  # fmt: skip
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([self._listener],), daemon=True)
        thread.start()
        try:
            while not server.started:
                if not thread.is_alive():
                    raise Failure("the HTTP server did not start")
                time.sleep(0.005)
            yield
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def listening(app: ASGIApp, host: str, port: int) -> Iterator[str]:
    """Serve the application, and give its URL."""
    with Port(host, port) as taken, taken.serving(app):
        yield taken.url


def _bind(host: str, port: int, guarded: bool) -> socket.socket:
    try:
        # The lowest family first, so that `localhost` is 127.0.0.1 where it is also ::1.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    except OSError, UnicodeError:
        raise UsageError(f"{host!r} is not an address or a known host name") from None
    if not guarded and not ipaddress.ip_address(address[0]).is_loopback:
        raise UsageError(
            f"other machines can reach {host}, so it needs a token.\n"
            f"Set {TOKEN} to a secret, such as one from `openssl rand -hex 16`, "
            f"or {READ_TOKEN} to allow only reading."
        )
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        raise Failure(
            f"cannot listen on {host}, port {port}: {os.strerror(error.errno or 0)}.\n"
            "Give another port, or 0 for any free one."
        ) from None
