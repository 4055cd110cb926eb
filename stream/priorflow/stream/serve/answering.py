"""What the routes have in common."""

import math
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from starlette.types import Receive, Scope, Send

from priorflow.stream import limits
from priorflow.stream.serve.backend import Freshness
from priorflow.stream.serve.refusal import Refusal

STALENESS = "Staleness-Seconds"


def new_app(**options: Any) -> FastAPI:
    # FastAPI would look for OpenTelemetry's settings at every request.
    return FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False}, **options)


class Posted(APIRoute):
    """A short way for endpoints that take only their path's parameters and a pydantic `body`.

    FastAPI's own way, which resolves dependencies, takes many times as long as choosing an arm.
    """

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        schema: type[BaseModel] | None = self.endpoint.__annotations__.get("body")
        if schema is None or scope["method"] != "POST":
            await super().handle(scope, receive, send)
            return
        try:
            body = schema.model_validate_json(await body_of(Request(scope, receive)))
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            raise invalid(first["loc"], first["msg"]) from None
        response = await self.endpoint(**scope["path_params"], body=body)
        await response(scope, receive, send)


async def body_of(request: Request) -> bytes:
    # A form on another site cannot send this type, even in a browser that hides its origin.
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind != "application/json":
        raise Refusal(415, "send the body as Content-Type: application/json", "Content-Type")
    chunks, size = [], 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) > limits.BODY_BYTES:
            raise Refusal(413, f"a body takes at most {limits.BODY_BYTES >> 20} MiB", "body")
        chunks.append(chunk)
    return b"".join(chunks)


def invalid(place: tuple[Any, ...], message: str) -> Refusal:
    field = ".".join(map(str, place))[:200] or "body"
    return Refusal(422, f"{field}: {message}", field)


def age(freshness: Freshness) -> float:
    """Until all is read once, a key that is missing would pass for one not yet seen."""
    if why := unready(freshness):
        raise Refusal(503, why)
    return round(freshness.staleness, 3)


def unready(freshness: Freshness) -> str | None:
    if freshness.staleness < math.inf:
        return None
    return freshness.problem or "still reading what the workers have published"


def answer(body: object, staleness: float | None = None) -> Response:
    headers = None if staleness is None else {STALENESS: str(staleness)}
    return Response(msgspec.json.encode(body), headers=headers, media_type="application/json")
