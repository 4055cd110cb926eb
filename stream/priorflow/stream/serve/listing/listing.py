"""A listing gives a model's records in sorted and searched pages, and each rate's course."""

import math
import threading
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from priorflow.stream.columns import Array, Ints, Mask, grown
from priorflow.stream.columns.index import ABSENT
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.live.record_store import RecordStore
from priorflow.stream.models import Model
from priorflow.stream.records.fields import PROBABILITY
from priorflow.stream.serve.listing.courses import POINT, Courses
from priorflow.stream.serve.listing.names import Names

Sort = Literal["key", "n", "time", "probability", "lower", "upper"]

_PAGE_BYTES = 4 << 20  # packed, which is about a third of the JSON


class _Figures(msgspec.Struct, gc=False):
    n: float
    time: datetime | None
    probability: float = 0
    interval: tuple[float, float] = (0, 0)


_FIGURES = msgspec.json.Decoder(_Figures)


class Page(NamedTuple):
    total: int
    """So many keys match, on all pages together."""
    records: Texts


class Listing(RecordStore):
    """A listing is a record store that can also be paged through.

    As records come, it copies the figures that pages sort by into columns, with a row for each
    slot. Only the keys are kept in order: a page by any figure is selected from its column when it
    is asked for. A page and a `put` wait for each other. Look-ups wait for neither.
    """

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.has_rate = PROBABILITY in model.kind.record
        """Whether each key has a single rate, and so a course."""
        self.sorts: tuple[Sort, ...] = ("key", "n", "time")
        self.sorts += ("probability", "lower", "upper") if self.has_rate else ()
        self._figures: dict[str, Array] = {name: np.zeros(0) for name in self.sorts[1:]}
        self._names, self._courses = Names(), Courses() if self.has_rate else None
        self._busy = threading.Lock()

    def put(self, records: Records) -> None:
        with self._busy:
            super().put(records)

    def settle(self) -> None:
        with self._busy:
            self._names.order()

    def page(
        self, sort: Sort = "key", descending: bool = False, search: str = "", offset: int = 0,
        limit: int = 50,
    ) -> Page:  # fmt: skip
        """Return a page of the records whose keys contain `search`. Ties are ordered by key.

        Very wide records make a page shorter than `limit`, but never empty.
        """
        with self._busy:
            wanted = self._keys.owners[: self._keys.size] != ABSENT
            if search:
                wanted &= self._names.containing(search)
            total = int(np.count_nonzero(wanted))
            stop = min(offset + limit, total)
            slots = self._ranks(wanted, sort, descending, offset, stop)
            packed = Texts(self._data, self._starts[slots], self._ends[slots])
        fitting = int(np.searchsorted(np.cumsum(packed.sizes), _PAGE_BYTES))
        return Page(total, self._packing.unpack(packed.take(slice(max(fitting, 1)))))

    def course(self, key: bytes) -> Array:
        """Return the recent points of a key's rate. The key is given as JSON."""
        assert self._courses
        with self._busy:
            slot = int(self._keys.find(Texts.of([key]))[0])
            if slot == ABSENT:
                return np.zeros(0, POINT)
            current = np.array(
                [tuple(self._figures[name][slot] for name in POINT.fields or ())], POINT
            )
            return self._courses.of(slot, current)

    def _ranks(self, wanted: Mask, sort: Sort, descending: bool, start: int, stop: int) -> Ints:
        """Return the slots from rank `start` up to `stop`, without sorting the rest.

        pyarrow's `select_k_unstable` takes over twice as long for a first page of 500,000 keys.
        """
        order = self._names.order()
        if start >= stop:
            return order[:0]
        if sort == "key":
            order = order if wanted.all() else order[wanted[order]]
            return (order[::-1] if descending else order)[start:stop]
        values = self._figures[sort][: len(wanted)] * (-1 if descending else 1)
        among = values[wanted]
        among.partition(stop - 1)
        high = among[stop - 1]
        among[:stop].partition(start)
        low = among[start]
        skipped = np.count_nonzero(among[:start] < low)
        slots: Ints = order[(wanted & (values >= low) & (values <= high))[order]]
        ranked = np.argsort(values[slots], kind="stable")
        return slots.take(ranked[start - skipped : stop - skipped])

    def _store(self, records: Records) -> None:
        super()._store(records)
        size = self._keys.size
        self._names.add(self._keys.texts.take(slice(len(self._names), size)))
        slots = self._keys.find(records.keys)
        rows = np.flatnonzero((slots != ABSENT) & (records.values.sizes > 0))
        slots, points = slots[rows], _points(records.values.take(rows))
        last = len(slots) - 1 - np.unique(slots[::-1], return_index=True)[1]
        for name, column in self._figures.items():
            column = self._figures[name] = grown(column, size)
            column[slots[last]] = points[name][last]
        if self._courses:
            self._courses.add(slots, points, size)

    def _compact(self, live: Ints) -> None:
        size = self._keys.size
        super()._compact(live)
        if len(live) < size:
            self._figures = {name: column[live] for name, column in self._figures.items()}
            self._names = Names()
            self._names.add(self._keys.texts)
            if self._courses:
                self._courses.renumber(live, size)


def _points(records: Texts) -> Array:
    found = _FIGURES.decode_lines(records.as_lines().data)
    points = np.empty(len(found), POINT)
    points["time"] = [each.time.timestamp() if each.time else -math.inf for each in found]
    points["n"] = [each.n for each in found]
    points["probability"] = [each.probability for each in found]
    points["lower"] = [each.interval[0] for each in found]
    points["upper"] = [each.interval[1] for each in found]
    return points
