"""Starts the command, with its monitor and its watcher."""

import contextlib
import ctypes
import json
import os
import signal
import socket
from collections.abc import Mapping, Sequence
from typing import NoReturn

from stepwatch.client.exit import monitor_link
from stepwatch.client.identity import is_first_on_node
from stepwatch.client.safety.notices import QUIET_VARIABLE
from stepwatch.launch.command_line import runs_python
from stepwatch.launch.environment import with_forwarded
from stepwatch.launch.finish import FILE_VARIABLE, PARENT_VARIABLE, PID_VARIABLE
from stepwatch.launch.helpers import (
    adopts_orphans,
    become,
    identity_of,
    pidfd_of,
    python_running,
    start_helper,
)
from stepwatch.launch.process import replace_with
from stepwatch.launch.watching import PLAN_VARIABLE, Plan

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def start(command: Sequence[str], env: dict[str, str], inherited: Mapping[str, str], plan: Plan) -> NoReturn:
    """Raises CannotStartError, in the process that was to become the command."""
    file = env.get(FILE_VARIABLE, "")
    # An outer `stepwatch run` became this one, or is process 1 and so has no monitor.
    needs_monitor = inherited.get(PID_VARIABLE) not in ("1", str(os.getpid()))
    if file and _must_stay(command, env, plan):
        _start_as_parent(command, env, inherited, plan)
    if not adopts_orphans():  # or the command would find them among its children
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if (pidfd := pidfd_of(os.getpid())) >= 0:
                stack.callback(os.close, pidfd)
            if needs_monitor:
                listener, env[monitor_link.MONITOR_VARIABLE] = monitor_link.listen()
                _start_monitor(stack.enter_context(listener), os.getpid(), pidfd, file)
            if file and (plan.summarises or (plan.follows and is_first_on_node())):
                _start_watcher(plan, file, pidfd, inherited)
    replace_with(command, with_forwarded(env))


def _must_stay(command: Sequence[str], env: Mapping[str, str], plan: Plan) -> bool:
    """A container or a Slurm step ends with the process that it started, and takes the watcher with it."""
    if plan.end_on or plan.notifies or (plan.follows and adopts_orphans()):
        return True
    return plan.summarises and "SLURM_JOB_ID" in env and not runs_python(command)


def _start_as_parent(
    command: Sequence[str], env: dict[str, str], inherited: Mapping[str, str], plan: Plan
) -> NoReturn:
    prctl, file = ctypes.CDLL(None).prctl, env[FILE_VARIABLE]
    listener, name = monitor_link.listen()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if (child := os.fork()) == 0:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)  # the one signal that cannot be passed on
        signal.signal(signal.SIGCHLD, on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        own = {PID_VARIABLE: str(os.getpid()), PARENT_VARIABLE: "1", QUIET_VARIABLE: "1"}
        replace_with(command, with_forwarded(env | own | {monitor_link.MONITOR_VARIABLE: name}))
    ours, theirs = socket.socketpair()
    with contextlib.suppress(OSError):
        _start_monitor(listener, child, pidfd_of(child), "")
        _start_watcher(plan, file, theirs.fileno(), inherited)
    charge = json.dumps([child, ours.fileno(), file, plan.grace_seconds])
    kept = {key: value for key, value in inherited.items() if key == "LD_LIBRARY_PATH"}
    # A new program, as these arguments may hold a webhook's address.
    become(
        python_running("launch.parent", charge), [ours.fileno()], kept | {monitor_link.MONITOR_VARIABLE: name}
    )


def _start_monitor(listener: socket.socket, pid: int, pidfd: int, command_file: str) -> None:
    words = python_running("launch.monitor", *identity_of(pid), command_file, listener.fileno(), pidfd)
    kept = {key: value for key, value in os.environ.items() if key == "LD_LIBRARY_PATH"}
    start_helper(words, [listener.fileno(), pidfd], kept)


def _start_watcher(plan: Plan, command_file: str, ending: int, inherited: Mapping[str, str]) -> None:
    """`ending` becomes readable once the command has ended."""
    words = python_running(
        "watcher.process", *identity_of(os.getpid()), command_file, ending, has_packages=True
    )
    env = {key: value for key, value in inherited.items() if key != FILE_VARIABLE}
    start_helper(words, [2, ending], env | {PLAN_VARIABLE: json.dumps(plan), "STEPWATCH_DISABLE": "1"})
