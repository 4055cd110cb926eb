"""How a request's query and body are read and checked."""

import codecs
from typing import Any

from fastapi import FastAPI, Request
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from starlette.types import Receive, Scope, Send

from priorflow.stream import limits
from priorflow.stream.serve.http.refusal import Refusal, invalid, unknown

_FORM_BYTES = 1 << 20  # Such a body becomes Python objects, and other requests wait meanwhile.
_MOST_ARRIVING = 128 << 20
_arriving = 0  # the bytes of all the bodies that are not whole yet


def new_app(**options: Any) -> FastAPI:
    # FastAPI would look for OpenTelemetry's settings at every request.
    # Behind a proxy with TLS, its redirects would send a client and its token to plain HTTP.
    return FastAPI(
        telemetry={"tracing": False, "metrics": False, "logs": False},
        redirect_slashes=False,
        **options,
    )


class Queried(APIRoute):
    """Refuses a query parameter that it does not know. A mistyped `sort` would go unnoticed."""

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._check_query(scope)
        await super().handle(scope, receive, send)

    def _check_query(self, scope: Scope) -> None:
        if scope["query_string"]:
            names = [field.alias for field in self.dependant.query_params]
            for name in Request(scope).query_params:
                if name not in names:
                    raise unknown(name, names)


class Posted(Queried):
    """A short way for endpoints that take only their path's parameters and a pydantic `body`.

    FastAPI's own way, which resolves dependencies, takes many times as long as choosing an arm.
    """

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        schema: type[BaseModel] | None = self.endpoint.__annotations__.get("body")
        if schema is None or scope["method"] != "POST":
            await super().handle(scope, receive, send)
            return
        self._check_query(scope)
        try:
            body = schema.model_validate_json(await body_of(Request(scope, receive), _FORM_BYTES))
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            if first["type"] == "extra_forbidden":
                raise unknown(str(first["loc"][0]), schema.model_fields) from None
            raise invalid(first["loc"], first["msg"]) from None
        response = await self.endpoint(**scope["path_params"], body=body)
        await response(scope, receive, send)


async def body_of(request: Request, limit: int = limits.BODY_BYTES) -> bytes:
    global _arriving
    # A form on another site cannot send this type, even in a browser that hides its origin.
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind != "application/json":
        raise Refusal(415, "send the body as Content-Type: application/json", "Content-Type")
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            _arriving += len(chunk)
            if len(body) > limit:
                raise Refusal(413, f"this body takes at most {limit >> 20} MiB", "body")
            if _arriving > _MOST_ARRIVING and len(body) > len(chunk) > 0:
                raise Refusal(503, "too many large bodies are on their way in", written=False)
    finally:
        _arriving -= len(body)
    return bytes(body).removeprefix(codecs.BOM_UTF8)
