"""This module gives alerts the fields that they all have, and lists open incidents in records."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from priorflow.estimators.distributions.keyed import NEVER
from priorflow.stream import limits
from priorflow.stream.columns import Ints
from priorflow.stream.columns.texts import Texts
from priorflow.stream.models.component import Notice
from priorflow.stream.models.table import Table
from priorflow.stream.records import fields, render
from priorflow.stream.records.alerts import OfIncident, OpenIncident
from priorflow.stream.records.schema import Sheet


def queue(prefix: bytes, table: Table, notices: list[Notice], counts: Ints | None = None) -> None:
    """Leave alerts in the table for the next commit. `counts` has the `n` of each one's key."""
    if not notices:
        return
    slots, times = np.array([notice[:2] for notice in notices]).T
    table.changed[slots] = True
    counts = table.rows["n"][slots] if counts is None else counts
    columns = table.keys.texts.take(slots), render.times(times), counts.tolist()
    for (_, time, details), key, spelt, n in zip(notices, *columns, strict=True):
        if isinstance(details, OfIncident):
            details.incident = _digest(prefix + key, str(details.incident).encode())
        head = b'{"model":%b"key":%b,"time":%b,"n":%d,' % (prefix[1:], key, spelt, n)
        body = msgspec.json.encode(details)[1:]
        late = b"true" if NEVER < time < table.backfill_before else b"false"
        middle = b'"id":"%b","backfill":%b,' % (_digest(head, body).encode(), late)
        table.alerts.append((prefix + key + b"]", head + middle + body))


def list_incidents(prefix: bytes, sheet: Sheet, found: Iterable[tuple[int, OpenIncident]]) -> None:
    """Put the open incidents on a sheet. Each comes after the number of its row."""
    by_row: dict[int, list[OpenIncident]] = defaultdict(list)
    for row, each in found:
        each.incident = _digest(prefix + sheet.names[row], each.incident.encode())
        by_row[row].append(each)
    sheet[fields.INCIDENTS] = sheet[fields.OPEN_INCIDENTS] = b"[]"
    if by_row:
        which = np.zeros(len(sheet.names), np.int64)
        which[list(by_row)] = 1 + np.arange(len(by_row))
        types: list[Any] = [sorted({each.type for each in own}) for own in by_row.values()]
        details: list[Any] = list(map(_fitting, by_row.values()))
        for group, lists in zip(fields.WATCHED, (types, details), strict=True):
            sheet[group] = Texts.of([b"[]", *map(msgspec.json.encode, lists)]).take(which)


def _fitting(incidents: list[OpenIncident]) -> list[OpenIncident]:
    """Return as many of a key's incidents as its record has room for."""
    first = incidents[: limits.RECORD_INCIDENTS]
    sizes = np.cumsum([len(msgspec.json.encode(each)) + 1 for each in first])
    return first[: np.searchsorted(sizes, limits.RECORD_INCIDENT_BYTES)]


def _digest(*parts: bytes) -> str:
    """Return an id. A monitor names an incident within its key, and this makes that unique."""
    return hashlib.blake2b(b"\0".join(parts), digest_size=12).hexdigest()
