"""Bytes from confluent-kafka's serializers must teach what the same events do as JSON."""

import base64
import json
import random
import time
import uuid
import zlib
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.confluent import meta_pb2
from confluent_kafka.schema_registry.confluent.type import decimal_pb2, variant_pb2
from confluent_kafka.schema_registry.confluent.types import decimal_pb2 as other_decimal_pb2
from google.protobuf import (
    json_format,
    message_factory,
    struct_pb2,
    text_format,
    timestamp_pb2,
    wrappers_pb2,
)
from google.protobuf.descriptor_pb2 import DESCRIPTOR, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool

from priorflow.stream import limits
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import parse
from priorflow.stream.embedded.service import Embedded
from priorflow.stream.engine.checkpoints import TopicPartition
from priorflow.stream.errors import SchemaUnavailable
from priorflow.stream.events.messages import MessageDecoder

CONFIG = parse(
    {
        "name": "x",
        "models": {
            "ctr": {"kind": "binary", "topic": "t", "key": "item.id", "value": "clicked"}
            | {"time": "ts", "half_life": "1h", "weight": "weight"},
            "mix": {"kind": "categorical", "topic": "t", "key": "shelf", "value": "colour"}
            | {"time": "ts", "where": {"share": 0.1}},
            "paid": {"kind": "binary", "topic": "t", "key": "note", "value": "paid", "time": "ts"},
        },
    }
)


def record(name, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": n, "type": t} for n, t in fields.items()],
    }


