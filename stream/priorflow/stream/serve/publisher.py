"""Writing requests' events to a topic. Those that come during one write share the next."""

import asyncio
import threading
from collections.abc import Sequence
from contextlib import closing, suppress

from priorflow.stream.columns.murmur import groups, partition_of
from priorflow.stream.config import Config
from priorflow.stream.kafka.adapter.batch import batches
from priorflow.stream.kafka.sender import Sender
from priorflow.stream.live.follower import Follower
from priorflow.stream.serve.backend import Message, as_records
from priorflow.stream.serve.refusal import Refusal

WAIT_SECONDS = 2
"""For a turn to write, and again for Kafka's answer."""

_MOST_WAITING = 64 << 20  # bytes


class _Batch:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.size = 0
        self.loop, self.done = asyncio.get_running_loop(), asyncio.Event()
        self.written: bool | None = False
        """None where it was sent and Kafka has not confirmed it."""


class Publisher:
    """A write that fails is never tried again, so that the caller decides on repeats."""

    def __init__(self, config: Config, topic: str) -> None:
        self._config, self._topic = config, topic
        self._next: _Batch | None = None
        self._turn = threading.Condition()
        self._follower = Follower(f"the writer of {topic}", self._write)
        self._follower.start()

    async def publish(self, messages: Sequence[Message]) -> None:
        if problem := self._follower.problem:
            raise self._refusal(False, problem)
        with self._turn:
            batch = self._next
            if batch is None:
                batch = self._next = _Batch()
                batch.loop.call_later(WAIT_SECONDS, self._expire, batch)
                # After the other requests that are ready, so that they share the write.
                batch.loop.call_soon(self._wake)
            elif batch.size > _MOST_WAITING:
                raise self._refusal(False, "too much waits to be written")
            batch.messages += messages
            batch.size += sum(len(message.payload) for message in messages)
        await batch.done.wait()
        if not batch.written:
            raise self._refusal(batch.written, self._follower.problem)

    def close(self) -> None:
        self._follower.stopping.set()
        self._wake()
        self._follower.close(WAIT_SECONDS)

    def _wake(self) -> None:
        with self._turn:
            self._turn.notify()

    def _expire(self, batch: _Batch) -> None:
        with self._turn:
            if self._next is batch:
                self._next = None
                batch.done.set()

    def _refusal(self, written: bool | None, cause: str | None) -> Refusal:
        fate = "nothing was written" if written is False else "it may have been written"
        cause = cause or f"Kafka did not confirm within {WAIT_SECONDS} s"
        return Refusal(503, f"cannot write to {self._topic}, and {fate}: {cause}", written=written)

    def _write(self) -> None:
        stopping = self._follower.stopping
        with closing(Sender(self._config, [self._topic], WAIT_SECONDS)) as sender:
            self._follower.problem = None
            while True:
                with self._turn:
                    self._turn.wait_for(lambda: self._next or stopping.is_set())
                    batch, self._next = self._next, None
                if batch is None:
                    return
                keys, payloads = as_records(batch.messages)
                batch.messages, batch.written = [], None
                try:
                    sender.send(self._topic, payloads, keys)
                    batch.written = True
                finally:
                    with suppress(RuntimeError):  # The server has stopped.
                        batch.loop.call_soon_threadsafe(batch.done.set)


def rehearse() -> None:
    """Load the kernels now, so that no request waits for them."""
    records = as_records([Message(b"?", b"?")])
    list(groups(partition_of(records.keys, 1)))
    list(batches(records, 0))
