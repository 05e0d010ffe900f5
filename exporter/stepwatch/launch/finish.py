"""Runs as the command's own Python exits: records how it ended, and prints the run's summary.

Both are left to the Python that ran `stepwatch run`. It has the packages that a report needs, and if the disk
hangs, it is that process which waits.
"""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys

from stepwatch.client.exit.bye import bye_keys
from stepwatch.client.exit.status import final_exit
from stepwatch.client.safety.notices import QUIET_VARIABLE, warn_once
from stepwatch.runs.format import COMMAND_FILE_VARIABLE

FILE_VARIABLE = COMMAND_FILE_VARIABLE
PID_VARIABLE = "STEPWATCH_COMMAND_PID"
PYTHON_VARIABLE = "STEPWATCH_PYTHON"
CONFIG_VARIABLE = "STEPWATCH_RUN_CONFIG"
PARENT_VARIABLE = "STEPWATCH_HAS_PARENT"  # whose watcher tells of the end, however early
SUMMARY_SECONDS, QUIET_SECONDS = 15.0, 3.0


def finish(env: dict[str, str]) -> None:
    """`env` is from the start, as a script may change its own."""
    file, quiet = env[FILE_VARIABLE], env.get(QUIET_VARIABLE)
    ending = bye_keys(final_exit()) or {"exit_code": 0}
    # A Python that never loaded PyTorch and started no rank was no training run.
    is_kept = "torch" in sys.modules or PARENT_VARIABLE in env
    mode = ("quiet" if quiet else "summary") + ("" if is_kept else "-unless-untrained")
    command = [env[PYTHON_VARIABLE], "-m", "stepwatch.cli.finish", file, json.dumps(ending), mode]
    for stream in (sys.stdout, sys.stderr):  # so that the summary comes last in a log of both
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    with contextlib.suppress(OSError, ValueError):
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # the script's handler must not hear of our child
        null = subprocess.DEVNULL
        process = subprocess.Popen(
            command, stdin=null, stdout=null, cwd="/", env={**env, "STEPWATCH_DISABLE": "1"}
        )
        try:
            process.wait(QUIET_SECONDS if quiet else SUMMARY_SECONDS)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            process.kill()
            process.returncode = -1  # nobody waits for it
            if not quiet:
                folder = shlex.quote(os.path.dirname(file))
                warn_once(
                    "record", f"the summary is not ready. For the report, run: stepwatch report {folder}"
                )
