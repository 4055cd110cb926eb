"""Reasons that name the framing of a message which cannot be read."""

import re

NO_REGISTRY = "the payload looks like Schema Registry's format; set kafka.schema_registry.url"
NO_ID = (
    "the payload is not JSON, and has no schema id in front; an id in a message header "
    "(Confluent's version 1 framing, or Apicurio's) is not supported"
)
_SEARCHED_BYTES = 256  # A rejected payload may have megabytes.

_FRAMINGS = {
    # The version 3, a byte for compression, and a UUID.
    "AWS Glue's framing": rb"\x03[\x00\x05].{16}",
    # The version 1, and a GUID.
    "Confluent's version 1 framing, with a GUID": rb"\x01.{16}",
    # A zero and a long. Its upper half is Confluent's id 0, for which no registry is ever asked.
    "Apicurio's framing, with an 8-byte id": rb"\x00{5}(?!\x00{4}).{4}",
}
_FOREIGN = re.compile(b"|".join(b"(%s)" % each for each in _FRAMINGS.values()), re.DOTALL)
# Where Confluent puts indexes, Apicurio puts a sized message whose one field is a type's name.
_TYPE_NAME = re.compile(rb"\x00.{4}(.)\n(.)[A-Za-z_]", re.DOTALL)
_CONFLUENT = re.compile(rb"\x00(?!\x00{4}).{4}", re.DOTALL)
# JSON that is damaged, or in UTF-16 or UTF-32, keeps the reason that the JSON decoder gave.
_JSON = re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\x00\s]*[{\[]")
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def foreign_framing(data: bytes) -> str | None:
    """Return the name of the unsupported framing that a payload or a key begins with, if any."""
    if found := _FOREIGN.match(data):
        return list(_FRAMINGS)[(found.lastindex or 0) - 1]
    if (found := _TYPE_NAME.match(data)) and ord(found[1]) == ord(found[2]) + 2:
        return "Apicurio's framing of Protobuf"
    return None


def refusal(payload: bytes, has_registry: bool) -> str | None:
    """Return a reason that says more than the decoder's, for a payload that it could not read."""
    head = payload[:_SEARCHED_BYTES]
    if framing := foreign_framing(head):
        return f"the payload looks like {framing}, which is not supported"
    if _CONFLUENT.match(head):
        return None if has_registry else NO_REGISTRY
    return NO_ID if _BINARY.search(head) and not _JSON.match(head) else None
