"""One process's life as a rank: from its hello to its bye, through forks and faults."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from stepwatch.client.exit import signals
from stepwatch.client.exit.bye import bye_keys, place_of
from stepwatch.client.exit.monitor_link import MonitorLink
from stepwatch.client.exit.status import Exit, exit_of, final_exit, watch_exit
from stepwatch.client.output.recorder import Recorder
from stepwatch.client.output.sender import FLUSH_SECONDS, JOIN_SECONDS, Sender, plain_rest
from stepwatch.client.output.transport import choose_transport
from stepwatch.client.patches import apply
from stepwatch.client.record import StepRecord
from stepwatch.client.safety.faults import is_from_signal
from stepwatch.client.safety.notices import warn_once
from stepwatch.client.safety.threads import hide_threads
from stepwatch.client.sampling import punctual
from stepwatch.client.sampling.cgroup import OomKills, oom_file
from stepwatch.client.sampling.host import HostReader
from stepwatch.client.sampling.idleness import is_idle
from stepwatch.client.sampling.sampler import Sampler
from stepwatch.client.sampling.stack_sampler import StackSampler
from stepwatch.client.sampling.stacks import handled_error
from stepwatch.client.timing.clock import HOST, DeviceError, Mark
from stepwatch.client.timing.progress import DeviceProgress
from stepwatch.client.timing.timeline import Timeline
from stepwatch.runs.format import FOLDER_VARIABLE
from stepwatch.wire.limits import MAX_CALLS, STANDSTILL_SECONDS
from stepwatch.wire.lines import encode

STILL_SECONDS = 0.8  # after which the background thread asks the device how far it has come
CALLS_IN_A_BYE = 3


def watch_process() -> None:
    """What must be in place before the script imports these functions by name, or sets its handlers."""
    apply("threads", hide_threads)
    apply("exit", watch_exit)
    apply("signals", signals.watch_handlers)


class Session:
    latest: Session | None = None

    def __init__(self, identity: dict[str, object], address: str | None, timeline: Timeline) -> None:
        self.is_active = True
        self.timeline = timeline
        self.heartbeat_keys: list[Callable[[DeviceProgress | None], dict[str, object]]] = []
        self.position_keys: Callable[[DeviceProgress | None, int], dict[str, object]] = lambda *_: {}
        self.phase_of_error: Callable[[BaseException], str | None] = lambda _: None
        self.stacks = StackSampler()
        self.sampler = Sampler(timeline, self.stacks)
        self.sampler.thread = lambda: None if self._is_idle else self.training_thread()
        self._host = HostReader()
        self._left_error = id(None)
        self.open_waits: Callable[[], list[Mark]] = list
        self.before_close: Callable[[BaseException | None], None] = lambda _: None
        self.after_fault: Callable[[], None] = lambda: None
        self._position = timeline.position
        self._progress: DeviceProgress | None = None
        self._host_moved_at = self._moved_at = time.monotonic()
        self.training_thread: Callable[[], int | None] = lambda: threading.main_thread().ident
        self._is_idle, self._idle_seconds, self._ticked_at = False, 0.0, time.monotonic()
        folder = os.environ.get(FOLDER_VARIABLE)
        self._folder, self._address = folder and os.path.abspath(folder), address
        self._signals, self._oom_kills = signals.HandledSignals(), OomKills(oom_file())
        self._senders: list[Sender] = []  # one for each trial
        self.sender = self._open(identity, self._tick, self._heartbeat)
        self.sender.rest, timeline.submit = self._rest, partial(self._submit, self.sender)

    @property
    def monitor(self) -> MonitorLink:
        return self.sender.monitor

    def start(self) -> None:
        Session.latest = self
        atexit.register(self._close_at_exit)
        os.register_at_fork(after_in_child=self._abandon)
        if multiprocessing := sys.modules.get("multiprocessing.util"):
            # Its forked workers end without running exit handlers.
            multiprocessing.Finalize(None, self._close_at_exit, exitpriority=0)
        watch_process()
        apply("signals", signals.watch_dropped_sigterm)
        signals.before_dying[:] = [lambda: self.monitor.leave_bye(encode({"signal": "SIGTERM"}))]
        apply("switch_interval", punctual.install)
        self.sender.start()

    def announce(self, **keys: object) -> None:
        identity = {**self.sender.identity, **keys}
        if identity != self.sender.identity:
            self.sender.identity = identity

    def note_setup(self, **keys: object) -> None:
        """For what changes seldom, as each change is a new hello."""
        known: Any = self.sender.identity.get("setup", {})
        self.announce(setup={**known, **keys})

    def begin_trial(self, index: int) -> None:
        """The trial before ends once its device has finished its steps."""
        ended, timeline = self.sender, self.timeline
        ended.tick, ended.heartbeat, ended.rest = lambda: None, self._plain_heartbeat, plain_rest
        following = self.sender = self._open(self._identity_of(index, {}), self._tick, self._heartbeat)

        def end() -> None:
            timeline.submit = partial(self._submit, following)
            ended.close({})
            following.rest = self._rest

        timeline.hand_over(end)
        following.start()

    def open_beside(self, index: int, description: dict[str, int], is_over: Callable[[], bool]) -> Sender:
        """For a trial on another thread, whose records come from the caller."""
        identity = self._identity_of(index, description)
        sender = self._open(identity, lambda: sender.close({}) if is_over() else None, self._plain_heartbeat)
        sender.start()
        return sender

    def catch_up(self) -> None:
        """Waits a moment for the steps so far to be sent and recorded."""
        deadline = time.monotonic() + FLUSH_SECONDS
        self.timeline.collect()
        for sender in self._senders:
            sender.catch_up(deadline)

    def note_progress(self) -> None:
        """Of a trial on another thread. The process is stuck only once none of them moves."""
        self._moved_at = time.monotonic()

    def report_now(self, memory: dict[str, float]) -> None:
        """For what cannot wait for the end of a step, as there may never be one."""
        record = StepRecord()
        record.add_memory(memory)
        self.sender.submit(record)

    def fail(self, error: Exception) -> None:
        """For what our own calls raise. Saying goodbye keeps the daemon from calling the silence a hang."""
        if is_from_signal(error):
            raise error
        if not isinstance(error, DeviceError):
            warn_once("fault", f"switched off after an internal error; training goes on: {error!r}")
        if not self.is_active:
            return
        self.is_active = False
        self.after_fault()
        if isinstance(error, DeviceError):
            # It cannot wait for the exit, as NCCL's watchdog aborts the process when it meets the same error.
            self.timeline.report_counts()
            self._end_senders(self._bye(Exit(error.__cause__), None))
            self._join()
        else:
            self._end_senders(bye_keys(Exit(is_known=False)))

    def close(self, exit: Exit, is_exiting: bool = False) -> None:
        try:
            if self.is_active:
                self.before_close(exit.error)
                self.timeline.finish()
                self.is_active = False
                bye = self._bye(exit, self._signals.ending_signal(self.timeline.steps))
                has_finished = is_exiting and not {"error", "exit_code", "signal"} & bye.keys()
                self._end_senders(bye, stays_connected=has_finished or "exit_unknown" in bye)
        except Exception as fault:
            self.fail(fault)
        self._join()

    def _open(
        self,
        identity: dict[str, object],
        tick: Callable[[], None],
        heartbeat: Callable[[], dict[str, object]],
    ) -> Sender:
        recorder = Recorder(self._folder, identity) if self._folder else None
        monitor = MonitorLink(recorder.path if recorder else None, self._oom_kills.file)
        transport = choose_transport(self._address, identity["rank"])
        self._senders.append(sender := Sender(transport, identity, tick, heartbeat, recorder, monitor))
        return sender

    def _identity_of(self, index: int, description: dict[str, int]) -> dict[str, object]:
        identity: dict[str, Any] = self.sender.identity
        trial = {**identity["trial"], "index": index, "resumes": False}
        return {
            **identity,
            "attempt": os.urandom(8).hex(),
            "trial": trial,
            "description": description,
            "startup_seconds": None,
        }

    def _plain_heartbeat(self) -> dict[str, object]:
        return {"phase": "idle" if self._is_idle else "other", "still_seconds": 0.0}

    def _end_senders(self, bye: dict[str, object], stays_connected: bool = False) -> None:
        """An error is that of the trial on the tracker's thread. A signal ends them all."""
        for sender in self._senders:
            if sender is self.sender:
                sender.close(bye, stays_connected)
            else:
                sender.close({"signal": bye.get("signal")})

    def _join(self) -> None:
        deadline = time.monotonic() + JOIN_SECONDS
        for sender in reversed(self._senders):
            sender.join(deadline)

    def _bye(self, exit: Exit, handled_signal: str | None) -> dict[str, object]:
        keys = {**bye_keys(exit, handled_signal), **self.position_keys(None, CALLS_IN_A_BYE)}
        if exit.error is not None and "error" in keys:
            keys.update(place_of(exit.error, self.phase_of_error(exit.error)))
            keys["oom_kills"] = self._oom_kills.recent() or None
        return keys

    def _close_at_exit(self) -> None:
        self.close(final_exit(), is_exiting=True)

    def _abandon(self) -> None:
        self.is_active = False
        for sender in self._senders:
            sender.abandon()
            sender.monitor.close()
        self.stacks.workers.close()

    def _submit(self, sender: Sender, record: StepRecord) -> None:
        if self._idle_seconds and record.steps:  # the time between a notebook's cells is in no step
            unnamed = max(0.0, record.seconds - sum(record.phases.values()))
            idle = min(self._idle_seconds, unnamed)
            record.seconds -= idle
            self._idle_seconds -= idle
        sender.submit(record)

    def _tick(self) -> None:
        now, timeline, earlier = time.monotonic(), self.timeline, self._progress
        if self._position != (position := timeline.position):
            self._position, self._host_moved_at, self._moved_at = position, now, now
        self._progress = None
        if not self.is_active:
            return
        self._signals.ending_signal(timeline.steps)
        self._is_idle = self._host_moved_at < now and is_idle(self.training_thread())
        if self._is_idle:
            self._idle_seconds += now - self._ticked_at
            self._moved_at = now
        self._ticked_at = now
        self.monitor.leave_pulse(now - self._moved_at, timeline.phase == "checkpoint")
        if self.monitor.has_heard_of_sigterm():
            signals.note_sigterm_for_the_job()
        try:
            self._leave_error(is_still=self._host_moved_at < now and not self._is_idle)
            if timeline.clock is HOST or now - self._host_moved_at > STILL_SECONDS:
                timeline.collect(in_background=True)
                self._progress = timeline.progress(self.open_waits())
        except Exception as error:
            self.fail(error)
        if earlier and self._progress and self._progress.marks_behind < earlier.marks_behind:
            self._moved_at = now  # the host waits for a device that works off its queue

    def _leave_error(self, is_still: bool) -> None:
        """Its clean-up may be slow, and may make a peer fail. The launcher then ends it before its bye."""
        uncaught = getattr(sys, "last_value", None)
        error = (handled_error(threading.main_thread().ident) or uncaught) if is_still else None
        if id(error) != self._left_error:
            self._left_error, keys = id(error), bye_keys(exit_of(error))
            if error is not None and "error" in keys:
                self.monitor.leave_bye(encode({**keys, **place_of(error, None)}))
            else:
                self.monitor.leave_bye(b"")

    def _rest(self, seconds: float, sleep: Callable[[float], bool]) -> None:
        try:
            (self.sampler.run if self.is_active else plain_rest)(seconds, sleep)
        except Exception as error:
            self.fail(error)

    def _heartbeat(self) -> dict[str, object]:
        still, progress = time.monotonic() - self._moved_at, self._progress
        keys: dict[str, object] = {"phase": self.timeline.phase or "other", "still_seconds": still}
        if progress is not None:
            phase = progress.phase or "other"
            keys["device"] = {"phase": phase, "steps_behind": progress.steps_behind, "busy": progress.is_busy}
        keys["signal"] = "SIGTERM" if signals.is_in_grace() else None
        keys["profile"] = self.stacks.profile()
        if keys["profile"]:  # a long record keeps only heartbeats that have one
            keys["host"] = self._host.read(self.training_thread(), self.stacks.workers.pids)
        self._oom_kills.recent()
        is_still = still > STANDSTILL_SECONDS and not self._is_idle
        keys.update(self.position_keys(progress, MAX_CALLS if is_still else 0))
        for more in self.heartbeat_keys:
            keys.update(more(progress))
        if is_still:
            is_busy = progress.is_busy if progress else self.timeline.clock is not HOST
            keys.update(self.stacks.standstill(self.training_thread(), self.timeline.phase, is_busy))
        return {**keys, "phase": "idle"} if self._is_idle else keys
