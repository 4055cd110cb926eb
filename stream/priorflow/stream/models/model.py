"""What every kind of model does with keys, times and weights."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import msgspec
import numpy as np

from priorflow.stream import limits
from priorflow.stream.columns import Ints
from priorflow.stream.columns.digest import digests
from priorflow.stream.columns.texts import Texts, concat
from priorflow.stream.config.models import ModelSettings, checksum
from priorflow.stream.events.batch import Batch
from priorflow.stream.events.labels import Labels
from priorflow.stream.events.reading import Reading
from priorflow.stream.events.times import SECOND
from priorflow.stream.events.values import matches
from priorflow.stream.models import render
from priorflow.stream.models.events import Events
from priorflow.stream.models.table import Table

GENERATION = "generation"


def key_prefix(model: str) -> bytes:
    """Return the bytes that begin the message keys of a model's state and posteriors."""
    return b"[" + msgspec.json.encode(model) + b","


class Model(ABC):
    """The rules of one configured model: how to read its events, learn from them and publish.

    A model holds no evidence. Each shard keeps that in a `Table` made by `table`, so one instance
    serves all of a worker's sources and shards. A source calls `read` to turn a batch into
    `Events`. A shard calls `apply` to add events to its table, and `records` to render the
    posteriors of the keys that changed.

    This class handles `where`, keys, times, weights and a join's ids. A kind of model names its own
    columns in `LABELS` and `NUMBERS`, and implements `table`, `_read_outcomes`, `_update` and
    `_posteriors`.
    """

    LABELS: ClassVar[frozenset[str]] = frozenset()
    NUMBERS: ClassVar[frozenset[str]] = frozenset()
    """The names of the label columns and the number columns that this kind adds to its events."""
    CELL_BYTES: ClassVar[int] = 0
    """A category or an arm takes at most this much in a posterior or in state, beside its name."""

    def __init__(self, name: str, settings: Any, shards: int) -> None:
        self.name, self.shards = name, shards
        self.settings: ModelSettings = settings
        self.prefix = key_prefix(name)
        self.fingerprint: dict[str, int] = settings.fingerprint(settings.MEANING)
        self.time_format: int = checksum(settings.time_format)
        """That setting's checksum. It affects meaning, but only sources and exports store it."""
        self.generation: int | None = None
        """How often the settings were corrected before anything counted. None until it is known."""
        self.look: dict[str, int] = settings.fingerprint(settings.LOOK)
        self.half_life: float = (settings.half_life or math.inf) * SECOND
        self.expire_after: int | None = settings.expire_after and int(
            settings.expire_after * SECOND
        )
        weight = {"weight"} if settings.weight else set()
        self.columns = ({"key", *self.LABELS}, {"time", *weight, *self.NUMBERS})
        """The label and number columns of its events. A file may have no times."""
        self.record_room = limits.RECORD_BYTES
        """The bytes that the topics have for one key's message."""
        self.width = len(settings.listed)
        """The cells that every key has from the start."""
        self._opening = b'{"model":%b,"key":' % msgspec.json.encode(name)
        self._kind = b',"kind":"%b","n":@,"time":' % settings.kind.encode()

    @property
    def meaning(self) -> dict[str, int]:
        return self.fingerprint | ({GENERATION: self.generation} if self.generation else {})

    @property
    def window(self) -> int:
        """The length of its join's window in microseconds, or 0 with no join."""
        return round(self.settings.join.window * SECOND) if self.settings.join else 0

    @property
    def needs_watermarks(self) -> bool:
        """Whether shards must learn how far event time has come, even with no events."""
        return self.expire_after is not None or self.settings.join is not None

    @property
    def most_cells(self) -> int:
        """The most categories or arms that a key can gain under the present settings."""
        return 0

    @property
    def head_bytes(self) -> int:
        """The most bytes that a key's message takes without its cells. It holds the key twice."""
        return 2 * (limits.KEY_BYTES + 3) * len(self.settings.key_paths) + 8192

    @property
    def largest_record(self) -> int:
        """The most bytes that a key's message takes, if it has known only the present settings."""
        return self.head_bytes + self.most_cells * (limits.CATEGORY_BYTES + 2 + self.CELL_BYTES)

    def columns_from(self, topic: str) -> tuple[set[str], set[str]]:
        """Return the label and number columns of the events that are read from a topic."""
        if self.settings.join is None or topic not in self.settings.paths:
            return self.columns
        if topic == self.settings.join.topic:
            return {"key"}, {"id", "id2", "time"}
        return self.columns[0], {"id", "id2", "time"} | (self.columns[1] & {"weight"})

    def read(self, topic: str, batch: Batch, rows: Ints, now: int) -> tuple[Events, dict[int, str]]:
        """Return the events that count among these rows, and a reason for each rejected row."""
        settings, rewards = self.settings, topic != self.settings.topic
        for path, match in () if rewards else settings.where.items():
            sieve = Reading(batch, rows)
            rows = sieve.rows[sieve.good & matches(sieve.column(path), match)]
        reading = Reading(batch, rows)
        events = Events({"key": self._keys(reading, [] if rewards else settings.key_paths)}, {})
        if not rewards:
            self._read_outcomes(reading, events)
            if settings.weight:
                events.numbers["weight"] = reading.amounts(settings.weight)
        if settings.join:
            ids, codes = reading.labels(settings.join.id, limits.KEY_BYTES)
            events.numbers["id"], events.numbers["id2"] = (half[codes] for half in digests(ids))
        if (times := reading.times(settings.time, settings.time_format, now)) is not None:
            events.numbers["time"] = times
        if not reading.good.all():
            events = events.take(np.flatnonzero(reading.good))
        return events, reading.reasons

    def times(self, batch: Batch, rows: Ints, now: int) -> tuple[Ints, Ints]:
        """Return those of the rows that have a valid time, and their times."""
        reading = Reading(batch, rows)
        times = reading.times(self.settings.time, self.settings.time_format, now)
        if times is None:
            return rows[:0], rows[:0]
        return reading.rows[reading.good], times[reading.good]

    def apply(self, table: Table, events: Events) -> None:
        keys, codes = events.labels["key"]
        first = table.keys.size
        slots = table.slots(keys)
        self.prepare(table, np.arange(first, table.keys.size))
        table.changed[slots] = True
        self._update(table, slots[codes], events)

    def records(self, table: Table, slots: Ints) -> Texts:
        """Return the JSON posterior of the key in each of these slots."""
        rows = table.rows[slots]
        return concat(
            self._opening,
            table.keys.texts.take(slots),
            render.fill(self._kind, rows["n"]),
            render.times(rows["time"]),
            *self._posteriors(table, slots),
        )

    def alert(self, table: Table, slot: int, time: int, n: int, kind: str, **fields: Any) -> None:
        key = table.keys.texts[slot]
        raw = {"key": key, "time": render.times(np.array([time], np.int64))[0]}
        head = {"model": self.name, **{name: msgspec.Raw(text) for name, text in raw.items()}}
        record = msgspec.json.encode({**head, "n": n, "type": kind, **fields})
        table.alerts.append((self.prefix + key + b"]", record))

    def message_keys(self, keys: Texts) -> Texts:
        return concat(self.prefix, keys, b"]")

    def _keys(self, reading: Reading, paths: list[str]) -> Labels:
        parts = [reading.labels(path, limits.KEY_BYTES) for path in paths]
        if not parts:
            return Labels(Texts.of([b"null"]), np.zeros(len(reading.rows), np.int64))
        if isinstance(self.settings.key, str):
            return parts[0]
        pieces = [piece for part in parts for piece in (b",", part.spread())]
        return Labels.each(concat(b"[", *pieces[1:], b"]"))

    @abstractmethod
    def table(self) -> Table:
        """Return an empty table with this kind's layout of state."""

    def prepare(self, table: Table, slots: Ints) -> None:  # noqa: B027
        """Give these keys the categories or arms that the settings list for every key."""

    @abstractmethod
    def _read_outcomes(self, reading: Reading, events: Events) -> None:
        """Read this kind's own columns, and add them to `events`."""

    @abstractmethod
    def _update(self, table: Table, slots: Ints, events: Events) -> None:
        """Add event `i` to the key in `slots[i]`."""

    @abstractmethod
    def _posteriors(self, table: Table, slots: Ints) -> list[Texts | bytes]:
        """Return the JSON that follows `time` in each key's record, as parts for `concat`."""
