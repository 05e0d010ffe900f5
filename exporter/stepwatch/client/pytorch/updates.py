"""Turns calls of optimizers and loss scalers into the tracker's events, and reads what a step ends with."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from functools import partial
from threading import get_ident
from typing import Any

import torch

from stepwatch.client.pytorch.checks.inspector import Inspector
from stepwatch.client.pytorch.habits import Habits
from stepwatch.client.pytorch.host_copies import copy_to_host
from stepwatch.client.pytorch.job_metadata import JobMetadata
from stepwatch.client.pytorch.loaders import Loaders
from stepwatch.client.pytorch.losses import Losses
from stepwatch.client.pytorch.memory import MemoryWatcher
from stepwatch.client.pytorch.patching import Function, guarded, is_tracing, not_compiled
from stepwatch.client.pytorch.reporter import Reporter
from stepwatch.client.pytorch.stored import forwarded, states_of, stored, unobserved
from stepwatch.client.pytorch.trials import Trials
from stepwatch.client.record import StepRecord
from stepwatch.client.safety.faults import optional
from stepwatch.client.timing.clock import HOST
from stepwatch.client.timing.tracker import OPTIMIZER_STEP, Leave

STEPS_TO_FIND_NUMBER = 32  # an fp16 run skips its first updates, and has no optimizer state until then


class _Hook(partial[None]):
    """A script's own optimizer class pickles by value, and takes PyTorch's global hooks with it.

    This one loads as the hook of the process that loads it, or as nothing where stepwatch does not run.
    """

    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        nothing = partial(object.__init__, 0)  # it takes any arguments, as `int` has only a `__new__`
        return getattr, (_HomeOfHooks(), self.name, nothing)


class _HomeOfHooks:
    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, ("torch.optim",)


def _hook(name: str, function: Function) -> _Hook:
    hook = _Hook(function)
    hook.name = f"_stepwatch_{name}"
    setattr(torch.optim, hook.name, hook)
    return hook


class Updates:
    def __init__(
        self,
        reporter: Reporter,
        metadata: JobMetadata,
        memory: MemoryWatcher,
        trials: Trials,
        inspector: Inspector,
        loaders: Loaders,
        habits: Habits,
    ) -> None:
        self._reporter, self._tracker, self._timeline = reporter, reporter.tracker, reporter.timeline
        self._metadata, self._memory, self._trials = metadata, memory, trials
        self._repeats, self._inspector = reporter.repeats, inspector
        self._loaders, self._habits = loaders, habits
        self.losses = Losses(self._tracker)
        self._optimizer_calls = 0
        self._planned: tuple[int, int] | None = None
        self._stepped = metadata.inventory.optimizers.references  # in this trial
        self._tracker.probes.before_step_ends = self._before_step_ends
        self.begin_trial()

    def begin_trial(self) -> None:
        self._counter, self.losses.is_finite = self._tracker.counter, None
        self._starts_afresh: bool | None = None  # whether the first optimizer had no state
        self._steps_before: int | None = None
        self._is_finding_number = False

    def install(self) -> None:
        # Every optimizer's hooks are called from this code. Compiled, it would drop them; the step inside it
        # still compiles.
        self._step_code = not_compiled(torch.optim.Optimizer.profile_hook_step(lambda: None)).__code__
        self._tracker.probes.is_inside_optimizer = self._is_inside_step
        hooks = sys.modules["torch.optim.optimizer"]
        hooks.register_optimizer_step_pre_hook(
            _hook("before_step", guarded(self._reporter, self._before_step, self._repeat_step))
        )
        hooks.register_optimizer_step_post_hook(
            _hook("after_step", guarded(self._reporter, self._after_step, self._end_repeat))
        )

    def enter_update(self, optimizer: Any, read: Callable[[], None]) -> Leave | None:
        """For a call that wraps the optimizer's and may skip it. `read` runs if it ends a step."""
        if not self._tracker.update():
            return None
        return lambda depth, _: self._tracker.end_update(depth, optimizer, read)

    def enter_scaled_update(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Leave | None:
        scaler, optimizer = args[0], args[1] if len(args) > 1 else kwargs["optimizer"]
        calls_before = self._optimizer_calls

        def read() -> None:
            with optional("skipped updates"):
                is_fused = forwarded(optimizer, "_step_supports_amp_scaling") is True
                if self._optimizer_calls > calls_before and not is_fused:
                    self.note_skipped([False])
                elif getattr(type(optimizer).step, "hooked", False) and not is_fused:
                    self.note_skipped([True])
                else:  # a fused optimizer is always called, and skips on the device
                    state = scaler._per_optimizer_states[id(optimizer)]
                    self.note_skipped(list(state["found_inf_per_device"].values()))

        return self.enter_update(optimizer, read) if stored(scaler, "_enabled") else None

    def note_skipped(self, flags: list[Any]) -> None:
        """The update was skipped if any of the flags, which may be on a GPU, is set."""
        copies = [copy_to_host(flag) for flag in flags]

        def read(record: StepRecord) -> None:
            with unobserved():
                record.count("skipped", any(map(bool, copies)) + 0)

        self._timeline.buffer.readers.append(read)

    def note_number(self, number: int) -> None:
        self._steps_before = number - self._counter.steps

    def note_total(self, total: object, done: object) -> None:
        """A framework's count of steps. It holds from the next, which may be a new trial's first."""
        if type(total) is int and type(done) is int and 0 <= done < total < 2**53:
            self._planned = total, done

    def _repeat_step(self, optimizer: Any, args: object, kwargs: object) -> bool:
        return self._repeats.enter(("update", id(optimizer))) is not None

    def _end_repeat(self, optimizer: Any, args: object, kwargs: object) -> bool:
        if is_repeat := self._timeline.phase == "optimizer" and get_ident() == self._tracker.thread:
            self._repeats.leave(0, None)
        return is_repeat

    def _before_step(self, optimizer: Any, args: object, kwargs: object) -> None:
        if id(optimizer) not in self._stepped:
            if not self._trials.before_step(optimizer):
                return
            self._metadata.inventory.optimizers.add(optimizer)
        self._optimizer_calls += 1
        if self._starts_afresh is None:
            self._starts_afresh = next(states_of(optimizer), None) is None
        if not is_tracing():
            if self._memory.is_peak_hidden:
                self._memory.sample()
            self._tracker.update(OPTIMIZER_STEP)

    def _after_step(self, optimizer: Any, args: object, kwargs: object) -> None:
        if id(optimizer) in self._stepped or not self._trials.after_step(optimizer):
            self._tracker.end_optimizer_step(optimizer)

    def _before_step_ends(self, optimizer: Any) -> None:
        counter, metadata = self._counter, self._metadata
        self.losses.end_step()
        if (
            self._steps_before is None
            and counter.steps <= STEPS_TO_FIND_NUMBER
            and not self._is_finding_number
        ):
            with optional("step numbers"):
                self._find_number(optimizer)
        if self._steps_before is not None:
            self._timeline.buffer.record.step = self._steps_before + counter.steps
        elif self._is_finding_number:
            steps = counter.steps
            self._timeline.buffer.readers.append(lambda record: self._number(record, steps))
        if self._planned and self._reporter.session:
            (total, done), self._planned = self._planned, None
            self._reporter.session.note_setup(total_steps=total, last_step=counter.steps - 1 + total - done)
        if metadata.needs_optimizer:
            metadata.describe_optimizer(optimizer)
        if counter.steps >= metadata.next_survey:
            metadata.survey(counter.steps, optimizer)
            with optional("the script's set-up"):
                self._habits.survey(optimizer)
        if self._loaders.beginning:
            self._loaders.end_step()
        if counter.shape is not metadata.shape:
            metadata.announce(counter.shape)
        if self._timeline.clock is not HOST:
            self._memory.end_step()
        self._inspector.end_step(counter.steps, optimizer)
        is_settled = counter.steps > STEPS_TO_FIND_NUMBER and self._reporter.repeats_steps
        is_settled &= not self._tracker.flop.is_counting
        self._repeats.consider(is_settled and bool(self.losses.is_finite) and not metadata.pipelines.stages)

    def _find_number(self, optimizer: Any) -> None:
        """Adam and its kin count their steps, and a resumed run loads that count."""
        count: Any = next((state.get("step") for _, state in states_of(optimizer)), None)
        if not (type(count) is int or (type(count) is torch.Tensor and count.numel() == 1)):
            return
        if self._starts_afresh:
            self._steps_before = 0
            return
        copy, steps, self._is_finding_number = copy_to_host(count), self._counter.steps, True

        def read(_: StepRecord) -> None:
            with unobserved():
                self._steps_before = max(0, int(copy) - steps)

        self._timeline.buffer.readers.append(read)

    def _number(self, record: StepRecord, steps: int) -> None:
        if self._steps_before is not None:
            record.step = self._steps_before + steps

    def _is_inside_step(self) -> bool:
        frame: Any = sys._getframe()
        while frame is not None and frame.f_code != self._step_code:  # an unpickled class has a copy
            frame = frame.f_back
        return frame is not None
