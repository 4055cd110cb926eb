"""A page of incidents merges those of several models, and reads each from its key's record."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from priorflow.stream.columns import bounds_of
from priorflow.stream.records.alerts import OpenIncident
from priorflow.stream.serve.listing.incidents import described
from priorflow.stream.serve.listing.listing import PAGE_BYTES, Listing


class _Arm(msgspec.Struct):
    recent: Any = None


class _Record(msgspec.Struct):
    model: str
    key: Any
    open_incidents: list[Any]
    recent: Any = None
    arms: dict[str, _Arm] = {}


_RECORD = msgspec.json.Decoder(_Record)


class IncidentPage(NamedTuple):
    total: int
    """So many are open, on all pages together."""
    incidents: list[dict[str, Any]]


def incident_page(listings: Sequence[Listing], offset: int, limit: int) -> IncidentPage:
    """Return a page of the open incidents, newest first.

    Very wide records make a page shorter than `limit`, but never empty.
    """
    heads = [listing.newest_incidents(offset + limit) for listing in listings]
    bounds = bounds_of(np.array([len(head.rows) for head in heads]))
    order = np.argsort(np.concatenate([head.rows["rank"] for head in heads]), kind="stable")
    order = order[min(offset, len(order)) :][:limit]
    owners = np.searchsorted(bounds, order, "right") - 1
    records: dict[tuple[int, int], tuple[_Record, list[OpenIncident]]] = {}
    found, room = [], PAGE_BYTES
    for owner, row in zip(owners.tolist(), (order - bounds[owners]).tolist(), strict=True):
        slot, place = heads[owner].rows[["slot", "place"]][row].tolist()
        if (owner, slot) not in records:
            if room <= 0:
                break
            packed = heads[owner].packed.take(slice(row, row + 1))
            record = _RECORD.decode(listings[owner].unpack(packed)[0])
            records[owner, slot] = record, described(record.open_incidents)
            room -= int(packed.sizes[0])
        record, incidents = records[owner, slot]
        found.append(_listed(record, incidents[place]))
    return IncidentPage(sum(head.total for head in heads), found)


def _listed(record: _Record, incident: OpenIncident) -> dict[str, Any]:
    arm = incident.arm
    recent = record.arms.get(arm, _Arm()).recent if isinstance(arm, str) else record.recent
    details = msgspec.to_builtins(incident)
    return {"model": record.model, "key": record.key, **details, "recent": recent}
