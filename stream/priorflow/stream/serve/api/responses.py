"""A response carries JSON, and a header that says how stale its content may be."""

import math

import msgspec
from fastapi import Response

from priorflow.stream.serve.backends.backend import Freshness
from priorflow.stream.serve.http.refusal import Refusal

STALENESS = "Staleness-Seconds"


def age(freshness: Freshness) -> float:
    """Return the staleness in seconds, or refuse the request if the topic is not yet read whole.

    Until then, a key that is missing would pass for one not yet seen.
    """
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
