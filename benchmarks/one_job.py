"""`stepwatch status --job` over 128 simulated daemons, whose answers a real engine has made."""

import asyncio
import json
import subprocess
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.comparison import Comparison
from stepwatch.daemon.web.routes import Routes
from stepwatch.daemon.web.server import Request
from stepwatch.status.document import JOB_PATH
from tests.support.fsdp_node import JOB, FsdpNode
from tests.support.programs import STEPWATCH

NODES, RANKS_A_NODE, STEPS = 128, 8, 30
STRAGGLER, LATE_SECONDS = 613, 0.8


def _part_of(number: int) -> bytes:
    node = FsdpNode(range(number * RANKS_A_NODE, (number + 1) * RANKS_A_NODE), NODES * RANKS_A_NODE)
    for _ in range(STEPS):
        node.train_a_step({STRAGGLER: LATE_SECONDS})
    node.examine()
    routes = Routes(node.snapshot, None, node.engine)
    return asyncio.run(routes(Request(JOB_PATH, {}, f"name={JOB}"))).body


def measure(folder: Path) -> Iterator[Comparison]:
    parts = [_part_of(number) for number in range(NODES)]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(parts[int(self.path.split("/")[1])])

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = NODES

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        urls = [f"--url=http://127.0.0.1:{server.server_port}/{number}" for number in range(NODES)]
        began = time.perf_counter()
        status = json.loads(subprocess.check_output([STEPWATCH, "status", "--json", "--job", JOB, *urls]))
        seconds = time.perf_counter() - began
        server.shutdown()
    named = [each["rank"] for each in status["findings"] if each["cause"] == "straggler"]
    if (named, len(status["jobs"][0]["ranks"])) != ([STRAGGLER], NODES * RANKS_A_NODE):
        raise RuntimeError(f"the status is wrong: {named[:10]}, {status['unanswered'][:3]}")
    yield Comparison(f"one job over {NODES} daemons", seconds, "the limit", 10, "s", 1)
