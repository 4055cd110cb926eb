"""A network client for bulk reads, which runs in its caller's thread."""

import ssl
from collections.abc import Callable
from functools import partial
from typing import Any

from kafka import errors
from kafka.protocol.frame import KafkaBytes

from priorflow.stream.kafka.adapter.client import NetClient, Received

_READ_BYTES = 64 << 10  # more than a TLS record, so that none stays behind where select is blind


class BlockingClient(NetClient):
    """A network client with no I/O thread, which reads each response straight into its buffer.

    kafka-python reads 4 KiB a call on a thread of its own, and gives up the GIL for each. Without
    that thread, the socket's buffer takes the next fetch while this one is decoded.
    """

    def __init__(self, **configs: Any) -> None:
        super().__init__(**configs)
        self._net.start = lambda: None
        del self._net.run  # Its calls have timeouts of their own, and are too many for one more.

    def _receiver(self, transport: Any) -> Callable[[], Received]:
        return partial(_receive, transport)

    def flush(self) -> None:
        """Send what is queued: one turn of the loop starts the write, and the next makes it."""
        self._net.poll(timeout_ms=0)
        self._net.poll(timeout_ms=0)


class _Frame(KafkaBytes):  # type: ignore[misc]
    def read(self, nbytes: int | None = None) -> Any:
        """Read as usual, but return the rest of a response as a view, which saves two copies."""
        return memoryview(self)[self.tell() :] if nbytes is None else super().read(nbytes)


def _receive(transport: Any) -> Received:
    """Read straight into the response under way. Its last byte goes the usual way, to end it."""
    frame = transport._protocol.parser._rbuffer
    try:
        if frame is not None:
            frame.__class__ = _Frame
            while frame.tell() < len(frame) - 1:
                if not (count := transport._sock.recv_into(memoryview(frame)[frame.tell() : -1])):
                    break
                frame.seek(frame.tell() + count)
        data = transport._sock.recv(_READ_BYTES)
    except BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError:
        return b"", None
    except OSError as error:
        return b"", errors.KafkaConnectionError(error)
    return data, None if data else errors.KafkaConnectionError("socket disconnected")
