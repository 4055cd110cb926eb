"""A Schema Registry, over HTTP."""

import base64
import http.client
import importlib
import logging
import threading
import urllib.error
import urllib.request
from contextlib import suppress
from urllib.parse import quote

import msgspec

from priorflow.stream.config.access import RegistrySettings
from priorflow.stream.errors import Failure, UsageError
from priorflow.stream.events.framed.schemas import Schema
from priorflow.stream.kafka.tls import certificate_fault, tls_context

log = logging.getLogger(__name__)

_SECTION = "kafka.schema_registry"
_TIMEOUT_SECONDS = 5
_RETRY_SECONDS = 1
_NO_SUCH_SCHEMA = 40403
_SERIALIZED = "format=serialized"  # Protobuf as a descriptor, which needs no compiler


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class _Answer(msgspec.Struct, rename={"kind": "schemaType"}):
    schema: str
    kind: str = "AVRO"
    references: list[_Reference] | None = None


class _Error(msgspec.Struct):
    error_code: int


class Outage(Exception):
    """The registry cannot say for now what a schema is."""


class _Unknown(Exception):
    pass


class SchemaRegistry:
    """Call it with a schema's id. An id never changes its meaning, so each is fetched once."""

    def __init__(self, settings: RegistrySettings) -> None:
        try:
            importlib.import_module("priorflow.stream.events.framed.frames")
        except ImportError:
            raise UsageError(
                f"{_SECTION} needs an extra: pip install 'priorflow[registry]'"
            ) from None
        self._settings, self._name = settings, f"the Schema Registry at {settings.url}"
        self._context = tls_context(settings, _SECTION)
        self._schemas: dict[int, Schema] = {}
        self._wanted = 1

    def __call__(self, number: int) -> Schema | None:
        if number not in self._schemas:
            self._wanted = number
            with suppress(_Unknown):
                self._schemas[number] = self._fetch(number)
        return self._schemas.get(number)

    def wait_out(self, outage: Outage, stop: threading.Event) -> None:
        """Until the question that failed gets an answer."""
        log.warning("%s; pausing until it answers", outage)
        while not stop.wait(_RETRY_SECONDS):
            with suppress(Outage):
                self(self._wanted)
                log.info("%s answers again", self._name)
                return

    def _fetch(self, number: int) -> Schema:
        answer, query = self._get(f"schemas/ids/{number}"), "deleted=true"
        if answer.kind == "PROTOBUF":
            answer = self._get(f"schemas/ids/{number}?{_SERIALIZED}")
            query += f"&{_SERIALIZED}"
        texts: dict[str, str] = {}
        seen = set()

        def follow(schema: _Answer) -> None:
            for each in schema.references or ():
                if each.name not in seen:
                    seen.add(each.name)
                    subject = quote(each.subject, safe="")
                    found = self._get(f"subjects/{subject}/versions/{each.version}?{query}")
                    follow(found)
                    texts[each.name] = found.schema

        if answer.kind != "JSON":  # JSON is read without its schema.
            follow(answer)
        return Schema(answer.kind, answer.schema, texts)

    def _get(self, path: str) -> _Answer:
        settings = self._settings
        request = urllib.request.Request(f"{settings.url}/{path}")
        if settings.username:
            password = settings.password.get_secret_value() if settings.password else ""
            token = base64.b64encode(f"{settings.username}:{password}".encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {token}")
        try:
            try:
                response = urllib.request.urlopen(
                    request, timeout=_TIMEOUT_SECONDS, context=self._context
                )
            except urllib.error.HTTPError as error:
                response = error
            with response:
                status, body = response.status, response.read()
        except (OSError, http.client.HTTPException) as error:
            if fault := certificate_fault(error, self._name, _SECTION):
                raise Failure(fault) from None
            cause = getattr(error, "reason", None) or error
            raise Outage(f"no answer from {self._name}: {cause}") from None
        return self._parse(path, status, body)

    def _parse(self, path: str, status: int, body: bytes) -> _Answer:
        if status >= 500 or status in (408, 429):
            raise Outage(f"{self._name} answers with HTTP {status}")
        if status in (401, 403):
            raise Failure(
                f"{self._name} refused the credentials (HTTP {status}).\n"
                f"Check {_SECTION}.username and password, and their right to read schemas."
            )
        with suppress(ValueError, RecursionError):
            if status == 200:
                return msgspec.json.decode(body, type=_Answer)
            # Any other 404 may be a wrong URL, which must not get every event rejected.
            code = msgspec.json.decode(body, type=_Error).error_code
            if code == _NO_SUCH_SCHEMA and path.startswith("schemas/"):
                raise _Unknown
        raise Failure(
            f"{self._name} gave no schema for /{path} (HTTP {status}).\nCheck {_SECTION}.url."
        )
