"""The host time that watching adds to an FSDP2 step, on a stand-in GPU whose work takes no time."""

import contextlib
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.comparison import Comparison
from benchmarks.workers import interleave, worker
from tests.support.daemon import DaemonProcess
from tests.support.programs import STEPWATCH
from tests.support.standin import standin_environment
from tests.support.torch_jobs import job_environment

LOOP = [sys.executable, Path(__file__).with_name("fsdp_loop.py")]
# Short turns cancel changes in the machine's speed, and several pairs cancel a process's luck.
PAIRS, ROUNDS, STEPS = 4, 60, 2


def measure(folder: Path) -> Iterator[Comparison]:
    bare: list[float] = []
    added: list[float] = []
    with contextlib.ExitStack() as servers:
        daemon = DaemonProcess(folder)
        servers.callback(daemon.stop)
        env = job_environment(
            daemon.start().address, PYTHONHASHSEED="0", **standin_environment(folder, alone=True, pace=0)
        )
        for pair in range(PAIRS):
            watched_loop = [STEPWATCH, "run", "--quiet", "--job", str(pair), "--", *LOOP]
            with worker(LOOP, env, folder) as plain, worker(watched_loop, env, folder) as watched:
                seconds = interleave({"bare": plain, "watched": watched}, ROUNDS, STEPS)
            # A monitor that recorded nothing would look cheap.
            daemon.wait_until("steps_total", (ROUNDS + 1) * STEPS, training_job=pair)
            bare += seconds["bare"]
            added += [ours - theirs for ours, theirs in zip(seconds["watched"], seconds["bare"], strict=True)]
    median_added, median_bare = (statistics.median(each) * 1000 for each in (added, bare))
    yield Comparison("added to a 32-layer step", median_added, "the bare step", median_bare, "ms", 0.03)
