"""Reading committed messages from chosen offsets, outside any group."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from kafka import KafkaConsumer, errors
from kafka import TopicPartition as ClientPartition
from kafka.consumer.fetcher import Fetcher

from priorflow.stream.config.service import KafkaSettings
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.engine.messages import Fetch
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.blocking_client import BlockingClient
from priorflow.stream.kafka.adapter.client import RetriableError, connect
from priorflow.stream.kafka.adapter.unbatch import Batches, Messages
from priorflow.stream.runtime.log import Unfetchable

_STALL_SECONDS = 40


class _Part(NamedTuple):
    """One partition's raw batches, which pass through kafka-python's `poll` as one record."""

    offset: int
    batches: Batches
    stable: int


class _RawRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
    stable = 0

    def _unpack_records(self, _: Any, records: Any, *__: Any) -> Iterator[_Part]:
        aborted = [(txn.first_offset, txn.producer_id) for txn in self.aborted_transactions]
        batches = Batches(records._buffer, aborted)
        if batches.fault:
            yield _Part(self.fetch_offset, batches, 0)
        elif batches and batches.stop > self.fetch_offset:
            self.next_fetch_offset, self.leader_epoch = batches.stop, batches.leader_epoch
            yield _Part(self.fetch_offset, batches, self.stable)
        self.drain()


class _RawFetcher(Fetcher):  # type: ignore[misc]
    PartitionRecords = _RawRecords

    def _parse_fetched_data(self, completed: Any) -> Any:
        records = super()._parse_fetched_data(completed)
        if records is not None:
            records.stable = completed.partition_data.last_stable_offset
        return records


class Reader:
    """Reads committed messages as columns, from offsets that the caller chooses.

    It wraps a `KafkaConsumer` that is in no group. kafka-python finds the leaders and sends the
    fetches, but its parser of records is replaced, so each partition's batches come out as raw
    bytes. `Batches` checks them, drops aborted transactions and splits the rest in a kernel. Where
    a partition has more to read, the next fetch is sent before this one is unpacked.

    Call `read_from` to set the partitions and offsets, and then `poll` or `until`.
    """

    def __init__(self, settings: KafkaSettings, max_wait: float = 0.05) -> None:
        self._consumer = connect(
            KafkaConsumer,
            settings,
            kafka_client=BlockingClient,
            isolation_level="read_committed",
            enable_auto_commit=False,
            auto_offset_reset="none",
            allow_auto_create_topics=False,
            metrics_enabled=False,
            fetch_max_wait_ms=int(max_wait * 1000),
            fetch_max_bytes=16 << 20,
            max_poll_records=1 << 20,
        )
        self._consumer._fetcher.__class__ = _RawFetcher
        self.positions: dict[TopicPartition, int] = {}
        self._unfinished: dict[TopicPartition, tuple[int, Iterator[tuple[int, Messages]]]] = {}
        self._untaken: set[TopicPartition] = set()
        """The partitions whose fetches were dropped, since an error cut the last `poll` short."""
        self.lags: dict[TopicPartition, int] = {}
        """How far each partition's last fetch ended before its last stable offset."""

    def read_from(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Read these partitions and no others."""
        if offsets.keys() != self.positions.keys():
            self._consumer.assign([ClientPartition(*place) for place in offsets])
            self.positions, self._unfinished = {}, {}
        for place, offset in offsets.items():
            if self.positions.get(place) != offset or place in self._untaken:
                self._consumer.seek(ClientPartition(*place), offset)
        self.positions, self._untaken = dict(offsets), set()
        self.lags = {place: lag for place, lag in self.lags.items() if place in offsets}

    def hold(self, places: Iterable[TopicPartition]) -> None:
        """Pause these partitions, and resume the others."""
        held, paused = {ClientPartition(*place) for place in places}, self._consumer.paused()
        self._consumer.pause(*held - paused)
        self._consumer.resume(*paused - held)

    def poll(self, seconds: float) -> Iterator[Fetch]:
        """Wait up to `seconds`, and yield a fetch for each partition that has moved on.

        Each is unpacked only when it is asked for. A caller that does not take them all must call
        `read_from` before it polls again.
        """
        if not self.positions:
            time.sleep(seconds)
            return
        try:
            yield from self._fetches(seconds)
        except errors.TopicAuthorizationFailedError as error:
            place = min(place for place in self.positions if place.topic in error.args[0])
            self.read_from({})
            raise Unfetchable(f"no permission to READ the topic {place.topic}", place) from None

    def _fetches(self, seconds: float) -> Iterator[Fetch]:
        polled = self._consumer.poll(timeout_ms=seconds * 1000)
        parts = [
            (TopicPartition(*partition), part)
            for partition, found in polled.items()
            for part in found
        ]
        if any(part.batches.stop < part.stable for _, part in parts):
            self._consumer._fetcher.send_fetches()
            self._consumer._client.flush()
        self._untaken = {place for place, _ in parts}
        for place, part in parts:
            try:
                stop, messages = self._piece(place, part)
            except Failure as failure:
                message = f"cannot read {place} after offset {part.offset}: {failure}"
                raise Unfetchable(message, place, part.offset + 1) from None
            self._untaken.discard(place)
            self.positions[place] = stop
            self.lags[place] = max(part.stable - stop, 0)
            yield Fetch(place, part.offset, stop, *messages)

    def _piece(self, place: TopicPartition, part: _Part) -> tuple[int, Messages]:
        """Return the next offset and the messages of the next piece of a partition's batches.

        Batches that expand to too much give one piece for each poll, so that a pause or a commit
        can come between two.
        """
        offset, pieces = self._unfinished.pop(place, (None, iter(())))
        if offset != part.offset or not (piece := next(pieces, None)):
            pieces = part.batches.pieces(part.offset)
            piece = next(pieces)
        if piece[0] != part.batches.stop:
            self._consumer.seek(ClientPartition(*place), piece[0])
            self._unfinished[place] = piece[0], pieces
        return piece

    def until(
        self, ends: Mapping[TopicPartition, int], check: Callable[[], None] = lambda: None
    ) -> Iterator[Fetch]:
        """Read on to at least these offsets, which waits for any open transaction before them."""
        moved = time.monotonic()
        while waiting := [place for place, end in ends.items() if self.positions[place] < end]:
            check()
            for fetch in self.poll(0.1):
                yield fetch
                moved = time.monotonic() if fetch.place in waiting else moved
            if time.monotonic() - moved > _STALL_SECONDS:
                raise RetriableError(f"{waiting[0]} is offline, or held up by an open transaction")

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=1000)
