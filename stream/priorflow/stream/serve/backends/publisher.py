"""A publisher writes requests' events to a topic."""

import asyncio
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress

from priorflow.stream.columns.murmur import groups, partition_of
from priorflow.stream.config import Config
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.batch import batches
from priorflow.stream.kafka.adapter.client import reported
from priorflow.stream.kafka.sender import Sender
from priorflow.stream.live.follower import Follower
from priorflow.stream.serve.backends.backend import Message, Oversize, as_records
from priorflow.stream.serve.http.refusal import Refusal

WAIT_SECONDS = 2
"""A request waits this long for a turn to write, and as long again for Kafka's answer."""

_MOST_WAITING = 64 << 20  # bytes
_OBJECT_BYTES = 128  # what a message takes in memory, beside its own
_RECHECK_SECONDS = 10  # after which a topic's limit, if in the way, is asked for again


class _Batch:
    def __init__(self) -> None:
        self.requests: list[tuple[int, Sequence[Message]]] = []
        """Each request gives the size of its largest message, and its messages."""
        self.size = 0
        self.loop, self.done = asyncio.get_running_loop(), asyncio.Event()
        self.limit = sys.maxsize
        """Requests with a larger message were left out."""
        self.written: bool | None = False
        """This is None where the batch was sent and Kafka has not confirmed it."""
        self.cause: str | None = None


class Publisher:
    """A publisher writes to one topic from a thread, and each request waits for Kafka's answer.

    Requests add their messages to the next batch, on the event loop. The thread takes that batch
    whole, sends it and wakes its requests, so those that come during one write share the next. A
    batch that is not taken within `WAIT_SECONDS` is refused as unwritten. A write that fails is
    never tried again, so that the caller decides on repeats.
    """

    def __init__(self, config: Config, topic: str) -> None:
        self._config, self._topic = config, topic
        self._next: _Batch | None = None
        self._turn = threading.Condition()
        self._follower = Follower(f"the writer of {topic}", self._write)
        self._follower.start()

    async def publish(self, messages: Sequence[Message]) -> None:
        if problem := self._follower.problem:
            raise self._refusal(False, problem)
        sizes = [message.size for message in messages]
        largest = max(sizes)
        with self._turn:
            batch = self._next
            if batch is None:
                batch = self._next = _Batch()
                batch.loop.call_later(WAIT_SECONDS, self._expire, batch)
                # After the other requests that are ready, so that they share the write.
                batch.loop.call_soon(self._wake)
            elif batch.size > _MOST_WAITING:
                raise self._refusal(False, "too much waits to be written")
            batch.requests.append((largest, messages))
            batch.size += sum(sizes) + _OBJECT_BYTES * len(sizes)
        await batch.done.wait()
        if largest > batch.limit:
            raise Oversize(batch.limit)
        if not batch.written:
            raise self._refusal(batch.written, batch.cause or self._follower.problem)

    def close(self, timeout: float) -> None:
        self._follower.stopping.set()
        self._wake()
        self._follower.close(timeout)

    def _wake(self) -> None:
        with self._turn:
            self._turn.notify()

    def _expire(self, batch: _Batch) -> None:
        with self._turn:
            if self._next is batch:
                self._next = None
                batch.done.set()
            elif not batch.done.is_set():
                # The sender's own patience starts afresh with each answer from Kafka.
                batch.loop.call_later(WAIT_SECONDS, batch.done.set)

    def _refusal(self, written: bool | None, cause: str | None) -> Refusal:
        fate = "nothing was written" if written is False else "it may have been written"
        cause = cause or f"Kafka did not answer within {WAIT_SECONDS} s"
        return Refusal(503, f"cannot write to {self._topic}, and {fate}: {cause}", written=written)

    def _write(self) -> None:
        stopping, began = self._follower.stopping, time.monotonic()
        with closing(Sender(self._config, [self._topic], WAIT_SECONDS)) as sender:
            self._follower.fine()
            while True:
                with self._turn:
                    self._turn.wait_for(lambda: self._next or stopping.is_set())
                    batch, self._next = self._next, None
                    if batch is None:
                        return
                    batch.written, batch.limit = None, sender.largest(self._topic)
                oversize = any(largest > batch.limit for largest, _ in batch.requests)
                self._send(sender, batch)
                if oversize and time.monotonic() - began > _RECHECK_SECONDS:
                    return  # The follower starts again.

    def _send(self, sender: Sender, batch: _Batch) -> None:
        try:
            fitting = (some for largest, some in batch.requests if largest <= batch.limit)
            if messages := [message for some in fitting for message in some]:
                keys, payloads = as_records(messages)
                with reported():
                    sender.send(self._topic, payloads, keys)
            batch.written = True
        except Failure as failure:
            batch.cause = str(failure)
            raise
        finally:
            batch.requests = []  # Its timer holds the batch a while yet.
            with suppress(RuntimeError):  # The server has stopped.
                batch.loop.call_soon_threadsafe(batch.done.set)


def warm_up() -> None:
    """Load the kernels now, so that no request waits for them."""
    records = as_records([Message(b"?", b"?")])
    list(groups(partition_of(records.keys, 1)))
    list(batches(records, 0))
