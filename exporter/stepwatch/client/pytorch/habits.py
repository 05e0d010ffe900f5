"""What the script does or has set up already, so that advice can follow from it."""

from __future__ import annotations

import gc
import os
import sys
from collections import defaultdict
from functools import partial
from time import perf_counter
from typing import Any

import torch

from stepwatch.client.patches import rebind
from stepwatch.client.pytorch.patching import around, patch
from stepwatch.client.pytorch.reporter import Reporter
from stepwatch.client.pytorch.stored import layers_of, param_groups_of
from stepwatch.client.sampling.stacks import Frame, call_site, frame_to_wire
from stepwatch.client.timing.event_buffer import OPAQUE_PHASES
from stepwatch.client.timing.tracker import Leave

MAX_SITES = 64
HABIT_CALLS = 3
FROZEN_BY_PYTHON = 1000  # 3.12 starts with a few hundred
_EMPTIERS = ("_cuda_emptyCache", "_accelerator_emptyCache")
_ALLOCATOR_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")


class _Sites:
    """Names the line that weighs most. Another must weigh twice as much, as each change is a new hello."""

    def __init__(self, reporter: Reporter, key: str, least: float) -> None:
        self._reporter, self._key, self._least = reporter, key, least
        self._weights: defaultdict[Frame, float] = defaultdict(float)
        self._named: Frame | None = None

    def add(self, weight: float) -> None:
        site, weights, session = call_site(sys._getframe()), self._weights, self._reporter.session
        if site is None or session is None or (site not in weights and len(weights) >= MAX_SITES):
            return
        weights[site] += weight
        if weights[site] >= (2 * weights[self._named] if self._named else self._least):
            self._named = site
            session.note_setup(**{self._key: frame_to_wire(site)})


class Habits:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._collections = _Sites(reporter, "collects_at", 0.0)
        self._emptyings = _Sites(reporter, "empties_cache_at", HABIT_CALLS)
        self._is_frozen = False

    def install(self) -> None:
        rebind(gc, "collect", partial(around, self._reporter, enter=self._enter_collection))
        for name in _EMPTIERS:
            if hasattr(torch._C, name):
                patch(self._reporter, torch._C, name, self._enter_emptying)

    def survey(self, optimizer: Any) -> None:
        # Counting walks through all that is frozen, so that is done only once.
        self._is_frozen = self._is_frozen or gc.get_freeze_count() > FROZEN_BY_PYTHON
        allocator = "".join(os.environ.get(name, "") for name in _ALLOCATOR_VARIABLES).replace(" ", "")
        if session := self._reporter.session:
            session.note_setup(
                is_gc_frozen=self._is_frozen,
                can_fuse_optimizer=_can_fuse(optimizer),
                expandable_segments="expandable_segments:True" in allocator,
            )

    def _is_in_a_step(self) -> bool:
        timeline = self._reporter.timeline
        return (
            bool(timeline.steps) and timeline.phase not in OPAQUE_PHASES and self._reporter.tracker.is_ours()
        )

    def _enter_collection(self, *_: object) -> Leave | None:
        return partial(self._leave_collection, perf_counter()) if self._is_in_a_step() else None

    def _leave_collection(self, began: float, *_: object) -> None:
        seconds = perf_counter() - began
        self._reporter.timeline.record.add_figures({"own_gc": seconds})
        self._collections.add(seconds)

    def _enter_emptying(self, *_: object) -> None:
        if self._is_in_a_step():
            self._emptyings.add(1)


def _can_fuse(optimizer: Any) -> bool:
    """Whether it takes `fused=True`, and was not given it."""
    groups = param_groups_of(layers_of(optimizer)[-1]) if optimizer is not None else []
    return any((fused := group.get("fused", True)) is None or fused is False for group in groups)
