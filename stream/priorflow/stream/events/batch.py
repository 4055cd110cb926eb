"""Events as they were read: a column of untyped values for each path."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from priorflow.stream import limits
from priorflow.stream.columns import Array, Ints


class Column(NamedTuple):
    """Values as JSON has them, with None where the field is missing.

    With `codes`, row `i` holds `values[codes[i]]`, so that a rule reads each value only once.
    """

    values: list[Any]
    codes: Array | None = None
    numerals: list[Any] | None = None
    """The values to use where a number is wanted, if they differ: "1.5" for a file's "1,5"."""

    @property
    def numeric(self) -> "Column":
        return Column(self.numerals or self.values, self.codes)

    def take(self, rows: Ints) -> "Column":
        if self.codes is None and self.numerals is None:
            if len(rows) and (np.diff(rows) == 1).all():
                return Column(self.values[rows[0] : rows[-1] + 1])
            return Column(list(map(self.values.__getitem__, rows.tolist())))
        return self._replace(codes=rows if self.codes is None else self.codes[rows])

    def pick(self, rows: Ints) -> "Column":
        """Return these rows as `take` does, but without the other rows' values."""
        places = rows if self.codes is None else self.codes[rows]
        numerals = self.numerals and Column(self.numerals).take(places).values
        return Column(Column(self.values).take(places).values, None, numerals)

    def spread(self, results: Array) -> Array:
        """Turn one result for each of `values` into one result for each row."""
        return results if self.codes is None else results[self.codes]


@dataclass
class Batch:
    """Consecutive events of one partition or file."""

    source: str
    partition: int | None
    """The Kafka partition, or None for a file."""
    positions: Ints
    """Each event's offset, or in a file its first line, counted from 1."""
    columns: dict[str, Column]
    payload: Callable[[int], bytes]
    """A function that returns the raw bytes of the event in a row."""
    unreadable: dict[int, str] = field(default_factory=dict)
    """The reason for each row that no model can read."""
    timestamps: Ints | None = None
    """Each event's Kafka timestamp in milliseconds, or None for a file."""

    def __len__(self) -> int:
        return len(self.positions)

    def rejection(self, row: int, model: str | None, reason: str) -> dict[str, Any]:
        position = int(self.positions[row])
        place = {"partition": self.partition, "offset": position}
        text = self.payload(row)[: limits.REJECTED_PAYLOAD_BYTES].decode(errors="backslashreplace")
        return {
            "model": model,
            "source": self.source,
            **({"line": position} if self.partition is None else place),
            "reason": reason,
            "payload": text.encode()[: limits.REJECTED_PAYLOAD_BYTES].decode(errors="ignore"),
        }
