"""The step tracker: events from a framework's hooks go in, and phases and steps come out on a timeline.

It knows no framework. Hooks translate calls into its events, and keep no state about steps of their own.

Scopes. Each call in progress is a scope on one stack, and the innermost names the phase. An event returns the
function that ends its scope, or None if it opened none. If anything raises, even the event itself, the hook
calls `interrupt` with the stack's depth from before the event, so nothing is left open.

Threads. One thread trains, and other threads' events are ignored, apart from autograd's own threads while
the training thread is in backward. Between calls the role passes to a thread that runs backward. Its forward
takes the role at once only if it has trained before, or if no thread has.

Graphs. While a CUDA graph is captured no work is done, so events are noted on the graph and counted at each
replay.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import get_ident
from typing import Any, Optional

from stepwatch.client.record import StepRecord
from stepwatch.client.timing.clock import Clock, Mark
from stepwatch.client.timing.counting import Batch, StepCounter
from stepwatch.client.timing.event_buffer import AFTER_FORWARD, GRADIENTS, OPAQUE_PHASES, WAIT, Span
from stepwatch.client.timing.flop_table import Shapes
from stepwatch.client.timing.rollouts import Rollouts, is_observation
from stepwatch.client.timing.step_flop import StepFlop
from stepwatch.client.timing.timeline import Bookmark, Timeline

Leave = Callable[[int, Any], None]  # it takes the depth, and the call's result
# A method's name and its arguments, or None for a call that cannot be repeated without the tracker.
Event = Optional[tuple[Any, ...]]  # noqa: UP045
MAX_EVENTS = 64
MAX_TEACHER_CALLS = 4
MAX_THREADS = 64
_UNLABELLED, _UNLABELLED_OR_DATA = (None,), (None, "data")


class Scope:
    __slots__ = ("hides_modules", "phase")

    def __init__(self, phase: str | None, hides_modules: bool = True) -> None:
        self.phase = phase
        self.hides_modules = hides_modules  # calls of modules inside it are its own business


FORWARD, BACKWARD, DATA, GRAPH = Scope("forward"), Scope("backward"), Scope("data"), Scope("graph")
CHECKPOINT, EVALUATION = Scope("checkpoint"), Scope("evaluation")
COMPILE, GENERATION = Scope("compile"), Scope("generation")
TRAINING_STEP = Scope("forward", hides_modules=False)  # a framework's, with the model's call inside it
UPDATE = Scope("optimizer", hides_modules=False)  # a call that wraps the optimizer's, and may skip it
OPTIMIZER_STEP = Scope("optimizer", hides_modules=False)
CLOSURE = Scope(None, hides_modules=False)  # the same, from its closure's forward to the end of backward


@dataclass
class Probes:
    """What only the framework can tell or do."""

    hide_modules: Callable[[], None] = lambda: None
    show_modules: Callable[[], None] = lambda: None
    is_autograd_thread: Callable[[], bool] = lambda: False
    has_optimizer: Callable[[], bool] = lambda: True
    is_inside_optimizer: Callable[[], bool] = lambda: True
    before_step_ends: Callable[[Any], None] = lambda optimizer: None


@dataclass
class Captured:
    """What one replay of a graph does."""

    events: list[tuple[str, Any]] = field(default_factory=list)
    collectives: StepRecord = field(default_factory=StepRecord)
    evaluates: bool = False


class StepTracker:
    def __init__(self, timeline: Timeline, thread: int | None) -> None:
        self.timeline = timeline
        self.probes = Probes()
        self.counter, self.flop, self._rollouts = StepCounter(), StepFlop(), Rollouts()
        self.stack: list[Scope] = []
        self.events: deque[Event] = deque(maxlen=MAX_EVENTS)  # of this step
        self.thread = thread
        self.is_in_backward = False
        self.capture: Captured | None = None
        self._hidden_from: int | None = None  # the depth of the outermost scope that hides modules
        self._update_from: int | None = None
        self._trainers: set[int] = set()
        self.other_trials: set[int] = set()  # threads that never take the role
        self._visit: tuple[int, int, Batch | None] | None = None  # the last forward on another thread
        self._activity: str | None = None  # the last of the model's phases in this step
        self._trained: dict[int, bool] = {}  # by weights: whether they were trained in training mode
        self._loader: int | None = None
        self.training_loader: int | None = None
        # Gradient-free calls of other models: evaluation, unless a backward shows that they were teachers.
        self._possible_teachers: list[Bookmark] = []
        self._may_be_teaching = False  # the last of those calls
        self._waits: dict[str, tuple[Clock, Mark | None]] = {}

    def begin_trial(self) -> None:
        """Another model is trained from here on, by this thread."""
        self.counter, self.thread, self._visit, self._activity = StepCounter(), get_ident(), None, None
        self._rollouts = Rollouts()
        self.flop.begin_trial()
        self._trained.clear()
        self._possible_teachers.clear()

    # Threads

    def is_ours(self) -> bool:
        return get_ident() == self.thread or (self.is_in_backward and self.probes.is_autograd_thread())

    def accepts_forward(self, model: int, batch: Batch | None) -> bool:
        thread = get_ident()
        if thread != self.thread:
            if thread in self.other_trials:
                return False
            if self.stack or (self._trainers and thread not in self._trainers):
                if self.counter.model in (None, model):  # the modules inside it are not hidden
                    self._visit = thread, model, batch
                return False
            self.thread = thread
        return self._hidden_from is None

    def _take_over(self, thread: int) -> None:
        if thread in self.other_trials:
            return
        if len(self._trainers) >= MAX_THREADS:
            self._trainers.clear()
        self._trainers.add(thread)
        if thread != self.thread:
            self.flop.call(0, None, False)  # its forward pass was not followed
        self.thread, visit, self._visit = thread, self._visit, None
        if visit is not None and visit[0] == thread:
            self.counter.forward(visit[1], visit[2], self.timeline.record)

    # Scopes

    def unwind(self, depth: int, _result: object = None) -> None:
        """Ends every scope from `depth` on. Doing so twice is harmless."""
        stack = self.stack
        del stack[depth:]
        if self._hidden_from is not None and depth <= self._hidden_from:
            self.probes.show_modules()
            self._hidden_from = None
        if self._update_from is not None and depth <= self._update_from:
            self._update_from = None
        phase = stack[-1].phase if stack else None
        if phase != self.timeline.phase:
            self.timeline.turn(phase)

    def interrupt(self, depth: int) -> None:
        """A call has raised."""
        if self.is_ours():
            self._waits.clear()
            self.is_in_backward = BACKWARD in self.stack[:depth]
            self.unwind(depth)

    def depth(self) -> int:
        """An optimizer's hooks come as two calls, and the second never comes if its step raises."""
        stack = self.stack
        while stack and stack[-1] in (OPTIMIZER_STEP, CLOSURE) and get_ident() == self.thread:
            if self.probes.is_inside_optimizer():
                break
            self.unwind(len(stack) - 1)
        return len(stack)

    def _enter(self, scope: Scope) -> Leave:
        if scope.hides_modules and self._hidden_from is None:
            self._hidden_from = len(self.stack)
            self.probes.hide_modules()
        self.stack.append(scope)
        if scope.phase != self.timeline.phase:
            self.timeline.turn(scope.phase)
        return self.unwind

    def _may_enter(self) -> bool:
        return (get_ident() == self.thread or self.is_ours()) and self.timeline.phase not in OPAQUE_PHASES

    @property
    def is_inside_call(self) -> bool:
        return self._hidden_from is not None

    # Calls of models

    @property
    def has_run_a_model(self) -> bool:
        """In this step, with no backward after it."""
        return self._activity in ("evaluation", "forward") and not self.is_in_backward

    @property
    def is_evaluating(self) -> bool:
        return self._activity == "evaluation" or self.timeline.phase == "evaluation"

    def may_learn_in_evaluation_mode(self, weights: int) -> bool:
        """Some models are trained in that mode throughout."""
        return not self._trained.get(weights)

    def forward(
        self, model: int, weights: int, is_training: bool, batch: Batch | None, shapes: Shapes | None = None
    ) -> Leave:
        """Only once `accepts_forward` has agreed."""
        self.events.append(None if self.stack else ("forward", model, weights, is_training, batch))
        self._trained[weights] = is_training
        self.training_loader = self._loader
        if self.capture is None:
            self.counter.forward(model, batch, self.timeline.buffer.record)
            self.flop.call(model, shapes, not self._possible_teachers)
        else:
            self.capture.events.append(("forward", (model, batch, shapes)))
        return self._enter_forward()

    def inference(self, weights: int, is_training: bool = False, batch: Batch | None = None) -> Leave | None:
        """A call of a model that does not train it."""
        if not self._may_enter():
            return None
        timeline, is_trained = self.timeline, weights in self._trained
        if self.capture is not None:
            self.capture.evaluates = True
            return self.unseen()
        if self._activity == "forward" and timeline.phase != "forward" and not timeline.was_just_in("data"):
            return self._enter_forward()  # a teacher or a reference model, between forward and backward
        is_opening = not self._trained and self._loader is None and self.probes.has_optimizer()
        if is_opening and self._rollouts.begin_with(batch, is_training):
            if self._activity == "evaluation":
                timeline.relabel(("evaluation", None), None)
                self._possible_teachers.clear()
            self._activity = "generation"
            return self._enter(GENERATION)
        if self._loader == self.training_loader and self._rollouts.include(
            self.counter, batch, is_trained, is_training
        ):
            if self._activity == "generation" and not is_observation(batch):  # or an environment ran between
                timeline.relabel(_UNLABELLED, "generation")
            self._activity = "generation"
            return self._enter(GENERATION)
        continues = self._activity == "evaluation" and (is_trained or self._loader is None)
        is_other_data = self._loader != self.training_loader and (is_trained or self.training_loader)
        if continues or is_other_data:
            timeline.relabel(_UNLABELLED_OR_DATA, "evaluation")
        self._activity = "evaluation"
        leave = self._enter(EVALUATION)
        self._may_be_teaching = not is_trained and len(self._possible_teachers) <= MAX_TEACHER_CALLS
        if self._may_be_teaching:
            self._possible_teachers.append(timeline.bookmark())
        return leave

    def product(self, flop: float) -> None:
        """Only while `flop` is counting. Those of loaders, optimizers and evaluation are no model FLOP."""
        phase = self.timeline.phase
        is_between_inferences = phase is None and self._activity in ("evaluation", "generation")
        if phase in ("forward", "backward", None) and not is_between_inferences:
            self.flop.add(flop)
        else:
            self.flop.add_other(flop if phase == "evaluation" and self._may_be_teaching else 0)

    def training_step(self) -> Leave | None:
        if not self._may_enter():
            return None
        if self._update_from is not None:
            self._begin_closure()
        return self._enter(TRAINING_STEP)

    def unseen(self) -> Leave | None:
        """The modules that are called in it do not train."""
        return self._enter(Scope(self.timeline.phase)) if self.is_ours() else None

    def _enter_forward(self) -> Leave:
        if self._update_from is not None:
            self._begin_closure()
        if self._activity == "forward" and self.capture is None:
            self.timeline.relabel(_UNLABELLED, AFTER_FORWARD)
        self._activity = "forward"
        return self._enter(FORWARD)

    # Backward

    def backward(self) -> Leave | None:
        thread = get_ident()
        if not self.stack and (thread != self.thread or thread not in self._trainers):
            self._take_over(thread)
        if thread != self.thread or self.is_in_backward or self.timeline.phase in OPAQUE_PHASES:
            return None
        if self._update_from is not None:
            self._begin_closure()
        if self.capture is not None:
            self.capture.events.append(("backward", None))
        else:
            self.counter.backward()
            self.flop.backward()
            if self._activity == "forward":
                self.timeline.relabel(_UNLABELLED, AFTER_FORWARD)
            if self._possible_teachers:
                self._confirm_teachers()
        self.events.append(None if self.stack else ("backward",))
        self.is_in_backward = True
        self._enter(BACKWARD)
        return self._leave_backward

    def _confirm_teachers(self) -> None:
        calls, self._possible_teachers = self._possible_teachers, []
        self.flop.settle_teachers(len(calls) * (len(calls) <= MAX_TEACHER_CALLS))
        if len(calls) <= MAX_TEACHER_CALLS:
            for bookmark in calls:
                self.timeline.relabel_at(bookmark, "forward")

    def _leave_backward(self, depth: int, _result: object) -> None:
        if self._waits:
            self.end_wait(GRADIENTS)
        self.is_in_backward, self._activity = False, "backward"
        if self._update_from is not None:
            self.stack[:] = [OPTIMIZER_STEP if scope is CLOSURE else scope for scope in self.stack]
        self.unwind(depth)

    # Updates

    def update(self, scope: Scope = UPDATE) -> bool:
        """Updates nest, as a loss scaler's step calls the optimizer's."""
        if not self._may_enter():
            return False
        if self._update_from is None:
            self._update_from = len(self.stack)
        self._enter(scope)
        return True

    def end_update(self, depth: int, optimizer: object, read: Callable[[], None] | None = None) -> None:
        """`read` runs if a step ends here."""
        is_outermost = depth == self._update_from
        self.unwind(depth)
        if not is_outermost:
            return
        if self.capture is not None:
            self.capture.events.append(("update", weakref.ref(optimizer)))
        elif self.counter.update(optimizer, self.timeline.buffer.record):
            if read is not None:
                read()
            self._activity = None
            self.flop.end_step(self.timeline.buffer.record)
            self.probes.before_step_ends(optimizer)
            self.timeline.end_steps()

    def end_optimizer_step(self, optimizer: object) -> None:
        stack = self.stack
        if (
            stack
            and stack[-1] in (OPTIMIZER_STEP, CLOSURE)
            and (get_ident() == self.thread or self.is_ours())
        ):
            self.events.append(("update", id(optimizer)) if stack == [OPTIMIZER_STEP] else None)
            self.end_update(len(stack) - 1, optimizer)

    def _begin_closure(self) -> None:
        if OPTIMIZER_STEP in self.stack:
            self.timeline.relabel(("optimizer",), None)
            self.stack[:] = [CLOSURE if scope is OPTIMIZER_STEP else scope for scope in self.stack]

    # Other phases

    def fetch(self, loader: int) -> Leave | None:
        if not self._may_enter():
            return None
        self.events.append(None if self.stack else ("fetch", loader))
        self._loader = loader
        self.counter.fetches += 1
        if self._possible_teachers:
            self._possible_teachers.clear()
            self.flop.settle_teachers(0)
        return self._enter(DATA)

    def checkpoint(self) -> Leave | None:
        return self._enter(CHECKPOINT) if self.is_ours() else None

    def evaluation(self) -> Leave | None:
        self._may_be_teaching = False
        return self._enter(EVALUATION) if self._may_enter() else None

    def generation(self) -> Leave | None:
        return self._enter(GENERATION) if self._may_enter() and not self.is_inside_call else None

    def begin_compiling(self) -> None:
        if self.stack and self.is_ours():
            self.flop.pause()
            self._enter(COMPILE)

    def end_compiling(self) -> None:
        if COMPILE in self.stack and self.is_ours():
            self.unwind(self.stack.index(COMPILE))
            self.flop.resume()

    # Collectives

    def collective(self, span: Span) -> None:
        """From any thread."""
        spans = self.timeline.buffer.spans
        spans.append(span)
        if not len(spans) % 256 and get_ident() == self.thread and not self.is_in_backward:
            self.timeline.cut_if_long()

    def begin_wait(self, kind: str) -> bool:
        if kind in self._waits or not self.is_ours():
            return False
        clock = self.timeline.clock
        self._waits[kind] = clock, clock.mark()
        return True

    def end_wait(self, kind: str) -> None:
        if wait := self._waits.pop(kind, None):
            self.timeline.pause(kind, *wait)

    def is_waiting(self) -> bool:
        return bool(self._waits)

    def open_waits(self) -> list[Mark]:
        """Where the waits for collectives began that the host is still in."""
        waits = [self._waits.get(kind) for kind in (WAIT, GRADIENTS)]
        return [wait[1] for wait in waits if wait and wait[0] is self.timeline.clock and wait[1] is not None]

    # Graphs

    def begin_capture(self) -> None:
        if self.is_ours():
            self.capture = Captured()
            self.flop.abandon()

    def end_capture(self) -> Captured | None:
        if not self.is_ours():
            return None
        captured, self.capture, self._activity = self.capture, None, None
        return captured

    def replay(self, captured: Captured | None) -> Leave | None:
        if not self.is_ours():
            return None
        timeline = self.timeline
        self.flop.abandon()
        if captured is not None:
            timeline.record.merge(captured.collectives)
        if captured is None or self.is_inside_call or not (captured.events or captured.evaluates):
            timeline.turn(timeline.phase)  # it is progress all the same
            timeline.cut_if_long()
            return None
        if not captured.events:
            return self.evaluation()
        self._enter(GRAPH)
        return lambda depth, _: self._end_replay(depth, captured)

    def _end_replay(self, depth: int, captured: Captured) -> None:
        self.unwind(depth)
        counter, steps, optimizer = self.counter, 0, None
        for event, subject in captured.events:
            if event == "forward":
                counter.forward(subject[0], subject[1], self.timeline.record)
                self.flop.call(subject[0], subject[2], False)
            elif event == "backward":
                counter.backward()
                self.flop.backward(is_replayed=True)
            elif (optimizer := subject()) is not None and counter.update(optimizer, self.timeline.record):
                steps += 1
                self.flop.abandon()
                self.flop.end_step(self.timeline.record)
        if steps:
            self.probes.before_step_ends(optimizer)
            self.timeline.end_steps(steps)
