"""Decoding payloads into columns, where they may mix several schemas and plain JSON."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from priorflow.stream import limits
from priorflow.stream.columns import Ints
from priorflow.stream.columns.texts import Texts
from priorflow.stream.errors import SchemaUnavailable
from priorflow.stream.events.framed.avro import AvroDecoder
from priorflow.stream.events.framed.protobuf import ProtobufDecoder
from priorflow.stream.events.framed.schemas import (
    Registry,
    Schema,
    SchemaId,
    by_prefix,
    plain,
    refused,
)
from priorflow.stream.events.payloads import Decoded, JsonDecoder

Decoder = JsonDecoder | AvroDecoder | ProtobufDecoder

_HEADER = 5


class FrameDecoder:
    """Reads each payload with the schema that it names, and as JSON if it names none."""

    def __init__(self, paths: Sequence[str], registry: Registry) -> None:
        self._paths, self._registry = paths, registry
        self._json = JsonDecoder(paths)
        self._decoders: dict[SchemaId, Decoder] = {}
        self._unknown: set[SchemaId] = set()

    def forget_unknown_ids(self) -> None:
        """Have the registry asked again for the ids that it lacked, which may be in use by now."""
        self._unknown.clear()

    def decode(self, topic: str, payloads: Texts) -> Decoded:
        sizes = payloads.sizes
        # The JSON decoder refuses what is too long, whatever it is.
        framed = payloads.starts_with(b"\0") & (sizes >= _HEADER) & (sizes <= limits.PAYLOAD_BYTES)
        if not framed.any():
            return self._json.decode(payloads)

        def read(header: bytes, rows: Ints) -> Decoded:
            number = int.from_bytes(header)
            if decoder := self._decoder(SchemaId(topic, "value", number)) if header else self._json:
                return decoder.decode(payloads.take(rows).trim(len(header), 0))
            reason = f"the payload names the schema id {number}, which the registry lacks"
            return refused(self._paths, len(rows), reason)

        ends = payloads.starts + _HEADER * framed
        return by_prefix(Texts(payloads.data, payloads.starts, ends), read)

    def key(self, topic: str, key: bytes) -> Any:
        """Return the value of a message key that has a schema, or else None."""
        if len(key) < _HEADER or key[0] != 0:
            return None
        if not (decoder := self._decoder(SchemaId(topic, "key", int.from_bytes(key[:_HEADER])))):
            return None
        with suppress(ValueError, RecursionError):
            if isinstance(decoder, AvroDecoder):
                return plain(decoder.value(key[_HEADER:]))
            if isinstance(decoder, JsonDecoder):
                return plain(msgspec.json.decode(key[_HEADER:]))
        return []

    def _decoder(self, wanted: SchemaId) -> Decoder | None:
        """Return None for an id that the registry lacks, or that no registry gives out."""
        asked = wanted in self._decoders or wanted in self._unknown
        if not asked and 0 < wanted.number <= np.iinfo(np.int32).max:
            if schema := self._registry(wanted):
                self._decoders[wanted] = decoder_of(wanted, schema, self._paths)
            else:
                self._unknown.add(wanted)
        return self._decoders.get(wanted)


def decoder_of(wanted: SchemaId, schema: Schema, paths: Sequence[str]) -> Decoder:
    """Return the decoder for a schema.

    An unusable schema raises `SchemaUnavailable`, since rejecting its events would lose them.
    """
    try:
        if schema.kind == "JSON":
            return JsonDecoder(paths)
        if schema.kind == "AVRO":
            return AvroDecoder(schema, paths)
        if schema.kind == "PROTOBUF":
            return ProtobufDecoder(schema, paths)
        cause = "its type is not supported"
    except Exception as error:  # Each library has errors of its own.
        cause = f"{error!r:.200}"
    raise SchemaUnavailable(
        f"cannot use the registry's {schema.kind} schema {wanted.number}, which {wanted.topic}'s "
        f"{wanted.part}s name: {cause}.\nPut a usable schema under that id, or take the models "
        "off the topic."
    )
