"""Gives a command its run's folder."""

import contextlib
import os
import shutil
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stepwatch.client.identity import is_first_on_node
from stepwatch.client.safety.notices import QUIET_VARIABLE, warn_once
from stepwatch.launch.command_line import program_name
from stepwatch.launch.finish import FILE_VARIABLE, PARENT_VARIABLE, PID_VARIABLE, PYTHON_VARIABLE
from stepwatch.launch.meeting import meeting_of
from stepwatch.runs import folders, growth
from stepwatch.runs.format import FOLDER_VARIABLE
from stepwatch.wire.address import is_private_folder

DISK_SECONDS = 3.0
LEAST_SPARE_BYTES = 256 << 20  # the job's loaders need a small /dev/shm more than we do
VARIABLES = (FOLDER_VARIABLE, FILE_VARIABLE, PID_VARIABLE, PYTHON_VARIABLE, QUIET_VARIABLE, PARENT_VARIABLE)


def start_recording(
    env: Mapping[str, str], command: Sequence[str], folder: str | None, quiet: bool, header: dict[str, Any]
) -> dict[str, str]:
    """Returns the variables that the command needs for it, or none if the disk does not take the run."""
    if not folder and env.get(PID_VARIABLE) == str(os.getpid()):  # an outer `stepwatch run` became this one
        return {name: env[name] for name in VARIABLES if name in env}
    meeting, runs = meeting_of(command, env), folders.runs_folder(env)
    # Of many nodes, one speaks for the run.
    quiet |= bool(meeting and meeting.seat and meeting.seat != "0")
    folder = folder or env.get(FOLDER_VARIABLE)
    outcome: list[Path | OSError] = []

    def on_disk() -> None:
        try:
            if folder:
                outcome.append(folders.start_in(Path(folder).expanduser().absolute(), header))
            else:
                outcome.append(
                    folders.start_under(
                        _writable(runs, env), header["job"] or program_name(command), header, meeting
                    )
                )
                if not quiet and (notice := growth.notice(runs)):
                    warn_once("runs", notice)
        except OSError as error:
            outcome.append(error)

    thread = threading.Thread(target=on_disk, daemon=True)
    thread.start()
    thread.join(DISK_SECONDS)
    if not outcome or isinstance(file := outcome[0], OSError):
        if is_first_on_node():
            why = getattr(outcome[0], "strerror", None) if outcome else "the disk does not answer"
            warn_once("record", f"not recording in {folder or runs}: {why}. Training goes on.")
        return {}
    return {
        FOLDER_VARIABLE: str(file.parent),
        FILE_VARIABLE: str(file),
        PID_VARIABLE: str(os.getpid()),
        PYTHON_VARIABLE: sys.executable,
        QUIET_VARIABLE: "1" if quiet else "",
    }


def _writable(runs: Path, env: Mapping[str, str]) -> Path:
    """A container's user may have no home. The run then lasts as long as it does, and still has a summary."""
    with contextlib.suppress(OSError):
        runs.mkdir(mode=0o700, parents=True, exist_ok=True)
    if env.get("STEPWATCH_RUNS") or os.access(runs, os.W_OK):
        return runs
    for parent in filter(None, (env.get("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm")):
        with contextlib.suppress(OSError):
            if shutil.disk_usage(parent).free > LEAST_SPARE_BYTES:
                (spare := Path(parent, f"stepwatch-runs-{os.geteuid()}")).mkdir(mode=0o700, exist_ok=True)
                if is_private_folder(str(spare)):
                    return spare
    return runs
