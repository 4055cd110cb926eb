"""A model runs its components: it reads events, learns from them and publishes posteriors."""

import zlib
from functools import cached_property
from typing import Any, cast

import msgspec
import numpy as np

from priorflow.stream import limits
from priorflow.stream.columns import Ints
from priorflow.stream.columns.texts import Texts, chain, concat
from priorflow.stream.config.models import ModelSettings
from priorflow.stream.config.types import Bears
from priorflow.stream.events.batch import Batch
from priorflow.stream.events.reading import Reading
from priorflow.stream.events.times import SECOND
from priorflow.stream.events.values import matches
from priorflow.stream.models import alerting, inputs
from priorflow.stream.models.component import Alert, Notice
from priorflow.stream.models.events import LINE, TIME, TRIALS, Events
from priorflow.stream.models.kind import KINDS
from priorflow.stream.models.priors.pool import Pool
from priorflow.stream.models.table import Table
from priorflow.stream.models.update import Update
from priorflow.stream.records import fields, render
from priorflow.stream.records.alerts import Details
from priorflow.stream.records.recall import Recall
from priorflow.stream.records.schema import Sheet

GENERATION = "generation"
NO_KEY = b"[]"
"""No key looks like this, and in a record it stands before any name of an arm or category."""

_ENCODER = msgspec.json.Encoder()


def key_prefix(model: str) -> bytes:
    """Return the bytes that begin the message keys of a model's state and posteriors."""
    return b"[" + msgspec.json.encode(model) + b","


