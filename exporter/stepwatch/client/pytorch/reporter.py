"""What every hook shares: the tracker, the session that starts with training, and the off switch."""

from __future__ import annotations

import atexit
import os
import threading
import traceback
from collections.abc import Callable

import torch

from stepwatch.client.exit.status import Exit, final_exit
from stepwatch.client.identity import identify, trial_keys
from stepwatch.client.patches import COUNTING, PATCHES
from stepwatch.client.safety.faults import is_from_signal, optional
from stepwatch.client.safety.notices import warn_once
from stepwatch.client.session import Session
from stepwatch.client.timing.call_log import CallLog
from stepwatch.client.timing.clock import DeviceError
from stepwatch.client.timing.progress import DeviceProgress
from stepwatch.client.timing.repeats import Repeats
from stepwatch.client.timing.timeline import Timeline
from stepwatch.client.timing.tracker import StepTracker


class Reporter:
    repeats_steps = True

    def __init__(self, job: Callable[[], str | None]) -> None:
        self.is_active = True
        self.resumes = False  # its first optimizer has loaded a state
        self.failed_patches: set[str | None] = set()
        self.session: Session | None = None
        self.timeline = Timeline()
        self.tracker = StepTracker(self.timeline, threading.main_thread().ident)
        self.repeats = Repeats(self.tracker)
        self.heartbeat_keys: list[Callable[[DeviceProgress | None], dict[str, object]]] = []
        self.note_error: Callable[[BaseException | None], None] = lambda _: None
        self.calls = CallLog()
        self.has_optimizer = False
        self.tracker.probes.has_optimizer = lambda: self.has_optimizer
        self._batches_at_end: int | None = None  # when a loader last ran out
        self._job = job
        self._starting = threading.RLock()
        atexit.register(self._at_exit)
        os.register_at_fork(after_in_child=self._after_fork)

    def start(self, rank: int | None = None, size: int | None = None) -> Session | None:
        """Called at each sign of training, so launchers and other tools never report."""
        with self._starting:
            if self.session is None and self.is_active:
                if torch.utils.data.get_worker_info() is None:
                    self.session = self._connect_session(rank, size)
                    self.session.start()
                    with optional("the stacks of loader workers"):
                        self.session.stacks.workers.listen()
                else:
                    self._switch_off()
        return self.session

    def may_begin_trial(self) -> bool:
        """A socket that the daemon dials is one job's."""
        session = self.start()
        return session is not None and not session.sender.is_dialled

    def stop(self) -> None:
        if self.session is not None:
            self.session.close(Exit())
        self._switch_off()

    def end(self, exit: Exit) -> None:
        """The training is over."""
        try:
            # A model that does not fit can fail before any sign of training.
            if session := self.start() if is_out_of_memory(exit.error) else self.session:
                session.close(exit)
        except Exception as fault:
            self.fail(fault)

    def fail(self, error: Exception, patch: str | None = None) -> None:
        """For what one of our own calls raised. A signal handler's exception is raised again."""
        if patch is not None and patch not in COUNTING and _is_hooks_own(error):
            self.failed_patches.add(patch)
            warn_once(patch, f"doing without {PATCHES[patch]} (the patch {patch}): {error!r}")
            return
        if self.session is not None:
            self.session.fail(error)
        elif is_from_signal(error):
            raise error
        else:
            warn_once("fault", f"switched off after an internal error; training goes on: {error!r}")
        self._switch_off()

    def interrupt(self, depth: int, error: BaseException) -> str:
        """Returns the phase that the error came from."""
        phase = self.timeline.phase or "other"
        if phase == "data" and isinstance(error, StopIteration):
            self._batches_at_end = self.tracker.counter.batches
        self.note_error(error)
        self.tracker.interrupt(depth)
        return phase

    def new_session(self, identity: dict[str, object]) -> Session:
        return Session(identity, None, self.timeline)

    def _connect_session(self, rank: int | None, size: int | None) -> Session:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            rank, size = torch.distributed.get_rank(), torch.distributed.get_world_size()
        session = self.new_session(
            {**identify(self._job(), rank, size, None), "trial": trial_keys(self.resumes)}
        )
        session.heartbeat_keys, session.open_waits = self.heartbeat_keys, self.tracker.open_waits
        session.before_close, session.after_fault = self._before_close, self._switch_off
        session.sampler.is_waiting, session.stacks.debugging = self.tracker.is_waiting, _debugging
        session.training_thread = lambda: self.tracker.thread
        session.position_keys, session.phase_of_error = self._position_keys, self._phase_of_error
        return session

    def _position_keys(self, progress: DeviceProgress | None, most_calls: int) -> dict[str, object]:
        keys, batches = (
            self.calls.to_wire(progress.unreached if progress else None, most_calls),
            self.tracker.counter.batches,
        )
        keys["setting_up"] = (
            not (self.timeline.steps or self.timeline.buffer.segments or keys["groups"]) or None
        )
        keys["serving"] = (
            self.tracker.has_run_a_model and not (self.has_optimizer or self.timeline.steps)
        ) or None
        if most_calls:
            keys.update(batches=batches, out_of_batches=batches == self._batches_at_end or None)
            keys["last_epoch_end"] = self._batches_at_end
        return keys

    def _phase_of_error(self, error: BaseException) -> str:
        """The innermost of our wrappers that it passed through has noted it."""
        ours = [
            frame for frame, _ in traceback.walk_tb(error.__traceback__) if frame.f_code.co_name == "call"
        ]
        noted = filter(None, (frame.f_locals.get("stepwatch_phase") for frame in reversed(ours)))
        return next(noted, self.timeline.phase or "other")

    def _switch_off(self) -> None:
        self.is_active = False
        self.tracker.probes.hide_modules()
        self.tracker.flop.give_up()
        self.timeline.garbage.stop()

    def _before_close(self, error: BaseException | None) -> None:
        self.repeats.stop()
        self.note_error(error)
        self._switch_off()

    def _at_exit(self) -> None:
        if self.session is None:  # a session has its own exit handler
            self.end(final_exit())

    def _after_fork(self) -> None:
        """The child of a rank is inert. The child of a launcher may become a rank."""
        self._starting = threading.RLock()
        if self.session is not None:
            self._switch_off()
        elif self.is_active:
            self.tracker.thread = threading.get_ident()
            self.timeline.forget()


def _debugging() -> list[str]:
    is_blocking = os.environ.get("CUDA_LAUNCH_BLOCKING") == "1"
    return ["anomaly_detection"] * torch.is_anomaly_enabled() + ["launch_blocking"] * is_blocking


def _is_hooks_own(error: Exception) -> bool:
    """A fault in the timeline or the sender, which all hooks share, leaves none of them sound."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_shared = any(
        name.startswith(("stepwatch.client.timing", "stepwatch.client.output")) for name in modules
    )
    return not (is_shared or isinstance(error, DeviceError) or is_from_signal(error))


def is_out_of_memory(error: BaseException | None) -> bool:
    return isinstance(error, torch.cuda.OutOfMemoryError)
