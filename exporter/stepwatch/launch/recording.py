"""Gives a command its run's folder."""

import contextlib
import os
import shlex
import shutil
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from stepwatch.client.identity import is_first_on_node
from stepwatch.client.safety.notices import QUIET_VARIABLE, warn_once
from stepwatch.launch.command_line import runs_python
from stepwatch.launch.finish import FILE_VARIABLE, PID_VARIABLE, PYTHON_VARIABLE
from stepwatch.launch.meeting import meeting_of
from stepwatch.runs import folders, growth
from stepwatch.runs.format import FOLDER_VARIABLE

DISK_SECONDS = 3.0
VARIABLES = (FOLDER_VARIABLE, FILE_VARIABLE, PID_VARIABLE, PYTHON_VARIABLE, QUIET_VARIABLE)


def start_recording(
    env: Mapping[str, str], command: Sequence[str], job: str | None, folder: str | None, quiet: bool
) -> dict[str, str]:
    """Returns the variables that the command needs for it, or none if the disk does not take the run."""
    if not folder and env.get(PID_VARIABLE) == str(os.getpid()):  # an outer `stepwatch run` became this one
        return {name: env[name] for name in VARIABLES if name in env}
    quiet |= not folder and FILE_VARIABLE in env  # an outer one speaks for the run
    meeting, runs = meeting_of(command, env), folders.runs_folder(env)
    # Of many nodes, one speaks for the run.
    quiet |= bool(meeting and meeting.seat and meeting.seat != "0")
    folder = folder or env.get(FOLDER_VARIABLE)
    outcome: list[Path | OSError] = []

    def on_disk() -> None:
        try:
            if folder:
                outcome.append(folders.start_in(Path(folder).expanduser().absolute(), job))
            else:
                outcome.append(folders.start_under(runs, job, meeting))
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
    if not quiet and shutil.which(command[0]) and not runs_python(command):
        with contextlib.suppress(OSError):
            name = shlex.quote(str(file.parent) if folder else file.parent.name)
            print(
                f"stepwatch records this run. For its report, run: stepwatch report {name}", file=sys.stderr
            )
    return {
        FOLDER_VARIABLE: str(file.parent),
        FILE_VARIABLE: str(file),
        PID_VARIABLE: str(os.getpid()),
        PYTHON_VARIABLE: sys.executable,
        QUIET_VARIABLE: "1" if quiet else "",
    }
