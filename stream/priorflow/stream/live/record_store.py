"""A store holds the newest record of each of a model's keys, with no Python object for any."""

import threading
from collections.abc import Iterator

import numpy as np

from priorflow.stream.columns import Ints, grown
from priorflow.stream.columns.index import ABSENT, Index, last_of_each
from priorflow.stream.columns.texts import Records, Texts, concat
from priorflow.stream.live.packing import MOST_WORDS, Packing
from priorflow.stream.models import Model

_PUNCTUATION = [b'},"', b"null", b'Z"', b",", b'"', b":", b"]", b"}", b"e", b"T"]
_CHUNK = 4096
_SLACK = 1 << 20  # bytes


class RecordStore:
    """A store maps keys, spelled as JSON, to their records. One thread puts, and any number get.

    A hash index gives each key a slot, and the slot gives a span of one buffer of packed records. A
    new record is appended and its slot is pointed at it, so a reader holds the lock only to find
    spans, and unpacks them outside it. A tombstone removes its key. When superseded records or
    removed keys take too much room, the live records are copied to a new buffer.
    """

    def __init__(self, model: Model) -> None:
        self.version = 0
        """The version changes whenever a record does."""
        self.count = 0
        self._prefix = model.prefix
        self._packing = Packing(_words(model))
        self._lock = threading.Lock()
        self._keys = Index()
        # Records are only ever appended, so what a reader has found stays as it is.
        self._data = np.zeros(0, np.uint8)
        self._starts, self._ends = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._used = self._held = 0

    def put(self, records: Records) -> None:
        """Store the messages that belong to this model, and pass over the others."""
        keys, values = records.take(records.keys.starts_with(self._prefix))
        if len(keys):
            self._store(Records(keys.trim(len(self._prefix), 1), values))
        if self._used > 1.5 * self._held + _SLACK or self._keys.size > 2 * self.count + _CHUNK:
            self._compact(self._live())

    def settle(self) -> None:
        """Do any work that is best done in bulk. The writer calls this between bursts of `put`."""

    def get(self, keys: Texts) -> Texts:
        """Return each key's record. A key with none is left out."""
        with self._lock:
            slots = self._keys.find(keys)
            slots = slots[slots != ABSENT]
            packed = Texts(self._data, self._starts[slots], self._ends[slots])
        return self._packing.unpack(packed)

    def __iter__(self) -> Iterator[Texts]:
        """Yield the records as they are now, some thousands at a time."""
        with self._lock:
            packed = Texts(self._data, self._starts, self._ends).take(self._live())
        for start in range(0, len(packed), _CHUNK):
            yield self._packing.unpack(packed.take(slice(start, start + _CHUNK)))

    def _store(self, records: Records) -> None:
        keys, values = records.take(last_of_each(records.keys))
        packed = self._packing.pack(values)
        start, end = self._used, self._used + len(packed.data)
        data = grown(self._data, end)
        if end > start:  # After compacting, the data is read-only until it has grown.
            data[start:end] = packed.data
        with self._lock:
            known = self._keys.size
            slots = self._keys.add(keys)
            self._starts, self._ends = (
                grown(each, self._keys.size) for each in (self._starts, self._ends)
            )
            self._held += len(packed.data) - int((self._ends[slots] - self._starts[slots]).sum())
            self._starts[slots], self._ends[slots] = start + packed.starts, start + packed.ends
            self._data, self._used = data, end
            forgotten = slots[packed.sizes == 0]
            self._keys.remove(forgotten)
            self.count += self._keys.size - known - len(forgotten)
            self.version += 1

    def _live(self) -> Ints:
        return np.flatnonzero(self._keys.owners[: self._keys.size] != ABSENT)

    def _compact(self, live: Ints) -> None:
        """Give back the room of superseded records, and number the `live` slots from 0 again.

        Readers go on meanwhile.
        """
        keys = self._keys
        kept = concat(Texts(self._data, self._starts[live], self._ends[live]))
        if len(live) < keys.size:
            keys = Index()
            keys.add(self._keys.texts.take(live))
        starts, ends = kept.starts.copy(), kept.ends.copy()
        with self._lock:
            self._keys, self._data, self._starts, self._ends = keys, kept.data, starts, ends
            self._used = len(kept.data)


def _words(model: Model) -> list[bytes]:
    """Return the texts between the values in a model's records, the longest first."""
    opening = (
        b'{"model":%b"key":' % model.prefix[1:],
        b',"kind":"%b","n":' % model.settings.kind.encode(),
    )
    words = sorted({*opening, *model.kind.record.words()}, key=len, reverse=True)
    return words[: MOST_WORDS - len(_PUNCTUATION)] + _PUNCTUATION
