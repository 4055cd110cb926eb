import socket
from pathlib import Path

import pytest

from priorflow.stream.cli import main
from priorflow.stream.config import parse
from priorflow.stream.serve.backends.memory import MemoryBackend
from tests.stream.serve.site import client_of, refusal

TOKEN = "a-token-of-some-length"
READ_TOKEN = "a-token-that-only-reads"
READER, WRITER = ({"Authorization": f"Bearer {each}"} for each in (READ_TOKEN, TOKEN))
SHOP = str(Path(__file__).parents[3] / "examples" / "shop.toml")
EVENT = {"url": "/v1/events/t", "json": {"v": 1}}


@pytest.fixture
def api(request, monkeypatch):
    monkeypatch.setenv("PRIORFLOW_TOKEN", getattr(request, "param", ""))
    model = {"kind": "binary", "topic": "t", "value": "v"}
    with client_of(MemoryBackend(parse({"name": "n", "models": {"m": model}}))) as client:
        yield client


def test_another_sites_page_can_neither_post_nor_read(api):
    port = api.base_url.port
    for headers, field in (
        ({"Origin": "https://other.example"}, "Origin"),
        ({"Origin": "null"}, "Origin"),
        ({"Origin": f"http://127.0.0.1:{port + 1}"}, "Origin"),
        ({"Sec-Fetch-Site": "cross-site"}, "Origin"),
        ({"Sec-Fetch-Site": "same-site"}, "Origin"),
        # A site whose name was pointed at this machine is of the same origin as itself.
        ({"Host": f"other.example:{port}", "Sec-Fetch-Site": "same-origin"}, "Host"),
        ({"Host": "localhost.other.example"}, "Host"),
        ({"Host": "127.0.0.1.other.example"}, "Host"),
    ):
        for answer in (
            api.post(**EVENT, headers=headers),
            api.options(EVENT["url"], headers=headers),
            api.get("/v1/models", headers=headers),
            api.get("/metrics", headers=headers),
        ):
            assert refusal(answer) == (403, field)
            assert "access-control-allow-origin" not in answer.headers
    form = api.post(EVENT["url"], content='{"v": 1}', headers={"Content-Type": "text/plain"})
    assert refusal(form) == (415, "Content-Type")
    assert api.get("/v1/models/m/posterior").json()["n"] == 0


def test_its_own_page_and_links_to_it_work(api):
    for host in ("localhost", "LOCALHOST:1", "[::1]:1", "127.0.0.1:1"):
        headers = {"Host": host, "Origin": f"http://{host}"}
        assert api.post(**EVENT, headers=headers).status_code == 200
    page = api.get("/", headers={"Sec-Fetch-Site": "cross-site"})
    assert page.status_code == 200
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]


@pytest.mark.parametrize("api", [TOKEN], indirect=True)
def test_a_token_guards_all_that_holds_data(api):
    for header in ("", "Bearer", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}"):
        headers = {"Authorization": header}
        for path in ("/v1/models", "/v1/alerts", "/metrics", "/unknown"):
            assert refusal(api.get(path, headers=headers)) == (401, "Authorization")
        assert api.post(**EVENT, headers=headers).status_code == 401
    assert api.get("/static/%2e%2e/v1/models").status_code == 404
    assert api.get("/static/%2e%2e/guard.py").status_code == 404
    for path in ("/", "/docs", "/openapi.json", "/healthz", "/readyz", "/static/docs.js"):
        assert api.get(path).status_code == 200
    headers = {"Authorization": f"bearer {TOKEN}", "Host": "stats.example"}
    assert api.post(**EVENT, headers=headers).status_code == 200
    assert api.get("/v1/models/m/posterior", headers=headers).json()["n"] == 1


@pytest.mark.parametrize(
    ("token", "host", "message"),
    [
        ("", "0.0.0.0", "needs a token"),
        ("  ", "::", "needs a token"),
        ("", "0", "needs a token"),
        ("short", "127.0.0.1", "16 or more"),
    ],
)
def test_it_refuses_to_start_unguarded(monkeypatch, capsys, token, host, message):
    monkeypatch.setenv("PRIORFLOW_TOKEN", token)
    monkeypatch.setattr(socket, "create_server", None)  # Nothing may listen, even for a moment.
    assert main(["serve", "-c", SHOP, "--host", host, "--port", "0"]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("full", [TOKEN, ""])
def test_the_read_token_opens_reads_and_nothing_that_writes(monkeypatch, full):
    monkeypatch.setenv("PRIORFLOW_TOKEN", full)
    monkeypatch.setenv("PRIORFLOW_READ_TOKEN", READ_TOKEN)
    bandit = {"kind": "bandit", "topic": "t", "arm": "a", "arms": ["a", "b"]}
    join = {"topic": "r", "id": "id", "window": "1h"}
    models = {"direct": bandit | {"value": "v"}, "joined": bandit | {"join": join}}
    choose = "/v1/models/joined/choose"
    writes = [
        (choose, {}),
        (choose, {"count": 2}),
        ("/v1/models/joined/reward", {"id": "x"}),
        ("/v1/events/t", {"a": "a", "v": 1, "id": "x"}),
    ]
    with client_of(MemoryBackend(parse({"name": "n", "models": models}))) as api:
        for path, body in writes:
            assert refusal(api.post(path, json=body, headers=READER)) == (403, "Authorization")
            assert api.post(path, json=body).status_code == 401
        assert api.post(choose, json={"log": False}, headers=READER).is_success
        assert api.post("/v1/models/direct/choose", json={}, headers=READER).is_success
        for path in ("/v1/models", "/v1/models/joined/posterior", "/v1/alerts", "/metrics"):
            assert api.get(path, headers=READER).is_success
            assert api.get(path).status_code == 401
        assert "serve_events_total{" not in api.get("/metrics", headers=READER).text
        for path, body in writes:  # on the connection that the reader has just used
            assert api.post(path, json=body, headers=WRITER).status_code == (200 if full else 401)
        for path in ("/", "/docs", "/openapi.json", "/v1/models", "/metrics"):
            assert TOKEN not in api.get(path, headers=READER).text


@pytest.mark.parametrize(("token", "message"), [("short", "needs 16"), (TOKEN, "must differ")])
def test_a_weak_read_token_is_refused(monkeypatch, capsys, token, message):
    monkeypatch.setenv("PRIORFLOW_TOKEN", TOKEN)
    monkeypatch.setenv("PRIORFLOW_READ_TOKEN", token)
    assert main(["serve", "-c", SHOP, "--port", "0"]) == 2
    assert f"PRIORFLOW_READ_TOKEN {message}" in capsys.readouterr().err


def test_a_busy_port_is_named(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["serve", "-c", SHOP, "--port", str(port)]) == 1
    assert f"port {port}: Address already in use" in capsys.readouterr().err
