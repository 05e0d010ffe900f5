"""Follows the script with the client's own hooks, reads the allocator, and ends the rank after its steps."""

from __future__ import annotations

import atexit
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from stepwatch.client.exit.status import final_exit, watch_exit
from stepwatch.client.identity import identify
from stepwatch.client.pytorch.install import watch
from stepwatch.client.pytorch.reporter import Reporter
from stepwatch.client.pytorch.stored import weights_of
from stepwatch.client.record import StepRecord
from stepwatch.client.sampling.stacks import current_stacks
from stepwatch.client.session import Session
from stepwatch.model.speed.trace import Trace
from stepwatch.rehearsal.inside.allowance import Allowance
from stepwatch.rehearsal.inside.batches import LookAhead
from stepwatch.rehearsal.inside.flop import FlopCounter
from stepwatch.rehearsal.inside.folder import Part
from stepwatch.rehearsal.inside.peak import Interval, alive_at_peak
from stepwatch.rehearsal.inside.tracing import Tracer
from stepwatch.rehearsal.inside.unseen import FirstStep
from stepwatch.rehearsal.inside.world import let_collectives_retire

MOST_TRACED_EVENTS = 2_000_000
_BEGINS_TRAINING = ("forward", "backward", "generation", "graph")
_OWN_PEAKS = (*_BEGINS_TRAINING, "optimizer", "evaluation", "checkpoint")  # the rest go to the phase before


class _SilentSession(Session):
    def start(self) -> None:
        """It sends nothing, and records nothing."""


class _SilentReporter(Reporter):
    repeats_steps = False  # the meter reads at each turn of phase

    def may_begin_trial(self) -> bool:
        return False

    def new_session(self, identity: dict[str, object]) -> Session:
        return _SilentSession(identity, None, self.timeline)


