"""A schema and its references, fetched from the context that they belong to."""

from urllib.parse import quote, urlsplit

import msgspec

from priorflow.stream.config.access import RegistrySettings
from priorflow.stream.errors import SchemaUnavailable
from priorflow.stream.events.framed.schemas import Schema, SchemaId
from priorflow.stream.kafka.registry import contexts
from priorflow.stream.kafka.registry.rest import (
    NO_SUCH_SCHEMA,
    NO_SUCH_SUBJECT,
    NO_SUCH_VERSION,
    Reply,
    Request,
    Rest,
)


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class _Answer(msgspec.Struct, rename={"kind": "schemaType"}):
    schema: str
    kind: str = "AVRO"
    references: list[_Reference] | None = None
    subject: str | None = None


class Fetcher:
    """Asks the registry each time, and blocks until it has answered."""

    def __init__(self, settings: RegistrySettings) -> None:
        self._rest, self._contexts = Rest(settings), settings.contexts or {}
        self._url_has_context = "/contexts/" in urlsplit(settings.url).path

    def probe(self) -> None:
        reply = self._rest.get(contexts.by_id(1))
        if reply.error_code != NO_SUCH_SCHEMA:
            self._rest.expect(reply, _Answer)

    def fetch(self, wanted: SchemaId) -> Schema | None:
        """Return the schema, or None if the registry does not know its id."""
        if context := self._contexts.get(wanted.topic):
            return self._in_context(wanted.number, context)
        request = contexts.by_id(wanted.number)
        if not self._url_has_context:
            if found := contexts.candidates(self._rest, wanted):
                first, *others = (self._in_context(wanted.number, each) for each in found)
                if any(other != first for other in others):
                    raise contexts.ambiguity(self._rest, wanted, found)
                return first
            reply = self._rest.get_optional(request.adding(subject=wanted.subject), request)
            if reply.status in (200, 401):
                return self._complete(reply, self._context_of(reply, wanted))
            # A registry may look under that subject alone, and miss one of RecordNameStrategy.
            if reply.status != 404:
                cause = f"answers {reply.request} with HTTP {reply.status}"
                contexts.warn_of_guess(self._rest, wanted, cause)
        return self._complete(self._rest.get(request), contexts.DEFAULT)

    def _in_context(self, number: int, context: str) -> Schema | None:
        request = contexts.by_id(number).adding(subject=f":{context}:")
        return self._complete(self._rest.get(request), context)

    def _context_of(self, reply: Reply, wanted: SchemaId) -> str:
        """Return the context that the registry chose, where there are references to find in it."""
        answer = self._rest.expect(reply, _Answer)
        subjects = [answer.subject] if answer.subject else []
        if answer.references and not subjects:
            subjects = contexts.subjects_of(self._rest, wanted.number, wanted.subject) or []
        return contexts.split(subjects[0])[0] if subjects else contexts.DEFAULT

    def _complete(self, reply: Reply, context: str) -> Schema | None:
        if reply.error_code == NO_SUCH_SCHEMA:
            return None
        answer = self._rest.expect(reply, _Answer)
        serialized = answer.kind == "PROTOBUF"
        texts: dict[str, str] = {}
        seen = set()

        def follow(referrer: _Answer, context: str) -> None:
            for each in referrer.references or ():
                if each.name not in seen:
                    seen.add(each.name)
                    subject = contexts.qualified(each.subject, context)
                    found = self._referenced(subject, each.version, serialized)
                    follow(found, contexts.split(subject)[0])
                    texts[each.name] = found.schema

        text = self._serialized(reply.request).schema if serialized else answer.schema
        if answer.kind != "JSON":  # JSON is read without its schema.
            follow(answer, context)
        return Schema(answer.kind, text, texts)

    def _referenced(self, subject: str, version: int, serialized: bool) -> _Answer:
        path = f"subjects/{quote(subject, safe='')}/versions/{version}"
        reply = self._rest.get(Request(path, {"deleted": "true"}))
        if reply.error_code in (NO_SUCH_SUBJECT, NO_SUCH_VERSION):
            raise SchemaUnavailable(
                f"{self._rest.name} lacks version {version} of the subject {subject!r}, which "
                "another schema refers to.\nRestore that version."
            )
        answer = self._rest.expect(reply, _Answer)
        return self._serialized(reply.request) if serialized else answer

    def _serialized(self, served: Request) -> _Answer:
        """Ask again for a Protobuf schema, as a descriptor. Its source would need a compiler."""
        reply = self._rest.get_optional(served.adding(format="serialized"), served)
        if reply.status not in (400, 422, 500, 501):
            answer = self._rest.expect(reply, _Answer)
            if not set(answer.schema) & set(";{"):  # Base64 has neither.
                return answer
        outcome = "source text" if reply.status == 200 else f"HTTP {reply.status}"
        raise SchemaUnavailable(
            f"{self._rest.name} refuses to give a Protobuf schema as a descriptor: it answers "
            f"{reply.request} with {outcome}.\n"
            "See its log, or use a version of it that serves ?format=serialized."
        )
