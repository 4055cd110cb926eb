"""A listing gives a model's records in sorted pages, each rate's course, and open incidents."""

import math
import threading
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from priorflow.stream.columns import Array, Floats, Ints, Mask, grown
from priorflow.stream.columns.index import ABSENT
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.live.present import Present
from priorflow.stream.live.record_store import RecordStore
from priorflow.stream.models import Model
from priorflow.stream.models.priors.rates import RatePrior
from priorflow.stream.records.fields import PROBABILITY
from priorflow.stream.serve.listing.courses import POINT, Courses
from priorflow.stream.serve.listing.incidents import IncidentIndex
from priorflow.stream.serve.listing.names import Names
from priorflow.stream.serve.listing.ranking import Ranking

Sort = Literal["key", "n", "time", "probability", "lower", "upper"]

PAGE_BYTES = 4 << 20  # packed, which is about a third of the JSON
_BLOCK = 1024  # ranks


class _Figures(msgspec.Struct, gc=False):
    n: float
    time: datetime | None
    probability: float = 0
    interval: tuple[float, float] = (0, 0)
    open_incidents: tuple[Any, ...] = ()


_FIGURES = msgspec.json.Decoder(_Figures)


class Page(NamedTuple):
    total: int
    """So many keys match, on all pages together."""
    records: Texts


class Newest(NamedTuple):
    """These are the first `rows` of an incident index, and each one's record, still packed."""

    total: int
    rows: Array
    packed: Texts


