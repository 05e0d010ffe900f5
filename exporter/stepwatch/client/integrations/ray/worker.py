"""What a worker process of Ray can tell about itself. Ray is read only if it is loaded already."""

from __future__ import annotations

import contextlib
import os
import re
import sys

_MADE_UP_NAME = re.compile(r"(ray_train_run-|\w+_)\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d")
_INTENDED_EXIT = re.compile(rb"exit_type=INTENDED_|Force kill actor request")
LOG_TAIL_BYTES = 8192


def is_worker() -> bool:
    return "ray" in sys.modules and bool(sys.argv) and sys.argv[0].endswith("default_worker.py")


def run_name() -> str | None:
    """That of the Ray Train run which this process serves."""
    with contextlib.suppress(KeyError, AttributeError, RuntimeError):
        context = sys.modules["ray.train.v2._internal.execution.context"].get_train_context()
        return str(context.get_experiment_name())
    with contextlib.suppress(KeyError, AttributeError):  # Ray Train 1
        return str(sys.modules["ray.train._internal.session"].get_session().experiment_name)
    return None


def awaits_its_run() -> bool:
    """Ray Train 1 joins the process group before it tells a worker of its run."""
    return is_worker() and "ray.train.torch" in sys.modules and run_name() is None


def job_name(guess: str | None) -> str | None:
    """A name that the user gave the run beats a guess, and a guess beats one that Ray made up."""
    if not is_worker():
        return guess
    name = run_name()
    if name and not _MADE_UP_NAME.fullmatch(name):
        return name
    return guess or name or f"ray-{os.environ.get('RAY_JOB_ID', 'job')}"


def log_file() -> str:
    """Where Ray will write why it ended this process. It is empty outside Ray."""
    if is_worker():
        for descriptor in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                path = os.readlink(f"/proc/self/fd/{descriptor}")
                if re.fullmatch(rf"python-core-worker-\w+_{os.getpid()}\.log", os.path.basename(path)):
                    return path
    return ""


def was_ended_on_purpose(log: str) -> bool:
    """`ray.kill` sends no signal and runs no Python, so only this log tells it from a SIGKILL."""
    with contextlib.suppress(OSError), open(log, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - LOG_TAIL_BYTES))
        return _INTENDED_EXIT.search(file.read()) is not None
    return False
