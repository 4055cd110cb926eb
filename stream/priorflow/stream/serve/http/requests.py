"""This module reads and checks a request's query and body."""

import codecs
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from starlette.routing import Route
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
    """This route refuses unknown query parameters, or a mistyped `sort` would go unnoticed."""

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        _check_query(scope, (field.alias for field in self.dependant.query_params))
        await super().handle(scope, receive, send)


def plain_post(path: str, endpoint: Callable[..., Awaitable[Response]]) -> Route:
    """Return a plain Starlette route, on which FastAPI's dependencies do not run.

    Resolving them takes many times as long as choosing an arm. A check that must cover every
    request therefore belongs in `Guard`, which wraps the whole application. The endpoint gets the
    path's parameters and a `body`, which is read as the pydantic model that it is annotated with.
    """
    schema: type[BaseModel] = endpoint.__annotations__["body"]

    async def handle(request: Request) -> Response:
        _check_query(request.scope, ())
        try:
            body = schema.model_validate_json(await body_of(request, _FORM_BYTES))
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            if first["type"] == "extra_forbidden":
                raise unknown(str(first["loc"][0]), schema.model_fields) from None
            raise invalid(first["loc"], first["msg"]) from None
        return await endpoint(**request.path_params, body=body)

    return Route(path, handle, methods=["POST"], name=endpoint.__name__)


def _check_query(scope: Scope, known: Iterable[str]) -> None:
    if scope["query_string"]:
        names = list(known)
        for name in Request(scope).query_params:
            if name not in names:
                raise unknown(name, names)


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
