"""Tells the models that a process trains one after another, or on several threads, from the parts of one job.

A trial begins where an optimizer is built, after training has begun, for weights that are all new, and the
next model to run has none of the weights trained so far. A GAN's optimizers, or an actor's and a critic's,
are built before its first step. A rebuilt optimizer has old weights, and a resumed one has state.

The tracker follows one thread. A trial on another thread gets only its steps and their times.
"""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial
from threading import get_ident
from typing import Any

import torch

from stepwatch.client.output.sender import Sender
from stepwatch.client.pytorch.inventory import WeakSet
from stepwatch.client.pytorch.job_metadata import JobMetadata
from stepwatch.client.pytorch.patching import is_tracing, patch_optimizer
from stepwatch.client.pytorch.pools import PoolWorker
from stepwatch.client.pytorch.reporter import Reporter
from stepwatch.client.pytorch.stored import plain, states_of, unobserved, updated_by, weights_of
from stepwatch.client.record import StepRecord
from stepwatch.client.sampling.stacks import outermost_frame
from stepwatch.wire.limits import MAX_TRIALS

LOOKS_FOR_A_MODEL = 64  # one a step


class _Trial:
    def __init__(self, index: int) -> None:
        self.index = index
        self.thread: int | None = None
        self.weights, self.optimizers = WeakSet(), WeakSet()
        self.has_helpers = False  # it went on after another model's training, which so was a part of it
        # Beside the tracker's thread:
        self.sender: Sender | None = None
        self.leader: int | None = None  # the id of the optimizer whose steps count
        self.stepped_at = time.monotonic()
        self.looks_left = 0  # for its model, whose calls are hidden while the tracker's thread is in one

    def describe(self, module: Any) -> None:
        if self.sender is None or module is None or not self.looks_left:
            return
        weights, trained = list(weights_of(module)), self.weights.living()
        if {id(weight) for weight in trained} <= set(map(id, weights)):
            trained = [weight for weight in trained if plain(weight).requires_grad]
            keys = {"parameters": _elements(weights), "trainable_parameters": _elements(trained)}
            self.sender.identity, self.looks_left = {**self.sender.identity, "description": keys}, 0

    def holds_any(self, weights: list[Any]) -> bool:
        return any(id(weight) in self.weights.references for weight in weights)

    def is_over(self) -> bool:
        return not self.optimizers.references or outermost_frame(self.thread) is None


