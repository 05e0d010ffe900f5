"""How this process ends: by itself, with an error, with an exit code, or by a signal that it handles."""

from __future__ import annotations

import ctypes
import functools
import gc
import re
import signal
import sys
import traceback
from typing import Any, NoReturn

from stepwatch.client.crashes import Crash
from stepwatch.client.faults import is_from_signal, optional
from stepwatch.client.stacks import printed_frames, stack_of_error, stack_to_wire
from stepwatch.wire.limits import MAX_MESSAGE_LENGTH
from stepwatch.wire.lines import as_label

_SIGNALS_BY_EXIT_CODE = {128 + number: number.name for number in (signal.SIGINT, signal.SIGTERM)}
_FROM_A_WORKER = re.compile(r"Caught \w+ in (DataLoader worker|pin memory|replica)")
_exits: list[SystemExit] = []


def watch_exit() -> None:
    """Python does not tell exit handlers the exit code. It does read `code` from the SystemExit that ends it,
    with no frame left on the stack, so that attribute becomes a property which notices."""
    member = vars(SystemExit)["code"]
    if isinstance(member, property):
        return

    def read(error: SystemExit) -> Any:
        if sys._getframe().f_back is None:
            _exits.append(error)
        return member.__get__(error)

    @functools.wraps(builtin := sys.exit)
    def exit(*status: Any) -> NoReturn:
        raise SystemExit(*status)  # the built-in one makes no instance unless something catches it

    with optional("the exit code"):
        gc.get_referents(vars(SystemExit))[0]["code"] = property(read, member.__set__, member.__delete__)
        ctypes.PyDLL(None).PyType_Modified(ctypes.py_object(SystemExit))
        if sys.version_info < (3, 12):
            for module in (sys, sys.modules.get("__main__")):
                if getattr(module, "exit", None) is builtin:
                    module.exit = exit  # type: ignore[union-attr]


def final_error() -> BaseException | None:
    """What is ending the process. A multiprocessing worker runs its exit handlers while that still passes."""
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    error = sys.exc_info()[1] or (_exits[-1] if _exits else uncaught)
    # A script that logs an error and exits, as torch.multiprocessing does, has failed of that error.
    if isinstance(error, SystemExit) and _exit_code(error) and error.__context__ is not None:
        _exits.append(error)
        return error.__context__
    return error


def farewell(error: BaseException | None, handled_signal: str | None = None) -> dict[str, object]:
    """The keys of a bye."""
    is_exit = isinstance(error, SystemExit)
    exiting = error if isinstance(error, SystemExit) else _exits[-1] if _exits and error else None
    code = None if exiting is None else _exit_code(exiting)
    keys: dict[str, object] = {"exit_code": code} if code else {}
    if isinstance(error, KeyboardInterrupt):
        return {**keys, "signal": handled_signal or "SIGINT"}
    if name := handled_signal or _SIGNALS_BY_EXIT_CODE.get(code or 0) or _signal_of(error):
        return {**keys, "signal": name}
    if error is None or isinstance(error, GeneratorExit) or (is_exit and not code):
        return {}
    text = _text_of(error)
    if _FROM_A_WORKER.match(text):  # the worker's traceback follows, and its last line would be cut off
        text = " ".join([text.splitlines()[0], *text.splitlines()[1:][-1:]])
    message = None if text == str(code) else as_label(text, MAX_MESSAGE_LENGTH) or None
    return {**keys, "error": as_label(type(error).__name__), "error_message": message}


def place_of(error: BaseException, phase: str | None, worker: Crash | None) -> dict[str, object]:
    """The keys of a bye. `worker` is the last crash of a loader's worker."""
    text, stack = _text_of(error), stack_of_error(error.__traceback__)
    # A worker's death is raised wherever the rank happens to be, or breaks the fetch that is under way.
    if text.startswith("DataLoader worker (pid") or (worker and phase == "data"):
        crash = {"stack": stack_to_wire(worker.stack), "worker_crash": worker.signal} if worker else {}
        return {"phase": "data", **crash}
    if _FROM_A_WORKER.match(text):
        stack += printed_frames(text)
    # A GPU's error is met later, in any phase.
    return {"phase": None if text.startswith("CUDA error") else phase, "stack": stack_to_wire(stack)}


def _text_of(error: BaseException) -> str:
    """This describes even an error whose own text cannot be made."""
    return "".join(traceback.format_exception_only(type(error), error)).partition(": ")[2].strip()


def _exit_code(error: SystemExit) -> int:
    return error.code & 0xFF if isinstance(error.code, int) else int(error.code is not None)


def _signal_of(error: BaseException | None) -> str | None:
    """torchrun's handler raises an error that names its signal."""
    number = getattr(error, "sigval", None)
    return number.name if isinstance(number, signal.Signals) and error and is_from_signal(error) else None
