"""Kafka messages to a batch."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from priorflow.stream.columns import Ints
from priorflow.stream.columns.index import Index
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config.models import MESSAGE_KEY
from priorflow.stream.events.batch import Batch, Column
from priorflow.stream.events.framed.schemas import Registry
from priorflow.stream.events.payloads import JsonDecoder

log = logging.getLogger(__name__)

_NO_REGISTRY = "the payload looks like Schema Registry's format; set kafka.schema_registry.url"


class MessageDecoder:
    def __init__(self, paths: Sequence[str], registry: Registry | None = None) -> None:
        self._keyed = MESSAGE_KEY in paths
        paths = [path for path in paths if path != MESSAGE_KEY]
        self._json, self._frames, self._warned = JsonDecoder(paths), None, False
        if registry:
            from priorflow.stream.events.framed.frames import FrameDecoder  # needs the extra

            self._frames = FrameDecoder(paths, registry)

    def batch(
        self, topic: str, partition: int, offsets: Ints, timestamps: Ints, records: Records
    ) -> Batch:
        """Messages with no payload are left out."""
        rows = np.flatnonzero(records.values.sizes)
        if len(rows) < len(offsets):
            offsets, timestamps, records = offsets[rows], timestamps[rows], records.take(rows)
        columns, unreadable = (self._frames or self._json).decode(records.values)
        if unreadable and not self._frames:
            self._explain_frames(topic, records.values, unreadable)
        if self._keyed:
            distinct = Index()
            codes = distinct.add(records.keys)
            columns[MESSAGE_KEY] = Column(list(map(self._key, distinct.texts)), codes)
        payload = records.values.__getitem__
        return Batch(topic, partition, offsets, columns, payload, unreadable, timestamps)

    def _explain_frames(self, topic: str, payloads: Texts, unreadable: dict[int, str]) -> None:
        """A stop would let one stray zero byte halt a topic of JSON, so these are rejected."""
        rows = np.array(list(unreadable))
        bad = payloads.take(rows)
        framed = rows[bad.starts_with(b"\0") & ~bad.starts_with(bytes(5)) & (bad.sizes > 5)]
        unreadable.update(dict.fromkeys(framed.tolist(), _NO_REGISTRY))
        if len(framed) and not self._warned:
            self._warned = True
            advice = "`priorflow state reset MODEL` then reads the topic again"
            log.warning("rejecting events of %s: %s. %s", topic, _NO_REGISTRY, advice)

    def _key(self, key: bytes) -> Any:
        if self._frames and (value := self._frames.key(key)) is not None:
            return value
        try:
            return key.decode()
        except UnicodeDecodeError:
            return []  # No label, so that two binary keys are refused and not merged.
