"""Lists the lines at which the script read a value that was not computed."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable

from stepwatch.client.sampling.stacks import without_ours
from stepwatch.rehearsal.inside.values.contents import Taint
from stepwatch.wire.frames import innermost_caller, short_path

MOST_LINES = 5
_NUMBERS = "losses and other real numbers are made up, and no branch is taken to depend on them"
_CHOICES = "experts are taken to be chosen evenly, and generated texts to run to their full length"


class Reads:
    def __init__(self, assume: Callable[[str], None]) -> None:
        self._assume = assume
        self._lines: set[str] = set()
        self._said: set[str] = set()

    def note(self, taint: Taint, steers: bool) -> None:
        """Flags, counts and sizes steer. A real number is nearly always a loss or a norm for the log."""
        if taint is Taint.NONE or _is_asked_by_the_client():
            return
        if taint is Taint.PEERS:
            if steers and not _is_asked_by_pytorch():
                self._assume("counts and flags that come from other ranks are taken to equal this rank's")
        elif taint is Taint.FINITE:
            self._assume("the loss and the gradients are taken to be finite, so no update is skipped")
        elif taint is Taint.CHOSEN:
            self._say_once(_CHOICES)
        elif not steers:
            self._say_once(_NUMBERS)
        elif (line := _line()) not in self._lines:
            self._lines.add(line)
            self._assume(
                f"{line} reads a flag or a count that was not computed, and a real run may differ there"
                if len(self._lines) <= MOST_LINES
                else "further lines read flags or counts that were not computed"
            )

    def _say_once(self, sentence: str) -> None:
        if sentence not in self._said:
            self._said.add(sentence)
            self._assume(f"{sentence} (first read at {_line()})")


def _callers() -> list[tuple[str, int, str]]:
    """The innermost first."""
    frames = traceback.walk_stack(sys._getframe())
    return list(without_ours([(frame.f_code.co_filename, line or 0, "") for frame, line in frames]))


def _is_asked_by_the_client() -> bool:
    """It copies the loss and the masks, and steers nothing."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe(1)))
    asker = next((name for name in modules if not name.startswith("stepwatch.rehearsal.")), "")
    return asker.startswith("stepwatch.client.")


def _is_asked_by_pytorch() -> bool:
    """As when DDP checks that all ranks have one model."""
    return all(
        "/torch/distributed/" in file or "/torch/nn/parallel/" in file for file, _, _ in _callers()[:1]
    )


def _line() -> str:
    if (caller := innermost_caller(_callers()[::-1], lambda frame: frame[0])) is None:
        return "the backward pass"
    file, line, _ = caller
    return f"{short_path(file)}:{line}"
