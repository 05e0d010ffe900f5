"""Python stacks as the wire carries them: files, lines and functions, and never a value."""

from __future__ import annotations

import dis
import functools
import gc
import os
import re
import sys
import traceback
from collections.abc import Callable, Container, Iterable
from itertools import accumulate, chain, compress, islice, repeat, takewhile
from operator import methodcaller
from types import CodeType, FrameType, TracebackType
from typing import Any, Optional

from stepwatch.wire.frames import LIBRARY, OWN, RUNTIME, origin_of
from stepwatch.wire.limits import MAX_FRAMES, MAX_PATH_LENGTH
from stepwatch.wire.lines import as_label

Frame = tuple[str, int, str]  # file, line and function
Stack = tuple[Frame, ...]  # the innermost last
Site = Optional[Frame]  # noqa: UP045

MAX_DEPTH = 256
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_OURS = tuple(os.path.join(_PACKAGE, name, "") for name in ("client", "rehearsal/inside"))
_PRINTED_FRAME = re.compile(r'^ +File "(.*)", line (\d{1,9}), in (.+)$', re.MULTILINE)
_call = methodcaller("__call__")
_all_frames = sys._current_frames  # before it is wrapped, as no Python code may run around it


def current_stacks(threads: Iterable[int] = (), but: Container[int | None] = ()) -> dict[int, Stack]:
    """By default of all threads. The frames are let go at once, as they hold the script's tensors."""
    frames = _uncollected(_all_frames)
    try:
        return {key: _stack_of(frames[key]) for key in threads or frames if key in frames and key not in but}
    finally:
        frames.clear()  # it holds this very frame, which would be a cycle


def outermost_frame(thread: int | None) -> FrameType | None:
    """None if that thread has ended."""
    frames = _uncollected(_all_frames)
    try:
        return next(reversed(_callers(frames.get(thread))), None)
    finally:
        frames.clear()


def instruction_of(thread: int | None) -> object:
    """Where its innermost frame is. That stays the same for as long as a call into C lasts."""
    frames = _uncollected(_all_frames)
    try:
        frame = frames.get(thread)
        return frame and (id(frame.f_code), frame.f_lasti)
    finally:
        frames.clear()


def handled_error(thread: int | None) -> BaseException | None:
    """The one in whose `except`, `finally` or `__exit__` that thread is. Python 3.9 does not tell."""
    found = _uncollected(getattr(sys, "_current_exceptions", dict)).get(thread or 0)
    error: BaseException | None = found[1] if isinstance(found, tuple) else found  # before Python 3.12
    return error


def is_in_a_loop(thread: int | None) -> bool:
    """Whether that thread stands inside a `for` or a `while` of the script's, or of a library's below it."""
    frames = _uncollected(_all_frames)
    try:
        for frame in _callers(frames.get(thread)):
            if frame.f_globals.get("__name__") == "runpy":
                break
            if origin_of(frame.f_code.co_filename) != RUNTIME and _is_in_a_loop(frame.f_code, frame.f_lasti):
                return True
        return thread not in frames
    finally:
        frames.clear()


@functools.lru_cache(maxsize=MAX_FRAMES)
def _is_in_a_loop(code: CodeType, offset: int) -> bool:
    jumps = (each for each in dis.get_instructions(code) if each.opcode in (*dis.hasjrel, *dis.hasjabs))
    return any(jump.argval <= offset <= jump.offset for jump in jumps)


def _uncollected(ask: Callable[[], Any]) -> Any:
    """Before Python 3.12, a collection can start inside a call into C, and let another thread run.

    That deadlocks `_current_frames`, and makes `f_back` read freed memory. No bytecode runs between these
    calls, so no other thread sees that the collector is off. `ask` must run none either.
    """
    if sys.version_info >= (3, 12):
        return ask()
    results: list[Any] = []
    results.extend(map(_call, chain((gc.isenabled, gc.disable, ask), compress((gc.enable,), results))))
    return results[2]


def _callers(frame: FrameType | None, most: int | None = None) -> list[FrameType]:
    """Of a frame that may be another thread's, and beginning with it."""
    outwards = takewhile(bool, accumulate(repeat("f_back"), getattr, initial=frame))
    found: list[FrameType] = _uncollected(functools.partial(list, islice(outwards, most)))
    return found


def _stack_of(innermost: FrameType) -> Stack:
    frames = ((frame.f_code, frame.f_lineno) for frame in reversed(_callers(innermost, MAX_DEPTH)))
    return without_ours((code.co_filename, line or 0, code.co_name) for code, line in frames)


def stack_of_error(trace: TracebackType | None) -> Stack:
    frames = ((frame.f_code, line) for frame, line in traceback.walk_tb(trace))
    return without_ours((code.co_filename, line or 0, code.co_name) for code, line in frames)


def printed_frames(text: str) -> Stack:
    """Of a traceback."""
    return without_ours((file, int(line), name) for file, line, name in _PRINTED_FRAME.findall(text))


def without_ours(frames: Iterable[Frame]) -> Stack:
    return tuple(frame for frame in frames if not frame[0].startswith(_OURS))


@functools.lru_cache(maxsize=4096)
def _origin(file: str) -> int:
    return RUNTIME if file.startswith(_OURS) else origin_of(file)


def call_site(frame: FrameType | None) -> Site:
    """The line that made a call: the script's own, or else a library's."""
    library = None
    while frame is not None:
        file = frame.f_code.co_filename
        if (origin := _origin(file)) == OWN:
            return file, frame.f_lineno or 0, frame.f_code.co_name
        if origin != RUNTIME and library is None:
            library = file, frame.f_lineno or 0, frame.f_code.co_name
        frame = frame.f_back
    return library


def site_in(stack: Stack) -> Site:
    return min(reversed(stack), key=lambda frame: origin_of(frame[0]), default=None)


def trimmed(stack: Stack, most: int = MAX_FRAMES) -> Stack:
    """Keeps the innermost frame, a library's innermost, the script's own, and then the inner ones."""
    if len(stack) <= most:
        return stack
    last = len(stack) - 1
    origins = [origin_of(frame[0]) for frame in stack]
    library = max((index for index in range(last) if origins[index] == LIBRARY), default=None)
    kept = sorted(range(last), key=lambda index: (index != library, origins[index], -index))[: most - 1]
    return tuple(stack[index] for index in (*sorted(kept), last))


def frame_to_wire(frame: Frame) -> dict[str, object]:
    file, line, function = frame
    return {
        "file": as_label(file[-MAX_PATH_LENGTH:], MAX_PATH_LENGTH),
        "line": line,
        "function": as_label(function),
    }


def stack_to_wire(stack: Stack) -> list[dict[str, object]] | None:
    return [frame_to_wire(frame) for frame in trimmed(stack)] or None
