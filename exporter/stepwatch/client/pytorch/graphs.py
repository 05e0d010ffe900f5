"""Turns the capture and the replays of CUDA graphs into the tracker's events."""

from __future__ import annotations

import functools
import weakref
from typing import Any

import torch

from stepwatch.client.pytorch.clock import Captures, clock_in_use
from stepwatch.client.pytorch.patching import guarded, not_compiled, patch
from stepwatch.client.pytorch.reporter import Reporter
from stepwatch.client.timing.tracker import Captured, Leave


class Graphs:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self._tracker, self._timeline = reporter, reporter.tracker, reporter.timeline
        self._captured: dict[int, tuple[Captured, object]] = {}  # by the graph's id

    def install(self) -> None:
        for graph in (torch.cuda.CUDAGraph, getattr(getattr(torch, "accelerator", None), "Graph", None)):
            if graph is not None:
                self._watch_captures(graph)
                patch(self._reporter, graph, "replay", self._enter_replay)
        Captures.are_seen = True

    def _watch_captures(self, graph: Any) -> None:
        """A capture is over once it fails to begin, and however it ends."""
        capture_begin, capture_end = graph.capture_begin, graph.capture_end
        begin, end = guarded(self._reporter, self._begin), guarded(self._reporter, self._end)

        @functools.wraps(capture_begin)
        def begin_watched(self: object, *args: Any, **kwargs: Any) -> Any:
            try:
                begin(self)
                return capture_begin(self, *args, **kwargs)
            except BaseException:
                end(self)
                raise

        @functools.wraps(capture_end)
        def end_watched(self: object, *args: Any, **kwargs: Any) -> Any:
            try:
                return capture_end(self, *args, **kwargs)
            finally:
                end(self)

        graph.capture_begin, graph.capture_end = not_compiled(begin_watched), not_compiled(end_watched)

    def _begin(self, graph: object) -> None:
        Captures.under_way.add(id(graph))
        self._timeline.wait_for_reader()
        self._tracker.begin_capture()

    def _end(self, graph: object) -> None:
        key = id(graph)
        Captures.under_way.discard(key)
        if (captured := self._tracker.end_capture()) is not None:
            self._captured[key] = captured, weakref.ref(graph, functools.partial(self._captured.pop, key))

    def _enter_replay(self, args: tuple[Any, ...], _: object) -> Leave | None:
        known, tracker = self._captured.get(id(args[0])), self._tracker
        if self._reporter.session is None or not tracker.is_ours():
            return None
        if not tracker.is_inside_call and (
            clock := clock_in_use(getattr(self._timeline.clock, "device", None))
        ):
            self._timeline.use_clock(clock)
        return tracker.replay(known[0] if known else None)
