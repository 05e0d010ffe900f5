"""Turns the stand-in's journal of launches, events and syncs into the trace of a step."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from stepwatch.model.speed import trace
from stepwatch.model.speed.kernels import Work
from stepwatch.model.speed.network import Transfer
from stepwatch.model.speed.trace import Action, Place, Trace

# As in standin/source/journal.h.
(
    ENTER,
    LEAVE,
    LAUNCH,
    RECORD,
    WAIT,
    SYNC_STREAM,
    SYNC_EVENT,
    SYNC_DEVICE,
    CALL,
    CALLS,
    CAPTURE,
    CAPTURED,
    REPLAY,
) = range(13)
MOST_ENTRIES = 1 << 23
_AS_THEY_ARE = {
    RECORD: trace.RECORD,
    WAIT: trace.WAIT,
    SYNC_EVENT: trace.SYNC_EVENT,
    SYNC_STREAM: trace.SYNC_STREAM,
    SYNC_DEVICE: trace.SYNC_DEVICE,
}
_NO_PART_OF_A_STEP = ("evaluation", "checkpoint", "compile")
_FOREIGN = (Work("unknown", 0),)  # a launch outside PyTorch's operators and Triton


class Label(NamedTuple):
    """What Python knows of a call that the journal brackets."""

    place: Place
    work: tuple[Work, ...] = ()
    transfer: Transfer | None = None
    launcher: str = "eager"
    is_sync: bool = False  # though the stand-in is not asked to wait
    is_cudnn: bool = False  # the stand-in's launches nothing


class _Numbers(dict[Hashable, int]):
    def __missing__(self, key: Hashable) -> int:
        return self.setdefault(key, len(self))


class Journal:
    def __init__(self) -> None:
        library = ctypes.PyDLL("libcuda.so.1")
        self._enter, self.leave, self._take = (
            library.standin_enter,
            library.standin_leave,
            library.standin_take_journal,
        )
        self._enter.argtypes, self._take.restype = (
            (ctypes.c_void_p, ctypes.c_void_p),
            ctypes.POINTER(ctypes.c_long),
        )
        self.labels: list[Label | None] = []
        self._streams, self._events = _Numbers(), _Numbers()
        self._operators, self._exchanges, self._places = _Numbers(), _Numbers(), _Numbers()
        self._graphs: dict[int, list[Action]] = {}
        self._actions: list[Action] = []
        self._before_capture: list[Action] = []
        self._entries()

    def enter(self, stream: int) -> int:
        """Returns where in `labels` to say what it was, before the journal is read."""
        self.labels.append(None)
        self._enter(stream, len(self.labels) - 1)
        return len(self.labels) - 1

    def end_step(self) -> Callable[[], Trace] | None:
        """None for a step that is too long for the journal."""
        entries, labels, self.labels = self._entries(), self.labels, []
        self._read(entries, labels)
        actions, self._actions = self._actions, []
        return None if len(entries) >= 3 * MOST_ENTRIES else lambda: self._trace(actions)

    def _trace(self, actions: list[Action]) -> Trace:
        tables: list[Any] = [list(each) for each in (self._operators, self._exchanges, self._places)]
        awaited = {each.subject for each in actions if each.kind in (trace.WAIT, trace.SYNC_EVENT)}
        kept = [
            each
            for each in actions
            if tables[2][each.place].phase not in _NO_PART_OF_A_STEP
            and (each.kind != trace.RECORD or each.subject in awaited)
        ]
        return Trace(tables[0], tables[1], tables[2], kept)

    def _entries(self) -> list[int]:
        count = ctypes.c_long()
        numbers = self._take(ctypes.byref(count))
        return numbers[: 3 * count.value] if count.value else []

    def _read(self, entries: list[int], labels: list[Label | None]) -> None:
        inside: list[list[Any]] = []  # each open call's label and stream, and whether it has launched
        calls: dict[int, list[Label]] = {}  # of NCCL, by stream, until their group ends
        place = self._places[Place("other", None)]
        for kind, handle, subject in zip(entries[::3], entries[1::3], entries[2::3]):  # noqa: B905
            stream, add = self._streams[handle], self._actions.append
            if kind == ENTER:
                label = labels[subject] if subject < len(labels) else None
                inside.append([label, stream, False])
                place = self._places[label.place] if label else place
            elif kind == LEAVE and inside:
                label, stream, has_launched = inside.pop()
                if label and label.is_cudnn and not has_launched:
                    add(Action(trace.RUN, stream, self._operators[label.work], self._places[label.place]))
                if (
                    inside
                    and label
                    and any(each.is_arithmetic or each.kind == "depthwise" for each in label.work)
                ):
                    inside[-1][2] |= bool(
                        inside[-1][0] and inside[-1][0].is_cudnn
                    )  # it has handed its work on
                if label and label.is_sync:
                    add(Action(trace.SYNC_STREAM, stream, 0, self._places[label.place]))
            elif kind == LAUNCH and not inside:
                add(Action(trace.RUN, stream, self._operators[_FOREIGN], place))
            elif kind == LAUNCH and not inside[-1][2] and (label := inside[-1][0]) and label.work:
                inside[-1][2], place = True, self._places[label.place]
                add(Action(trace.RUN, stream, self._operators[label.work], place, label.launcher))
            elif kind == CALL and (
                label := next((each[0] for each in inside if each[0] and each[0].transfer), None)
            ):
                if not any(each is label for each in calls.setdefault(stream, [])):
                    calls[stream].append(label)
            elif kind == CALLS and (group := tuple(each.transfer for each in calls.pop(stream, ()))):
                add(Action(trace.EXCHANGE, stream, self._exchanges[group], place))
            elif kind in _AS_THEY_ARE:
                add(Action(_AS_THEY_ARE[kind], stream, self._events[subject], place))
            elif kind == CAPTURE:
                self._before_capture, self._actions = self._actions, []
            elif kind == CAPTURED:
                self._graphs[subject], self._actions = self._actions, self._before_capture
            elif kind == REPLAY:  # its branches are taken to run in turn
                work = (
                    each for each in self._graphs.get(subject, ()) if each.kind in (trace.RUN, trace.EXCHANGE)
                )
                self._actions += (each._replace(stream=stream, launcher="graph") for each in work)
