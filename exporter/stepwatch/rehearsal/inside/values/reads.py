"""Lists the lines at which the script read a value that was not computed."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType

from stepwatch.client.stacks import without_ours
from stepwatch.rehearsal.inside.values.contents import Doubt
from stepwatch.wire.frames import RUNTIME, origin_of, short_path

MOST_STEERING_LINES = 5
_STEERING = {
    Doubt.CHOSEN: "{} reads a choice among scores that were not computed, which was made evenly",
    Doubt.UNCOMPUTED: "{} reads a flag or a count that was not computed, and a real run may differ there",
}


class Reads:
    def __init__(self, assume: Callable[[str], None]) -> None:
        self._assume = assume
        self._steering: set[str] = set()
        self._has_read_number = False

    def note(self, doubt: Doubt, steers: bool) -> None:
        """Flags, counts and sizes steer. A real number is nearly always a loss or a norm for the log."""
        if doubt is Doubt.NONE or _is_asked_by_the_client():
            return
        if doubt is Doubt.PEERS:
            if steers and not _is_asked_by_pytorch():
                self._assume("counts and flags that come from other ranks are taken to equal this rank's")
        elif steers:
            self._note_steering(doubt, _line())
        elif not self._has_read_number:
            self._has_read_number = True
            self._assume(
                f"losses and other real numbers are made up, and no branch is taken to depend on them "
                f"(the first is read at {_line()})"
            )

    def _note_steering(self, doubt: Doubt, line: str) -> None:
        if line in self._steering:
            return
        self._steering.add(line)
        if len(self._steering) <= MOST_STEERING_LINES:
            self._assume(_STEERING[doubt].format(line))
        else:
            self._assume("further lines read flags, counts or choices that were not computed")


def _callers() -> list[tuple[str, int, str]]:
    """The innermost first."""
    found = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        found.append((frame.f_code.co_filename, frame.f_lineno or 0, ""))
        frame = frame.f_back
    return list(without_ours(found))


def _is_asked_by_the_client() -> bool:
    """It copies the loss and the masks, and steers nothing."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame is not None and str(frame.f_globals.get("__package__")).startswith("stepwatch.client")


def _is_asked_by_pytorch() -> bool:
    """As when DDP checks that all ranks have one model."""
    return all(
        "/torch/distributed/" in file or "/torch/nn/parallel/" in file for file, _, _ in _callers()[:1]
    )


def _line() -> str:
    callers = _callers()
    if not callers:
        return "the backward pass"
    file, line, _ = next((each for each in callers if origin_of(each[0]) != RUNTIME), callers[0])
    return f"{short_path(file)}:{line}"
