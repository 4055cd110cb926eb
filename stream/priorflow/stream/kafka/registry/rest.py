"""Requests to a Schema Registry's REST API, and what each kind of failure means."""

import base64
import http.client
import urllib.error
import urllib.request
from contextlib import suppress
from typing import NamedTuple, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from priorflow.stream.config.access import RegistrySettings
from priorflow.stream.errors import RegistryOutage, SchemaUnavailable
from priorflow.stream.kafka.tls import certificate_fault, tls_context

T = TypeVar("T")

SECTION = "kafka.schema_registry"
NO_SUCH_SUBJECT, NO_SUCH_VERSION, NO_SUCH_SCHEMA = 40401, 40402, 40403
_TIMEOUT_SECONDS = 5


class Request(NamedTuple):
    """A GET request, whose text is its path and query under the registry's URL."""

    path: str
    query: dict[str, str]

    def adding(self, **query: str) -> Request:
        return Request(self.path, self.query | query)

    def __str__(self) -> str:
        query = urlencode(self.query, safe=":", quote_via=quote)
        return f"/{self.path}?{query}" if query else f"/{self.path}"


class _Error(msgspec.Struct):
    error_code: int


class Reply(NamedTuple):
    request: Request
    status: int
    body: bytes

    def parsed(self, kind: type[T]) -> T | None:
        """Return the body as `kind`, or None if it is something else."""
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(self.body, type=kind)
        return None

    @property
    def error_code(self) -> int | None:
        """The registry's own code for a failure. A 404 from a wrong URL has none of those above."""
        error = self.parsed(_Error) if self.status != 200 else None
        return error.error_code if error else None


class Rest:
    """Sends blocking requests, from any thread. Messages never quote an answer's body."""

    def __init__(self, settings: RegistrySettings) -> None:
        self.name = f"the Schema Registry at {settings.url}"
        self._settings, self._tls = settings, tls_context(settings, SECTION)

    def get(self, request: Request) -> Reply:
        """Return the reply, unless it shows an outage."""
        return self._served(self._send(request))

    def get_optional(self, request: Request, basic: Request) -> Reply:
        """Return the reply as `get` does, for a feature that a registry may lack.

        Such a registry answers with 500 or 501. That reply is returned if it comes twice, and the
        `basic` request is served in between.
        """
        reply = self._send(request)
        if reply.status in (500, 501):
            self.get(basic)
            reply = self._send(request)
        return reply if reply.status in (500, 501) else self._served(reply)

    def expect(self, reply: Reply, kind: type[T]) -> T:
        """Return the body of a reply that has to be a success."""
        if reply.status in (401, 403):
            raise SchemaUnavailable(
                f"{self.name} refused the credentials (HTTP {reply.status}).\n"
                f"Check {SECTION}.username and password, and their right to read schemas."
            )
        if reply.status != 200 or (body := reply.parsed(kind)) is None:
            raise SchemaUnavailable(
                f"{self.name} gave no schema for {reply.request} (HTTP {reply.status}).\n"
                f"Check {SECTION}.url."
            )
        return body

    def _served(self, reply: Reply) -> Reply:
        if reply.status >= 500 or reply.status in (408, 429):
            raise RegistryOutage(
                f"{self.name} answers {reply.request} with HTTP {reply.status}.\n"
                "If that lasts, see its log."
            )
        return reply

    def _send(self, request: Request) -> Reply:
        settings = self._settings
        message = urllib.request.Request(f"{settings.url}{request}")
        if settings.username:
            password = settings.password.get_secret_value() if settings.password else ""
            token = base64.b64encode(f"{settings.username}:{password}".encode()).decode()
            message.add_unredirected_header("Authorization", f"Basic {token}")
        try:
            try:
                response = urllib.request.urlopen(
                    message, timeout=_TIMEOUT_SECONDS, context=self._tls
                )
            except urllib.error.HTTPError as error:
                response = error
            with response:
                return Reply(request, response.status, response.read())
        except OSError as error:
            if fault := certificate_fault(error, self.name, SECTION):
                raise SchemaUnavailable(fault) from None
            cause = getattr(error, "reason", None) or error
        except http.client.HTTPException, ValueError:  # Their text quotes what the server sent.
            cause = "what came is cut off, or is not valid HTTP"
        raise RegistryOutage(
            f"no answer from {self.name} to {request}: {cause}.\n"
            f"If that lasts, check that it runs, and that {SECTION}.url is its address."
        )