AVRO = record(
    "Event",
    item=["null", record("Item", id="long")],
    clicked="boolean",
    ts={"type": "long", "logicalType": "timestamp-micros"},
    weight={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    shelf=["int", "string"],
    colour={"type": "enum", "name": "Colour", "symbols": ["RED", "GREEN"]},
    share="float",
    note=["null", "string"],
    paid=["null", "boolean"],
)
ITEM = """name: "item.proto" package: "shop" syntax: "proto3"
message_type { name: "Item" field { name: "id" number: 1 type: TYPE_INT64 } }"""
EVENT = """name: "event.proto" package: "shop" syntax: "proto3"
dependency: ["item.proto", "google/protobuf/timestamp.proto", "google/protobuf/wrappers.proto",
             "google/protobuf/struct.proto", "confluent/type/decimal.proto"]
enum_type { name: "Colour" value { name: "RED" number: 0 } value { name: "GREEN" number: 1 } }
message_type { name: "First" field { name: "was_clicked" number: 1 type: TYPE_BOOL } }
message_type { name: "Outer"
  nested_type { name: "Odd"
    field { name: "price" number: 1 type_name: ".confluent.type.Decimal" }
    field { name: "tags" number: 2 label: LABEL_REPEATED type_name: ".shop.Outer.Odd.TagsEntry" }
    field { name: "extra" number: 3 type_name: ".google.protobuf.Struct" }
    field { name: "list" number: 4 label: LABEL_REPEATED type: TYPE_INT32 }
    field { name: "next" number: 5 type_name: ".shop.Outer.Odd" }
    nested_type { name: "TagsEntry" options { map_entry: true }
      field { name: "key" number: 1 type: TYPE_STRING }
      field { name: "value" number: 2 type: TYPE_STRING } } }
  nested_type { name: "Event" oneof_decl { name: "_note" }
    field { name: "item" number: 1 type_name: ".shop.Item" }
    field { name: "clicked" number: 2 type: TYPE_BOOL }
    field { name: "ts" number: 3 type_name: ".google.protobuf.Timestamp" }
    field { name: "weight" number: 4 type: TYPE_DOUBLE }
    field { name: "shelf" number: 5 type: TYPE_INT32 }
    field { name: "colour" number: 6 type_name: ".shop.Colour" }
    field { name: "share" number: 7 type: TYPE_FLOAT }
    field { name: "note" number: 8 type: TYPE_STRING oneof_index: 0 proto3_optional: true }
    field { name: "paid" number: 9 type_name: ".google.protobuf.BoolValue" } } }"""


@pytest.fixture(scope="module")
def message():
    pool = DescriptorPool()
    pool.AddSerializedFile(DESCRIPTOR.serialized_pb)
    for module in (timestamp_pb2, wrappers_pb2, struct_pb2, meta_pb2, decimal_pb2):
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    for text in (ITEM, EVENT):
        pool.Add(text_format.Parse(text, FileDescriptorProto()))

    def make(name, fields):
        kind = message_factory.GetMessageClass(pool.FindMessageTypeByName(f"shop.{name}"))
        return json_format.ParseDict(fields, kind())

    return make


def events(count):
    draw, start = random.Random(3), datetime(2026, 3, 1, tzinfo=UTC)
    for n in range(count):
        yield {
            "item": draw.choice([None, {"id": 0}, {"id": 2**53}, {"id": 2**53 + 1}]),
            "clicked": draw.random() < 0.3,
            "ts": (start + timedelta(seconds=n * 61.000001)).isoformat(),
            "weight": draw.choice([0, 1, 2.55]),
            "shelf": draw.choice([0, 7]),
            "colour": draw.choice(["RED", "GREEN"]),
            "share": draw.choice([0.1, 0.2]),
            "note": draw.choice([None, "é", "007"]),
            "paid": draw.choice([None, True, False]),
        }


def batch(registry, paths, payloads, keys=None):
    offsets, values = np.arange(len(payloads)), Texts.of(payloads)
    records = Records(Texts.of(keys), values) if keys else Records.unkeyed(values)
    decoder = MessageDecoder(paths, registry.client() if registry else None)
    return decoder.batch("t", 0, offsets, offsets, records)


def framed(registered, body):
    return b"\0" + registered["id"].to_bytes(4) + body


def values(found):
    return {path: column.values for path, column in found.columns.items()}


def learned(registry, payloads):
    service = Embedded(CONFIG, clock=None)
    found = batch(registry, CONFIG.paths("t"), payloads)
    service._tasks.sources["t"].read(
        TopicPartition("t", 0), 0, len(payloads), found, time.time_ns() // 1000
    )
    service.finish()
    return [json.loads(each) for part in service.posteriors() for each in part], service.tallies


@pytest.mark.parametrize("form", ["avro", "protobuf", "json schema", "mixed"])
def test_every_form_teaches_what_json_does(registry, message, form):
    avro, schema = registry.avro(AVRO), registry.json({"title": "Event", "type": "object"})
    writers = {
        "avro": lambda e: avro(
            e | {"ts": datetime.fromisoformat(e["ts"]), "weight": Decimal(str(e["weight"]))}
        ),
        "protobuf": registry.protobuf_writer(lambda e: message("Outer.Event", e)),
        "json schema": schema,
        "json": lambda event: json.dumps(event).encode(),
    }
    turns = [*writers.values()] if form == "mixed" else [writers[form]]
    sample = list(events(120))
    expected, tallies = learned(None, list(map(writers["json"], sample)))
    assert tallies["ctr"].counted == sum(event["item"] is not None for event in sample)
    assert tallies["mix"].counted == sum(event["share"] == 0.1 for event in sample)
    payloads = [turns[n % len(turns)](event) for n, event in enumerate(sample)]
    assert learned(registry, payloads) == (expected, tallies)


def test_each_event_is_read_with_its_own_schema(registry):
    old = registry.avro(record("E", k="int", v="boolean"))
    new = registry.avro(record("E", w="double", v="string", k="string"))
    payloads = [
        old({"k": 1, "v": True}),
        new({"w": 2, "v": "no", "k": "b"}),
        old({"k": 3, "v": False}),
    ]
    found = values(batch(registry, ["k", "v", "w"], payloads))
    assert found == {"k": [1, "b", 3], "v": [True, "no", False], "w": [None, 2, None]}
    assert sum("schemas/ids" in path for path in registry.asked) == 2


def test_avro_references_and_a_union_at_the_top(registry):
    registry.register("id/v", {"schema": json.dumps(record("shop.Id", n="long"))})
    inner = [{"name": "shop.Id", "subject": "id/v", "version": 1}]
    registry.register(
        "item", {"schema": json.dumps(record("shop.Item", id="Id")), "references": inner}
    )
    for top in (record("E", id="shop.Id"), ["shop.Item", record("Other", x="int")]):
        schema = Schema(json.dumps(top), "AVRO", [SchemaReference("shop.Item", "item", 1)])
        payload = registry.avro(schema)({"id": {"n": 5}})
        assert values(batch(registry, ["id.n"], [payload])) == {"id.n": [5]}


def test_avro_logical_types_are_read_only_where_a_model_looks(registry):
    schema = record(
        "E",
        day={"type": "int", "logicalType": "date"},
        id={"type": "string", "logicalType": "uuid"},
        until={"type": "long", "logicalType": "timestamp-millis"},
        tags={"type": "map", "values": "string"},
    )
    uuid = "123e4567-e89b-12d3-a456-426614174000"
    event = {"day": date(2026, 3, 1), "id": uuid, "until": 2**63 - 1, "tags": {"a": "b"}}
    found = values(batch(registry, ["day", "id", "tags.a"], [registry.avro(schema)(event)]))
    assert found == {"day": ["2026-03-01"], "id": [uuid], "tags.a": ["b"]}


def fixed(size, **more):
    return {"type": "fixed", "name": "F", "size": size, **more}


def decimal(**more):
    return {"logicalType": "decimal", **more}


@pytest.mark.parametrize(
    ("underlying", "annotation", "written", "read"),
    [
        ({"type": "bytes"}, decimal(), b"ab", "ab"),
        ({"type": "bytes"}, decimal(precision=2, scale=3), b"ab", "ab"),
        ({"type": "bytes"}, decimal(precision=4, scale=-1), b"ab", "ab"),
        ({"type": "bytes"}, decimal(precision="4", scale="2"), b"ab", "ab"),
        (fixed(2), decimal(), b"ab", "ab"),
        (fixed(2), decimal(precision=5), b"ab", "ab"),
        (fixed(2), decimal(precision=4, scale=2), b"\xff\x6a", -1.5),  # the widest that is valid
        (fixed(2), {"logicalType": "duration"}, b"ab", "ab"),
        (fixed(2), {"logicalType": "uuid"}, b"ab", "ab"),
        ({"type": "string"}, decimal(), "1.50", "1.50"),
        ({"type": "long"}, decimal(), 7, 7),
        ({"type": "float"}, {"logicalType": "percent"}, 0.1, 0.1),
        ({"type": "enum", "name": "C", "symbols": ["A"]}, decimal(), "A", "A"),
        ({"type": "array", "items": "int"}, decimal(), [1], []),
        ({"type": "string"}, {"logicalType": "uuid"}, "guest", "guest"),
        ({"type": "string"}, {"logicalType": "uuid"}, "AB" * 16, "AB" * 16),
    ],
)
def test_a_logical_type_that_does_not_hold_is_ignored(
    registry, underlying, annotation, written, read
):
    body = registry.avro(record("E", v=underlying, k="int"))({"v": written, "k": 1})[5:]
    schema = record("E", v=underlying | annotation, k="int")
    payload = framed(registry.register("t-value", {"schema": json.dumps(schema)}), body)
    assert values(batch(registry, ["v", "k"], [payload])) == {"v": [read], "k": [1]}
    assert values(batch(registry, ["k"], [payload])) == {"k": [1]}


@pytest.mark.parametrize("schema", ["bytes", {"type": "bytes"}])
def test_avro_bytes_at_the_top_have_no_length(registry, schema):
    keys = list(map(registry.avro(schema), [b"user-7", b"\x02a"]))
    found = batch(registry, ["$key"], keys, keys)
    assert found.columns["$key"].values == ["user-7", "\x02a"]
    assert set(found.unreadable.values()) == {"the payload is not an Avro record"}


def register_proto(registry, text, *imports):
    """Register a file's descriptor under its own name, with references to those in `imports`."""
    file = text_format.Parse(text, FileDescriptorProto())
    schema = {
        "schemaType": "PROTOBUF",
        "schema": base64.b64encode(file.SerializeToString()).decode(),
        "references": [{"name": name, "subject": name, "version": 1} for name in imports],
    }
    return registry.register(file.name, schema)


def test_confluents_own_protobuf_types_need_no_reference(registry):
    text = """name: "e.proto" syntax: "proto3"
    dependency: ["confluent/type/variant.proto", "confluent/type/decimal.proto",
                 "confluent/types/decimal.proto"]
    message_type { name: "E"
      field { name: "extra" number: 1 type_name: ".confluent.type.Variant" }
      field { name: "price" number: 2 type_name: ".confluent.type.Decimal" } }"""
    pool = DescriptorPool()
    for module in (variant_pb2, decimal_pb2, other_decimal_pb2):
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    pool.Add(text_format.Parse(text, FileDescriptorProto()))
    kind = message_factory.GetMessageClass(pool.FindMessageTypeByName("E"))
    event = {"extra": {"metadata": b"\1\0\0", "value": b"\4"}, "price": {"value": b"\7"}}
    payload = registry.protobuf_writer(lambda fields: kind(**fields))(event)
    assert values(batch(registry, ["price"], [payload])) == {"price": [7]}


def test_a_file_with_only_a_public_import_stands_for_the_imported_file(registry, message):
    only = 'name: "{}" syntax: "proto3" dependency: {} public_dependency: {}'.format
    register_proto(registry, ITEM)
    once = register_proto(registry, only("a.proto", ["item.proto"], [0]), "item.proto")
    twice = register_proto(registry, only("b.proto", ["a.proto"], [0]), "a.proto")
    body = registry.protobuf_writer(lambda fields: message("Item", fields))({"id": 7})[5:]
    found = batch(registry, ["id"], [framed(once, body), framed(twice, body)])
    assert values(found) == {"id": [7, 7]}
    names = ["google/protobuf/empty.proto", "item.proto"]
    unclear = register_proto(registry, only("c.proto", names, [0, 1]), "item.proto")
    with pytest.raises(SchemaUnavailable, match="more than one `import public`"):
        batch(registry, ["id"], [framed(unclear, body)])


@pytest.mark.parametrize("spelt", ["", 'json_name: "userId"'])
@pytest.mark.parametrize("syntax", ["proto2", "proto3"])
def test_protobuf_fields_with_one_json_name_keep_their_own_names(registry, syntax, spelt):
    text = f"""name: "e.proto" syntax: "{syntax}" message_type {{ name: "Outer"
      nested_type {{ name: "E"
        field {{ name: "user_id" number: 1 type: TYPE_INT32 {spelt} }}
        field {{ name: "userId" number: 2 type: TYPE_INT32 {spelt} }}
        field {{ name: "item_id" number: 3 type: TYPE_INT32 }} }} }}"""
    # The indexes [0, 0] come first, then a tag and a varint for each field.
    payload = framed(register_proto(registry, text), b"\4\0\0" + b"\x08\5\x10\6\x18\7")
    expected = {"user_id": [5], "userId": [6], "itemId": [7]}
    assert values(batch(registry, list(expected), [payload])) == expected


def test_protobuf_paths(registry, message):
    write = registry.protobuf_writer(lambda pair: message(*pair))
    odd = {"price": {"value": "/2o=", "scale": 2}, "tags": {"a": "b"}, "extra": {"x": {"y": True}}}
    payloads = [write(("First", {})), write(("Outer.Odd", odd)), write(("Outer.Odd", {}))]
    assert len(payloads[0]) == 6
    expected = {
        "was_clicked": [False, None, None],
        "wasClicked": [False, None, None],
        "price": [None, -1.5, None],
        "tags.a": [None, "b", None],
        "extra.x.y": [None, True, None],
        "list": [None, [], []],
    }
    assert values(batch(registry, list(expected), payloads)) == expected


def test_damage_rejects_only_its_own_event(registry, message):
    avro = registry.avro(record("E", clicked="boolean", note="string"))(
        {"clicked": True, "note": "abc"}
    )
    proto = registry.protobuf_writer(lambda e: message("Outer.Event", e))(
        {"clicked": True, "note": "abc"}
    )
    text = registry.json({"title": "E", "type": "object"})({"clicked": True})
    bad = {
        avro[:-1]: "does not fit its Avro schema",
        avro + b"x": "does not fit its Avro schema",
        avro[:6] + b"\xfe" * 8 + b"\x7f": "does not fit its Avro schema",
        avro[:5] + bytes(limits.AVRO_BYTES + 1): "over 4 MiB",
        avro[:5] + bytes(limits.PAYLOAD_BYTES): "over 16 MiB",
        proto[:-1]: "does not fit its Protobuf schema",
        proto[:5]: "does not fit its Protobuf schema",
        proto[:5] + b"\x02\x7e": "does not fit its Protobuf schema",
        text[:-1]: "not JSON",
        b"\0\0\0\3\xe7" + avro[5:]: "schema id 999",
        b"\0\xff\xff\xff\xff": "schema id 4294967295",
        b"\0\0": "not JSON",
    }
    payloads = [each for payload in bad for each in (payload, avro, proto, text)]
    found = batch(registry, ["clicked"], payloads)
    assert list(found.unreadable) == list(range(0, len(payloads), 4))
    for words, reason in zip(bad.values(), found.unreadable.values(), strict=True):
        assert words in reason
    assert values(found) == {"clicked": [None, True, True, True] * len(bad)}


def test_mutated_payloads_never_spoil_their_neighbours(registry, message):
    event, draw = next(events(1)), random.Random(5)
    typed = event | {"ts": datetime.fromisoformat(event["ts"]), "weight": Decimal(1)}
    proto = registry.protobuf_writer(lambda e: message("Outer.Event", e))
    for good in (registry.avro(AVRO)(typed), proto(event)):
        payloads = []
        for _ in range(1000):
            at = draw.randrange(5, len(good))
            payloads += [good[:at] + draw.randbytes(draw.randrange(4)) + good[at + 1 :], good]
        found = batch(registry, CONFIG.paths("t"), payloads)
        assert found.columns["colour"].values[1::2] == [event["colour"]] * 1000
        assert {row % 2 for row in found.unreadable} == {0}
        tally = learned(registry, payloads)[1]["ctr"]
        assert tally.counted + tally.rejected == 2000


def test_a_few_bytes_cannot_ask_for_endless_work(registry):
    chain = registry.avro(record("Node", next=["null", "Node"], v="boolean"))
    good = chain({"next": {"next": None, "v": False}, "v": True})
    nulls = registry.avro(record("E", v={"type": "array", "items": record("Empty")}))({"v": []})
    deep = good[:5] + b"\2" * 100_000 + bytes(100_002)
    found = batch(registry, ["v"], [deep, good, nulls[:5] + b"\xfe" * 8 + b"\x7f\0"])
    assert values(found) == {"v": [None, True, None]}
    assert "nested too deeply" in found.unreadable[0]
    assert "take no bytes" in found.unreadable[2]


def test_a_decimal_of_a_million_bytes_is_no_number(registry):
    kind = {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 1}
    write = registry.avro(record("E", v=kind))
    payloads = [write({"v": b"\x01" * 10**6}), write({"v": Decimal("-1.5")})]
    assert values(batch(registry, ["v"], payloads)) == {"v": [[], -1.5]}


def test_a_message_key_with_a_schema_is_its_value(registry):
    keys = [
        registry.avro("string")("a"),
        registry.avro("long")(7),
        registry.json({"title": "K", "type": "string"})("a"),
        registry.avro(record("K", id="int"))({"id": 1}),
        b"plain",
    ]
    column = batch(registry, ["$key"], [b"{}"] * len(keys), keys).columns["$key"]
    assert column.values == ["a", 7, "a", [], "plain"]


def test_many_keys_that_name_one_unknown_id_cost_one_search(registry):
    keys = [b"\0\0\0\0\x63" + b"%d" % n for n in range(20)]
    batch(registry, ["$key"], [b"{}"] * len(keys), keys)
    assert registry.asked == ["/contexts", "/schemas/ids/99?subject=t-key", "/schemas/ids/99"]


def test_without_a_registry_the_reason_and_the_log_say_what_to_set(registry, caplog):
    payload = registry.avro(record("E", v="boolean"))({"v": True})
    found = batch(None, ["v"], [payload, b'{"v": 1}', payload])
    assert list(found.unreadable) == [0, 2]
    assert "kafka.schema_registry.url" in found.unreadable[0]
    assert caplog.text.count("kafka.schema_registry.url") == 1


GUID = uuid.UUID("123e4567-e89b-42d3-a456-426614174000").bytes


@pytest.mark.parametrize("configured", [True, False])
def test_a_framing_that_is_not_supported_is_named(registry, message, caplog, configured):
    schema, event = record("E", k="string", v="boolean"), {"k": "a", "v": True}
    body = registry.avro(schema)(event)[5:]
    proto = registry.protobuf_writer(lambda e: message("First", e))({"was_clicked": True})
    with_guid = {"schema.id.serializer": lambda payload, _, id: id.guid_to_bytes() + payload}
    in_header = {"schema.id.serializer": header_schema_id_serializer}
    named = {
        b"\3\0" + GUID + body: "AWS Glue",
        b"\3\5" + GUID + zlib.compress(body): "AWS Glue",
        b"\0" + (1).to_bytes(8) + body: "Apicurio's framing, with an 8-byte id",
        proto[:5] + b"\7\n\5First" + proto[6:]: "Apicurio's framing of Protobuf",
        registry.avro(schema, **with_guid)(event): "version 1 framing, with a GUID",
        registry.avro(schema, **in_header)(event): "an id in a message header",
        proto[6:]: "an id in a message header",
    }
    found = batch(configured and registry, ["v"], [*named, *named, b'{"v": true}'])
    assert values(found) == {"v": [None] * 2 * len(named) + [True]}
    for row, words in enumerate(named.values()):
        assert words in found.unreadable[row]
        assert caplog.text.count(words) == 1


@pytest.mark.parametrize("payload", [b'{"v": "\1', '{"v": 1}'.encode("utf-16"), b"v=1"])
def test_text_that_is_not_json_is_not_taken_for_a_framing(payload):
    assert "framing" not in batch(None, ["v"], [payload]).unreadable[0]


@pytest.mark.parametrize("configured", [True, False])
def test_a_key_in_such_a_framing_is_not_read_as_text(registry, caplog, configured):
    key = b"\0" + (1).to_bytes(8) + registry.avro("string")("a")[5:]
    assert values(batch(configured and registry, ["$key"], [b"{}"], [key])) == {"$key": [[]]}
    assert "Apicurio" in caplog.text


def test_a_schema_that_cannot_be_used_stops_the_reading(registry):
    registry.register("s", {"schema": "bm9uc2Vuc2U=", "schemaType": "PROTOBUF"})
    with pytest.raises(SchemaUnavailable, match="PROTOBUF schema 1"):
        batch(registry, ["v"], [b"\0\0\0\0\1\0"])
