"""A registry's Protobuf schema, and the files that it imports, in a descriptor pool."""

import base64
import importlib
import re
from collections import Counter
from collections.abc import Iterable

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
)
from google.protobuf.descriptor_pool import DescriptorPool

from priorflow.stream.events.framed.schemas import Schema

_TOP = "(top)"
_BYTES, _INT32 = FieldDescriptorProto.TYPE_BYTES, FieldDescriptorProto.TYPE_INT32
_CONFLUENT_TYPES = {
    "confluent/type/decimal.proto": ("Decimal", [("value", 1, _BYTES), ("scale", 3, _INT32)]),
    "confluent/type/variant.proto": ("Variant", [("metadata", 1, _BYTES), ("value", 2, _BYTES)]),
}


def load(schema: Schema) -> tuple[DescriptorPool, FileDescriptorProto]:
    """Return a pool of the schema's files, and the file whose messages a payload's indexes count.

    That is the schema's own file, unless it declares no message and only re-exports another file
    with `import public`.
    """
    pool, files = DescriptorPool(), dict[str, FileDescriptorProto]()
    texts = {**schema.references, _TOP: schema.text}

    def add(name: str) -> None:
        if name not in files:
            file = files[name] = _parsed(texts[name]) if name in texts else _built_in(name)
            file.name = name
            for dependency in file.dependency:
                add(dependency)
            _drop_clashing_json_names(file.message_type)
            pool.Add(file)

    add(_TOP)
    file = files[_TOP]
    while not file.message_type and file.public_dependency:
        if len(file.public_dependency) > 1:
            raise ValueError("it has no message, and more than one `import public` to look in")
        file = files[file.dependency[file.public_dependency[0]]]
    return pool, file


def _parsed(text: str) -> FileDescriptorProto:
    return FileDescriptorProto.FromString(base64.b64decode(text, validate=True))


def _built_in(name: str) -> FileDescriptorProto:
    """Return a file that schemas import with no reference to it."""
    if re.fullmatch(r"google/(protobuf|type)/[a-z_]+\.proto", name):
        module = importlib.import_module(name.replace("/", ".").removesuffix(".proto") + "_pb2")
        return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    file = FileDescriptorProto(syntax="proto3")  # An empty one stands in for a file of options.
    if name == "confluent/types/decimal.proto":  # Some of Confluent's clients use this path.
        file.dependency.append("confluent/type/decimal.proto")
        file.public_dependency.append(0)
    elif name in _CONFLUENT_TYPES:
        file.package = "confluent.type"
        title, fields = _CONFLUENT_TYPES[name]
        message = file.message_type.add(name=title)
        for field, number, kind in fields:
            message.field.add(name=field, number=number, type=kind)
    return file


def _drop_clashing_json_names(messages: Iterable[DescriptorProto]) -> None:
    """Leave a field only its own name where its JSON name would also stand for another field.

    A registry accepts `user_id` beside `userId`, and a descriptor pool does not.
    """
    for message in messages:
        uses = Counter(name for field in message.field for name in {field.name, _json_name(field)})
        for field in message.field:
            if uses[_json_name(field)] > 1:
                field.json_name = field.name
        _drop_clashing_json_names(message.nested_type)


def _json_name(field: FieldDescriptorProto) -> str:
    return field.json_name or re.sub(r"_+(.?)", lambda found: found[1].upper(), field.name)
