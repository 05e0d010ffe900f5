"""Looks ahead in the loader that feeds training, and gives the script its largest batch, then a usual one."""

from __future__ import annotations

import copy
import functools
import math
import os
import random
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.utils.data._utils.pin_memory import pin_memory
from torch.utils.data.dataloader import _BaseDataLoaderIter

from stepwatch.client.import_hooks import when_imported
from stepwatch.client.pytorch.inputs import main_input
from stepwatch.client.timing.tracker import StepTracker
from stepwatch.rehearsal.inside.folder import Part

MOST_BATCHES, MOST_SECONDS = 1000, 20.0
# While all are of one size, it gives up sooner.
FEWEST_ALIKE, MOST_ALIKE, MOST_SECONDS_ALIKE = 4, 256, 2.0
ALIKE = 1.01  # file names and a few labels may differ
MOST_LOADERS, MOST_DEPTH, MOST_PREFETCHED_STEPS = 16, 6, 2
_KEPT_AN_OCTAVE = 8
_STUCK_SIGNAL = signal.SIGRTMIN + 8


class _Stuck(BaseException):
    """A dataset's own `except Exception` must let it pass."""


class _Kept(NamedTuple):
    elements: int
    batch: Any

    def figures(self) -> dict[str, object]:
        main = main_input(self.batch)
        shape = None if main is None or main.is_nested else list(main.shape)
        return {"elements": self.elements, "shape": shape}


class _Survey:
    """The sizes of one loader's batches, with a copy of the largest, and of one of each rough size."""

    def __init__(self) -> None:
        self.sizes: list[int] = []
        self.largest = _Kept(-1, None)
        self.given = 0  # to the script
        self.obstacle: str | None = None
        self._by_size: dict[int, _Kept] = {}

    def add(self, batch: Any) -> None:
        if self.obstacle:
            return
        try:
            leaves = list(_leaves(batch, 0))
            if any(isinstance(each, torch.Tensor) and each.is_cuda for each in leaves):
                self.obstacle = "it makes its batches on the GPU"  # where copies would add to the peak
                return
            size = sum(map(_elements, leaves))
            rough = round(_KEPT_AN_OCTAVE * math.log2(size + 1))
            if size > self.largest.elements or rough not in self._by_size:
                kept = _Kept(size, copy.deepcopy(batch))  # the script may change its own
                self._by_size.setdefault(rough, kept)
                self.largest = kept if size > self.largest.elements else self.largest
            self.sizes.append(size)
        except Exception:
            self.obstacle = "its batches cannot be copied"

    def varies(self) -> bool:
        return max(self.sizes) > ALIKE * min(self.sizes)

    def forget_remainder(self) -> None:
        """An epoch's last batch is often a part of one."""
        if len(self.sizes) > 1 and self.sizes[-1] < min(self.sizes[:-1]):
            self.sizes.pop()

    @functools.cached_property
    def usual(self) -> _Kept:
        """Nearest to the mean, from which a whole run's time follows."""
        mean = sum(self.sizes) / len(self.sizes)
        return min((*self._by_size.values(), self.largest), key=lambda each: abs(each.elements - mean))


