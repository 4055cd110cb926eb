"""A mock receiver listens on loopback, and keeps what it is sent."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "s3cr3t-t0ken"


class MockHook:
    def __init__(self):
        self.status, self.headers = 200, {}
        self.bodies, self.requests = [], []
        """These are the bodies that it took, and the path and headers of every request."""
        self.answering = threading.Event()
        self.answering.set()
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status = hook.status
                hook.requests.append((self.path, self.headers))
                hook.answering.wait()
                if status == 200:
                    hook.bodies.append(json.loads(body))
                self.send_response(status)
                for name, value in hook.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(self.path.encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.address}/{SECRET}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    @property
    def alerts(self):
        """These are a webhook's alerts without repeats, since delivery is at least once."""
        alerts = (alert for body in list(self.bodies) for alert in body["alerts"])
        return list({json.dumps(alert): alert for alert in alerts}.values())

    def close(self):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()
