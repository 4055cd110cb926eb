"""An OAuth token endpoint on loopback. Its tokens are the unsigned JWTs that Kafka can validate."""

import base64
import json
import ssl
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from tests.stream.kafka.peer import in_background


class MockIssuer:
    def __init__(self, client, secret, certificate=None):
        self.client, self.secret, self.seconds, self.tokens = client, secret, 3600, []
        self.status, self.body = 200, None
        """A test sets either to have every request answered so."""
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                form = self.rfile.read(int(self.headers["Content-Length"])).decode()
                status, body = answer(self.headers["Authorization"], dict(parse_qsl(form)))
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(certificate)}://127.0.0.1:{self._server.server_port}/token/"
        in_background(lambda: self._server.serve_forever(0.02))

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, authorization, form):
        if self.status != 200 or self.body:
            return self.status, self.body or b""
        given = base64.b64decode(authorization.removeprefix("Basic ")).decode()
        if given != f"{self.client}:{self.secret}" or form["grant_type"] != "client_credentials":
            # It echoes the secret, as a careless endpoint might.
            return 401, json.dumps({"error": "invalid_client", "error_description": given}).encode()
        claims = {"sub": self.client, "scope": form.get("scope"), "exp": time.time() + self.seconds}
        self.tokens.append(f"{_part({'alg': 'none'})}.{_part(claims)}.")
        answer = {"access_token": self.tokens[-1], "token_type": "Bearer"}
        return 200, json.dumps(answer | {"expires_in": self.seconds}).encode()


def _part(fields):
    return base64.urlsafe_b64encode(json.dumps(fields).encode()).decode().rstrip("=")
