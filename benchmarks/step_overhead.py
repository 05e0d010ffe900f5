"""The time that a monitor adds to each step of the training thread."""

import contextlib
import sqlite3
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.comparison import Comparison
from benchmarks.peers import install_peer
from benchmarks.workers import Worker, interleave, worker
from tests.support.daemon import DaemonProcess
from tests.support.ports import free_port
from tests.support.programs import STEPWATCH
from tests.support.torch_jobs import job_environment
from tests.support.waiting import wait_for

TRACEML = "traceml-ai==0.5.0"
MODULE_COUNTS = (10, 100, 1000)
ROUNDS, STEPS = 90, 30
LOOP = Path(__file__).with_name("step_loop.py")


def measure(folder: Path) -> Iterator[Comparison]:
    workers: dict[str, Worker] = {}
    with contextlib.ExitStack() as running:
        for modules in MODULE_COUNTS:
            workers |= running.enter_context(_trainers(folder / str(modules), modules))
        seconds = interleave(workers, ROUNDS, STEPS)
        calls = {name: run_steps(0)["calls"] for name, run_steps in workers.items()}

    def added(monitor: str, modules: int) -> float:
        pairs = zip(seconds[f"{monitor} {modules}"], seconds[f"bare {modules}"], strict=True)
        return statistics.median(watched - bare for watched, bare in pairs) * 1e6

    ours = {modules: added("stepwatch", modules) for modules in MODULE_COUNTS}
    for modules in MODULE_COUNTS:
        subject = f"{modules} modules, bare step {statistics.median(seconds[f'bare {modules}']) * 1e6:.0f} µs"
        yield Comparison(subject, ours[modules], "TraceML", added("traceml", modules), "µs", 0.25)
    fewest, most = MODULE_COUNTS[0], MODULE_COUNTS[-1]
    # Beside a thousand modules our time varies widely between runs, but calls count exactly.
    at_fewest, at_most = (calls[f"stepwatch {count}"] - calls[f"bare {count}"] for count in (fewest, most))
    yield Comparison(f"growth to {most} modules", at_most, f"at {fewest} modules", at_fewest, "calls", 1)


@contextlib.contextmanager
def _trainers(folder: Path, modules: int) -> Iterator[dict[str, Worker]]:
    loop = [sys.executable, LOOP, modules]
    with contextlib.ExitStack() as servers:
        daemon = DaemonProcess(folder)
        servers.callback(daemon.stop)
        env = job_environment(daemon.start().address, PYTHONHASHSEED="0")
        traceml_env = servers.enter_context(_traceml_aggregator(folder, env))
        with (
            worker(loop, env, folder) as bare,
            worker([STEPWATCH, "run", "--quiet", "--", *loop], env, folder) as stepwatch,
            worker([*loop, "traceml"], traceml_env, folder) as traceml,
        ):
            yield {f"bare {modules}": bare, f"stepwatch {modules}": stepwatch, f"traceml {modules}": traceml}
        # A monitor that recorded nothing would look cheap.
        daemon.wait_until("steps_total", (ROUNDS + 1) * STEPS + 2)
        wait_for(lambda: _traceml_steps(folder) >= ROUNDS * STEPS, describe=lambda: "TraceML missed steps")


@contextlib.contextmanager
def _traceml_aggregator(folder: Path, env: dict[str, str]) -> Iterator[dict[str, str]]:
    peer, port = install_peer(TRACEML), str(free_port())
    env = {
        **env,
        "PYTHONPATH": str(peer),
        "TRACEML_AGGREGATOR_HOST": "127.0.0.1",
        "TRACEML_AGGREGATOR_PORT": port,
    }
    address = ["--aggregator-bind-host", "127.0.0.1", "--aggregator-port", port]
    command = [sys.executable, str(peer / "bin/traceml"), "serve", "--mode", "summary", *address]
    with subprocess.Popen(
        command, env=env, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as aggregator:
        try:
            yield env
        finally:
            aggregator.kill()


def _traceml_steps(folder: Path) -> int:
    for path in folder.glob("logs/*/aggregator/telemetry"):
        with contextlib.closing(sqlite3.connect(path)) as database:
            return int(database.execute("SELECT MAX(step) FROM step_time_samples").fetchone()[0] or 0)
    return 0
