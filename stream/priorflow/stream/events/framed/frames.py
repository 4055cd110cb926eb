"""Payloads of any mix of schemas, and of plain JSON, to columns."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from priorflow.stream import limits
from priorflow.stream.columns.texts import Texts
from priorflow.stream.errors import Failure
from priorflow.stream.events.framed.avro import AvroDecoder
from priorflow.stream.events.framed.protobuf import ProtobufDecoder
from priorflow.stream.events.framed.schemas import (
    Decoded,
    Decoder,
    Registry,
    gather,
    groups,
    plain,
    refused,
)
from priorflow.stream.events.payloads import JsonDecoder

_HEADER = 5


class FrameDecoder:
    def __init__(self, paths: Sequence[str], registry: Registry) -> None:
        self._paths, self._registry = paths, registry
        self._json = JsonDecoder(paths)
        self._decoders: dict[int, Decoder] = {}
        self._unknown: set[int] = set()

    def decode(self, payloads: Texts) -> Decoded:
        self._unknown.clear()  # Such an id may be in use by now.
        sizes = payloads.sizes
        # The JSON decoder refuses what is too long, whatever it is.
        framed = payloads.starts_with(b"\0") & (sizes >= _HEADER) & (sizes <= limits.PAYLOAD_BYTES)
        if not framed.any():
            return self._json.decode(payloads)
        headers = Texts(payloads.data, payloads.starts, payloads.starts + _HEADER * framed)
        parts = []
        for header, rows in groups(headers):
            number = int.from_bytes(header)
            if decoder := self._decoder(number) if header else self._json:
                parts.append((rows, decoder.decode(payloads.take(rows).trim(len(header), 0))))
            else:
                reason = f"the payload names the schema id {number}, which the registry lacks"
                parts.append((rows, refused(self._paths, len(rows), reason)))
        return gather(parts)

    def key(self, key: bytes) -> Any:
        """The value of a message key that has a schema, or else None."""
        framed = len(key) >= _HEADER and key[0] == 0
        if not framed or not (decoder := self._decoder(int.from_bytes(key[:_HEADER]))):
            return None
        with suppress(ValueError, RecursionError):
            if isinstance(decoder, AvroDecoder):
                return plain(decoder.value(key[_HEADER:]))
            if decoder is self._json:
                return plain(msgspec.json.decode(key[_HEADER:]))
        return []

    def _decoder(self, number: int) -> Decoder | None:
        """None for an unknown id, which is asked for once in each batch."""
        asked = number in self._decoders or number in self._unknown
        if not asked and 0 < number <= np.iinfo(np.int32).max:
            if (schema := self._registry(number)) is None:
                self._unknown.add(number)
                return None
            try:
                self._decoders[number] = (
                    self._json
                    if schema.kind == "JSON"
                    else _DECODERS[schema.kind](schema, self._paths)
                )
            except Exception as error:  # Each library has errors of its own.
                # Its events are good, so rejecting them would lose them.
                raise Failure(
                    f"cannot use the registry's {schema.kind} schema {number}: {error!r:.200}"
                ) from None
        return self._decoders.get(number)


_DECODERS: dict[str, Any] = {"AVRO": AvroDecoder, "PROTOBUF": ProtobufDecoder}
