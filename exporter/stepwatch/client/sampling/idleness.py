"""Whether a notebook or a prompt is waiting for its user."""

from __future__ import annotations

import sys
import threading

from stepwatch.client.sampling.stacks import current_stacks

# What runs the user's input in IPython, and in the `code` module and Python 3.13's prompt.
_RUNNERS = frozenset({"run_code", "runcode"})


def is_interactive() -> bool:
    shell = getattr(sys.modules.get("IPython.core.interactiveshell"), "InteractiveShell", None)
    return hasattr(sys, "ps1") or bool(shell and shell.initialized())


def is_idle(training_thread: int | None) -> bool:
    if not is_interactive():
        return False
    stacks, main = current_stacks(), threading.main_thread().ident
    if training_thread != main and training_thread in stacks:
        return False
    if main not in stacks:  # the classic prompt is C
        return True
    functions = {function for _, _, function in stacks[main]}
    # A script that has merely started a shell, or set a prompt, has no loop that reads input.
    waits = bool(functions & {"interact", "mainloop", "run_multiline_interactive_console"})
    is_kernel = any("ipykernel" in file for file, _, _ in stacks[main])
    return (waits or is_kernel) and not functions & _RUNNERS
