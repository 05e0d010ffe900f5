"""Two nodes with something for every panel: real daemons on the NVML stand-in, and trainers with faults."""

import contextlib
import itertools
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from click.testing import CliRunner

from stepwatch.cli import main
from tests.support import infiniband
from tests.support.daemon import DaemonProcess, hello, lines, step
from tests.support.nvml import StandIn
from tests.support.programs import ROOT

LLAMA = "lab/llama (v2.1+) \"a|b\" 'c' d\\e #2 & 50%"
STEP_SECONDS, TOKENS, PEAK_BYTES = 0.2, 200, 30e9
GIB = 2**30
CONFIG = {
    "sample_interval_seconds": 0.2,
    "window_seconds": 6,
    "jobs": [
        {
            "name": LLAMA,
            "model": str(ROOT / "examples/models/llama-8b.json"),
            "framework": "fsdp2",
            "world_size": 4,
            "precision": "bf16-mixed",
            "micro_batch_size": 1,
            "sequence_length": 4096,
            "activation_checkpointing": True,
            "flop_per_token": 4e11,
            "peak_flops": 1e15,  # an MFU of 0.4
        },
        {"name": "starved", "flop_per_token": 1e11, "peak_flops": 1e15},
        {"name": "piped", "pipeline_parallel": 2, "flop_per_token": 6e11, "peak_flops": 1e15},
    ],
}
WAITING = {"data": 0.01, "forward": 0.04, "backward": 0.08, "optimizer": 0.01, "communication": 0.06}
STRAGGLING = {**WAITING, "backward": 0.135, "communication": 0.005}
STARVED = {"data": 0.12, "forward": 0.02, "backward": 0.06}


def record(phases, peak=PEAK_BYTES):
    memory = {"allocated": 20e9, "peak_allocated": peak, "reserved": 1.2 * peak}
    gather = {"op": "all_gather", "count": 4, "bytes": 4e9, "seconds": 0.05, "group_size": 4}
    return step(STEP_SECONDS, tokens=TOKENS, samples=2, phases=phases, memory=memory, collectives=[gather])


def with_rehearsal(folder):
    """The config, in which the Llama has a rehearsal with its plan's memory."""
    llama, *others = CONFIG["jobs"]
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in llama.items() if key != "name"]
    (answer,) = json.loads(CliRunner().invoke(main, ["plan", "--json", "--gpu=H200", *flags]).stdout)
    answer |= {
        "peak_reserved_bytes": 1,
        "step_seconds": 0.19,
        "step_seconds_range": {"low": 0.1, "high": 0.3},
    }
    (folder / "rehearsal.json").write_text(json.dumps([{**answer, "job": {}}]))
    return {**CONFIG, "jobs": [{**llama, "rehearsal": str(folder / "rehearsal.json")}, *others]}


class Node:
    def __init__(self, folder, gpus):
        self.nvml = StandIn(folder, gpus)
        self.uuids = [f"GPU-{folder.name * 8}-2222-3333-4444-{gpu:012d}" for gpu in range(gpus)]
        for gpu, uuid in enumerate(self.uuids):
            self.nvml.set(gpu, uuid=uuid, nvlinks=18, nvlink_transmit_mib=3000, nvlink_receive_mib=1000)
        self.pods_file = folder / "pods.json"
        self.daemon = DaemonProcess(folder, json.dumps(with_rehearsal(folder)), self.nvml.env)
        self.daemon.command += ["--pods.file", str(self.pods_file)]
        self.pods = []

    @property
    def instance(self):
        return f"127.0.0.1:{self.daemon.port}"

    def rest(self, gpu, memory):
        quiet = dict.fromkeys(("utilization", "sm_percent", "tensor_percent", "dram_percent"), 0)
        self.nvml.set(gpu, memory_used=memory, power_mw=80_000, **quiet)

    def give(self, gpu, pod):
        self.pods.append({"device": self.uuids[gpu], "namespace": "lab", "pod": pod, "container": "main"})
        self.pods_file.write_text(json.dumps({"holders": self.pods}))

    def join(self, job, rank, gpu, world_size, **keys):
        return self.daemon.send(hello(job, rank, gpu=self.uuids[gpu], world_size=world_size, **keys))


@contextlib.contextmanager
def cluster(folder):
    a, b = Node(folder / "a", 4), Node(folder / "b", 6)
    a.rest(2, 5 * GIB)  # two pods share it
    a.give(2, "notebook-1")
    a.give(2, "notebook-2")
    a.nvml.set(3, nvlink_recovery=1)
    b.rest(2, 3 * GIB)  # nobody is known to hold it
    b.rest(3, 0)  # a pod has it, and never touched it
    b.give(3, "forgotten")
    b.rest(4, 0)  # free
    with contextlib.ExitStack() as stack:
        for node in (a, b):
            stack.callback(node.daemon.stop)
            node.daemon.start()
        b.daemon.wait_until("gpu_up", 1, gpu=b.uuids[5])
        b.nvml.set(5, lost=True)
        a.daemon.wait_until("gpu_up", 1, gpu=a.uuids[2])
        a.nvml.xid(2, 31)
        a.nvml.xid(2, 31)
        a.nvml.set(2, ecc_corrected=7, ecc_uncorrected=1, recovery_action=1)
        # Rank 2 dies on one node, leaving figures that would spoil the job's, and goes on at the other.
        with a.join(LLAMA, 2, 3, 4) as moved:
            moved.sendall(lines(record(STARVED, peak=2 * PEAK_BYTES)))
        trainers = [
            (a.join(LLAMA, 0, 0, 4), WAITING),
            (a.join(LLAMA, 1, 1, 4), WAITING),
            (b.join(LLAMA, 2, 0, 4), WAITING),
            (b.join(LLAMA, 3, 1, 4), STRAGGLING),
            *(
                (a.join("starved", rank, 3, 2, slurm_job="4242", account="vision"), STARVED)
                for rank in (0, 1)
            ),
            *(
                (node.daemon.send(hello("piped", rank, world_size=2, coordinates={"pipeline": rank})), phases)
                for rank, (node, phases) in enumerate([(a, WAITING), (b, STRAGGLING)])
            ),
        ]
        stop = threading.Event()
        thread = threading.Thread(target=_train, args=(trainers, (a, b), stop))
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop.set)
        yield a, b


@contextlib.contextmanager
def node_exporter():
    """Gives the port of one that is on the daemons' host."""
    started = time.monotonic()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(infiniband.exposition(time.monotonic() - started, ports=2).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def _train(trainers, nodes, stop):
    started = time.monotonic()
    for done in itertools.count(1):
        if stop.wait(started + done * STEP_SECONDS - time.monotonic()):
            return
        for connection, phases in trainers:
            connection.sendall(lines(record(phases)))
        nodes[0].nvml.set(2, thermal_ns=done * STEP_SECONDS * 0.25e9)
        for node in nodes:
            node.pods_file.touch()  # the daemon ignores an old one
