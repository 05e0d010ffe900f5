"""Reads what faulthandler writes as a process dies of a fatal signal."""

from __future__ import annotations

import re
from typing import NamedTuple

from stepwatch.client.stacks import Stack, printed_frames

SIGNALS = {
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
    "Illegal instruction": "SIGILL",
    "Segmentation fault": "SIGSEGV",
}
MAX_DUMP_BYTES = 256 * 1024


class Crash(NamedTuple):
    signal: str
    stack: Stack


def crash_in(dump: str) -> Crash | None:
    """The stack is that of the thread which crashed or, if that one runs no Python, the main thread's."""
    cause = re.search(r"^Fatal Python error: (.*)", dump, re.MULTILINE)
    if cause is None:
        return None
    threads = re.split(r"^(?=(?:Current thread|Thread) 0x)", dump[cause.end() :], flags=re.MULTILINE)
    crashed = next((printed_frames(thread) for thread in threads if thread.startswith("Current")), ())
    # Python's own fatal errors have other texts, and abort.
    return Crash(SIGNALS.get(cause[1], "SIGABRT"), (crashed or printed_frames(threads[-1]))[::-1])
