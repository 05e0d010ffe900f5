"""Time as a GPU's compute stream sees it. The host runs ahead of the GPU, so its clock misplaces work."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from itertools import repeat, tee
from operator import attrgetter, itemgetter, methodcaller
from typing import Any, ClassVar

import torch

from stepwatch.client.pytorch import cuda_rules
from stepwatch.client.safety.faults import is_from_signal
from stepwatch.client.timing.clock import DeviceError, Mark
from stepwatch.wire.lines import as_label

MAX_SPARE_EVENTS = 8192

# torch.cuda's own functions wrap these in Python, which costs more than the calls themselves.
_Event: Any = torch.cuda.Event.__base__
_current_device: Any = getattr(torch._C, "_cuda_getDevice", None)


class Captures:
    """Those made through PyTorch, on any thread. `cuda_rules` guards against all others."""

    are_seen = False
    under_way: ClassVar[set[int]] = set()


class CudaClock:
    def __init__(self, device: int) -> None:
        self.device = device
        self._streams: dict[int, Any] = {}
        self.raw_stream = partial(torch._C._cuda_getCurrentRawStream, device)
        self.stream = self.current_stream()
        self.side_streams: dict[int, Any] = {}  # that collectives have used, by their raw handle
        self.spare: list[Any] = []
        self.relaxed = partial(cuda_rules.relaxed, device)
        cuda_rules.keep_in_forks(self)
        # A young collection is too short to starve a GPU.
        self.collection_marks = dict.fromkeys((1, 2), self._marker_without_python())

    def current_stream(self) -> Any:
        """The same object for the same stream."""
        raw = self.raw_stream()
        return self._streams.get(raw) or self._streams.setdefault(raw, torch.cuda.current_stream(self.device))

    def follow_current_stream(self) -> None:
        if self.may_read(in_background=False):
            self.stream = self.current_stream()
            self.side_streams.pop(self.raw_stream(), None)

    def is_captured(self, stream: Any) -> bool:
        """Whether a capture rules out recording on the stream, or querying it."""
        if stream.cuda_stream == self.raw_stream() and _current_device() == self.device:
            return cuda_rules.is_current_stream_captured()
        return bool(self.relaxed(cuda_rules.is_captured, stream))

    def mark(self, stream: Any = None) -> Mark | None:
        stream = stream or self.stream
        try:
            if self.is_captured(stream):
                return None
            try:
                event = self.spare.pop()
            except IndexError:
                event = _Event(enable_timing=True)
            event.record(stream)
        except RuntimeError as error:
            self.raise_unless_capture(error)
            return None
        return event

    def may_read(self, in_background: bool) -> bool:
        if Captures.under_way or (in_background and not Captures.are_seen):
            return False
        try:
            return not self.is_captured(self.stream)
        except RuntimeError as error:
            raise self.explained(error)  # noqa: B904

    def has_passed(self, mark: Mark) -> bool:
        try:
            return mark.query()  # type: ignore[no-any-return]
        except RuntimeError as error:
            self.raise_unless_capture(error)
            return False

    def is_idle(self) -> bool:
        try:
            return all(not self.is_captured(each) and each.query() for each in list(self._streams.values()))
        except RuntimeError as error:
            self.raise_unless_capture(error)
            return False

    def since(self, mark: Mark, origin: Mark) -> float:
        try:
            return origin.elapsed_time(mark) / 1000  # type: ignore[no-any-return]
        except RuntimeError as error:
            raise self.explained(error)  # noqa: B904

    def release(self, marks: Iterable[Mark]) -> None:
        if len(self.spare) < MAX_SPARE_EVENTS:
            self.spare += marks

    def raise_unless_capture(self, error: Exception) -> None:
        """Another thread may have begun one since we asked."""
        if not cuda_rules.is_about_capture(error):
            raise self.explained(error)

    def explained(self, error: Exception) -> Exception:
        """An error that has broken the CUDA context comes again from every call. Any other is ours."""
        if is_from_signal(error):
            return error
        try:
            if not self.is_captured(self.stream):
                self.relaxed(self.stream.query)
        except RuntimeError as again:
            if is_from_signal(again):
                raise
            if not cuda_rules.is_about_capture(again):
                failure = DeviceError()
                failure.__cause__ = error
                return failure
        return error

    def _marker_without_python(self) -> Callable[[], Mark | None]:
        """`mark`, as a chain of built-in callables."""
        events, to_record = tee(iter(partial(_Event, enable_timing=True), None))
        recorded = map(_Event.record, to_record, map(attrgetter("stream"), repeat(self)))
        mark = partial(next, map(itemgetter(0), zip(events, recorded)))  # noqa: B905
        refusals = cuda_rules.refusals(self.device, map(attrgetter("stream.cuda_stream"), repeat(self)))
        are_captured = map(any, zip(refusals, repeat(Captures.under_way)))
        choices: dict[bool, Callable[[], Mark | None]] = {False: mark, True: type(None)}
        return partial(next, map(methodcaller("__call__"), map(choices.__getitem__, are_captured)))


_clocks: dict[int, CudaClock] = {}


def clock_of(device: int) -> CudaClock:
    return _clocks.get(device) or _clocks.setdefault(device, CudaClock(device))


def clock_in_use(device: int | None = None) -> CudaClock | None:
    """The clock of the GPU that this process computes on. Never one that would need a new CUDA context."""
    if not torch.cuda.is_initialized():
        return None
    if device is None:
        candidates = (torch.cuda.current_device(), *range(torch.cuda.device_count()))
        device = next(filter(torch._C._cuda_hasPrimaryContext, candidates), None)
    if device is None:
        return None
    clock = clock_of(device)
    clock.follow_current_stream()
    return clock


def gpu_of(clock: CudaClock) -> dict[str, object]:
    """The keys of a hello."""
    properties = torch.cuda.get_device_properties(clock.device)
    uuid = getattr(properties, "uuid", None)
    return {
        "gpu": None if uuid is None else str(uuid),
        "gpu_model": as_label(properties.name),
        "gpu_memory_bytes": properties.total_memory,
    }
