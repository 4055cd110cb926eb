"""A refusal turns a request down, with a status and a JSON body that says why."""

from collections.abc import Iterable
from typing import Any

import msgspec
from starlette.responses import Response


class Refusal(Exception):
    """`field` names the part of the request that is at fault, where one is."""

    def __init__(self, status: int, message: str, field: str | None = None, **more: Any) -> None:
        super().__init__(message)
        self.status, self._body = status, {"error": message, "field": field, **more}

    def response(self) -> Response:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(self.status)
        return Response(msgspec.json.encode(self._body), self.status, headers, "application/json")


def invalid(place: tuple[Any, ...], message: str) -> Refusal:
    field = ".".join(map(str, place))[:200] or "body"
    return Refusal(422, f"{field}: {message}", field)


def unknown(name: str, known: Iterable[str]) -> Refusal:
    return invalid((name,), f"unknown; this request takes {', '.join(known) or 'nothing here'}")
