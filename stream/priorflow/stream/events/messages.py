"""Decoding Kafka messages into a `Batch`."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from priorflow.stream.columns import Ints
from priorflow.stream.columns.index import Index
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config.models import MESSAGE_KEY
from priorflow.stream.events.batch import Batch
from priorflow.stream.events.column import Column
from priorflow.stream.events.framed.refusals import NO_REGISTRY, foreign_framing, refusal
from priorflow.stream.events.framed.schemas import Registry
from priorflow.stream.events.payloads import JsonDecoder

log = logging.getLogger(__name__)

_RESET = "`priorflow state reset MODEL` then reads the topic again"
_REFRAME = "Have the producers write JSON, or Confluent's framing with a 4-byte id in front"


class MessageDecoder:
    """Decodes the fields that models read, from JSON or, with a registry, from framed payloads."""

    def __init__(self, paths: Sequence[str], registry: Registry | None = None) -> None:
        self._keyed = MESSAGE_KEY in paths
        paths = [path for path in paths if path != MESSAGE_KEY]
        self._json, self._frames = JsonDecoder(paths), None
        self._warnings: set[str] = set()
        self._unfinished: tuple[str, int, list[int]] | None = None
        """The topic, partition and first offset of the last batch, if decoding it failed."""
        if registry:
            from priorflow.stream.events.framed.frames import FrameDecoder  # needs the extra

            self._frames = FrameDecoder(paths, registry)

    def batch(
        self, topic: str, partition: int, offsets: Ints, timestamps: Ints, records: Records
    ) -> Batch:
        """Decode the messages that have a payload.

        After `SchemaUnavailable`, the same call can be made again, and does not wait for the
        registry to answer what it was asked before.
        """
        start = topic, partition, offsets[:1].tolist()
        if self._frames and start != self._unfinished:
            self._frames.forget_unknown_ids()
        self._unfinished = start
        rows = np.flatnonzero(records.values.sizes)
        if len(rows) < len(offsets):
            offsets, timestamps, records = offsets[rows], timestamps[rows], records.take(rows)
        if self._frames:
            columns, unreadable = self._frames.decode(topic, records.values)
        else:
            columns, unreadable = self._json.decode(records.values)
        self._name_framings(topic, records.values, unreadable)
        if self._keyed:
            distinct = Index()
            codes = distinct.add(records.keys)
            columns[MESSAGE_KEY] = Column.of([self._key(topic, k) for k in distinct.texts], codes)
        self._unfinished = None
        payload = records.values.__getitem__
        return Batch(topic, partition, offsets, columns, payload, unreadable, timestamps)

    def _name_framings(self, topic: str, payloads: Texts, unreadable: dict[int, str]) -> None:
        """Give each unreadable payload that looks framed a reason that names the framing.

        Such payloads are rejected, since pausing on them would let one stray byte halt a topic.
        """
        for row in unreadable:
            if reason := refusal(payloads[row], self._frames is not None):
                unreadable[row] = reason
                advice = _RESET if reason == NO_REGISTRY else _REFRAME
                self._warn(f"rejecting events of {topic}: {reason}. {advice}")

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            log.warning("%s", text)

    def _key(self, topic: str, key: bytes) -> Any:
        if self._frames and (value := self._frames.key(topic, key)) is not None:
            return value
        if framing := foreign_framing(key):
            self._warn(f"refusing keys of {topic} that look like {framing}. {_REFRAME}")
            return []  # As text, a key would change with its schema's id.
        try:
            return key.decode()
        except UnicodeDecodeError:
            return []  # A list is no valid label, so binary keys are refused and not merged.