class Listing(RecordStore):
    """A listing is a record store that can also be paged through.

    As records come, it copies the figures that pages sort by into columns, with a row for each
    slot. Only the keys are kept in order: a page by any figure is selected from its column when it
    is asked for. A page and a `put` wait for each other. Look-ups wait for neither.

    Where rates move with the prior and with time, a `Ranking` cuts the keys into blocks. The blocks
    that a page touches are brought up to date, and each is sorted by the figures that it then has.
    """

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.has_rate = PROBABILITY in model.kind.record
        """Whether each key has a single rate, and so a course."""
        self.sorts: tuple[Sort, ...] = ("key", "n", "time")
        self.sorts += ("probability", "lower", "upper") if self.has_rate else ()
        self._figures: dict[str, Array] = {name: np.zeros(0) for name in self.sorts[1:]}
        self._names, self._courses = Names(), Courses() if self.has_rate else None
        self._busy, self._model = threading.Lock(), model
        self._incidents = IncidentIndex()
        self._ranking: Ranking | None = None
        if self.has_rate and isinstance(model.prior, RatePrior) and model.prior.moves:
            self._ranking = Ranking(model, model.prior)

    def put(self, records: Records) -> None:
        with self._busy:
            super().put(records)

    def settle(self) -> None:
        with self._busy:
            self._names.order()

    def page(
        self, sort: Sort = "key", descending: bool = False, search: str = "", offset: int = 0,
        limit: int = 50, present: Present | None = None,
    ) -> Page:  # fmt: skip
        """Return a page of the records whose keys contain `search`. Ties are ordered by key.

        Very wide records make a page shorter than `limit`, but never empty.
        """
        present = present or Present(self._model)
        ranking = self._ranking if present.moves and sort not in ("key", "n", "time") else None
        with self._busy:
            wanted = self._keys.owners[: self._keys.size] != ABSENT
            if search:
                wanted &= self._names.containing(search)
            total = int(np.count_nonzero(wanted))
            start, stop = offset, min(offset + limit, total)
            values = None if sort == "key" else self._figures[sort][: len(wanted)]
            if ranking and values is not None and start < stop:
                start, stop = start - start % _BLOCK, min(stop + -stop % _BLOCK, total)
                values = ranking.values(present, sort, values) if total > _BLOCK else values
            slots = self._ranks(wanted, values, descending, start, stop)
            if ranking and len(slots):
                slots = self._sorted(slots, present, sort, descending)[offset - start :][:limit]
            packed = self._packed(slots)
        fitting = int(np.searchsorted(np.cumsum(packed.sizes), PAGE_BYTES))
        published = self.unpack(packed.take(slice(max(fitting, 1))))
        return Page(total, present.records(published))

    def busiest(self, count: int) -> Iterator[Texts]:
        """Yield the published records of the keys with the most trials, a few megabytes at once."""
        with self._busy:
            wanted = self._keys.owners[: self._keys.size] != ABSENT
            trials = self._figures["n"][: len(wanted)]
            packed = self._packed(self._ranks(wanted, trials, True, 0, min(count, self.count)))
        chunks = np.cumsum(packed.sizes) // PAGE_BYTES
        return (self.unpack(packed.take(chunks == each)) for each in np.unique(chunks))

    def newest_incidents(self, count: int) -> Newest:
        with self._busy:
            rows = self._incidents.rows()
            return Newest(len(rows), rows[:count].copy(), self._packed(rows["slot"][:count]))

    def incident_counts(self) -> Counter[str]:
        """Return how many incidents of each type are open."""
        with self._busy:
            return self._incidents.counts()

    def unpack(self, packed: Texts) -> Texts:
        return self._packing.unpack(packed)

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

    def _packed(self, slots: Ints) -> Texts:
        return Texts(self._data, self._starts[slots], self._ends[slots])

    def _sorted(self, slots: Ints, present: Present, sort: Sort, descending: bool) -> Ints:
        """Sort each block of slots by a figure as it is now, and then by key."""
        records = present.records(self.unpack(self._packed(slots)))
        values = _points(_FIGURES.decode_lines(records.as_lines().data))[sort]
        order, chosen = self._names.order(), np.zeros(len(self._names), np.bool_)
        chosen[slots] = True
        by_key = np.empty(len(slots), np.int64)
        by_key[np.argsort(slots)] = np.argsort(order[chosen[order]])
        blocks = np.arange(len(slots)) // _BLOCK
        return slots.take(np.lexsort((by_key, -values if descending else values, blocks)))

    def _ranks(
        self, wanted: Mask, values: Floats | None, descending: bool, start: int, stop: int
    ) -> Ints:
        """Return the slots from rank `start` up to `stop`, by `values` or else by key.

        pyarrow's `select_k_unstable` takes over twice as long for a first page of 500,000 keys.
        """
        order = self._names.order()
        if start >= stop:
            return order[:0]
        if values is None:
            order = order if wanted.all() else order[wanted[order]]
            return (order[::-1] if descending else order)[start:stop]
        values = -values if descending else values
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
        forgotten = self._keys.find(records.keys.take(records.values.sizes == 0))
        self._incidents.clear(forgotten[forgotten != ABSENT])
        super()._store(records)
        size = self._keys.size
        self._names.add(self._keys.texts.take(slice(len(self._names), size)))
        slots = self._keys.find(records.keys)
        rows = np.flatnonzero((slots != ABSENT) & (records.values.sizes > 0))
        slots, values = slots[rows], records.values.take(rows)
        last = len(slots) - 1 - np.unique(slots[::-1], return_index=True)[1]
        if self._ranking:
            found = list(map(self._model.recall, values.views()))
            self._ranking.put(slots[last], [found[row] for row in last.tolist()], size)
            found = [each or _FIGURES.decode(values[row]) for row, each in enumerate(found)]
        else:
            found = _FIGURES.decode_lines(values.as_lines().data)
        entries = [getattr(found[row], "open_incidents", ()) for row in last.tolist()]
        self._incidents.put(slots[last], entries, size)
        points = _points(found)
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
            self._incidents.renumber(live)
            self._names = Names()
            self._names.add(self._keys.texts)
            if self._courses:
                self._courses.renumber(live, size)
            if self._ranking:
                self._ranking.renumber(live)


def _points(found: list[Any]) -> Array:
    points = np.empty(len(found), POINT)
    points["time"] = [each.time.timestamp() if each.time else -math.inf for each in found]
    points["n"] = [each.n for each in found]
    points["probability"] = [each.probability for each in found]
    points["lower"] = [each.interval[0] for each in found]
    points["upper"] = [each.interval[1] for each in found]
    return points
