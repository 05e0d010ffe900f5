"""One rank of a job, across its connections and restarts."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from msgspec import structs

from stepwatch.devices.reading import GpuReading, MigSlice
from stepwatch.engine.state import budget, byes
from stepwatch.engine.state.checkpoints import Checkpoints
from stepwatch.engine.state.host import HostUse
from stepwatch.engine.state.learning import Learning
from stepwatch.engine.state.names import Fits, Names, no_room
from stepwatch.engine.state.owner import full_name
from stepwatch.engine.state.slices import SliceIndex
from stepwatch.engine.state.step_totals import BETWEEN_STEPS, NOT_LEARNING_SECONDS, StepTotals
from stepwatch.engine.state.time_by_line import TimeByLine
from stepwatch.engine.state.time_ledger import TimeLedger
from stepwatch.engine.state.window import MAX_SLICES, MIN_SLICES, Window
from stepwatch.wire.limits import GRACE_SECONDS, STANDSTILL_SECONDS, WARM_UP_STEPS
from stepwatch.wire.messages import Bye, Heartbeat, Hello, Memory, Record, RefusedError, Step

Status = Literal["running", "finished", "terminated", "lost"]
Pause = Literal["idle", "suspended"]
_PAUSES: dict[str | None, Pause] = {"idle": "idle", "suspended": "suspended"}
STEPS_IN_FLIGHT = 3  # that may arrive after the report of an error, though they came before it
ENDING_SECONDS = 10.0  # that a rank may take to end, after the error that broke its wait
KILL_LAG_SECONDS = 5.0  # by which the news of a SIGKILL may trail the SIGTERMs that it led to
ECHO_SECONDS = 30.0  # in which a peer's connection error is put down to a termination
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
    was_fatal: bool = False
    request_bytes: float | None = None
    allocated_bytes: float | None = None
    reserved_bytes: float | None = None


class Rank:
    def __init__(
        self, hello: Hello, now: float, timestamp: float, slices: SliceIndex, share: budget.WindowShare
    ) -> None:
        self._slices, self._share = slices, share
        self.number = hello.rank
        self.hello = hello
        self.peer: Peer | None = None
        self.status: Status = "running"
        self.bye = Bye()  # what it said as it ended, if anything, and only what may be shown
        self._error_text: str | None = None  # it may hold a secret, so others learn only what kind it is
        self.changed_at, self.changed_timestamp = now, timestamp
        self.last_step_timestamp: float | None = None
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
        self.out_of_memory: OutOfMemory | None = None

    def _begin_attempt(self, hello: Hello, now: float, timestamp: float) -> None:
        age = hello.elapsed_seconds or 0.0
        self.attempt_started = Moment(now - age, timestamp - age)
        self.attempt, self.warm_up = StepTotals(), StepTotals()
        self.window = Window(self._names, self._affordable_slices)
        self.checkpoints = Checkpoints()
        self.heartbeat = Heartbeat()
        self.stood_still: Heartbeat | None = None  # the last that did, since its last step
        self._stood_still_at = -math.inf
        self.lines = TimeByLine()
        self.learning, self.host = Learning(), HostUse()
        self.step_number: int | None = None
        self.began_at = self.moved_at = now  # a record, or a turn of phase, is movement
        self.heartbeat_at: float | None = None
        self.reported_at: float | None = None
        self.stepped_at: float | None = None
        self.pause: Pause | None = None
        self.is_stopped = False  # as the operating system says
        self.resumed_at = self._suspended_at = -math.inf
        self._suspension_seconds = 0.0  # of the last, until the record that holds it has come

    @property
    def is_warming_up(self) -> bool:
        return self.attempt.steps < WARM_UP_STEPS

    @property
    def steady(self) -> StepTotals:
        """The sum of the run's records after each attempt's warm-up."""
        return StepTotals.of((self.earlier_steady, self.attempt.without(self.warm_up)))

    @property
    def told_of_error(self) -> bool:
        return bool(self.bye.error or self._error_text or self.bye.exit_code or self.bye.crash)

    @property
    def _whole_bye(self) -> Bye:
        return structs.replace(self.bye, error_message=self._error_text)

    @property
    def had_cuda_error(self) -> bool:
        return byes.is_cuda_error(self._whole_bye)

    @property
    def had_bus_error(self) -> bool:
        return byes.is_bus_error(self._whole_bye)

    @property
    def may_echo_a_peer(self) -> bool:
        """Whether its error is one that a peer's end would cause."""
        return byes.may_echo_a_peer(self._whole_bye, bool(self.stood_still and self.stood_still.waiting))

    @property
    def has_timed_out(self) -> bool:
        """Whether it ended because its wait for other ranks lasted too long."""
        return bool(byes.may_be_timeout(self._whole_bye) and self.stood_still and self.may_echo_a_peer)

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
        size += budget.SCRAPE_COPIES * sum(map(budget.text_bytes, (*labels, self._error_text)))
        size += budget.stack_bytes(self.bye.stack) + budget.groups_bytes(self.bye.groups) + self._lines_bytes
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
        if hello.attempt != self.hello.attempt or (self.status != "running" and self.is_other_launch(hello)):
            self._restart(hello, now, timestamp)
        elif self.status != "running":
            self.moved_at = now
        totals, hello.totals, hello.token = hello.totals, None, None
        self.hello, self.status, self.bye, self._error_text = hello, "running", Bye(), None
        self.changed_at, self.changed_timestamp = now, timestamp
        return None if totals is None else self._take_totals(totals, fits)

    def is_other_launch(self, hello: Hello) -> bool:
        if hello.run or self.hello.run:
            return hello.run != self.hello.run
        return hello.launch != self.hello.launch

    def take_out_suspension(self, step: Step, now: float) -> bool:
        """A record that holds a suspension keeps only its counts: its times tell nothing of the job."""
        if self.pause:
            self.set_pause(None, now)
        if not self._suspension_seconds:
            return False
        if step.seconds <= self._suspension_seconds / 2:
            if now - step.seconds > self.resumed_at + ENDING_SECONDS:  # its trainer has left the time out
                self._suspension_seconds = 0.0
            return False
        self.ledger.book_suspension(step.seconds)
        self._suspension_seconds, step.seconds, step.phases = 0.0, 0.0, None
        for collective in step.collectives or ():
            collective.seconds = None
        return True

    def add(
        self, step: Step, now: float, timestamp: float, window_seconds: float, fits: Fits, is_timed: bool
    ) -> RefusedError | None:
        """Returns what had to be left out of the step, if anything."""
        name_bytes = self._names.bytes
        refusal = self._names.admit(step, fits)
        if self._names.bytes != name_bytes:
            self.fit_window()
        attempt, steps_before = self.attempt, self.attempt.steps
        attempt.add(step)
        # Steps that come with no time, as those that a failed GPU never finished, are not steady either.
        if is_warm_up := steps_before < WARM_UP_STEPS or bool(step.steps and not step.seconds):
            self.warm_up.add(step)
        if is_timed or not self.window.slices:
            self.window.add(step, now, window_seconds, attempt.seconds, is_warm_up)
        if lost := self.learning.add(step, attempt.steps):
            self.ledger.add_wasted("not_learning", lost)
            counts = self.window.slices[-1].counts
            counts[NOT_LEARNING_SECONDS] = counts.get(NOT_LEARNING_SECONDS, 0.0) + lost
        self.moved_at = self.reported_at = now
        if step.steps:
            self.step_number, self.stepped_at, self.last_step_timestamp = step.step, now, timestamp
            self.stood_still = None
            if self.may_be_new_run:
                self._decide_run()
        if step.phases and step.phases.get("checkpoint"):
            self.checkpoints.add(steps_before, step.phases["checkpoint"], attempt.seconds)
        if step.memory and step.memory.out_of_memory:
            self.out_of_memory = self._out_of_memory(now, step.memory)
        return refusal

    def beat(
        self, heartbeat: Heartbeat, now: float, window_seconds: float, fits: Fits
    ) -> RefusedError | None:
        """Returns what had to be left out of the heartbeat, if anything."""
        refusal = self._make_room_for(heartbeat, fits)
        if heartbeat.last:
            self.heartbeat = structs.replace(self.heartbeat, groups=heartbeat.groups, batches=None)
            return refusal
        if heartbeat.host:
            is_training = not self.is_warming_up and heartbeat.phase not in (*BETWEEN_STEPS, *_PAUSES)
            self.host.add(heartbeat.host, now, self.attempt.steps, is_training, window_seconds / 4)
        if heartbeat.profile:
            self.lines.add(heartbeat.profile, window_seconds / 2)
            heartbeat.profile = None
        if (heartbeat.still_seconds or 0) > STANDSTILL_SECONDS and not self._is_ending(heartbeat, now):
            self.stood_still, self._stood_still_at = heartbeat, now
        self.heartbeat, self.heartbeat_at = heartbeat, now
        self.set_pause(_PAUSES.get(heartbeat.phase), now)
        if heartbeat.still_seconds is not None:  # it may reach back to before this daemon started
            self.moved_at = max(now - heartbeat.still_seconds, self.reported_at or -math.inf, self.resumed_at)
        return refusal

    def _is_ending(self, heartbeat: Heartbeat, now: float) -> bool:
        """After a timeout, a rank's exit handlers may stand still too. That must not hide the wait."""
        before = self.stood_still
        return bool(
            before
            and before.waiting
            and not heartbeat.waiting
            and now - self._stood_still_at < ENDING_SECONDS
        )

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
        if pause == "suspended" != self.pause:
            self._suspended_at = self.heard_at
        elif self.pause == "suspended" != pause:
            self._suspension_seconds += now - self._suspended_at
        if self.pause and not pause:
            self.moved_at = self.resumed_at = now
        self.pause, self.is_stopped = pause, is_stopped

    def settle_ledger(self) -> None:
        trains_since = max(self.began_at, (self.reported_at or 0.0) - self.attempt.seconds)
        self.ledger.settle(self.attempt, self.warm_up, self.step_number, trains_since)

    def end(
        self, bye: Bye | None, now: float, timestamp: float, terminated_at: float, shows_text: bool
    ) -> None:
        """`terminated_at` is when a signal last ended a rank of its job."""
        warning = self.heartbeat.signal
        self.peer, self.changed_at, self.changed_timestamp = None, now, timestamp
        said = bye or Bye()
        self._error_text = said.error_message
        self.bye = said = said if shows_text else structs.replace(said, error_message=None)
        self.set_pause(None, now)
        if (self.heartbeat_at or now) - self._stood_still_at > ENDING_SECONDS:
            self.stood_still = None
        if self.stood_still and (self.may_echo_a_peer or not (said.error or said.groups)):
            self.heartbeat = self.stood_still
        elif said.groups:
            self.heartbeat = structs.replace(
                self.heartbeat, groups=said.groups, batches=said.batches, out_of_batches=said.out_of_batches
            )
        if warning and (bye is None or self.may_echo_a_peer):
            self.bye = said = structs.replace(said, signal=said.signal or warning)
        lag = now - terminated_at if terminated_at >= self.began_at else math.inf
        is_echo = self.may_echo_a_peer and lag <= ECHO_SECONDS
        was_killed_for_staying = bye is None and KILL_LAG_SECONDS <= lag <= GRACE_SECONDS
        if said.signal or is_echo or was_killed_for_staying:
            self.status = "terminated"
            return
        self.status = "finished" if bye and not self.told_of_error else "lost"
        failure = self.out_of_memory
        is_recent = (
            failure
            and failure.at >= self.began_at
            and self.attempt.steps - failure.after_steps <= STEPS_IN_FLIGHT
        )
        if failure and is_recent:
            self.out_of_memory = replace(failure, was_fatal=True)
        elif byes.is_out_of_memory(self._whole_bye):
            memory = Memory(failed_request=byes.failed_request_bytes(self._whole_bye))
            self.out_of_memory = replace(self._out_of_memory(now, memory), was_fatal=True)

    def fit_window(self) -> None:
        self.window.limit_to(self._affordable_slices)

    def fold(self, now: float, window_seconds: float) -> None:
        """Lets go of what only the rules need. The whole run's figures are in the totals."""
        self.window.fold(now, window_seconds)
        self.checkpoints, self.is_folded = Checkpoints(since=self.attempt.seconds), True

    def _take_totals(self, totals: Record, fits: Fits) -> RefusedError | None:
        refusal = self._names.admit(totals, fits)
        self.fit_window()
        seen_wait = self.attempt.phases.get("communication", 0.0)
        self.attempt, self.step_number = StepTotals(), totals.step
        self.attempt.add(totals)
        if totals.steps <= WARM_UP_STEPS:  # from more, the warm-up cannot be taken out
            self.warm_up = StepTotals.of([self.attempt])
        if self.may_be_new_run and totals.steps:
            self._decide_run()
        if self.hello.world_size != 1:
            self.ledger.add_unseen_wait(max(0.0, self.attempt.phases.get("communication", 0.0) - seen_wait))
        if not self.window.slices:  # what came before is in no checkpoint's period
            self.checkpoints = Checkpoints(since=self.attempt.seconds)
        return refusal

    def _decide_run(self) -> None:
        if self.step_number is not None and self.step_number > self.attempt.steps:
            self.may_be_new_run = False  # it resumes from a checkpoint
        else:
            self._begin_run()

    def _out_of_memory(self, now: float, memory: Memory) -> OutOfMemory:
        sizes = memory.failed_request, memory.allocated_at_failure, memory.reserved_at_failure
        return OutOfMemory(now, self.attempt.steps, self.attempt.peaks.get("peak_allocated"), False, *sizes)

    def _restart(self, hello: Hello, now: float, timestamp: float) -> None:
        self.settle_ledger()
        self.ledger.interrupt(self.reported_at or self.began_at, was_clean=self.status == "finished")
        self.earlier_attempts.absorb(self.attempt)
        self.earlier_steady = self.steady
        self.may_be_new_run |= self.is_other_launch(hello)
        self._begin_attempt(hello, now, timestamp)
