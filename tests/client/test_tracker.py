"""Sequences of events, on a clock that moves only when the sequence says so.

A number lets that many seconds pass. `name(` opens a call and `)` ends it, or `!` if it raises.
"""

import threading

import pytest

from stepwatch.client.record import StepRecord
from stepwatch.client.timing.clock import HostClock
from stepwatch.client.timing.event_buffer import STALL, WAIT, Span
from stepwatch.client.timing.timeline import Timeline
from stepwatch.client.timing.tracker import OPTIMIZER_STEP, StepTracker

BATCH = (2, 10, True, 5)
MODEL, TEACHER = 1, 2
STEP = "forward( 1 ) backward( 2 ) step( 4 )"
PHASES = {"forward": 1, "backward": 2, "optimizer": 4}


class Script:
    def __init__(self):
        self.now, self.total, self.calls, self.optimizer_frames = 0, StepRecord(), [], 0
        self.clock, self.timeline = HostClock(), Timeline()
        self.clock.mark = lambda: self.now
        self.timeline.submit = self.total.merge
        self.timeline.use_clock(self.clock)
        self.tracker = StepTracker(self.timeline, threading.get_ident())
        self.tracker.probes.is_inside_optimizer = lambda: self.optimizer_frames > 0

    def run(self, words):
        for word in words.split():
            if word.isdigit():
                self.now += int(word)
            elif word.startswith("elsewhere:"):
                thread = threading.Thread(target=self.run, args=(word.partition(":")[2].replace(",", " "),))
                thread.start()
                thread.join()
            elif word.endswith("("):
                depth = self.tracker.depth()
                self.calls.append((word, depth, getattr(self, word[:-1])()))
            else:
                opened, depth, leave = self.calls.pop()
                self.optimizer_frames -= opened == "step("
                if word == ")" and leave:
                    leave(depth, None)
                elif word == "!" and opened != "step(":  # no hook tells of that
                    self.tracker.interrupt(depth)

    def forward(self):
        return self.tracker.accepts_forward(MODEL, BATCH) and self.tracker.forward(MODEL, MODEL, True, BATCH)

    def backward(self):
        return self.tracker.backward()

    def step(self):
        self.optimizer_frames += 1
        self.tracker.update(OPTIMIZER_STEP)
        return lambda *_: self.tracker.end_optimizer_step(self)

    def scaler(self):
        self.tracker.update()
        return lambda depth, _: self.tracker.end_update(depth, self)

    def teacher(self):
        return self.tracker.inference(TEACHER)

    def evaluate(self):
        return self.tracker.inference(MODEL)

    def sample(self):
        return self.tracker.inference(MODEL, is_training=True)

    def compile(self):
        self.tracker.begin_compiling()
        return lambda *_: self.tracker.end_compiling()

    def fetch(self):
        return self.tracker.fetch(1)

    def save(self):
        return self.tracker.checkpoint()

    def wait(self, kind=WAIT):
        return self.tracker.begin_wait(kind) and (lambda *_: self.tracker.end_wait(kind))

    def stall(self):
        return self.wait(STALL)

    def gather(self):
        span = Span("all_gather", 8, "0", 2, self.clock)
        span.start = self.now
        self.tracker.collective(span)
        return lambda *_: setattr(span, "end", self.now)

    def capture(self):
        self.tracker.begin_capture()
        return lambda *_: setattr(self, "graph", self.tracker.end_capture())

    def replay(self):
        return self.tracker.replay(self.graph)


