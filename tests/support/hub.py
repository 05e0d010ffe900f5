"""A model hub on loopback, with the three requests that fetch a model's files."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c" * 40


@contextmanager
def serving(folder):
    """Each OWNER/NAME below the folder is a model. Gives its address, and the files that it has sent."""
    sent = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            name = "/".join(path.removeprefix("/api/models").split("/")[1:3])
            file = re.sub(r".*/resolve/[^/]+/", "", path)
            if "gated" in name:
                self.answer(403, error="GatedRepo")
            elif not (folder / name).is_dir():
                self.answer(404, error="RepoNotFound")
            elif path.startswith("/api/"):
                files = [{"rfilename": each.name} for each in (folder / name).iterdir()]
                self.answer(200, json.dumps({"id": name, "sha": COMMIT, "siblings": files}).encode())
            elif (folder / name / file).is_file():
                sent.extend([file] * (self.command == "GET"))
                self.answer(200, (folder / name / file).read_bytes())
            else:
                self.answer(404, error="EntryNotFound")

        do_HEAD = do_GET

        def answer(self, status, body=b"", error=""):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("X-Error-Code", error)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", sent
        finally:
            server.shutdown()
