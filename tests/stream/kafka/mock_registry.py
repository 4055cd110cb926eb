"""As much of a Schema Registry as confluent-kafka's serializers and a worker use, on loopback."""

import base64
import functools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from priorflow.stream.config.access import RegistrySettings
from priorflow.stream.kafka.registry import SchemaRegistry


class MockRegistry:
    def __init__(self, context=None):
        self.schemas, self.subjects, self.asked = [], {}, []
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
        self._server.shutdown()
        self._server.server_close()

    def client(self, **settings):
        return SchemaRegistry(RegistrySettings(**{"url": self.url} | settings))

    def avro(self, schema):
        return self._writer(AvroSerializer, _text(schema), by_name=True)

    def json(self, schema):
        return self._writer(JSONSerializer, _text(schema), by_name=True)

    def protobuf_writer(self, build):
        writer = functools.cache(functools.partial(self._writer, ProtobufSerializer))
        return lambda event: writer(type(message := build(event)))(message)

    def register(self, subject, schema):
        if schema not in self.schemas:
            self.schemas.append(schema)
        versions = self.subjects.setdefault(subject, [])
        if schema not in versions:
            versions.append(schema)
        place = {"id": self.schemas.index(schema) + 1, "version": versions.index(schema) + 1}
        return {"subject": subject, **place, **schema}

    def answer(self, target, body):
        url = urlsplit(target)
        match [unquote(part) for part in url.path.strip("/").split("/")]:
            case ["subjects", subject] | ["subjects", subject, "versions"] if body:
                return 200, self.register(subject, json.loads(body))
            case ["subjects", subject, "versions", version]:
                found = self.subjects[subject][int(version) - 1]
            case ["schemas", "ids", number] if int(number) <= len(self.schemas):
                found = self.schemas[int(number) - 1]
            case ["schemas", "ids", _]:
                return 404, {"error_code": 40403, "message": "Schema not found"}
            case _:
                return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
        # A real registry leaves the default type out, and gives Protobuf as source unless asked.
        if found.get("schemaType") == "PROTOBUF" and "format=serialized" not in url.query:
            found = found | {"schema": 'syntax = "proto3";'}
        return 200, {name: value for name, value in found.items() if value != "AVRO"}

    def _writer(self, kind, schema, by_name=False):
        client = SchemaRegistryClient({"url": self.url})
        conf = {"subject.name.strategy": lambda *_: "events-value"}
        if by_name:
            serializer = kind(schema_registry_client=client, schema_str=schema, conf=conf)
        else:
            serializer = kind(schema, client, conf)
        return lambda event: serializer(event, SerializationContext("events", MessageField.VALUE))


def _text(schema):
    return json.dumps(schema) if isinstance(schema, dict | list | str) else schema


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry = self.server.registry
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        given = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        fault = registry.fault
        registry.asked.append(self.path)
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