class LookAhead:
    """It looks at the first fetch after step 1, as only training shows which loader is its own.

    It reads from the script's own iterator, and then owes it as many batches, so an epoch keeps its length.
    """

    def __init__(self, part: Part, tracker: StepTracker) -> None:
        self._part, self._tracker, self._pid = part, tracker, os.getpid()
        self._surveys: dict[tuple[int, int], _Survey] = {}
        self._training: tuple[int, int] | None = None
        self._is_fetching = self._varies = False
        self._iterator: Any = None
        self._owed: float = 0
        self._in_order: deque[Any] = deque()
        self._ending: Exception | None = None  # what the iterator raised after those that are owed
        self._given_before = self._fed_in_step = self._largest_step = self._usual_step = 0

    def install(self) -> None:
        """Before the client's hooks, which then see one fetch."""
        real = _BaseDataLoaderIter.__next__

        @functools.wraps(real)
        def fetch(iterator: Any) -> Any:
            if self._is_fetching or os.getpid() != self._pid or not self._tracker.is_ours():
                return real(iterator)
            self._is_fetching = True
            try:
                return self._fetch(iterator, functools.partial(real, iterator))
            finally:
                self._is_fetching = False

        _BaseDataLoaderIter.__next__ = fetch  # type: ignore[method-assign, assignment, unused-ignore]
        # A script that sets no seed then shuffles alike each time.
        random.seed(0)
        torch.default_generator.manual_seed(0)
        when_imported("numpy.random", lambda module: module.seed(0))

    def _fetch(self, iterator: Any, real: Callable[[], Any]) -> Any:
        tracker, key = self._tracker, (id(iterator._dataset), id(iterator._index_sampler))
        steps = tracker.timeline.steps
        if self._training is None and tracker.timeline.phase != "evaluation":
            if key not in self._surveys and len(self._surveys) >= MOST_LOADERS:
                del self._surveys[next(iter(self._surveys))]
            survey = self._surveys.setdefault(key, _Survey())
            batch = real()
            survey.add(batch)
            survey.given += 1
            if not steps or key[0] != tracker.training_loader:
                return batch
            self._training, self._surveys = key, {key: survey}
            if self._part.rank or self._part.folder.wanted_ranks():
                survey.obstacle = "a pipeline's stages must agree on their batches"
            if not survey.obstacle:
                self._given_before, self._fed_in_step = survey.given - 1, steps + 1
                self._look(survey, iterator, real)
        elif key == self._training:
            survey, batch = self._surveys[key], self._next(iterator, real)
            survey.given += 1
        else:
            return real()
        if not self._varies:
            return batch
        return _copy(survey.largest if steps < self._fed_in_step else survey.usual, iterator)

    def _look(self, survey: _Survey, iterator: Any, real: Callable[[], Any]) -> None:
        self._part.progress("looking ahead in its loader")
        self._iterator, began = iterator, time.monotonic()
        needed = self._part.settings["steps"] * survey.given
        try:
            with _interrupted_after(1.5 * MOST_SECONDS):
                while not survey.obstacle and not _is_enough(survey, time.monotonic() - began):
                    batch = real()
                    self._owed += 1
                    was_alike = not survey.varies()
                    survey.add(batch)
                    if was_alike and self._owed <= needed:  # a copy holds none of a worker's descriptors
                        self._in_order.append(_Kept(0, batch if survey.obstacle else copy.deepcopy(batch)))
        except _Stuck:  # it may wait for training, and a generator does not outlive an interruption
            self._owed = math.inf
        except Exception as error:
            self._ending = error
            if isinstance(error, StopIteration):
                survey.forget_remainder()
            else:
                self._part.assume(
                    f"the loader raised {type(error).__name__} after {len(survey.sizes):,} batches, "
                    "as it may in the real job"
                )
        self._varies = not survey.obstacle and survey.varies()
        self._part.progress(f"in step {self._fed_in_step}")

    def _next(self, iterator: Any, real: Callable[[], Any]) -> Any:
        if iterator is self._iterator and self._owed:
            self._owed -= 1
            assert self._training
            kept = self._in_order.popleft() if self._in_order else self._surveys[self._training].usual
            return _copy(kept, iterator)
        if iterator is self._iterator and self._ending:
            ending, self._ending = self._ending, None
            raise ending
        return real()

    def end_step(self) -> bool:
        """Whether it needs another. A trainer that fetches ahead meets each batch a step or two later."""
        tracker = self._tracker
        steps = tracker.timeline.steps
        if self._varies and self._training and steps == self._fed_in_step:
            given = self._surveys[self._training].given
            a_step = min(given - self._given_before, tracker.counter.batches // steps or given)
            behind = min(max(0, given / a_step - steps), MOST_PREFETCHED_STEPS)
            self._largest_step, self._usual_step = steps + math.floor(behind), steps + 1 + math.ceil(behind)
        return steps < self._usual_step

    def figures(self) -> dict[str, object]:
        survey = self._surveys[self._training] if self._training else None
        if survey is None or survey.obstacle:
            is_loaded = self._tracker.training_loader is not None
            why = "the steps ended first" if is_loaded else "no DataLoader was seen to feed the steps"
            return {"why_no_batches": survey.obstacle if survey else why}
        steps = self._tracker.timeline.steps
        return {
            "batches": {
                "looked_at": len(survey.sizes),
                "vary": self._varies,
                "usual": survey.usual.figures(),
                "largest": survey.largest.figures(),
                "is_peak_of_largest": not self._varies or 0 < self._largest_step <= steps,
                "is_time_of_usual": not self._varies or 0 < self._usual_step <= steps,
            }
        }


def _is_enough(survey: _Survey, seconds: float) -> bool:
    count = len(survey.sizes)
    if count >= MOST_BATCHES or seconds > MOST_SECONDS:
        return True
    is_long = count >= MOST_ALIKE or (count >= FEWEST_ALIKE and seconds > MOST_SECONDS_ALIKE)
    return is_long and not survey.varies()


def _copy(kept: _Kept, iterator: Any) -> Any:
    batch = copy.deepcopy(kept.batch)
    return pin_memory(batch) if iterator._pin_memory else batch


def _leaves(value: Any, depth: int) -> Iterator[Any]:
    if isinstance(value, Mapping):
        value = list(value.values())
    elif not isinstance(value, (torch.Tensor, list, tuple)) and hasattr(value, "__dict__"):
        value = list(vars(value).values())
    if not isinstance(value, (list, tuple)):
        yield value
    elif depth < MOST_DEPTH:
        for each in value:
            yield from _leaves(each, depth + 1)


def _elements(leaf: Any) -> int:
    """Text that the script tokenizes later counts by its characters."""
    if isinstance(leaf, torch.Tensor):
        return int(leaf.numel())
    if isinstance(leaf, (str, bytes)):
        return len(leaf)
    return size if isinstance(size := getattr(leaf, "size", 1), int) else 1  # as a NumPy array has


@contextmanager
def _interrupted_after(seconds: float) -> Iterator[None]:
    """Only the main thread can be."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        raise _Stuck

    signal.signal(_STUCK_SIGNAL, interrupt)
    timer = threading.Timer(seconds, signal.pthread_kill, (threading.get_ident(), _STUCK_SIGNAL))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        signal.signal(_STUCK_SIGNAL, signal.SIG_IGN)
