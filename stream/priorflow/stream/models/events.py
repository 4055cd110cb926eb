"""A model's accepted events, as typed columns."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream.columns import Array, Ints, Mask
from priorflow.stream.columns.index import ABSENT, Index
from priorflow.stream.columns.texts import Texts
from priorflow.stream.events.labels import Labels


class Number(NamedTuple):
    """The name of a column of numbers, and the type in which kernels get it."""

    name: str
    dtype: type[np.generic] = np.int64


TIME, SUCCESSES, TRIALS = Number("time"), Number("successes"), Number("trials")
WEIGHT, LINE = Number("weight", np.float64), Number("line")


class Layout(NamedTuple):
    """The names of the label columns and the number columns that some events have."""

    labels: frozenset[str] = frozenset()
    numbers: frozenset[str] = frozenset()

    def __or__(self, other: Layout) -> Layout:
        return Layout(self.labels | other.labels, self.numbers | other.numbers)

    @classmethod
    def of(cls, *columns: str | Number) -> Layout:
        """Return the layout of these columns, of which the plain names are labels."""
        numbers = frozenset(each.name for each in columns if isinstance(each, Number))
        return cls(frozenset(each for each in columns if isinstance(each, str)), numbers)


@dataclass
class Events:
    """The events that one model has accepted, as named columns of equal length.

    `labels` holds the text columns, and always has "key". `numbers` holds the others, which are
    read and set by their `Number`, as in `events[TIME]`. One that the model does not use reads as
    an empty array, which kernels take to mean the default, such as a weight of 1. A model's inputs
    make events, blocks carry them through the shuffle, and `Model.apply` adds them to a table.
    """

    labels: dict[str, Labels]
    numbers: dict[str, Array]

    def __len__(self) -> int:
        return len(self.labels["key"].codes)

    def take(self, rows: Array | slice) -> Events:
        return Events(
            {name: column.take(rows) for name, column in self.labels.items()},
            {name: column[rows] for name, column in self.numbers.items()},
        )

    def with_own_keys(self) -> Events:
        """Take the keys that none of the events has out of their dictionary."""
        used, codes = self.labels["key"].used()
        keys = Labels(self.labels["key"].texts.take(used), codes)
        return Events(self.labels | {"key": keys}, self.numbers)

    def __getitem__(self, column: Number) -> Array:
        return np.require(self.numbers.get(column.name, ()), column.dtype, ["C", "A", "W"])

    def __setitem__(self, column: Number, values: Array) -> None:
        self.numbers[column.name] = values

    @property
    def layout(self) -> Layout:
        return Layout(frozenset(self.labels), frozenset(self.numbers))

    def time_of(self, row: int) -> int:
        return int(self.numbers["time"][row]) if "time" in self.numbers else NEVER

    def by_time(self, rows: Ints | None = None) -> Events:
        """Return all the events, or only `rows`, sorted by time. Ties keep their order."""
        times = self[TIME]
        order = _order(times if rows is None or not len(times) else times[rows])
        if rows is None:
            return self if order is None else self.take(order)
        return self.take(rows if order is None else rows[order])


def _order(times: Ints) -> Ints | None:
    """Return the stable order that sorts the times, or None if they are sorted already."""
    if (times[:-1] <= times[1:]).all():
        return None
    # numpy sorts 16 bits in linear time, and most commits span few whole milliseconds.
    micros = times - times.min()
    millis = (micros // 1000).astype(np.uint16)
    narrow = (millis * np.int64(1000) == micros).all()
    return np.argsort(millis if narrow else micros, kind="stable")


class EventBuffer:
    """Events gathered between two commits, with one dictionary for each label column."""

    def __init__(self) -> None:
        self.size = 0
        self._indexes: dict[str, Index] = defaultdict(Index)
        self._codes: dict[str, list[Array]] = defaultdict(list)
        self._numbers: dict[str, list[Array]] = defaultdict(list)

    @property
    def load(self) -> int:
        """Roughly the bytes held."""
        columns = len(self._codes) + len(self._numbers)
        return 6 * columns * self.size + sum(index.load for index in self._indexes.values())

    @property
    def keys(self) -> int:
        return self._indexes["key"].size if self.size else 0

    def lacks(self, keys: Texts) -> Mask:
        """Tell which of these keys none of its events has."""
        return np.asarray(self._indexes["key"].find(keys) == ABSENT)

    def add(self, events: Events) -> None:
        self.size += len(events)
        for name, (texts, codes) in events.labels.items():
            self._codes[name].append(self._indexes[name].add(texts).astype(np.int32)[codes])
        for name, column in events.numbers.items():
            self._numbers[name].append(column)

    def events(self) -> Events:
        return Events(
            {
                name: Labels(self._indexes[name].texts, np.concatenate(codes))
                for name, codes in self._codes.items()
            },
            {name: np.concatenate(parts) for name, parts in self._numbers.items()},
        )
