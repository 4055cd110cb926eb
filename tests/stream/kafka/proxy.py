"""A loopback proxy before a one-node broker, for faults at a chosen request."""

import socket
import struct
import threading
from contextlib import suppress
from functools import partial

from tests.stream.kafka.peer import PATIENCE, in_background

PRODUCE, FETCH, METADATA, FIND_COORDINATOR, JOIN_GROUP, SYNC_GROUP = 0, 1, 3, 10, 11, 14
ADD_PARTITIONS, ADD_OFFSETS, END_TXN, COMMIT_OFFSETS, DESCRIBE_CLUSTER = 24, 25, 26, 28, 60
API_VERSIONS, SASL_AUTHENTICATE = 18, 36


class Trap:
    """Holds back the first request of a kind that contains `text`, or else the answer to it."""

    def __init__(self, kind, text, answer):
        self.kind, self.text, self.answer = kind, text.encode(), answer
        self.sprung, self.released = threading.Event(), threading.Event()
        self.request = self.client = None

    def wait(self):
        assert self.sprung.wait(PATIENCE), f"no request of kind {self.kind} came"

    def release(self):
        self.released.set()

    def hang_up(self):
        """The client loses its connection. What is held stays on its way."""
        self.client.shutdown(socket.SHUT_RDWR)


class Proxy:
    def __init__(self, address):
        host, port = address.rsplit(":", 1)
        self._broker, self._listener = (host, int(port)), socket.create_server(("127.0.0.1", 0))
        own = self._listener.getsockname()[1]
        self.address = f"127.0.0.1:{own}"
        self._advertised = [host.encode() + struct.pack(">i", p) for p in (int(port), own)]
        self._traps, self._sockets, self._lock = [], [self._listener], threading.Lock()
        self.requests = []
        """The kind of each request that was answered."""
        self.newest = {}
        """The highest version to advertise for each kind of request, as in `{METADATA: 9}`."""
        self.edit = lambda kind, answer: answer
        in_background(self._accept)

    def trap(self, kind, text="", answer=False):
        self._traps.append(Trap(kind, text, answer))
        return self._traps[-1]

    def trap_commit(self, topic, kind, answer=False):
        """The future trap that holds a request of the next transaction to write to `topic`."""
        start = self.trap(ADD_PARTITIONS, topic, answer=True)

        def then():
            start.wait()
            if kind == ADD_PARTITIONS:
                return start
            trap = self.trap(kind, answer=answer)
            start.release()
            trap.wait()
            return trap

        return in_background(then)

    def close(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
        for trap in self._traps:
            trap.release()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._sockets.append(client)
                in_background(partial(self._serve, client))

    def _serve(self, client):
        """One request at a time, which is how a broker treats a connection."""
        with suppress(OSError, EOFError), client, socket.create_connection(self._broker) as broker:
            for each in (client, broker):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                request = _frame(client)
                (kind,) = struct.unpack_from(">h", request, 4)
                self._hold(client, kind, request, answer=False)
                broker.sendall(request)
                answer = _frame(broker)
                self.requests.append(kind)
                self._hold(client, kind, request, answer=True)
                if kind in (METADATA, FIND_COORDINATOR, DESCRIBE_CLUSTER):
                    answer = answer.replace(*self._advertised)
                if kind == API_VERSIONS and self.newest:
                    answer = self._capped(request, answer)
                client.sendall(self.edit(kind, answer))

    def _capped(self, request, answer):
        """Lower the versions in an answer to ApiVersions, whose rows are a kind and its range."""
        (version,) = struct.unpack_from(">h", request, 6)
        (error,) = struct.unpack_from(">h", answer, 8)
        if version >= 3 and not error:  # A compact array, with a byte of tags after each row.
            rows = range(11, 11 + 7 * (answer[10] - 1), 7)
        else:
            rows = range(14, 14 + 6 * int.from_bytes(answer[10:14]), 6)
        capped = bytearray(answer)
        for at in rows:
            kind, _, newest = struct.unpack_from(">hhh", answer, at)
            struct.pack_into(">h", capped, at + 4, min(newest, self.newest.get(kind, newest)))
        return bytes(capped)

    def _hold(self, client, kind, request, answer):
        with self._lock:
            for trap in self._traps:
                fits = (trap.kind, trap.answer) == (kind, answer) and trap.text in request
                if fits and not trap.sprung.is_set():
                    trap.request, trap.client = request, client
                    trap.sprung.set()
                    break
            else:
                return
        trap.released.wait()


def _frame(connection):
    head = connection.recv(4, socket.MSG_WAITALL)
    if len(head) < 4:
        raise EOFError
    size = int.from_bytes(head)
    body = connection.recv(size, socket.MSG_WAITALL)
    if len(body) < size:
        raise EOFError
    return head + body
