"""This module adds limits to uvicorn's HTTP connection. They hold before any token is seen."""

import asyncio

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEAD_BYTES = 64 << 10
ARRIVAL_SECONDS = 60.0
"""A whole request must come within this time of its first byte, or of connecting."""

_LAST_SECONDS = 0.5  # for the same, once the server is stopping


class Connection(HttpToolsProtocol):
    """A connection limits the size of a request's head, and the time that a request takes to come.

    uvicorn has no setting for the time, and limits the head only with its pure-Python parser. A
    timer starts on connecting or when a read leaves a request unfinished, and closes the connection
    unless the request is whole by then.
    """

    _clock: asyncio.TimerHandle | None = None
    _arriving = False
    _head = 0
    """This counts the bytes read since the parser last handed on a head or a piece of a body."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._allow(ARRIVAL_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._allow(None)

    def shutdown(self) -> None:
        super().shutdown()
        if self._clock:
            self._allow(_LAST_SECONDS)

    def data_received(self, data: bytes | memoryview) -> None:
        if self.timeout_keep_alive_task:
            self.timeout_keep_alive_task.cancel()
            self.timeout_keep_alive_task = None
        self._arriving = True
        self._head += len(data)
        try:
            self._parse(bytes(data))
        except httptools.HttpParserError:
            self.send_400_response("This is not a valid HTTP/1.1 request.")
            return
        if self._head > HEAD_BYTES:
            self.send_400_response(f"The URL and headers take at most {HEAD_BYTES >> 10} KiB.")
        elif self._arriving and not self._clock:
            self._allow(ARRIVAL_SECONDS)

    def on_headers_complete(self) -> None:
        self._head = 0
        if not self.parser.should_upgrade():  # `_parse` reads such a request again.
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._arriving = False
        if self._clock:
            self._allow(None)
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _parse(self, data: bytes) -> None:
        """httptools skips the body of a request that offers an upgrade, so read it again without.

        Java's HttpClient offers HTTP/2 unless it is told not to, and so does `curl --http2`.
        """
        while True:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as offer:
                method, version = self.parser.get_method(), self.parser.get_http_version()
                if method == b"CONNECT":
                    raise httptools.HttpParserError from None
                lines = [b"%b %b HTTP/%b" % (method, self.url, version.encode())]
                lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
                data = b"\r\n".join([*lines, b"", data[offer.args[0] :]])
                self.parser, self._arriving = httptools.HttpRequestParser(self), True

    def _allow(self, seconds: float | None) -> None:
        if self._clock:
            self._clock.cancel()
        self._clock = self.loop.call_later(seconds, self.transport.close) if seconds else None
