"""Delivery reads a published alert only as far as it must, and passes its JSON on unchanged."""

import hashlib
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from priorflow.stream.records.alerts import CLOSING, OPENING

Key = str | tuple[str, ...] | None


class Subject(NamedTuple):
    """An alert is about this. A subject has at most one open incident."""

    model: str
    key: Key
    type: str
    arm: str | None


class _Head(msgspec.Struct):
    model: str
    key: Key
    type: str
    id: str | None = None
    backfill: bool = False
    incident: str | None = None


class Alert(NamedTuple):
    json: bytes
    type: str
    subject: Subject
    """A closing alert has the subject of the one that opened its incident."""
    id: str
    incident: str | None
    backfill: bool

    @property
    def model(self) -> str:
        return self.subject.model

    @property
    def fields(self) -> dict[str, Any]:
        return msgspec.json.decode(self.json, type=dict[str, Any])

    @property
    def opens(self) -> bool:
        """Whether it opens an incident. A `drift` of release 0.1.0 names none, and stands alone."""
        return self.type == "threshold" or (self.type in OPENING and self.incident is not None)

    @property
    def closes(self) -> bool:
        return self.type in CLOSING


def read(message: bytes) -> Alert | None:
    """Return the alert in a message, or None if it holds none."""
    try:
        fields = msgspec.json.decode(message)
        head = msgspec.convert(fields, _Head)
    except ValueError, RecursionError:
        return None
    about, arm = head.type, None
    if head.type in CLOSING:
        about = "threshold" if head.type == "recovered" else str(fields.get("closes", "drift"))
    if about in OPENING and isinstance(fields.get("arm"), str):
        arm = fields["arm"]
    subject = Subject(head.model, head.key, about, arm)
    identity = head.id or _digest(message)
    return Alert(message, head.type, subject, identity, head.incident, head.backfill)


def unwatched(opening: Alert, now: float) -> Alert:
    """Make the alert that closes an incident which no monitor will close."""
    known, identity = opening.fields, _digest(f"unwatched {opening.id}".encode())
    fields: dict[str, Any]
    if opening.type == "threshold":
        fields = {"type": "recovered", "probability": None}
    else:
        fields = {"type": "resolved", "closes": opening.type}
    kept = ("model", "key", "n", "incident", "since", "arm", "category", "line")
    closing = (
        {name: known[name] for name in kept if name in known}
        | {"time": datetime.fromtimestamp(now, UTC), "id": identity, "backfill": False}
        | fields
        | {"outcome": "unwatched", "peak": None}
    )
    text = msgspec.json.encode(closing)
    return Alert(text, fields["type"], opening.subject, identity, opening.incident, False)


def moment(value: object) -> datetime | None:
    """Return the time that a field holds, in UTC, or None if it holds none."""
    try:
        found = msgspec.convert(value, datetime)
        return found.astimezone(UTC) if found.tzinfo else None
    except ValueError, OverflowError:
        return None


def _digest(text: bytes) -> str:
    return hashlib.blake2b(text, digest_size=16).hexdigest()
