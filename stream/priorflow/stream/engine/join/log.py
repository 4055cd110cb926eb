"""The ids that a join remembers, as arrays."""

import numpy as np

from priorflow.stream.columns import Array, Ints, grown, lasting
from priorflow.stream.columns.index import Index
from priorflow.stream.columns.texts import Texts
from priorflow.stream.engine.join import matching
from priorflow.stream.events.labels import Labels
from priorflow.stream.models.events import Events, Number

STATUS = Number("status")


class Log:
    """The impressions and rewards that a join remembers, in the order in which they were added.

    The entries from `first` up to `size` are in use, and `table` finds an id's last entry. An entry
    names its key and arm by one number, its pair, which `labels` turns back into text.
    """

    def __init__(self, label: str | None, weighted: bool) -> None:
        self.entries = np.zeros(0, matching.ENTRY)
        self.weights = np.zeros(int(weighted))
        """Each entry's weight. The array is empty for a model with no `weight`."""
        self.table = np.zeros(16, np.int32)
        self.first = self.size = 0
        self._label, self._keys, self._pairs = label, Index(), Index()

    @property
    def pairs(self) -> int:
        return self._pairs.size

    def stage(self, events: Events, status: Array | int) -> None:
        """Put events after the end of the log, for a kernel to take in."""
        stop = self.size + len(events)
        self.entries = grown(self.entries, stop)
        if len(self.weights):
            self.weights = grown(self.weights, stop)
            self.weights[self.size : stop] = events.numbers.get("weight", 1.0)
        if 4 * stop > 3 * len(self.table):
            self._index(stop)
        staged = self.entries[self.size : stop]
        for name in ("id", "id2", "time"):
            staged[name] = events.numbers[name]
        staged["pair"], staged["status"], staged["flags"] = self._pair(events.labels), status, 0

    def append(self, events: Events, closed_before: int) -> None:
        """Take in entries as `stored` gave them."""
        self.stage(events, events.numbers["status"])
        added = self.entries[self.size : self.size + len(events)]
        added["flags"] = matching.CLOSED * (added["time"] < closed_before)
        matching.enter(self.entries, self.table, self.size, self.size + len(events))
        self.size += len(events)

    def stored(self, start: int, stop: int) -> Events:
        rows = start + np.flatnonzero(self.entries["flags"][start:stop] & matching.SUPERSEDED == 0)
        numbers = {name: self.entries[name][rows] for name in ("id", "id2", "time", "status")}
        if len(self.weights):
            numbers["weight"] = self.weights[rows]
        labels = self.labels(self.entries["pair"][rows])
        return Events(labels, numbers)

    def labels(self, pairs: Array) -> dict[str, Labels]:
        used, codes = Labels(self._pairs.texts, pairs.astype(np.int32)).used()
        labels = {"key": Labels(self._keys.texts.take(self._pairs.owners[used]), codes)}
        if self._label:
            labels[self._label] = Labels(self._pairs.texts.take(used), codes)
        return labels

    def compact(self) -> int:
        """Free the dropped entries once they are a fifth. Returns how far the others moved."""
        shift = self.first
        if 5 * shift <= self.size:
            return 0
        self.entries = grown(self.entries[shift : self.size], self.size - shift + 1)
        if len(self.weights):
            self.weights = grown(self.weights[shift : self.size], self.size - shift + 1)
        self.first, self.size = 0, self.size - shift
        labels = self.labels(self.entries["pair"])
        self._keys, self._pairs = Index(), Index()
        self.entries["pair"] = self._pair(labels)
        self._index(self.size)
        return shift

    def _pair(self, labels: dict[str, Labels]) -> Ints:
        keys, codes = labels["key"]
        owners = self._keys.add(keys)
        if self._label not in labels:  # Rewards name no arm.
            return self._pairs.add(Texts.nulls(len(owners)), owners)[codes]
        return self._pairs.add(labels[self._label].spread(), owners[codes])

    def _index(self, room: int) -> None:
        self.table = lasting(1 << (4 * room // 3 + 16).bit_length(), self.table.dtype)
        matching.enter(self.entries, self.table, self.first, self.size)
