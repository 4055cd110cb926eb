"""A server on a free port, and a client for it."""

from contextlib import contextmanager

import httpx

from priorflow.stream.serve.app import create_app
from priorflow.stream.serve.http.server import listening
from tests.stream.kafka.peer import PATIENCE


@contextmanager
def client_of(backend):
    with (
        listening(create_app(backend), "127.0.0.1", 0) as url,
        httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False) as client,
    ):
        yield client


def refusal(response):
    """The status, and the field that is named."""
    assert response.json()["error"]
    return response.status_code, response.json()["field"]
