"""Warnings for the trainer's standard error. The `logging` module's set-up belongs to the user."""

from __future__ import annotations

import contextlib
import os
import sys

QUIET_VARIABLE = "STEPWATCH_QUIET"
_MAX_TOPICS = 64
_topics: set[str] = set()


def _standard_error() -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        return os.fstat(2)[1:3]
    return None


_first_standard_error = _standard_error()


def warn_once(topic: str, text: str) -> None:
    if topic in _topics or len(_topics) >= _MAX_TOPICS:
        return
    _topics.add(topic)
    if sys.stderr is sys.__stderr__ and _standard_error() != _first_standard_error:
        return  # the script has closed it, and a file of its own may have its number
    with contextlib.suppress(AttributeError, OSError, ValueError):  # it may be None, broken or closed
        sys.stderr.write(f"stepwatch: {text}\n")
        sys.stderr.flush()
