"""Runs many small jobs side by side, for one import of PyTorch: `forked_ranks FOLDER JOBS`.

JOBS is JSON that maps each job's name to its size and its script's command line. Each job is recorded in
FOLDER/NAME. As under torchrun, a rank that fails has its peers terminated.
"""

import atexit
import gc
import json
import os
import runpy
import signal
import sys
import time
from pathlib import Path

import torch._dynamo  # noqa: F401 (every optimizer imports it)

from tests.support.ports import free_port


def start_jobs(folder, jobs):
    """Returns each process's job in the launcher, and the command line in a rank."""
    started = {}
    for name, (size, *command) in jobs.items():
        (folder / name).mkdir()
        shared = {"STEPWATCH_JOB": name, "STEPWATCH_RECORD": folder / name, "MASTER_ADDR": "127.0.0.1"}
        shared |= {"MASTER_PORT": free_port(), "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}
        for rank in range(size):
            if (pid := os.fork()) == 0:
                os.environ |= {key: str(value) for key, value in shared.items()}
                os.environ["RANK"] = os.environ["LOCAL_RANK"] = str(rank)
                return command
            started[pid] = name
    return started


def supervise(started):
    def signal_all(number, job=None):
        for pid in [pid for pid, name in started.items() if job in (None, name)]:
            os.kill(pid, number)

    atexit.register(signal_all, signal.SIGKILL)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    while started:
        pid, status = os.wait()
        job = started.pop(pid, None)
        if status and job:
            time.sleep(0.1)
            signal_all(signal.SIGTERM, job)


gc.freeze()
outcome = start_jobs(Path(sys.argv[1]), json.loads(sys.argv[2]))
if isinstance(outcome, dict):
    supervise(outcome)
else:
    sys.argv = outcome
    runpy.run_path(outcome[0], run_name="__main__")