class Trials:
    def __init__(self, reporter: Reporter, metadata: JobMetadata) -> None:
        self._reporter, self._tracker, self._metadata = reporter, reporter.tracker, metadata
        self.unsettled: dict[int, WeakSet] = {}  # by thread, the optimizers built since it last trained
        self.on_switch: list[Callable[[], None]] = []
        self._tracked, self._count = _Trial(0), 1
        self._trial_of: dict[int, tuple[_Trial, object]] = {}  # by the id of an optimizer
        self._beside: dict[int, _Trial] = {}  # by thread
        self._rest: Sender | None = None  # of other threads' trials past the limit
        self._lock = threading.RLock()

    def install(self) -> None:
        pool_worker = PoolWorker(self._reporter)

        def enter(args: tuple[Any, ...], _: object) -> None:
            pool_worker.watch()
            if not self._tracker.is_inside_call or not self._tracker.is_ours():
                self.unsettled.setdefault(get_ident(), WeakSet()).add(args[0])

        patch_optimizer(self._reporter, "__init__", enter)
        os.register_at_fork(after_in_child=self._after_fork)

    def settle(self, module: Any) -> None:
        """Before a forward or a backward, while any optimizer is unsettled."""
        if (built := self.unsettled.pop(get_ident(), None)) is None:
            return
        if optimizers := built.living():
            with self._lock:
                self._place(optimizers, module, is_just_built=True)
        if trial := self._beside.get(get_ident()):
            trial.describe(module)

    def before_describing(self, module: Any) -> None:
        """The model that the trial had is gone, and this one may be an earlier trial's."""
        if module is None or not self._tracker.counter.steps or self._count == 1:
            return
        trained = [weight for weight in weights_of(module) if plain(weight).requires_grad]
        with self._lock:
            for trial, _ in list(self._trial_of.values()):
                if trial.sender is None and trial is not self._tracked and trial.holds_any(trained):
                    self._return_to(trial)
                    return

    def before_step(self, optimizer: Any) -> bool:
        """For an optimizer that has not stepped in this trial. Returns whether the tracker is to see it."""
        if is_tracing():
            return True
        self.settle(None)
        with self._lock:
            if id(optimizer) not in self._trial_of:  # another thread has built it, or it is a copy
                for built in list(self.unsettled.values()):
                    built.references.pop(id(optimizer), None)
                self._place([optimizer], None, is_just_built=False)
            trial = self._trial_of[id(optimizer)][0]
            if trial.sender is None and trial is not self._tracked:
                if self._tracked.thread == get_ident() and len(self._tracker.stack) == 0:
                    self._return_to(trial)
                    self._tracker.counter.backward()  # this update's work came before the switch
                else:
                    self._adopt(self._tracked, [optimizer])
            return trial.sender is None

    def after_step(self, optimizer: Any) -> bool:
        """For the same. Returns whether it belongs to a trial beside the tracker's."""
        trial = self._trial_of.get(id(optimizer), (self._tracked,))[0]
        if trial.sender is None or (session := self._reporter.session) is None:
            return False
        if trial.leader not in trial.optimizers.references:
            trial.leader = id(optimizer)
        if trial.leader == id(optimizer):
            record, now = StepRecord(), time.monotonic()
            record.steps, record.seconds, trial.stepped_at = 1, now - trial.stepped_at, now
            trial.sender.submit(record)
            session.note_progress()
            if trial.looks_left:
                trial.looks_left -= 1
                self.unsettled.setdefault(get_ident(), WeakSet())
        return True

    def _place(self, optimizers: list[Any], module: Any, is_just_built: bool) -> None:
        thread, tracked = get_ident(), self._tracked
        own = self._beside.get(thread, tracked)
        trained = [weight for each in optimizers for weight in updated_by(each)]
        if module is not None:
            trained += weights_of(module)
        trained = [weight for weight in trained if plain(weight).requires_grad]
        resumes = any(map(_has_stepped, optimizers))
        if (model := self._metadata.trained_model()) is not None:
            for weight in weights_of(model) if own is tracked and tracked.thread is not None else ():
                tracked.weights.add(weight)  # the frozen ones too, which may thaw
        is_new = bool(trained) and not (resumes or own.holds_any(trained) or tracked.holds_any(trained))
        if tracked.thread is None:
            self._reporter.resumes = resumes
        elif is_new and self._reporter.may_begin_trial():
            if tracked.thread != thread and not tracked.is_over():
                own = self._begin_beside(thread, trained)
            elif tracked.thread != thread or (is_just_built and self._may_be_followed()):
                self._end_beside(thread)
                self._switch(own := self._next())
        if own.thread is None:
            own.thread = thread
        self._adopt(own, optimizers)

    def _return_to(self, trial: _Trial) -> None:
        trial.has_helpers = True
        self._adopt(trial, self._tracked.optimizers.living())
        self._switch(trial)

    def _may_be_followed(self) -> bool:
        takes_helpers = self._tracked.has_helpers and self._tracked.optimizers.references
        return bool(self._tracker.counter.steps and not takes_helpers)

    def _next(self) -> _Trial:
        self._count += 1
        return _Trial(min(self._count - 1, MAX_TRIALS))

    def _adopt(self, trial: _Trial, optimizers: list[Any]) -> None:
        for optimizer in optimizers:
            key = id(optimizer)
            self._trial_of[key] = trial, weakref.ref(optimizer, partial(self._trial_of.pop, key))
            trial.optimizers.add(optimizer)
            for weight in updated_by(optimizer):
                trial.weights.add(weight)

    def _switch(self, trial: _Trial) -> None:
        session, is_same = self._reporter.session, trial.index == self._tracked.index
        self._tracked = trial
        self._tracker.begin_trial()
        if session is not None and not is_same:
            session.begin_trial(trial.index)
        for forget in self.on_switch:
            forget()

    def _begin_beside(self, thread: int, trained: list[Any]) -> _Trial:
        session = self._reporter.session
        assert session
        self._end_beside(thread)
        trial = self._beside[thread] = self._next()
        self._tracker.other_trials.add(thread)
        if trial.index == MAX_TRIALS:
            trial.sender = self._rest = self._rest or session.open_beside(trial.index, {}, lambda: False)
            return trial
        description, trial.looks_left = {"trainable_parameters": _elements(trained)}, LOOKS_FOR_A_MODEL
        trial.sender = session.open_beside(trial.index, description, lambda: _has_ended(trial))
        return trial

    def _end_beside(self, thread: int) -> None:
        self._tracker.other_trials.discard(thread)
        trial = self._beside.pop(thread, None)
        if trial and trial.sender and trial.sender is not self._rest:
            trial.sender.close({})

    def _after_fork(self) -> None:
        self._lock = threading.RLock()


def _has_ended(trial: _Trial) -> bool:
    return trial.leader is not None and trial.is_over()


def _elements(weights: list[Any]) -> int:
    return sum(plain(weight).shape.numel() for weight in {id(each): each for each in weights}.values())


def _has_stepped(optimizer: Any) -> bool:
    """Adagrad is built with state, and a count of 0."""
    for _, state in states_of(optimizer):
        count: Any = state.get("step")
        with unobserved():
            is_on_host = type(count) is int or (type(count) is torch.Tensor and count.is_cpu)
            return bool(count) if is_on_host else bool(state)
    return False