class Model:
    """The rules of one configured model, of any kind.

    Its kind composes it of inputs, a family, a prior source, monitors, and maybe a policy and
    cells. A model holds no evidence. Each shard keeps that in a `Table` made by `table`, so one
    instance serves all of a worker's sources and shards. A source calls `read` to turn a batch into
    `Events`. A shard calls `apply` to add events to its table, and `records` to render the
    posteriors of the keys that changed.
    """

    def __init__(self, name: str, settings: ModelSettings, shards: int) -> None:
        self.name, self.settings, self.shards = name, settings, shards
        self.prefix, self.kind = key_prefix(name), KINDS[settings.kind]
        composed = self.kind.compose(settings, shards)
        own, self.family, self.prior, monitors, self.policy, self.cells = composed
        self._learning = list(filter(None, [*monitors, self.prior, self.family, self.policy]))
        self._components = list(
            filter(None, [self.cells, self.family, *monitors, self.policy, self.prior])
        )

        evidence = inputs.evidence(settings, own)
        self.inputs = inputs.by_topic(settings, evidence)
        self.layout = inputs.layout_of(evidence) | self.family.layout
        """The columns of the events that `apply` takes. Those of a file may have no times."""

        self.generation: int | None = None
        """How often the settings were corrected before anything counted. None until it is known."""
        self._fingerprint = settings.fingerprint(Bears.STATE)
        self.output_fingerprint = settings.fingerprint(Bears.OUTPUT)
        self.output_fingerprint["fields"] = zlib.crc32(b"".join(self.kind.record.words()))
        drift, alert = settings.drift, settings.alert
        watched = drift and drift.direction, alert and alert.model_dump()
        self.output_fingerprint["alerts"] = zlib.crc32(msgspec.json.encode(watched))
        self.expire_after = round(settings.expire_after * SECOND) if settings.expire_after else None
        self.window = round(settings.join.window * SECOND) if settings.join else 0
        """How long an event waits for a partner from another topic, in microseconds."""
        self.retention = round(settings.join.retention * SECOND) if settings.join else 0
        """How much longer it is remembered."""

        self.record_room = limits.RECORD_BYTES
        """The bytes that the topics have for one key's message."""
        self.head_bytes = 2 * (limits.KEY_BYTES + 3) * len(settings.key_paths) + 8192
        """The most bytes that a key's message takes without its cells. It holds the key twice."""
        self.cell_bytes = self.most_cell_bytes = 0
        """The most bytes that a cell takes beside its name, and that all of a key's cells take."""
        if self.cells:
            stored = self.table().cells.state
            self.cell_bytes = 2 + max(
                self.cells.members.schema.most_bytes, stored.row_bytes + 2 * len(stored)
            )
            self.head_bytes += limits.RECORD_INCIDENT_BYTES
            if fields.RECENT_MIX in self.kind.record.groups:  # It names its categories twice.
                self.head_bytes += 2 * limits.ALERT_CATEGORIES * (limits.CATEGORY_BYTES + 32)
            self.most_cell_bytes = self.cells.most * (limits.CATEGORY_BYTES + 2 + self.cell_bytes)

    @property
    def state_fingerprint(self) -> dict[str, int]:
        return self._fingerprint | ({GENERATION: self.generation} if self.generation else {})

    @property
    def needs_watermarks(self) -> bool:
        """Whether shards must learn how far event time has come, even with no events."""
        return bool(self.expire_after or self.window or self.settings.silence)

    @property
    def largest_record(self) -> int:
        """The most bytes that a key's message takes, if it has known only the present settings."""
        return self.head_bytes + self.most_cell_bytes

    def new_pool(self) -> Pool | None:
        return self.prior.new_pool() if self.prior else None

    def table(self, pool: Pool | None = None, shard: int = 0) -> Table:
        """Return a shard's empty table. Without a `pool`, it knows of no other shard."""
        key_parts = [part for each in self._components for part in each.key_parts]
        parts = [part for each in self._components for part in each.parts]
        table = Table(key_parts, parts) if self.cells else Table(parts + key_parts)
        if self.prior:
            table.pool, table.shard = pool or self.prior.new_pool(), shard
        return table

    def read(
        self, topic: str, batch: Batch, rows: Ints, now: int, lines: bool = False
    ) -> tuple[Events, dict[int, str]]:
        """Return the events that count among these rows, and a reason for each rejected row.

        With `lines`, the events keep their positions.
        """
        settings = self.settings
        for path, match in settings.where.items() if topic == settings.topic else ():
            sieve = Reading(batch, rows)
            rows = sieve.rows[sieve.good & matches(sieve.column(path), match)]
        reading, events = Reading(batch, rows), Events({}, {})
        for each in self.inputs[topic]:
            each.read(reading, events)
        if (times := reading.times(settings.time, settings.time_format, now)) is not None:
            events[TIME] = times
        if lines:
            events[LINE] = batch.positions[rows]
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

    def prepare(self, table: Table, slots: Ints) -> None:
        """Fit these keys to the settings, such as by giving them the listed arms."""
        for component in self._components if len(slots) else ():
            component.prepare(table, slots)

    def apply(self, table: Table, events: Events) -> None:
        """Learn from events in their order, and queue the alerts that they raise in the table."""
        keys, codes = events.labels["key"]
        first = table.keys.size
        slots = table.slots(keys)
        self.prepare(table, np.arange(first, table.keys.size))
        table.changed[slots] = True
        slots = slots[codes]
        update = Update(table, events, slots, slots)
        if self.cells:
            update = self.cells.locate(update)
        alerts = [alert for each in self._learning for alert in each.detect(update)]
        restarting = [each for each in self._learning if each.restarts]
        cuts = [alert.event for alert in alerts if alert.change and restarting]
        for changes, rows, stretch in update.stretches(np.array(cuts, np.int64), table.exact):
            for component in restarting if changes else ():
                component.restart(changes)  # type: ignore[arg-type]
            for component in self._learning:
                alerts += [a._replace(event=rows[a.event]) for a in component.learn(stretch)]
        self._queue(update, alerts)

    def time_passes(self, table: Table) -> None:
        """Queue the alerts that are due, now that the table's horizon has moved."""
        notices = [notice for each in self._components for notice in each.time_passes(table)]
        alerting.queue(self.prefix, table, notices)

    def unwatch(self, table: Table, slots: Ints, leaving: bool = False) -> None:
        """Close the incidents that the settings no longer allow, or all if the keys are leaving."""
        ended = [each for part in self._components for each in part.unwatch(table, slots, leaving)]
        if ended:
            times = table.rows["time"][slots]
            expired = np.minimum(times + (self.expire_after or 0), table.horizon)
            times = np.maximum(times, expired if leaving else table.pool.standing.as_of)
            alerting.queue(self.prefix, table, [Notice(slots[at], times[at], d) for at, d in ended])

    def forget(self, table: Table, slots: Ints) -> None:
        if len(slots):
            self.unwatch(table, slots, leaving=True)
            table.forget(slots)

    def records(self, table: Table, slots: Ints) -> Texts:
        """Return the JSON posterior of the key in each of these slots."""
        sheet, leaves = Sheet(table.keys.texts.take(slots)), slots
        sheet[fields.MODEL], sheet[fields.KEY] = self.prefix[1:-1], sheet.names
        sheet[fields.KIND] = msgspec.json.encode(self.settings.kind)
        sheet[fields.N] = table.rows["n"][slots]
        sheet[fields.TIME] = render.times(table.rows["time"][slots])
        if self.cells:
            room = max(self.largest_record, self.record_room) - self.head_bytes
            for slot, removed in self.cells.trim(table, slots, room, self.cell_bytes):
                for component in self._components:
                    component.shed(table, slot, removed)
            leaves = self.cells.shown(table, slots, sheet)
        for component in self._components:
            component.report(table, slots, leaves, sheet)
        found = (
            each for component in self._components for each in component.incidents(table, slots)
        )
        alerting.list_incidents(self.prefix, sheet, found)
        return self._render(sheet)

    @cached_property
    def blank_record(self) -> bytes:
        """The record of a key with no events, spelled as `NO_KEY`, before any prior is learned."""
        return self._blank_record(None)

    @cached_property
    def recall(self) -> Recall:
        return Recall(self.kind.record, msgspec.json.decode(self.blank_record))

    @cached_property
    def parents(self) -> list[int]:
        """The places of the parents in a key."""
        return list(map(self.settings.key_paths.index, self.settings.parent_paths))

    def sibling(self, key: Any) -> bytes:
        """Return the JSON of a key that stands for all those with the same parents as this one."""
        if not self.parents or isinstance(key, str | None):
            return b'["?"]'
        return _ENCODER.encode([part if n in self.parents else "?" for n, part in enumerate(key)])

    def refreshed(self, records: Texts, pool: Pool | None) -> Texts:
        """Return published records under the pool's newest prior, and faded to its time.

        They stay as they are while no worker with the same settings has been heard of, and so does
        any that `recall` does not take.
        """
        if not (self.prior and pool and pool.heard.any()):
            return records
        found = list(map(self.recall, records.views()))
        rows = [row for row, record in enumerate(found) if record is not None]
        if not (source := [found[row] for row in rows]):
            return records
        sheet = Sheet(fields.KEY.read(source), source=source)
        sheet[fields.MODEL], sheet[fields.KEY] = self.prefix[1:-1], sheet.names
        if self.cells:
            sheet.cells = sheet[self.cells.members]
        self.prior.recall(sheet, pool)
        if len(rows) == len(records):
            return self._render(sheet)
        order = np.arange(len(records))
        order[rows] = len(records) + np.arange(len(rows))
        return chain([concat(records), self._render(sheet)]).take(order)

    def describe(self, pool: Pool | None) -> dict[str, Any]:
        """Return the model's prior for a key of which nothing is known, its half-life and score."""
        if not self.prior:
            return {
                "model": self.name,
                "prior": None,
                "half_life": None,
                "half_lives": [],
                "score": None,
            }
        pool = pool or self.prior.new_pool()
        record = msgspec.json.decode(self._blank_record(pool))
        cells = self.cells.members.objects(record) if self.cells else ()
        prior = record.get("prior") or {name: cell["prior"] for name, cell in cells}
        return {"model": self.name, "prior": prior} | self.prior.describe(pool)

    def message_keys(self, keys: Texts) -> Texts:
        return concat(self.prefix, keys, b"]")

    def _blank_record(self, pool: Pool | None) -> bytes:
        table = self.table(pool)
        self.prepare(table, slots := table.slots(Texts.of([NO_KEY])))
        return self.records(table, slots)[0]

    def _render(self, sheet: Sheet) -> Texts:
        for component in filter(None, [self.prior, self.family, self.policy]):
            component.derive(sheet)
        return self.kind.record.render(sheet)

    def _queue(self, update: Update, alerts: list[Alert]) -> None:
        told = sorted((each for each in alerts if each.details), key=lambda each: each.event)
        if not told:
            return
        counts, notices = update.counts_at(np.array([each.event for each in told])), []
        for at, (event, details, _, time) in enumerate(told):
            own, trials = update.events.time_of(event), update.events[TRIALS]
            if time is not None and time < own:  # The key did not have this event yet.
                counts[at] -= trials[event] if len(trials) else 1
            notices.append(
                Notice(update.slots[event], own if time is None else time, cast(Details, details))
            )
        alerting.queue(self.prefix, update.table, notices, counts)