# The events; and the steps, tokens and phases that they come to.
TABLE = {
    "a step": (STEP, 1, 10, PHASES),
    "the loss is forward": ("forward( 5 ) 4 backward( 2 ) step( 4 )", 1, 10, {**PHASES, "forward": 9}),
    "the script's own code is not": ("forward( 1 ) 8 backward( 2 ) step( 4 )", 1, 10, PHASES),
    "compiling": (
        "forward( compile( 8 ) 1 ) backward( 2 compile( 8 ) ) step( 4 )",
        1,
        10,
        {**PHASES, "compile": 16},
    ),
    "rollouts": (
        f"{STEP} sample( 8 ) {STEP} sample( 8 ) 1 sample( 8 ) {STEP}",
        3,
        30,
        {"evaluation": 8, "generation": 17},
    ),
    "accumulation": (f"forward( ) backward( ) {STEP}", 1, 20, PHASES),
    "an update with no work": (f"{STEP} step( )", 1, 10, PHASES),
    "a skipped update": ("forward( 1 ) backward( 2 ) scaler( 4 )", 1, 10, PHASES),
    "a scaled update": ("forward( 1 ) backward( 2 ) scaler( 1 step( 3 ) )", 1, 10, PHASES),
    "a closure": ("step( 8 forward( 1 ) backward( 2 ) 4 )", 1, 10, PHASES),
    "a teacher": (f"teacher( 8 ) {STEP}", 1, 10, {**PHASES, "forward": 9}),
    "evaluation": (f"{STEP} evaluate( 8 ) 1 evaluate( 8 ) {STEP}", 2, 20, {"evaluation": 17}),
    "a checkpoint keeps its waits": (f"{STEP} save( wait( 8 ) fetch( 1 ) )", 1, 10, {"checkpoint": 9}),
    "a wait": ("forward( 1 wait( 8 ) ) backward( 2 ) step( 4 )", 1, 10, {**PHASES, "communication": 8}),
    "a stall, partly for a collective": (
        "forward( gather( 1 stall( 8 ) ) stall( 2 ) ) backward( 2 ) step( 4 )",
        1,
        10,
        {"forward": 3, "communication": 8},
    ),
    "a forward that raises": (f"forward( wait( ! ! 8 {STEP}", 1, 20, {"backward": 2, "communication": 0}),
    "a backward that raises": (f"forward( ) backward( ! 8 {STEP}", 1, 20, {"backward": 2}),
    "a step that raises": (
        f"forward( ) backward( ) step( ! fetch( 8 ) 16 {STEP}",
        1,
        20,
        {**PHASES, "data": 8},
    ),
    "a save on another thread": (
        f"{STEP} forward( ) backward( elsewhere:save(,8,) ) step( )",
        2,
        20,
        {"backward": 10},
    ),
    "a forward on another thread": (f"{STEP} elsewhere:forward(,8,)", 1, 10, PHASES),
    "training moves to another thread": (
        f"{STEP} elsewhere:{STEP.replace(' ', ',')} {STEP}",
        3,
        30,
        {"backward": 6},
    ),
    "a captured step": (
        f"{STEP} capture( forward( ) backward( ) step( ) ) replay( 8 ) replay( 8 )",
        3,
        30,
        {**PHASES, "graph": 16},
    ),
    "a graph without its update": (
        "capture( forward( ) backward( ) ) replay( 8 ) step( 4 )",
        1,
        10,
        {"graph": 8},
    ),
    "a graph inside forward": (
        "capture( forward( ) ) forward( replay( 1 ) ) backward( 2 ) step( 4 )",
        1,
        10,
        PHASES,
    ),
}


@pytest.mark.parametrize(("events", "steps", "tokens", "phases"), TABLE.values(), ids=TABLE)
def test_events_come_to(events, steps, tokens, phases):
    script = Script()
    script.run(events)
    script.timeline.finish()
    total = script.total
    assert (total.steps, total.counts["tokens"]) == (steps, tokens)
    assert {phase: total.phases.get(phase, 0) for phase in phases} == phases
    assert script.tracker.stack == []


def test_steps_whose_collectives_are_not_timed_keep_exact_bytes_and_the_last_known_wait():
    script, detailed = Script(), []
    for _ in range(20):
        detailed.append(script.timeline.buffer.is_detailed)
        script.run(f"forward( {'gather( 1 stall( 3 ) ) ' * 200} ) backward( 2 ) step( 4 )")
    script.timeline.finish()
    assert detailed[0]
    assert not all(detailed)
    assert (script.total.phases["forward"], script.total.phases["communication"]) == (4000, 12000)
    assert script.total.collectives == {("all_gather", 2): {"count": 4000, "bytes": 32000, "seconds": 16000}}
