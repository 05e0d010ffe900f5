"""The keys of the `bye` that a process sends for itself."""

from __future__ import annotations

import re
import signal
import traceback

from stepwatch.client.exit.status import Exit
from stepwatch.client.safety.faults import is_from_signal
from stepwatch.client.sampling.stacks import printed_frames, stack_of_error, stack_to_wire
from stepwatch.runs.exit_status import SIGNALS_BY_EXIT_CODE
from stepwatch.wire.limits import MAX_MESSAGE_LENGTH
from stepwatch.wire.lines import as_label

_FROM_A_WORKER = re.compile(r"Caught \w+ in (DataLoader worker|pin memory|replica)")
_WORKER_DIED = re.compile(r"DataLoader worker \(pid(?:.*is killed by signal: ([\w -]+))?")


def bye_keys(exit: Exit, handled_signal: str | None = None) -> dict[str, object]:
    error, code, is_known = exit
    keys: dict[str, object] = {"exit_code": code} if code else {}
    if isinstance(error, KeyboardInterrupt):
        return {**keys, "signal": handled_signal or "SIGINT"}
    if name := handled_signal or SIGNALS_BY_EXIT_CODE.get(code or 0) or signal_of(error):
        return {**keys, "signal": name}
    if not is_known:
        return {"exit_unknown": True}
    if error is None or isinstance(error, GeneratorExit) or exit.is_clean:
        return {}
    text = _text_of(error)
    if _FROM_A_WORKER.match(text):  # the worker's traceback follows, and its last line would be cut off
        text = " ".join([text.splitlines()[0], *text.splitlines()[1:][-1:]])
    message = None if text == str(code) else as_label(text, MAX_MESSAGE_LENGTH) or None
    return {**keys, "error": as_label(type(error).__name__), "error_message": message}


def place_of(error: BaseException, phase: str | None) -> dict[str, object]:
    text, stack = _text_of(error), stack_of_error(error.__traceback__)
    if _WORKER_DIED.match(text):  # that is raised wherever the rank happens to be
        return {"phase": "data", "worker_crash": _worker_signal(error)}
    if _FROM_A_WORKER.match(text):
        stack += printed_frames(text)
    # A GPU's error is met later, in any phase.
    return {"phase": None if text.startswith("CUDA error") else phase, "stack": stack_to_wire(stack)}


def _worker_signal(error: BaseException) -> str | None:
    """A fetch that the death breaks raises an error of its own, from the one that names the signal."""
    deaths = (_WORKER_DIED.match(_text_of(each)) for each in (error, error.__cause__) if each is not None)
    names = {signal.strsignal(each): each.name for each in signal.Signals}
    return next((names[found[1]] for found in deaths if found and found[1] in names), None)


def _text_of(error: BaseException) -> str:
    """This describes even an error whose own text cannot be made."""
    return "".join(traceback.format_exception_only(type(error), error)).partition(": ")[2].strip()


def signal_of(error: BaseException | None) -> str | None:
    """torchrun's handler raises an error that names its signal."""
    number = None if error is None else vars(error).get("sigval")
    is_signal = isinstance(number, signal.Signals) and error is not None and is_from_signal(error)
    return number.name if is_signal and number else None
