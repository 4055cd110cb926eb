"""As much of a Schema Registry as confluent-kafka's serializers and a worker use, on loopback.

It resolves ids, subjects and contexts by the rules of Confluent's server: `ContextFilter`,
`getSchemaKeyUsingContexts` and `InMemoryCache.schemaKeyById`.
"""

import base64
import functools
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from priorflow.stream.config.access import RegistrySettings
from priorflow.stream.kafka.registry import SchemaRegistry


class MockRegistry:
    def __init__(self, context=None):
        self.schemas, self.subjects, self.asked = {".": []}, {}, []
        """The schemas of each context, the versions of each (context, subject), and requests."""
        self.refused = {}
        """An HTTP status for each request that holds a certain text."""
        self.ignored = set()
        """Query parameters that this registry does not know."""
        self.names_subjects = True
        """Whether the answer for an id says which subject was found. Older versions' do not."""
        self.answering = threading.Event()
        """Requests wait while this is clear."""
        self.answering.set()
        self.credentials = None
        self.fault = None
        """An HTTP status for every answer, or "hang up"."""
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        if context:
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if context else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def client(self, **settings):
        return SchemaRegistry(RegistrySettings(**{"url": self.url} | settings))

    def avro(self, schema, subject="events-value", **conf):
        return self._writer(AvroSerializer, _text(schema), True, subject, **conf)

    def json(self, schema):
        return self._writer(JSONSerializer, _text(schema), by_name=True)

    def protobuf_writer(self, build):
        writer = functools.cache(functools.partial(self._writer, ProtobufSerializer))
        return lambda event: writer(type(message := build(event)))(message)

    def register(self, subject, schema):
        context, name = _split(subject)
        schemas = self.schemas.setdefault(context, [])
        if schema not in schemas:
            schemas.append(schema)
        versions = self.subjects.setdefault((context, name), [])
        if schema not in versions:
            versions.append(schema)
        place = {"id": schemas.index(schema) + 1, "version": versions.index(schema) + 1}
        guid = str(uuid.uuid5(uuid.NAMESPACE_OID, json.dumps(schema)))
        return {"subject": subject, "guid": guid, **place, **schema}

    def answer(self, target, body):
        url = urlsplit(target)
        query = {name: value for name, value in parse_qsl(url.query) if name not in self.ignored}
        parts, prefix = [unquote(part) for part in url.path.strip("/").split("/")], ""
        if parts[0] == "contexts" and len(parts) > 2:
            parts, prefix = parts[2:], f":{parts[1]}:"

        def scoped(subject):
            return _split(subject if subject.startswith(":.") else prefix + subject)

        match parts:
            case ["contexts"]:
                return 200, sorted(self.schemas)
            case ["subjects", subject] | ["subjects", subject, "versions"] if body:
                return 200, self.register(_joined(*scoped(subject)), json.loads(body))
            case ["subjects", subject, "versions", version]:
                if scoped(subject) not in self.subjects:
                    return 404, {"error_code": 40401, "message": "Subject not found"}
                found = self.subjects[scoped(subject)][int(version) - 1]
            case ["schemas", "ids", number, *rest] if rest in ([], ["versions"]):
                place = self._resolve(int(number), *scoped(query.get("subject", "")))
                if not place:
                    return 404, {"error_code": 40403, "message": "Schema not found"}
                found = self.schemas[place[0]][int(number) - 1]
                if rest:
                    return 200, [
                        {"subject": _joined(*each), "version": self.subjects[each].index(found) + 1}
                        for each in self._holders(int(number), place[0])
                    ]
                if "subject" in query and self.names_subjects:
                    found = found | {"subject": _joined(*place)}
            case _:
                return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
        # A real registry leaves the default type out, and gives Protobuf as source unless asked.
        if found.get("schemaType") == "PROTOBUF" and query.get("format") != "serialized":
            found = found | {"schema": 'syntax = "proto3";'}
        return 200, {name: value for name, value in found.items() if value != "AVRO"}

    def _resolve(self, number, context, name):
        """Return the (context, subject) under which an id is found, or None."""
        places = [each for each in self._holders(number, context) if name in ("", each[1])]
        if name and context == ".":
            for other in sorted(self.schemas):
                places += [each for each in self._holders(number, other) if each[1] == name]
            places += self._holders(number, ".")
        return places[0] if places else None

    def _holders(self, number, context):
        schema = self.schemas.get(context, [])[number - 1 : number]
        return [
            place
            for place, versions in self.subjects.items()
            if place[0] == context and schema and schema[0] in versions
        ]

    def _writer(self, kind, schema, by_name=False, subject="events-value", **conf):
        client = SchemaRegistryClient({"url": self.url})
        conf["subject.name.strategy"] = lambda *_: subject
        if by_name:
            serializer = kind(schema_registry_client=client, schema_str=schema, conf=conf)
        else:
            serializer = kind(schema, client, conf)
        return lambda event: serializer(
            event, SerializationContext("events", MessageField.VALUE, headers=[])
        )


def _split(subject):
    return tuple(subject[1:].split(":", 1)) if subject.startswith(":.") else (".", subject)


def _joined(context, name):
    return name if context == "." else f":{context}:{name}"


def _text(schema):
    return json.dumps(schema) if isinstance(schema, dict | list | str) else schema


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry = self.server.registry
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        given = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        fault = registry.fault
        registry.asked.append(self.path)
        registry.answering.wait()
        for text, status in registry.refused.items():
            fault = status if text in self.path else fault
        if fault == "hang up":
            return
        if registry.credentials not in (None, given.decode()):
            fault = 401
        status, answer = (
            (fault, {"error_code": fault}) if fault else registry.answer(self.path, body)
        )
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
