"""One rank of a job, across its connections and restarts."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from msgspec import structs

from stepwatch.devices.reading import GpuReading, MigSlice
from stepwatch.engine.ending import Ending, ExitEvidence, ending_of
from stepwatch.engine.state import budget
from stepwatch.engine.state.breaks import Breaks, EpochStarts
from stepwatch.engine.state.host import HostUse
from stepwatch.engine.state.learning import Learning
from stepwatch.engine.state.names import Fits, Names, no_room
from stepwatch.engine.state.owner import full_name
from stepwatch.engine.state.slices import SliceIndex
from stepwatch.engine.state.standstills import Standstills, take_out
from stepwatch.engine.state.step_totals import BETWEEN_STEPS, NOT_LEARNING_SECONDS, StepTotals
from stepwatch.engine.state.time_by_line import TimeByLine
from stepwatch.engine.state.time_ledger import TimeLedger
from stepwatch.engine.state.window import MAX_SLICES, MIN_SLICES, Window
from stepwatch.wire.limits import WARM_UP_STEPS
from stepwatch.wire.messages import Bye, Heartbeat, Hello, Memory, Record, RefusedError, Setup, Step

Status = Literal["running", "finished", "terminated", "lost"]
Pause = Literal["idle", "suspended"]
_PAUSES: dict[str | None, Pause] = {"idle": "idle", "suspended": "suspended"}
STEPS_IN_FLIGHT = 3  # that may arrive after the report of an error, though they came before it
_STATUSES: dict[str, Status] = {"completed": "finished", "unknown": "finished", "terminated": "terminated"}
_NO_BYE = Bye()
_BARE_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Peer:
    """The other end of one connection."""

    user: int | None = None  # the Unix socket's peer; None over TCP
    hang_up: Callable[[], None] = lambda: None
    host: str | None = None
    catch_up: Callable[[], None] = lambda: None  # if it has closed, reads it to its end
    keeps_name: bool = False  # its job's name is settled already, and takes nothing from the scheduler

    @property
    def sender(self) -> str:
        """Whose share of the limits it takes."""
        return f"user {self.user}" if self.host is None else f"host {self.host}"


class Moment(NamedTuple):
    at: float
    timestamp: float


@dataclass(frozen=True)
class OutOfMemory:
    at: float
    after_steps: int
    peak_bytes: float | None
    memory: Memory  # as the trainer told of the failure
    was_fatal: bool = False


class Rank:
    def __init__(
        self, hello: Hello, now: float, timestamp: float, slices: SliceIndex, share: budget.WindowShare
    ) -> None:
        self._slices, self._share = slices, share
        self.number = hello.rank
        self.hello = hello
        self.peer: Peer | None = None
        self.own_ending: Ending | None = None
        self.ending: Ending | None = None  # as it reads beside those of its peers
        self.changed_at, self.changed_timestamp = now, timestamp
        self.last_step_timestamp: float | None = None
        self.card: str | None = None  # what it trains on, as its latest readings have it
        self.is_folded = False
        self.run_number = 0  # rises with each new run under this name
        self._names = Names(full_name(hello))
        self._heartbeat_bytes = self._lines_bytes = 0
        self._begin_attempt(hello, now, timestamp)
        self._begin_run()

    def _begin_run(self) -> None:
        self.run_number += 1
        self.may_be_new_run = False  # it is of another launch, and its first step will tell if it resumes
        self.run_started = self.attempt_started
        self.earlier_attempts, self.earlier_steady = StepTotals(), StepTotals()
        self.ledger = TimeLedger()
        self._follows: Status | None = None  # how the attempt before this one ended
        self.out_of_memory: OutOfMemory | None = None

    def _begin_attempt(self, hello: Hello, now: float, timestamp: float) -> None:
        age = (hello.elapsed_seconds or 0.0) + (hello.startup_seconds or 0.0)
        self.attempt_started = Moment(now - age, timestamp - age)
        self.attempt, self.warm_up = StepTotals(), StepTotals()
        self.unfinished = StepTotals()  # the records since its last step
        self.record_seconds = 0.0  # of the last
        self.standstills, self.stands_still = Standstills(), False
        self.window = Window(self._names, self._affordable_slices)
        self._forget_breaks()
        self.heartbeat = Heartbeat()
        self.evidence = ExitEvidence(hello.rank, hello.host, now)
        self.lines = TimeByLine()
        self.learning, self.host = Learning(), HostUse()
        self.step_number: int | None = None
        self.began_at = self.moved_at = now  # a record, or a turn of phase, is movement
        self.heartbeat_at: float | None = None
        self.reported_at: float | None = None
        self.stepped_at: float | None = None
        self.pause: Pause | None = None
        self.is_stopped = False  # as the operating system says
        self.resumed_at = -math.inf

    def _forget_breaks(self) -> None:
        self.checkpoints, self.evaluations = Breaks(self.attempt.seconds), Breaks(self.attempt.seconds)
        self.epoch_starts = EpochStarts()

    @property
    def is_warming_up(self) -> bool:
        return self.attempt.steps < WARM_UP_STEPS

    @property
    def steady(self) -> StepTotals:
        """The sum of the run's finished steps after each attempt's warm-up."""
        own = () if self.is_warming_up else (self.attempt.without(self.warm_up).without(self.unfinished),)
        return StepTotals.of((self.earlier_steady, *own))

    @property
    def share_in_steps(self) -> float:
        """Of its time since the warm-up. The rest goes to saving, evaluation and compilation."""
        whole, first = self.attempt, self.warm_up
        between = sum(whole.phases.get(phase, 0.0) - first.phases.get(phase, 0.0) for phase in BETWEEN_STEPS)
        return max(0.0, 1 - between / seconds) if (seconds := whole.seconds - first.seconds) > 0 else 1.0

    @property
    def setup(self) -> Setup:
        return self.hello.setup or Setup()

    @property
    def resumes(self) -> bool:
        """From a checkpoint, as its step numbers show."""
        return self.step_number is not None and self.step_number > self.attempt.steps

    @property
    def is_afresh(self) -> bool:
        """It picks up no work that an earlier attempt left."""
        return self._follows is None or (self._follows == "finished" and not self.resumes)

    @property
    def status(self) -> Status:
        return _STATUSES.get(self.ending.outcome, "lost") if self.ending else "running"

    @property
    def bye(self) -> Bye:
        """What it said as it ended, if anything, and only what may be shown."""
        return self.ending.bye if self.ending else _NO_BYE

    @property
    def stood_still(self) -> Heartbeat | None:
        return self.evidence.stood_still

    @property
    def phase(self) -> str | None:
        """The last heartbeat of a rank that was moving does not tell where it ended."""
        if self.status == "running" or (self.stood_still and not self.bye.phase):
            return self.heartbeat.working_phase
        return self.bye.phase

    @property
    def heard_at(self) -> float:
        return max(self.changed_at, self.heartbeat_at or -math.inf, self.reported_at or -math.inf)

    def alive_until(self, now: float) -> float:
        return now if self.status == "running" else min(now, self.changed_at)

    def still_seconds(self, now: float) -> float:
        if self.status != "running" and self.stood_still:
            return self.stood_still.still_seconds or 0.0
        return self.alive_until(now) - self.moved_at

    @property
    def footprint_bytes(self) -> int:
        """What it takes of the budget for ranks."""
        names, hello = self._names, self.hello
        size = budget.RANK_BYTES + budget.RANK_SERIES * budget.series_bytes(names.job) + self._heartbeat_bytes
        size += names.bytes + budget.TOTALS_A_RANK * names.totals_bytes
        labels = hello.gpu, hello.host, hello.pod, hello.namespace, hello.launch, hello.run, hello.gpu_model
        error_text = (self.evidence.bye or _NO_BYE).error_message
        size += budget.SCRAPE_COPIES * sum(map(budget.text_bytes, (*labels, error_text)))
        size += budget.stack_bytes(self.bye.stack) + budget.groups_bytes(self.bye.groups) + self._lines_bytes
        setup = self.setup
        size += budget.stack_bytes((setup.collects_at, setup.empties_cache_at, setup.loaded_at))
        return size if self.is_folded else size + budget.UNFOLDED_BYTES + MIN_SLICES * names.slice_bytes

    @property
    def _affordable_slices(self) -> int:
        return min(MAX_SLICES, MIN_SLICES + self._share.bytes // self._names.slice_bytes)

    @property
    def is_waiting(self) -> bool | None:
        """A host in `communication` may be waiting for its own stuck device, so the device's word wins."""
        beat = self.heartbeat
        return True if beat.phase == "communication" and beat.device is None else beat.waiting

    @property
    def is_joining(self) -> bool:
        """It waits for its peers in `init_process_group`."""
        return bool(self.heartbeat.setting_up and self.is_waiting)

    @property
    def gpu(self) -> str | None:
        """The whole card, also for a rank on a MIG slice."""
        gpu = self.hello.gpu or None
        if placement := self._slices.find(gpu):
            return placement.gpu
        # PyTorch leaves out NVML's prefix.
        return f"GPU-{gpu.lower()}" if gpu and _BARE_UUID.fullmatch(gpu) else gpu

    def slice_of(self, gpu: GpuReading | None) -> MigSlice | None:
        """None on a whole card. A rank that names a divided card has a slice of unknown size."""
        if placement := self._slices.find(self.hello.gpu):
            return placement.slice
        return MigSlice("") if gpu and gpu.identity.mig_slices else None

    def capacity_on(self, gpu: GpuReading | None) -> float | None:
        """Bytes of device memory."""
        if stated := self.attempt.latest.get("capacity"):
            return stated
        if piece := self.slice_of(gpu):
            return piece.memory_bytes
        measured = gpu.memory_total_bytes if gpu and gpu.source == "nvml" else None
        return measured or self.hello.gpu_memory_bytes or None

    def is_same_attempt(self, hello: Hello) -> bool:
        return hello.attempt is not None and hello.attempt == self.hello.attempt

    def greet(
        self, hello: Hello, peer: Peer, now: float, timestamp: float, fits: Fits
    ) -> RefusedError | None:
        """Returns what had to be left out of the totals, if anything."""
        previous, self.peer = self.peer, peer
        if previous is not None and previous is not peer:
            previous.hang_up()
        if self.is_restarted_by(hello):
            self._restart(hello, now, timestamp)
        elif self.status != "running":
            self.moved_at = now
        self._take_books(hello, fits)
        totals, hello.totals, hello.token = hello.totals, None, None
        self.hello, self.ending, self.own_ending = hello, None, None
        self.evidence.bye, self.evidence.is_ended_by_scheduler = None, False
        self.changed_at, self.changed_timestamp = now, timestamp
        return None if totals is None else self._take_totals(totals, fits)

    def is_restarted_by(self, hello: Hello) -> bool:
        return hello.attempt != self.hello.attempt or (
            self.status != "running" and self.is_other_launch(hello)
        )

    def is_other_launch(self, hello: Hello) -> bool:
        if hello.run or self.hello.run:
            return hello.run != self.hello.run
        return hello.launch != self.hello.launch

    def ran_beside(self, other: "Rank") -> bool:
        """False for one that had ended before a restart, which left it out."""
        if self.alive_until(math.inf) >= other.began_at:
            return True
        return self.hello.world_size == other.hello.world_size and not self.is_other_launch(other.hello)

    def add(
        self,
        step: Step,
        now: float,
        timestamp: float,
        window_seconds: float,
        fits: Fits,
        hang: dict[str, float],
    ) -> RefusedError | None:
        """`hang` is the part of its phases that was one. Returns what had to be left out, if anything."""
        if self.pause:
            self.set_pause(None, now)
        name_bytes = self._names.bytes
        refusal = self._names.admit(step, fits)
        if self._names.bytes != name_bytes:
            self.fit_window()
        attempt, steps_before = self.attempt, self.attempt.steps
        # Steps that come with no time, as those that a failed GPU never finished, are not steady either.
        is_warm_up = steps_before < WARM_UP_STEPS or bool(step.steps and not step.seconds)
        # The rules see a hang too, as it may prove to be the first of a straggler's delays.
        until = attempt.seconds + step.seconds - sum(hang.values())
        self.window.add(step, now, window_seconds, until, is_warm_up)
        if step.epoch_wait is not None:  # a GPU with work in hand hides part of the host's wait
            wait = min(step.epoch_wait, (step.phases or {}).get("data", 0.0))
            self.epoch_starts.add(now, steps_before, step.epochs or 0, wait)
        if hang:
            take_out(step, hang)
        attempt.add(step)
        if is_warm_up:
            self.warm_up.add(step)
        if lost := self.learning.add(step, attempt.steps):
            self.ledger.add_wasted("not_learning", lost)
            counts = self.window.slices[-1].counts
            counts[NOT_LEARNING_SECONDS] = counts.get(NOT_LEARNING_SECONDS, 0.0) + lost
        self.moved_at = self.reported_at = now
        self.record_seconds = step.seconds
        if not step.steps:
            self.unfinished.add(step)
        else:
            if self.unfinished.seconds:
                self.unfinished = StepTotals()
            self.step_number, self.stepped_at, self.last_step_timestamp = step.step, now, timestamp
            self.evidence.hear_step(now)
            if self.may_be_new_run:
                self._decide_run()
        if step.phases and step.phases.get("checkpoint"):
            self.checkpoints.add(steps_before, step.phases["checkpoint"], attempt.seconds)
        if step.phases and step.phases.get("evaluation") and steps_before:
            self.evaluations.add(steps_before, step.phases["evaluation"], attempt.seconds)
        if step.memory and step.memory.out_of_memory:
            self.out_of_memory = self._out_of_memory(now, step.memory)
        return refusal

    def beat(
        self, heartbeat: Heartbeat, now: float, window_seconds: float, fits: Fits
    ) -> RefusedError | None:
        """Returns what had to be left out of the heartbeat, if anything."""
        refusal = self._make_room_for(heartbeat, fits)
        if heartbeat.last:
            if self.heartbeat is not self.stood_still:  # which has told of more calls
                self.heartbeat = structs.replace(self.heartbeat, groups=heartbeat.groups, batches=None)
            return refusal
        if heartbeat.host:
            is_training = not self.is_warming_up and heartbeat.phase not in (*BETWEEN_STEPS, *_PAUSES)
            self.host.add(heartbeat.host, now, self.attempt.steps, is_training, window_seconds / 4)
        if heartbeat.profile:
            self.lines.add(heartbeat.profile, window_seconds / 2)
            heartbeat.profile = None
        self.evidence.hear(heartbeat, now)
        self.heartbeat, self.heartbeat_at = heartbeat, now
        self.set_pause(_PAUSES.get(heartbeat.phase), now)
        if heartbeat.still_seconds is not None:  # it may reach back to before this daemon started
            self.moved_at = max(now - heartbeat.still_seconds, self.reported_at or -math.inf, self.resumed_at)
        return refusal

    def _make_room_for(self, heartbeat: Heartbeat, fits: Fits) -> RefusedError | None:
        before = self._heartbeat_bytes, self._lines_bytes
        sizes = (
            max(before[0], budget.heartbeat_bytes(self._names.job, heartbeat)),
            max(before[1], budget.lines_bytes(heartbeat.profile)),
        )
        if sizes != before:
            self._heartbeat_bytes, self._lines_bytes = sizes
            if not fits():
                self._heartbeat_bytes, self._lines_bytes = before
                heartbeat.groups = heartbeat.stack = heartbeat.workers = None
                heartbeat.links = heartbeat.profile = None
                return no_room()
        return None

    def set_pause(self, pause: Pause | None, now: float, is_stopped: bool = False) -> None:
        if self.pause and not pause:
            self.moved_at = self.resumed_at = now
        self.pause, self.is_stopped = pause, is_stopped

    def end(self, bye: Bye | None, now: float, timestamp: float, shows_text: bool) -> None:
        self.peer, self.changed_at, self.changed_timestamp = None, now, timestamp
        self.evidence.bye = bye
        self.set_pause(None, now)
        ending = self.judge_ending(shows_text)
        said = ending.bye
        if self.stood_still and (ending.may_be_echo or not (said.error or said.groups)):
            self.heartbeat = self.stood_still
        elif said.groups:
            self.heartbeat = structs.replace(
                self.heartbeat,
                groups=said.groups,
                batches=said.batches,
                out_of_batches=said.out_of_batches,
                last_epoch_end=said.last_epoch_end,
            )
        if ending.outcome != "terminated":
            self._note_fatal_out_of_memory(ending)

    def judge_ending(self, shows_text: bool) -> Ending:
        self.ending = self.own_ending = ending_of(self.evidence, self.changed_at, shows_text)
        return self.ending

    def _note_fatal_out_of_memory(self, ending: Ending) -> None:
        failure = self.out_of_memory
        is_recent = (
            failure
            and failure.at >= self.began_at
            and self.attempt.steps - failure.after_steps <= STEPS_IN_FLIGHT
        )
        if failure and is_recent:
            self.out_of_memory = replace(failure, was_fatal=True)
        elif ending.fault == "memory":
            memory = Memory(failed_request=ending.request_bytes)
            self.out_of_memory = replace(self._out_of_memory(ending.at, memory), was_fatal=True)

    def fit_window(self) -> None:
        self.window.limit_to(self._affordable_slices)

    def fold(self, now: float, window_seconds: float) -> None:
        """Lets go of what only the rules need. The whole run's figures are in the totals."""
        self.window.fold(now, window_seconds)
        self._forget_breaks()
        self.is_folded = True

    def _take_books(self, hello: Hello, fits: Fits) -> None:
        """What a daemon before this one had seen of the attempt."""
        books, warm_up, hello.books, hello.warm_up = hello.books, hello.warm_up, None, None
        if books and not self.ledger.wall_seconds and not self.attempt.seconds:
            self.ledger.restore(books)
            age = self.ledger.books.earlier_seconds
            self.run_started = Moment(*(each - age for each in self.attempt_started))
            self._follows = "lost" if age else None
        if warm_up and not self.warm_up.steps and not self._names.admit(warm_up, fits):
            self.warm_up.add(warm_up)

    def _take_totals(self, totals: Record, fits: Fits) -> RefusedError | None:
        refusal = self._names.admit(totals, fits)
        self.fit_window()
        take_out(totals, self.ledger.books.set_aside)
        self.attempt, self.step_number = StepTotals(), totals.step
        self.attempt.add(totals)
        if totals.steps <= WARM_UP_STEPS:  # from more, the warm-up cannot be taken out
            self.warm_up = StepTotals.of([self.attempt])
        if self.may_be_new_run and totals.steps:
            self._decide_run()
        if not self.window.slices:  # what came before is in no checkpoint's period
            self._forget_breaks()
        return refusal

    def _decide_run(self) -> None:
        if self.resumes:
            self.may_be_new_run = False
        else:
            self._begin_run()

    def _out_of_memory(self, now: float, memory: Memory) -> OutOfMemory:
        steps = max(self.attempt.steps, int(memory.steps_at_failure or 0))
        return OutOfMemory(now, steps, self.attempt.peaks.get("peak_allocated"), memory)

    def _restart(self, hello: Hello, now: float, timestamp: float) -> None:
        self._follows = self.status
        self.earlier_attempts.absorb(self.attempt)
        self.earlier_steady = self.steady
        self.may_be_new_run |= self.is_other_launch(hello)
        self._begin_attempt(hello, now, timestamp)
        self.ledger.start_again(self.attempt_started.at - self.run_started.at)
