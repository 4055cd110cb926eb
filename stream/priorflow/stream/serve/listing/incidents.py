"""An index tells which of a model's keys have open incidents, and in what order those began."""

import math
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from priorflow.stream.columns import Array, Ints, grown
from priorflow.stream.records.alerts import OpenIncident

ROW = np.dtype(
    [("rank", "c16"), ("stamp", "i8"), ("slot", "i4"), ("place", "i4"), ("type", "i4")], align=True
)
"""`place` is the incident's place in its record, and `rank` its place in the list.

A rank is minus the start, with a checksum of the id as its imaginary part to settle ties. numpy
sorts complex numbers by both parts, and in linear time where most are in order already.
"""

_LEAST_PENDING = 4096


def described(entries: Iterable[Any]) -> list[OpenIncident]:
    """Return a record's `open_incidents`, without any that no worker would have written."""
    found = []
    for entry in entries:
        with suppress(msgspec.ValidationError):
            found.append(msgspec.convert(entry, OpenIncident))
    return found


class IncidentIndex:
    """The index has a row for each open incident, newest first. Its user holds a lock.

    Each slot has a stamp, which changes when one of its incidents opens or closes, and a row is
    void once its stamp is not its slot's. Changes wait until somebody asks, and are then merged in.
    So no question looks at a key with no incident, and most look only at the rows that they return.
    """

    def __init__(self) -> None:
        self._rows, self._pending = np.zeros(0, ROW), list[tuple[complex, int, int, int, int]]()
        self._digests, self._stamps = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._types: dict[str, int] = {}
        self._counts = Counter[str]()
        self._stamp = self._merged = 0

    def put(self, slots: Ints, entries: Sequence[Sequence[Any]], size: int) -> None:
        """Take the `open_incidents` of these slots' newest records. There are `size` slots."""
        self._digests, self._stamps = grown(self._digests, size), grown(self._stamps, size)
        troubled = np.fromiter(map(bool, entries), np.bool_, len(entries))
        self.clear(slots[~troubled])
        for row in np.flatnonzero(troubled).tolist():
            self._note(int(slots[row]), described(entries[row]))
        if len(self._pending) > max(len(self._rows), _LEAST_PENDING):
            self._merge()

    def clear(self, slots: Ints) -> None:
        """Close all the incidents of these slots."""
        slots = slots[slots < len(self._stamps)]
        if self._stamps[slots].any():
            self._digests[slots] = self._stamps[slots] = 0
            self._stamp += 1

    def renumber(self, live: Ints) -> None:
        """Keep only the `live` slots, and number them from 0."""
        self._merge()
        self._rows["slot"] = np.searchsorted(live, self._rows["slot"])
        self._digests, self._stamps = self._digests[live], self._stamps[live]

    def rows(self) -> Array:
        self._merge()
        return self._rows

    def counts(self) -> Counter[str]:
        """Return how many incidents of each type are open."""
        self._merge()
        return self._counts

    def _note(self, slot: int, incidents: list[OpenIncident]) -> None:
        digest = hash(tuple((each.incident, each.type, each.since) for each in incidents)) or 1
        if digest == self._digests[slot]:
            return
        self._stamp += 1
        self._digests[slot], self._stamps[slot] = digest, self._stamp
        for place, each in enumerate(incidents):
            start = each.since.timestamp() if each.since else -math.inf
            rank = complex(-start, zlib.crc32(each.incident.encode()))
            kind = self._types.setdefault(each.type, len(self._types))
            self._pending.append((rank, self._stamp, slot, place, kind))

    def _merge(self) -> None:
        if self._merged == self._stamp:
            return
        rows = np.concatenate([self._rows, np.array(self._pending, ROW)])
        kept = np.flatnonzero(rows["stamp"] == self._stamps[rows["slot"]])
        self._rows = rows.take(kept[np.argsort(rows["rank"][kept], kind="stable")])
        counts = np.bincount(self._rows["type"], minlength=len(self._types)).tolist()
        self._counts = +Counter(dict(zip(self._types, counts, strict=True)))
        self._pending, self._merged = [], self._stamp