class Meter:
    def __init__(self, part: Part, allowance: Allowance) -> None:
        self._part, self._allowance = part, allowance
        self._reporter = _SilentReporter(lambda: "rehearsal")
        self._intervals: list[Interval] = []
        self._steps: list[StepRecord] = []
        self._setup_peak = self._peak_reserved = 0
        self._device: int | None = None
        self._measured: dict[str, Any] | None = None
        # The optimizers that have state on the GPU, and those that had when the last backward pass began.
        self._stateful: set[int] = set()
        self._stateful_in_backward: set[int] | None = None
        self._flop = FlopCounter(self._reporter.timeline)
        self._reset_peaks = torch._C._cuda_resetPeakMemoryStats
        self._look_ahead = LookAhead(part, self._reporter.tracker)
        self._look_ahead.install()
        self._metadata = watch(self._reporter).metadata
        self._reporter.tracker.flop.give_up()  # its own counter sees inside compiled code too
        self._first_step = first = FirstStep(part, self._reporter, self._trained_addresses)
        self._tracer = Tracer(
            self._reporter.timeline, lambda name, to: first.note_write(name, _addresses(to))
        )
        self._entered: Counter[str | None] = Counter()  # each phase, once the optimizer has its state
        self._trace: Callable[[], Trace] | None = None  # of the last step

    def install(self) -> None:
        timeline: Any = self._reporter.timeline
        turn, end_steps, relabel_at = timeline.turn, timeline.end_steps, timeline.relabel_at

        def turn_and_read(phase: str | None) -> None:
            turn(phase)
            self._entered[phase] += timeline.steps > 0
            self._first_step.enter(phase)
            self._enter(phase)

        def end_steps_and_count(count: int = 1) -> None:
            end_steps(count)
            self._end_step()

        def relabel_teacher(*args: Any) -> None:
            relabel_at(*args)
            self._entered["evaluation"] -= timeline.steps > 0

        timeline.turn, timeline.end_steps = turn_and_read, end_steps_and_count
        timeline.relabel_at = relabel_teacher
        for name in ("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats"):
            setattr(torch._C, name, lambda *_: self._read_peaks())  # which resets them too
        torch.cuda._lazy_call(self._begin_tracing)
        # DeepSpeed prints every weight into messages that it never shows, which reads each number apart.
        shown = torch._tensor_str._tensor_str
        torch._tensor_str._tensor_str = lambda t, indent: "..." if t.is_cuda and t.dim() else shown(t, indent)
        self._tracer.install()
        watch_exit()
        atexit.register(self._at_exit)

    def _begin_tracing(self) -> None:
        self._part.progress("setting up on the GPU")
        torch.cuda.memory._record_memory_history(
            context="alloc", stacks="python", max_entries=MOST_TRACED_EVENTS
        )
        # The script's own call would change or end the trace.
        torch.cuda.memory._record_memory_history = lambda *_, **__: None

    def _stats(self) -> Any:
        return torch.cuda.memory_stats_as_nested_dict(self._device)

    def _read_peaks(self) -> None:
        stats = self._stats()
        allocated = stats["allocated_bytes"]["all"]["peak"]
        if self._intervals:
            self._intervals[-1].peak_bytes = max(self._intervals[-1].peak_bytes, allocated)
            self._peak_reserved = max(self._peak_reserved, stats["reserved_bytes"]["all"]["peak"])
        else:
            self._setup_peak = max(self._setup_peak, allocated)
        self._allowance.update(allocated, stats["reserved_bytes"]["all"]["current"])
        self._reset_peaks(torch.cuda.current_device() if self._device is None else self._device)

    def _enter(self, phase: str | None) -> None:
        if self._measured is not None:
            return
        if (
            phase not in (_OWN_PEAKS if self._intervals else _BEGINS_TRAINING)
            or not torch.cuda.is_initialized()
        ):
            return
        if not self._intervals:
            self._device = getattr(self._reporter.timeline.clock, "device", torch.cuda.current_device())
            self._part.progress("in step 1")
        if session := self._reporter.session:  # which rollouts come before
            session.timeline.submit = self._steps.append
            session.after_fault = lambda: self._part.fail("stepwatch failed while it followed the script")
        self._ask_for_stages()
        self._read_peaks()
        stack = current_stacks([thread := threading.get_ident()])[thread]
        self._intervals.append(Interval(phase or "", self._stats()["allocation"]["all"]["allocated"], stack))
        if phase == "optimizer":
            self._intervals[-1].held = self._held()
        elif phase in ("backward", "graph"):
            self._stateful_in_backward = self._optimizers_with_state()

    def _optimizers_with_state(self) -> set[int]:
        with torch._C.DisableTorchFunction():
            return {
                id(optimizer)
                for optimizer in self._metadata.inventory.optimizers.living()
                if any(value.is_cuda for value in _state_of(optimizer) if isinstance(value, torch.Tensor))
            }

    def _has_state_met_backward(self) -> bool:
        """An optimizer makes its state in its first step, so only a later pass has the true peak."""
        if self._stateful_in_backward is None:  # none was seen, as when the whole step is compiled
            return self._reporter.timeline.steps > 1
        return self._stateful <= self._stateful_in_backward

    def _ask_for_stages(self) -> None:
        """The other stages hold other layers, and all else is taken to be alike."""
        if len(self._intervals) < 4 and (model := self._model()) is not None:
            for rank in self._metadata.subject(model).groups.get("pipeline", ()):
                self._part.folder.ask_for_rank(rank)

    def _model(self) -> Any:
        model = self._metadata.models.get("trained")
        return model and model()

    def _trained_addresses(self) -> list[int]:
        model = self._model()
        with torch._C.DisableTorchFunction():
            return [] if model is None else list(_addresses(weights_of(model)))

    def _held(self) -> dict[int, str]:
        """What each address is for. Weights come last, as an optimizer lists them too."""
        inventory = self._metadata.inventory
        optimizers, modules = inventory.optimizers.living(), inventory.modules.living()
        updated = [weight for each in optimizers for group in each.param_groups for weight in group["params"]]
        states = [value for each in optimizers for value in _state_of(each)]
        weights = [
            tensor
            for module in modules
            for kind in ("_parameters", "_buffers")
            for tensor in getattr(module, kind, {}).values()
            if tensor is not None
        ]
        gradients = [getattr(each, "main_grad", each.grad) for each in (*weights, *updated) if each.is_leaf]
        kinds = (("optimizer_state", updated + states), ("gradients", gradients), ("weights", weights))
        with torch._C.DisableTorchFunction():
            return {address: kind for kind, tensors in kinds for address in _addresses(tensors)}

    def _end_step(self) -> None:
        steps = self._reporter.timeline.steps
        if not self._intervals:
            self._part.fail("the script makes its steps on the CPU, so it has no GPU memory to rehearse")
        if self._measured is not None:
            self._part.finish({**self._measured, "counted_flop": round(max(0, self._flop.total))})
        self._trace = self._tracer.journal.end_step()
        self._stateful = self._optimizers_with_state()  # now, as they may be gone when the script ends
        if self._look_ahead.end_step() or steps < self._part.settings["steps"]:
            self._part.progress(f"in step {steps + 1}")
            let_collectives_retire()
        else:
            self._measured = measured = self._measure()
            if "model_config" in (measured["description"] or {}):  # its FLOP follow from that
                self._part.finish(measured)
            self._part.folder.tell(f"measured-{self._part.rank}", measured)
            self._part.progress("in one more step, to count its FLOP")
            self._flop.__enter__()

    def _at_exit(self) -> None:
        if self._measured is not None:
            self._part.finish(self._measured)
        ending = final_exit()
        has_failed = ending.is_known and not ending.is_clean
        if self._intervals and self._reporter.timeline.steps and not has_failed:
            self._part.assume(
                f"the script ended after step {self._reporter.timeline.steps}, and a later one may need more"
            )
            self._part.finish(self._measure())

    def _measure(self) -> dict[str, Any]:
        self._part.progress("reading the allocator's trace")
        self._read_peaks()
        self._reporter.timeline.collect()
        stats, session = self._stats(), self._reporter.session
        self._intervals.append(
            Interval("optimizer", stats["allocation"]["all"]["allocated"], (), held=self._held())
        )
        hello: dict[str, Any] = session.sender.identity if session else identify(None, None, None, None)
        description = hello.get("description") or {}
        sizes: list[Any] = [
            description.get("model_config", {}).get("vocab_size"),
            *map(description.get, ("micro_batch_size", "sequence_length")),
        ]
        logits = sizes[0] * sizes[1] * sizes[2] if all(sizes) else None
        trace = torch.cuda.memory._snapshot()["device_traces"][self._device]
        phases: dict[str, int] = {}
        for interval in self._intervals:
            phases[interval.phase] = max(phases.get(interval.phase, 0), interval.peak_bytes)
        sys.stdout.flush()
        return {
            **{key: hello.get(key) for key in ("rank", "world_size", "coordinates", "stage", "description")},
            **alive_at_peak(trace, stats["allocation"]["all"]["allocated"], self._intervals, logits),
            "steps": self._reporter.timeline.steps,
            "last_step": self._steps[-1].to_wire() if self._steps else None,
            "phase_peak_bytes": phases,
            "peak_reserved_bytes": self._peak_reserved,
            "setup_peak_bytes": self._setup_peak,
            **self._allowance.figures(),
            **self._look_ahead.figures(),
            "reached": [phase for phase in ("evaluation", "checkpoint") if self._entered[phase] > 0],
            "has_state_met_backward": self._has_state_met_backward(),
            "trace": self._trace() if self._trace else None,
            "allocator_retries": stats["num_alloc_retries"],
            "assumptions": list(self._part.assumptions),
        }


def _state_of(optimizer: Any) -> Iterator[Any]:
    return (
        value for state in optimizer.state.values() if isinstance(state, dict) for value in state.values()
    )


def _addresses(tensors: Iterable[Any]) -> Iterator[int]:
    for tensor in tensors:
        local = getattr(tensor, "ds_tensor", getattr(tensor, "_local_tensor", tensor))
        if isinstance(local, torch.Tensor) and local.is_cuda and torch._C._has_storage(local):
            yield local.data_ptr() - local.storage_offset() * local.element_size()
