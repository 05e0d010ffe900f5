"""What each node of a simulated cluster answers to each scrape."""

import contextlib
import selectors
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.rig import SCRAPE_SECONDS
from stepwatch.daemon.metrics.exposition import render
from stepwatch.devices.reading import GpuReading
from stepwatch.model import GpuTelemetrySample
from tests.support import infiniband
from tests.support.fsdp_node import JOB, STEP_SECONDS, FsdpNode
from tests.support.node import Node

NODES, GPUS_A_NODE = 128, 8
GPUS = NODES * GPUS_A_NODE
STRAGGLER, LATE_SECONDS = 613, 0.8
STEPS_BETWEEN_SAVES = 120
SCRAPES_A_SMALL_JOB = 60


class Original:
    """A daemon's state, moved on as far as scrapes ask. Its ranks are 0 to 7."""

    def __init__(self, late: dict[int, float] | None = None, world_size: int = GPUS) -> None:
        self._node, self._late = FsdpNode(range(GPUS_A_NODE), world_size), late
        self._scrapes: list[str] = []
        self._lock = threading.Lock()

    def scrape(self, number: int) -> str:
        with self._lock:
            while len(self._scrapes) <= number:
                self._advance()
                ports = infiniband.exposition(len(self._scrapes) * SCRAPE_SECONDS, GPUS_A_NODE)
                self._scrapes.append(render(self._node.snapshot())[0].decode() + ports)
            return self._scrapes[number]

    def _advance(self) -> None:
        for _ in range(SCRAPE_SECONDS // STEP_SECONDS):
            self._node.train_a_step(self._late, saves=self._node.steps % STEPS_BETWEEN_SAVES == 0)
        self._node.examine()


class Spare(Original):
    """No job, one GPU held but idle and one that does not answer, so that every panel has rows."""

    def __init__(self) -> None:
        super().__init__()
        self._node.train_a_step()
        devices, self._node = self._node.devices, Node()
        idle = replace(devices.gpus[0], telemetry=GpuTelemetrySample(utilization=0))
        self._node.devices = replace(devices, gpus=(idle, GpuReading(devices.gpus[1].identity, up=False)))

    def _advance(self) -> None:
        self._node.now += SCRAPE_SECONDS


@dataclass(frozen=True)
class Copy:
    """An original's series under the ranks, GPUs and pod of node `number`."""

    original: Original
    number: int
    port: int

    @property
    def instance(self) -> str:
        return f"127.0.0.1:{self.port}"

    def relabel(self, text: str, scrape: int) -> str:
        """A node past the large job's has a new job of its own every 15 minutes."""
        if is_small := self.number > NODES:
            text = text.replace(
                'training_job="', f'training_job="small-{self.number}-{scrape // SCRAPES_A_SMALL_JOB}-'
            )
        for own in range(0 if is_small else GPUS_A_NODE):
            text = text.replace(f'rank="{own}"', f'rank="{self.number * GPUS_A_NODE + own}"')
        text = text.replace("GPU-11111111", f"GPU-{self.number:08d}")
        return text.replace(f'"{JOB}-0"', f'"{JOB}-{self.number}"')


@contextlib.contextmanager
def serving(started_at: float, small_jobs: int) -> Iterator[list[Copy]]:
    """A port on loopback for each node. Scrape 0 is that of Unix time `started_at`."""
    copies: dict[int, Copy] = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            copy = copies[self.server.server_port]
            scrape = int(time.time() - started_at) // SCRAPE_SECONDS
            body = copy.relabel(copy.original.scrape(scrape), scrape)
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_: object) -> None:
            pass

    originals = [Original()] * NODES + [Spare()] + [Original(world_size=GPUS_A_NODE)] * small_jobs
    slow_node, slow_rank = divmod(STRAGGLER, GPUS_A_NODE)
    originals[slow_node] = Original({slow_rank: LATE_SECONDS})
    with contextlib.ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        for number, original in enumerate(originals):
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            copies[server.server_port] = Copy(original, number, server.server_port)
            selector.register(server, selectors.EVENT_READ)
        stop = threading.Event()
        thread = threading.Thread(target=_accept, args=(selector, stop))
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop.set)
        yield list(copies.values())


def _accept(selector: selectors.BaseSelector, stop: threading.Event) -> None:
    while not stop.is_set():
        for key, _ in selector.select(0.2):
            key.fileobj.handle_request()
