"""Requests as they come off the wire: odd, oversized, slow or unfinished."""

import socket
from contextlib import ExitStack

import pytest

from priorflow.stream.config import parse
from priorflow.stream.serve.backends.memory import MemoryBackend
from priorflow.stream.serve.http import connection, requests
from tests.stream.kafka.peer import PATIENCE, wait_for
from tests.stream.serve.site import client_of

POST = b"POST /v1/events/t HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
H2C = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEAAEAA"}


def site():
    model = {"kind": "binary", "topic": "t", "value": "v"}
    return client_of(MemoryBackend(parse({"name": "n", "models": {"m": model}})))


@pytest.fixture
def api():
    with site() as client:
        yield client


def sent(api, data):
    wire = socket.create_connection(("127.0.0.1", api.base_url.port), PATIENCE)
    wire.sendall(data)
    return wire


def test_an_offer_of_another_protocol_is_passed_over(api, caplog):
    websocket = {"Connection": "Upgrade", "Upgrade": "websocket"}
    for headers in (H2C, H2C, websocket):
        assert api.post("/v1/events/t", json={"v": 1}, headers=headers).json() == {"accepted": 1}
    offer = b'Connection: upgrade\r\nUpgrade: h2c\r\nContent-Length: 8\r\n\r\n{"v": 1}'
    with sent(api, POST + offer) as wire:
        assert wire.recv(12) == b"HTTP/1.1 200"
    with sent(api, b"CONNECT / HTTP/1.1\r\n\r\n") as wire:
        assert wire.recv(12) == b"HTTP/1.1 400"
    assert api.get("/v1/models/m/posterior", headers=H2C).json()["n"] == 4
    assert not caplog.records


@pytest.mark.parametrize("start", [b"GET /", POST + b"Cookie: "], ids=["url", "header"])
def test_a_head_with_no_end_is_refused(api, start):
    assert api.get("/healthz", headers={"Cookie": "a" * 60_000}).is_success
    with sent(api, start.ljust(connection.HEAD_BYTES + 1, b"a")) as wire:
        assert b"at most 64 KiB" in wire.recv(1000)


def test_a_request_that_never_comes_whole_is_hung_up_on(api, monkeypatch):
    monkeypatch.setattr(connection, "ARRIVAL_SECONDS", 0.05)
    for part in (b"", POST, POST + b"Content-Length: 9\r\n\r\n{"):
        with sent(api, part) as wire:
            assert wire.recv(1) == b""


def test_unfinished_bodies_share_a_limit_and_small_ones_still_pass(api, monkeypatch):
    monkeypatch.setattr(requests, "_MOST_ARRIVING", 1 << 20)
    large = {"v": 1, "more": "a" * 600_000}
    with sent(api, POST + b"Content-Length: 999999\r\n\r\n" + b" " * 900_000):
        wait_for(lambda: requests._arriving == 900_000)
        refused = api.post("/v1/events/t", json=large)
        assert (refused.status_code, refused.json()["written"]) == (503, False)
        assert api.post("/v1/events/t", json={"v": 1}).is_success
    wait_for(lambda: api.post("/v1/events/t", json=large).is_success)
    assert api.get("/v1/models/m/posterior").json()["n"] == 2


def test_a_stalled_request_does_not_spoil_a_stop(caplog):
    with ExitStack() as stack:
        with site() as api:
            head = POST + b"Expect: 100-continue\r\nContent-Length: 9\r\n\r\n"
            wire = stack.enter_context(sent(api, head))
            assert wire.recv(1000).startswith(b"HTTP/1.1 100")
        assert wire.recv(1) == b""
    assert not caplog.records
