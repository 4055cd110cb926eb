"""Kafka messages to a batch."""

from collections.abc import Sequence

import numpy as np

from priorflow.stream.columns import Ints
from priorflow.stream.columns.index import Index
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config.models import MESSAGE_KEY
from priorflow.stream.events.batch import Batch, Column
from priorflow.stream.events.payloads import JsonDecoder


class MessageDecoder:
    def __init__(self, paths: Sequence[str]) -> None:
        self._keyed = MESSAGE_KEY in paths
        self._json = JsonDecoder(path for path in paths if path != MESSAGE_KEY)

    def batch(
        self, topic: str, partition: int, offsets: Ints, timestamps: Ints, records: Records
    ) -> Batch:
        """Messages with no payload are left out."""
        rows = np.flatnonzero(records.values.sizes)
        if len(rows) < len(offsets):
            offsets, timestamps, records = offsets[rows], timestamps[rows], records.take(rows)
        columns, unreadable = self._json.decode(records.values)
        if self._keyed:
            columns[MESSAGE_KEY] = _keys(records.keys)
        payload = records.values.__getitem__
        return Batch(topic, partition, offsets, columns, payload, unreadable, timestamps)


def _keys(keys: Texts) -> Column:
    distinct = Index()
    codes = distinct.add(keys)
    return Column(list(map(_text, distinct.texts)), codes)


def _text(key: bytes) -> str | list[int]:
    try:
        return key.decode()
    except UnicodeDecodeError:
        return []  # No label, so that two binary keys are refused and not merged.
