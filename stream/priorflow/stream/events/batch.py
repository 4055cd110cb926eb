"""Events as they were read: a column for each path."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from priorflow.stream import limits
from priorflow.stream.columns import Ints
from priorflow.stream.events.column import Column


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
