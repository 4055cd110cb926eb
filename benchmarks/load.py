"""HTTP load on loopback. General clients take more CPU for a request than the servers do."""

import re
import selectors
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import cycle

from priorflow.stream.errors import Failure

_LENGTH = re.compile(rb"content-length: (\d+).*?\r\n\r\n", re.DOTALL)


def request(target: str, body: bytes | None = None) -> bytes:
    if body is None:
        return f"GET {target} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode()
    head = f"POST {target} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def play(
    port: int, requests: Sequence[bytes], connections: int, seconds: float, pause: float = 0
) -> list[float]:
    """A connection asks again `pause` seconds after its answer. Gives each answer's seconds."""
    turns, delays, end = cycle(requests), [], time.perf_counter() + seconds
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        asked: dict[socket.socket, tuple[float, bytearray]] = {}

        def ask(connection: socket.socket) -> None:
            asked[connection] = time.perf_counter(), bytearray()
            connection.sendall(next(turns))

        for _ in range(connections):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(connection, selectors.EVENT_READ, connection)
            ask(connection)
        while asked:
            for key, _ in selector.select():
                began, answer = asked[key.data]
                if not (piece := key.data.recv(1 << 16)):
                    raise Failure("the server hung up")
                answer += piece
                head = _LENGTH.search(answer)
                if not head or len(answer) < head.end() + int(head[1]):
                    continue
                if not answer.startswith(b"HTTP/1.1 200"):
                    raise Failure(f"the server answered {answer.decode()}")
                delays.append(time.perf_counter() - began)
                del asked[key.data]
                if time.perf_counter() < end:
                    if pause:
                        time.sleep(pause)
                    ask(key.data)
    return delays
