"""The variables that make a command's Python processes report."""

import os
from collections.abc import Mapping, Sequence

from stepwatch.client.exit.monitor_link import MONITOR_VARIABLE
from stepwatch.client.identity import GUESS_VARIABLE
from stepwatch.client.integrations.trackers import LOG_TO_VARIABLE
from stepwatch.client.patches import SWITCH_VARIABLE
from stepwatch.launch.command_line import script_name
from stepwatch.launch.startup import FORWARDED_PREFIX, INJECTED_FOLDER
from stepwatch.runs.format import FOLDER_VARIABLE

# Not STEPWATCH_TOKEN: DeepSpeed logs what it forwards, and puts it on command lines.
_FORWARDED = (
    "STEPWATCH_JOB",
    GUESS_VARIABLE,
    "STEPWATCH_LAUNCH",
    "STEPWATCH_ADDRESS",
    "STEPWATCH_TOKEN_FILE",
    FOLDER_VARIABLE,
    MONITOR_VARIABLE,
    SWITCH_VARIABLE,
    LOG_TO_VARIABLE,
)


def job_name(env: Mapping[str, str], command: Sequence[str]) -> str | None:
    return env.get("STEPWATCH_JOB") or script_name(command) or env.get("SLURM_JOB_NAME")


def watched_environment(
    inherited: Mapping[str, str], command: Sequence[str], job: str | None
) -> dict[str, str]:
    env = dict(inherited)
    env.pop("STEPWATCH_WARNED", None)  # a cluster's plugin sets it, but this user has asked to be watched
    # An empty entry means the working folder, so none may be added or dropped.
    entries = env["PYTHONPATH"].split(os.pathsep) if env.get("PYTHONPATH") else []
    env["PYTHONPATH"] = os.pathsep.join([INJECTED_FOLDER, *(e for e in entries if e != INJECTED_FOLDER)])
    if job:
        env["STEPWATCH_JOB"] = job
        env.pop(GUESS_VARIABLE, None)
    elif not env.get("STEPWATCH_JOB") and (guess := job_name(env, command)):
        env["STEPWATCH_JOB"] = env[GUESS_VARIABLE] = guess
    # srun may start one `stepwatch run` a rank, and those must agree: the client takes Slurm's job id.
    if not env.get("STEPWATCH_LAUNCH") and not env.get("SLURM_JOB_ID"):
        env["STEPWATCH_LAUNCH"] = os.urandom(8).hex()
    return env


def with_forwarded(own: Mapping[str, str]) -> dict[str, str]:
    env = dict(own)
    for setting in _FORWARDED:
        env.pop(FORWARDED_PREFIX + setting, None)
        if env.get(setting):  # in hex, because DeepSpeed pastes the values into a shell command
            env[FORWARDED_PREFIX + setting] = os.fsencode(env[setting]).hex()
    return env
