"""Avro, read with the schema that it was written with."""

import io
import json
import math
from collections.abc import Sequence
from typing import Any

import fastavro
from fastavro import _read_py

from priorflow.stream import limits
from priorflow.stream.columns.texts import Texts
from priorflow.stream.events.column import Column
from priorflow.stream.events.framed.schemas import Schema, plain, scaled, shortest
from priorflow.stream.events.paths import find
from priorflow.stream.events.payloads import Decoded


def _decimal(digits: bytes, schema: Any, _: object) -> Any:
    return scaled(digits, schema.get("scale", 0))


fastavro.read.LOGICAL_READERS["float-priorflow"] = shortest
fastavro.read.LOGICAL_READERS["bytes-priorflow"] = _decimal
fastavro.read.LOGICAL_READERS["fixed-priorflow"] = _decimal

_PLAIN = {str, int, float, bool, type(None)}
_SIZED = (("uuid", 16), ("duration", 12))
_DAMAGED = "the payload does not fit its Avro schema"


class AvroDecoder:
    def __init__(self, schema: Schema, paths: Sequence[str]) -> None:
        self._paths = paths
        self._leaves = {path.rpartition(".")[2] for path in paths}
        self._named: dict[str, Any] = {}
        for text in (*schema.references.values(), schema.text):
            self._schema = fastavro.parse_schema(self._prepared(json.loads(text)), self._named)
        top = self._schema["type"] if isinstance(self._schema, dict) else self._schema
        self._bare_bytes = top == "bytes"
        self._held = not isinstance(self._schema, dict) or "__named_schemas" not in self._schema
        if self._held:
            # Only a parsed record carries its named types, so anything else goes inside one.
            # That has no namespace, which the names inside it would take on.
            field = {"name": "value", "type": self._schema}
            holder = {"type": "record", "name": "_PriorflowHolder", "fields": [field]}
            self._schema = fastavro.parse_schema(holder, self._named)
        self._recursive = self._endless = False
        self._survey(self._schema, {})
        # The compiled reader has no limit on its depth, and would overflow the stack.
        self._read = (_read_py if self._recursive else fastavro).schemaless_reader

    def decode(self, payloads: Texts) -> Decoded:
        columns: dict[str, list[Any]] = {path: [] for path in self._paths}
        unreadable = {}
        # A few at a time, since whole events take far more memory than their bytes.
        events: list[Any] = []
        held, last = 0, len(payloads) - 1
        for row, payload in enumerate(payloads.views()):
            try:
                event = self.value(payload)
                if type(event) is not dict:
                    raise ValueError("the payload is not an Avro record")
            except ValueError as error:
                event, unreadable[row] = None, str(error)
            events.append(event)
            held += len(payload)
            if held > 1 << 16 or row == last:
                for path, column in columns.items():
                    values = find(events, path)
                    column += values if set(map(type, values)) <= _PLAIN else map(plain, values)
                events, held = [], 0
        return {path: Column.of(values) for path, values in columns.items()}, unreadable

    def value(self, payload: bytes | memoryview) -> Any:
        """Decode one payload, or raise `ValueError` with a reason that quotes nothing of it."""
        if len(payload) > limits.AVRO_BYTES:
            raise ValueError(f"the payload is over {limits.AVRO_BYTES >> 20} MiB of Avro")
        if self._endless:
            raise ValueError("the payload's Avro schema has a list of items that take no bytes")
        if self._bare_bytes:  # Confluent's serializers leave out the length that Avro puts first.
            sized = io.BytesIO()
            fastavro.schemaless_writer(sized, "bytes", bytes(payload))
            payload = sized.getvalue()
        stream = io.BytesIO(payload)
        try:
            value: Any = self._read(stream, self._schema)
        except RecursionError:
            raise ValueError("the payload is nested too deeply") from None
        except Exception:  # What damaged bytes raise depends on where they lead the reader.
            raise ValueError(_DAMAGED) from None
        if stream.tell() != len(payload):
            raise ValueError(_DAMAGED)
        return value["value"] if self._held else value

    def _prepared(self, node: Any, read: bool = True) -> Any:
        """Return a schema that keeps valid logical types, and only where a model may read them.

        Elsewhere they cost time, and a date past the year 9999 would spoil a good event.
        """
        if isinstance(node, list):
            return [self._prepared(branch, read) for branch in node]
        if not isinstance(node, dict):
            return {"type": node, "logicalType": "priorflow"} if read and node == "float" else node
        # Another field, which a model does read, may use a `fixed` type by its name.
        if (read or node["type"] == "fixed") and (logical := _logical_type(node)):
            return node | {"logicalType": logical}
        node = {name: value for name, value in node.items() if name != "logicalType"}
        if node["type"] in ("fixed", "enum"):
            return node
        if "fields" in node:
            fields = [
                {"name": f["name"], "type": self._prepared(f["type"], f["name"] in self._leaves)}
                for f in node["fields"]
            ]
            return node | {"fields": fields}
        if "items" in node:
            return node | {"items": self._prepared(node["items"], False)}
        if "values" in node:
            return node | {"values": self._prepared(node["values"])}
        return self._prepared(node["type"], read)

    def _survey(self, node: Any, records: dict[str, bool | None]) -> bool:
        """Walk a schema, and tell whether a value of it takes any bytes.

        On the way it notes what would let a few bytes cause endless work: a record that contains
        itself (`_recursive`), and a list of items that take no bytes (`_endless`).
        """
        if isinstance(node, str):
            node = self._named.get(node, {"type": node})
        if isinstance(node, list):
            for branch in node:
                self._survey(branch, records)
        elif "fields" in node:
            if node["name"] not in records:
                records[node["name"]] = None
                sized = [self._survey(field["type"], records) for field in node["fields"]]
                records[node["name"]] = any(sized)
            self._recursive |= records[node["name"]] is None
            return records[node["name"]] is not False
        elif "items" in node:
            if not self._survey(node["items"], records):
                self._endless = True
        elif "values" in node:
            self._survey(node["values"], records)
        else:
            return bool(node["type"] != "null" and node.get("size") != 0)
        return True


def _logical_type(node: dict[str, Any]) -> str | None:
    """Return the logical type to read a value with, or None to read the underlying type.

    Avro's specification has readers ignore a logical type that is unknown or invalid. A `uuid`
    string is read as it stands, since writers do not check that it is one.
    """
    kind, logical, size = node["type"], node.get("logicalType"), node.get("size")
    if kind in ("bytes", "fixed") and logical == "decimal":
        precision, scale = node.get("precision"), node.get("scale", 0)
        if type(precision) is not int or type(scale) is not int:
            return None
        most = (8 * node["size"] - 1) * math.log10(2) if kind == "fixed" else math.inf
        return "priorflow" if 0 < precision <= most and 0 <= scale <= precision else None
    if kind in ("int", "long") and f"{kind}-{logical}" in fastavro.read.LOGICAL_READERS:
        return logical
    return logical if kind == "fixed" and (logical, size) in _SIZED else None
