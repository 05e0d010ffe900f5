import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.report.conftest import user  # noqa: F401

QUICK = "{window_seconds: 8, stall_after_seconds: 3, hang_after_seconds: 5}"


@pytest.fixture
def quick(folder):
    """Flags with which a hang is found in seconds."""
    (folder / "quick.yaml").write_text(QUICK)
    return "--config", folder / "quick.yaml"


@pytest.fixture
def webhook():
    """It gives each of its `answers` once, and then 200. With None, it does not answer."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if (status := server.answers.pop(0) if server.answers else 200) is None:
                closing.wait()
                return
            server.taken += [body] * (status == 200)
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    closing = threading.Event()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.taken, server.answers = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/services/s3cret"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        closing.set()
        server.shutdown()
